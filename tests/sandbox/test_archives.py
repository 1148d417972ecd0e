"""Archives, and the static facts of a sample. Both come from the confined parser."""

import io
import json
import os
import random
import re
import shutil
import struct
import subprocess
import tarfile
import time
import zipfile
from pathlib import Path

import pytest

import underwatch
from underwatch._parser import client
from underwatch._sandbox import archives, static
from underwatch._sandbox.home import HomeLayout

from . import foreign
from .runs import sandbox, script

TRUE = Path("/bin/true").read_bytes()


def packed(scratch, command):
    shutil.copyfile("/bin/true", scratch / "bot")
    subprocess.run(command, shell=True, cwd=scratch, check=True, capture_output=True)
    return scratch / command.split()[-2]


def unpacked(archive, password="infected"):
    (folder := archive.parent / "members").mkdir(exist_ok=True)
    for old in folder.iterdir():
        old.unlink()
    return {it.name: it.file.read_bytes() for it in archives.unpack(archive, password, folder)}


@pytest.mark.parametrize(
    "command",
    [
        "zip -P infected a.zip bot",
        "7z a -tzip -mem=AES256 -pinfected a.zip bot",
        "7z a -mhe -pinfected a.7z bot",
        "7z a a.7z bot",
        "tar czf a.tgz bot",
        "tar cJf a.txz bot",
        "tar cjf a.tbz bot",
        "zstd -o bot.zst bot",
    ],
)
def test_what_real_tools_pack_is_unpacked(tmp_path, command):
    assert unpacked(packed(tmp_path, command)) == {"bot": TRUE}


@pytest.mark.parametrize("command", ["zip -P s3 a.zip bot", "7z a -mhe -ps3 a.7z bot"])
def test_another_password_must_be_given(tmp_path, command):
    archive = packed(tmp_path, command)
    done = sandbox(tmp_path, archive)
    assert done.outcome == (4, "inconclusive")
    assert "--password" in done.reasons
    assert unpacked(archive, "s3") == {"bot": TRUE}


