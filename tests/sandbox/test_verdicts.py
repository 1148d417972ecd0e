"""What `sandbox` says of each kind of sample."""

import hashlib
import json
import os
import socket
import subprocess
from pathlib import Path

import dpkt
import pytest

from underwatch._eval.sandbox.turnaround import dynamic
from underwatch._lab import tools
from underwatch._sandbox import contents

from .runs import HERE, run, sandbox, script

DOCUMENTS = contents.DOCUMENTS


def test_a_scrambler_is_ransomware_and_every_damaged_file_is_listed(scrambler):
    assert scrambler.outcome == (1, "ransomware")
    assert "T1486" in scrambler.techniques
    assert len(scrambler.files) == DOCUMENTS
    for path, entry in scrambler.files.items():
        assert (entry["changes"], entry["new_path"]) == (
            ["changed", "renamed"],
            f"{path}.scrambled",
        )
        assert (entry["seen_in"], entry["outcome"]) == (["trace", "disk"], "encrypted")
        if path.endswith(".txt") and entry["size_before"] > 2000:
            assert entry["entropy_before"] < 6 < 7.5 < entry["entropy_after"]
    stages = [point["stage"] for point in scrambler.report["detector"]["scores"]]
    assert (stages[0], stages[-1]) == (0, 4)
    assert (scrambler.report["dropped"], scrambler.report["caveats"]) == ([], [])


def test_json_output_has_the_alarm_and_then_the_verdict(scrambler):
    alarm, verdict = map(json.loads, scrambler.stdout.splitlines())
    assert alarm["type"] == "alarm"
    assert alarm.keys() >= {"id", "pid", "comm", "score", "files", "action"}
    assert alarm["time"] > scrambler.report["started"]
    assert (verdict["type"], verdict["verdict"]) == ("verdict", "ransomware")
    assert Path(verdict["report"]) == scrambler.folder / "report.html"


def test_tar_is_clean_and_its_archive_is_saved_whole(tar):
    assert tar.outcome == (0, "clean")
    assert (tar.report["behaviours"], list(tar.files)) == ([], ["/tmp/backup.tar"])
    archive = tar.folder / tar.dropped["/tmp/backup.tar"]["saved_as"]
    names = subprocess.check_output(["tar", "tf", archive]).splitlines()
    assert sum(not name.endswith(b"/") for name in names) == DOCUMENTS


def test_the_trace_runs_from_the_first_execve_to_the_exit_and_every_count_agrees(tar):
    calls, facts = tar.calls, tar.report["calls"]
    assert calls[0].startswith('execve("/home/user/tar", ["/home/user/tar", "cf", ')
    assert calls[-1].startswith("exit_group(0)")
    assert len(calls) == facts["count"] == sum(sum(it["calls"]) for it in facts["timeline"]["rows"])
    assert len(facts["top"]) == 10
    for top in facts["top"]:
        assert top["calls"] == sum(call.startswith(f"{top['name']}(") for call in calls)
    origins = tar.report["origins"]
    assert sum(origins["classes"].values()) + origins["unchecked"] == facts["count"]
    assert (tar.report["trace"]["missed"], tar.report["origins"]["flagged"]) == (0, [])


def test_a_dropper_is_suspicious_for_its_cron_entry_and_its_debugger_checks(dropper):
    assert dropper.outcome == (5, "suspicious")
    assert dropper.techniques == {"T1053.003", "T1622", "T1027.009", "T1071"}
    assert "/etc/cron.d/updates" in dropper.reasons
    tree = [(it["depth"], it["name"], it["exit_code"]) for it in dropper.report["processes"]]
    assert tree == [(0, "dropper", 0), (1, "sh", 0), (2, ".stage", 0)]


def test_a_sample_finds_no_tracer(dropper):
    assert "TracerPid:\t0\n" in dropper.report["run"]["output"]
    assert "PTRACE_TRACEME: 0\n" in dropper.report["run"]["output"]


def test_dropped_files_are_saved_with_their_hashes_even_if_they_were_deleted(dropper):
    stage, entry = dropper.dropped["/tmp/.stage"], dropper.dropped["/etc/cron.d/updates"]
    assert dropper.saved(stage) == b"#!/bin/sh\necho second stage of a test fixture\n"
    assert (stage["deleted"], entry["deleted"]) == (True, False)
    for it in (stage, entry):
        assert it["sha256"] == hashlib.sha256(dropper.saved(it)).hexdigest()
    assert not [
        it for it in dropper.folder.rglob("*") if it.is_file() and it.stat().st_mode & 0o111
    ]


def test_yara_finds_what_is_in_a_dropped_file_and_what_was_only_in_memory(dropper):
    found = {(it["rule"], it["target"].split(" (")[0]) for it in dropper.report["yara"]}
    assert found >= {("cron_entry", "/etc/cron.d/updates"), ("unpacked", "the memory of dropper")}
    assert "absent" not in {rule for rule, _ in found}
    (finding,) = [it for it in dropper.report["findings"] if it["name"] == "yara"]
    assert finding["severity"] == "high" and "unpacked" in str(finding["evidence"])


def test_the_fake_network_answers_dns_accepts_connections_and_is_captured(dropper):
    network = dropper.report["network"]
    accepted = [it for it in network["connections"] if it["result"] == "accepted"]
    assert [(it["name"], it["port"]) for it in accepted] == [("updates.example", 80), (None, 4444)]
    assert dropper.report["run"]["output"].count("answer: HTTP/1.1 200 OK") == 2
    with (dropper.folder / network["capture"]).open("rb") as file:
        frames = [frame for _, frame in dpkt.pcap.Reader(file)]
    assert sum(b"GET /hello" in frame for frame in frames) == 2