def test_a_members_name_leads_only_downwards_and_links_are_left_out(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        for name in ("../../up", "/etc/absolute", "a/./b\x1b", "x" * 999):
            archive.addfile(tarfile.TarInfo(name), io.BytesIO())
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, "/etc/passwd"
        archive.addfile(link)
    assert list(unpacked(tmp_path / "a.tar")) == ["up", "etc/absolute", "a/b\x1b", "x" * 240]


@pytest.mark.parametrize(
    ("members", "size", "depth", "cause"),
    [(1001, 1, 1, "1,000 files"), (3, 1 << 20, 1, "2 MiB"), (1, 1, 5, "nested")],
)
def test_an_archive_past_a_limit_is_refused(tmp_path, monkeypatch, members, size, depth, cause):
    monkeypatch.setattr(archives, "MAX_BYTES", 2 << 20)
    data = bytes(size)
    for _ in range(depth):
        with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for number in range(members):
                archive.writestr(str(number), data)
        data = (tmp_path / "a.zip").read_bytes()
    with pytest.raises(archives.CannotUnpack, match=cause):
        unpacked(tmp_path / "a.zip")


@pytest.mark.parametrize("command", ["zip a.zip bot", "7z a a.7z bot", "tar czf a.tgz bot"])
def test_a_damaged_archive_is_refused_and_never_gives_other_bytes(tmp_path, command):
    archive = packed(tmp_path, command)
    whole, chance = archive.read_bytes(), random.Random(1)
    for at in (len(whole) // 2, chance.randrange(100, len(whole) - 200)):
        archive.write_bytes(whole[:at] + chance.randbytes(8) + whole[at + 8 :])
        with pytest.raises(archives.CannotUnpack):
            unpacked(archive)


def test_the_time_limit_is_for_an_archive_and_those_inside_it_together(tmp_path, monkeypatch):
    archive, parse, clock = packed(tmp_path, "tar czf a.tgz bot"), client.parse, time.monotonic

    def slow_parse(*arguments):
        yield from parse(*arguments)
        monkeypatch.setattr(time, "monotonic", lambda: clock() + client.TIMEOUT)

    monkeypatch.setattr(client, "parse", slow_parse)
    with pytest.raises(archives.CannotUnpack, match="took over 60 s"):
        unpacked(archive)


@pytest.mark.parametrize(
    ("names", "paths"),
    [
        ("a a/b a/c", "a a.sample/b a.sample/c"),
        ("a/b a a", "a/b a.sample a.sample"),
        ("a a.sample a/b", "a a.sample a.sample2/b"),
        (
            ".profile/a .ssh documents .bashrc",
            ".profile.sample/a .ssh.sample documents.sample .bashrc",
        ),
    ],
)
def test_no_name_in_the_home_folder_is_both_a_file_and_a_folder(names, paths):
    placed = map(HomeLayout().place, names.split())
    assert list(placed) == [f"/home/user/{it}" for it in paths.split()]


def test_an_archive_is_run_though_a_file_and_a_folder_share_a_name(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(script(tmp_path, "cat a a.sample/b"), "run")
        archive.writestr("a", "one ")
        archive.writestr("a/b", "two")
    done = sandbox(tmp_path, tmp_path / "a.zip")
    assert (done.outcome, done.output) == ((0, "clean"), "one two")
    assert "a/b was put at /home/user/a.sample/b" in done.stdout


def test_the_parser_has_no_privileges_and_few_calls_while_it_reads_a_sample(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("large", bytes(8 << 20))
    messages = client.parse([tmp_path / "a.zip"], "zip", "")
    assert next(messages) == {"name": "large"}
    children = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
    (child,) = [it for it in children if b"parser" in Path(f"/proc/{it}/cmdline").read_bytes()]
    status = dict(re.findall(r"(\w+):\s+(\S+)", Path(f"/proc/{child}/status").read_text()))
    messages.close()
    assert (status["Seccomp"], status["NoNewPrivs"]) == ("2", "1") and status["Uid"] != "0"
    assert not Path(f"/proc/{child}").exists()


@pytest.mark.thorough
def test_python_runs_the_program_of_an_archive_with_the_files_beside_it(tmp_path):
    (tmp_path / "kit").mkdir()
    script(tmp_path / "kit", 'read -r it < lib/conf; echo "$it $1" >> .profile', name="run")
    (tmp_path / "kit/lib").mkdir()
    (tmp_path / "kit/lib/conf").write_text("true\n")
    archive = packed(tmp_path, "zip -r -P other a.zip kit")
    report = underwatch.sandbox(str(archive), tmp_path / "out", password="other", arguments="word")
    assert (report.verdict, report.data["archive"]["member"]) == ("suspicious", "kit/run")
    assert [(it.name, it.severity) for it in report.findings] == [("shell-profile", "high")]
    assert report.data["dropped"][0]["preview"].endswith("true word\n")
    assert report.data["archive"]["sha256"] in [it.value for it in report.indicators]


def test_each_program_of_an_archive_has_a_report_and_the_gravest_decides(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("README", "Not a program.")
        archive.writestr("bins/risc", TRUE[:18] + b"\xf3" + TRUE[19:])
        archive.writestr("bins/<b>", b"\x7fELF")
    done = sandbox(tmp_path, tmp_path / "a.zip")
    members = done.report["members"]
    assert [(it["name"], it["verdict"]) for it in members] == [
        ("bins/risc", "inconclusive"),
        ("bins/<b>", "inconclusive"),
    ]
    assert done.outcome == (4, "inconclusive")
    assert done.indicators >= {("sha256", it["sha256"]) for it in members}
    inner = json.loads((done.folder / members[0]["report"]).with_suffix(".json").read_bytes())
    assert "RISC-V" in inner["reasons"][0]
    assert "bins/&lt;b&gt;" in (done.folder / "report.html").read_text()


def test_an_archive_is_not_clean_while_one_inside_it_stays_packed(tmp_path):
    with zipfile.ZipFile(tmp_path / "b.zip", "w") as archive:
        archive.writestr("true", TRUE)
        archive.write(packed(tmp_path, "tar czf a.tgz bot"), "payload.tgz")
    done = sandbox(tmp_path, tmp_path / "b.zip")
    assert done.outcome == (4, "inconclusive")
    assert "was not run: payload.tgz" in done.reasons


def test_only_what_macos_adds_is_left_out_of_its_folder(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("__MACOSX/._run.sh", b"\0\5\x16\7\0\2\0\0")
        archive.writestr("__MACOSX/bot", TRUE)
    assert unpacked(tmp_path / "a.zip") == {"__MACOSX/bot": TRUE}


def test_a_script_that_is_also_a_tar_is_run_and_not_unpacked(tmp_path):
    with tarfile.open(tmp_path / "both", "w") as archive:
        archive.addfile(tarfile.TarInfo("#!/bin/sh\nexit\n"), io.BytesIO())
    assert not archives.is_archive(tmp_path / "both")


def test_python_gets_the_verdict_and_the_indicators_of_an_archive_that_cannot_be_run(tmp_path):
    report = underwatch.sandbox(packed(tmp_path, "zip -P s3 a.zip bot"), tmp_path / "out")
    assert (report.verdict, report.findings) == ("inconclusive", ())
    assert [it.type for it in report.indicators] == ["sha256", "sha1", "md5"]


def test_the_static_facts_are_those_of_readelf():
    facts = static.facts(Path("/bin/true"))
    said = subprocess.check_output(["readelf", "-WSn", "--dyn-syms", "/bin/true"], text=True)
    assert [it["name"] for it in facts["sections"]] == re.findall(r"\[ *\d+\] (\.\S+)", said)
    assert facts["imports"] == sorted(set(re.findall(r"UND (\w+)", said)))
    assert f"Build ID: {facts['build_id']}\n" in said
    assert (facts["libraries"], facts["packer"], facts["unreadable"]) == (["libc.so.6"], None, [])
    assert "GNU coreutils" in facts["strings"] and "https://gnu.org" in str(facts["addresses"])


def facts_of(scratch, data):
    (scratch / "file").write_bytes(data)
    return static.facts(scratch / "file")


def test_a_packer_is_known_by_its_marks_or_by_its_noise(tmp_path):
    plain = foreign.program("arm")
    assert facts_of(tmp_path, plain[:200] + b"UPX!" + plain[204:] + b"UPX!")["packer"] == "UPX"
    noisy = plain[:100] + random.Random(1).randbytes(len(plain))
    assert facts_of(tmp_path, noisy)["packer"] == "unknown"


def test_gos_build_information_is_read_in_its_new_form_and_its_old(tmp_path):
    start = foreign.program("arm")[:256]
    modules = b"[" * 16 + b"path\tbot\ndep\texample/lib\tv1.0.0\n" + b"]" * 16
    inline = b"\xff Go buildinf:\4\2".ljust(32, b"\0") + b"\6go1.21" + bytes([len(modules)])
    pointers = struct.pack("<2I8x4I", 0x10120, 0x10128, 0x10130, 6, 0x10136, len(modules))
    for data in (inline, b"\xff Go buildinf:\4\0" + pointers + b"go1.21"):
        go = facts_of(tmp_path, (start + data + modules).ljust(2000, b"\0"))["go"]
        assert go == {"version": "go1.21", "build": ["path bot", "dep example/lib v1.0.0"]}