def test_the_fake_gateway_is_not_the_host_and_a_root_sample_has_nothing_to_kill(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        steps = f"""
            echo hello > /dev/tcp/10.0.2.1/{listener.getsockname()[1]} && echo accepted
            kill -9 -1; echo 0 > /proc/sys/kernel/sysrq; echo 0 > /proc/sys/kernel/printk
            echo -n serio0 > /sys/bus/serio/drivers/atkbd/unbind
            ln -s /etc /tmp/elsewhere; echo 'true' >> /tmp/elsewhere/profile
            touch -d 2001-01-01 /etc/profile; ln -s /tmp/job /etc/cron.daily/link
            mv documents papers; echo moved > /tmp/a; mv /tmp/a /tmp/b; rm /tmp/b
            echo hidden > /dev/shm/stash; rm "$0"
            for at in /tmp /root /var; do echo 'Test: files encrypted' > $at/README.txt; done
        """
        done = sandbox(tmp_path, script(tmp_path, steps), "--network", "fake")
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert "accepted" in done.report["run"]["output"]
    assert (done.outcome, done.report["caveats"]) == ((5, "suspicious"), [])
    assert done.techniques >= {"T1546.004", "T1053.003", "T1070.004"}
    assert done.saved(done.dropped["/etc/profile"]).endswith(b"\ntrue\n")
    assert done.files["/etc/cron.daily/link"]["target"] == "/tmp/job"
    assert done.saved(done.dropped["/dev/shm/stash"]) == b"hidden\n"
    assert done.saved(done.dropped["/tmp/b"]) == b"moved\n" and "/tmp/a" not in done.dropped
    moved = [it for path, it in done.files.items() if path.startswith("/home/user/documents/")]
    assert len(moved) >= DOCUMENTS and {tuple(it["changes"]) for it in moved} == {("renamed",)}
    assert done.dropped["/root/README.txt"]["saved_as"].startswith("notes/")


def test_calls_from_anonymous_memory_in_a_32_bit_program_are_among_the_reasons(tmp_path):
    program = dynamic(tmp_path, HERE.parent / "origin" / "strays.c", "-m32")
    done = sandbox(tmp_path, program, "--", "anonymous")
    assert done.outcome == (5, "suspicious")
    assert "poll from anonymous memory" in done.reasons
    assert done.report["subject"]["type"] == "ELF program for i386, dynamically linked"
    assert done.report["origins"]["classes"]["anonymous"] == 40


def test_a_python_script_from_windows_runs_as_the_user_with_its_files_and_no_network(tmp_path):
    lines = [
        "import os, socket",
        "print(os.getuid(), open('/opt/in/a').read(), open('b').read())",
        "print(os.listdir('/sys/class/net'))",
        "socket.socket().connect_ex(('192.0.2.7', 443))",
        "try: socket.gethostbyname('beacon.example')",
        "except OSError: open('/etc/cron.d/job', 'w')",
    ]
    (tmp_path / "job").write_bytes("\ufeff".encode() + "\r\n".join(lines).encode())
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a").write_text("first")
    (tmp_path / "b").write_text("second")
    files = "--file", f"{tmp_path}/in:/opt/in", "--file", tmp_path / "b"
    done = sandbox(tmp_path, tmp_path / "job", "--user", "user", *files)
    assert done.report["run"]["output"].startswith("1000 first second\n['lo']\n")
    assert (done.outcome, done.files) == ((5, "suspicious"), {})
    assert "/etc/cron.d/job for writing, which failed: EACCES" in done.reasons
    attempt = done.report["network"]["connections"][0]
    assert (attempt["address"], attempt["port"]) == ("192.0.2.7", 443)
    assert (attempt["result"], attempt["protocol"]) == ("ENETUNREACH", "tcp")
    assert [it["name"] for it in done.report["network"]["lookups"]] == ["beacon.example"]


@pytest.mark.thorough
def test_a_reboot_through_busybox_is_a_finding(tmp_path):
    done = sandbox(tmp_path, script(tmp_path, "busybox reboot -f"))
    evidence = ["busybox reboot -f", "the guest was shut down or rebooted"]
    assert (done.status, done.findings) == (5, {"shutdown": evidence})


def test_a_sample_that_lacks_a_library_is_inconclusive(tmp_path):
    (tmp_path / "empty.c").write_text("int main(void) { return 0; }")
    tools.run("gcc", "-shared", "-o", tmp_path / "libabsent.so", tmp_path / "empty.c")
    linked = f"-L{tmp_path}", "-Wl,--no-as-needed", "-labsent"
    done = sandbox(tmp_path, dynamic(tmp_path, tmp_path / "empty.c", *linked))
    assert done.outcome == (4, "inconclusive")
    assert "libabsent.so" in done.reasons


def test_a_folder_runs_as_a_batch_and_what_cannot_start_is_inconclusive(tmp_path):
    samples = tmp_path / "samples"
    (samples / "risc").mkdir(parents=True)
    foreign = bytearray(Path("/bin/true").read_bytes())
    foreign[18] = 243
    (samples / "risc" / "bot").write_bytes(foreign)
    (samples / "empty").touch()
    (samples / "job.rb").write_text("#!/usr/bin/ruby\nputs 1\n")
    (samples / "link").symlink_to(samples / "job.rb")
    with (samples / "huge").open("wb") as file:
        os.truncate(file.fileno(), 2 << 30)
    done = run("sandbox", tmp_path / "out", samples, "--json")
    *verdicts, index = map(json.loads, done.stdout.splitlines())
    said = {
        it["name"]: (it["verdict"], " ".join(it["reasons"]) or it["headline"]) for it in verdicts
    }
    expected = {"risc/bot": "RISC-V", "empty": "is empty", "job.rb": "has no /usr/bin/ruby"}
    for name, cause in expected.items():
        assert said[name][0] == "inconclusive" and cause in said[name][1]
    assert said["huge"][0] == "error" and "1 GiB" in said["huge"][1]
    assert (done.status, index["verdicts"]) == (2, {"error": 1, "inconclusive": 3})
    assert "[4/4] risc/bot" in done.stderr
    assert 'href="./risc_bot/report.html"' in Path(index["report"]).read_text()
