import json
import lzma

import pytest
from guests import one_error, traced
from volatility3 import schemas

import underwatch as api
from underwatch._eval.volatility import Volatility


def export(underwatch, output, *arguments):
    command = underwatch("profile", "export", "-o", output, *arguments)
    assert (command.wait(), command.stderr) == (0, "")
    return command.stdout


def processes(**target):
    return {(it.pid, it.ppid, it.uid, it.comm) for it in api.attach(**target).processes()}


@pytest.fixture
def dump(each_kernel, tmp_path):
    """Of a guest that stays paused, with a process that is not root's."""
    job = each_kernel.start("echo started; read", user="user", stdin=None)
    job.expect("started")
    each_kernel.operator("stop")
    path = tmp_path / "guest.elf"
    each_kernel.operator("dump-guest-memory", {"paging": False, "protocol": f"file:{path}"})
    yield path
    path.unlink()
    each_kernel.operator("cont")
    job.kill()


def test_volatility_lists_the_same_processes_as_ps(underwatch, dump, tmp_path):
    ps = underwatch("ps", "--json", "--dump", dump)
    assert ps.wait() == 0
    ours = {(it["pid"], it["ppid"], it["uid"], it["comm"]) for it in ps.events("process")}
    rows = Volatility(dump, tmp_path).rows("linux.pslist")
    assert {(it["PID"], it["PPID"], it["EUID"], it["COMM"]) for it in rows} == ours
    assert any(uid == 1000 for _, _, uid, _ in ours)
    assert all(it["CREATION TIME"] for it in rows)


def test_our_own_profile_is_read_back_packed(underwatch, each_kernel, tmp_path):
    profile, qmp = tmp_path / "lab.json.xz", each_kernel.qmp
    export(underwatch, profile, "--qmp", qmp, "--format", "isf")
    arguments = ["--comm", "cat", "--mode", "trap", "-y", "--origin", "--profile", profile]
    calls, _ = traced(underwatch, each_kernel, "cat /etc/hostname", *arguments)
    reads = [it for it in calls if it["text"].startswith('read(3</etc/hostname>, "lab\\n"')]
    assert [it["origin"]["class"] for it in reads] == ["libc"]
    each_kernel.operator("stop")
    assert processes(qmp=qmp, profile=profile) == processes(qmp=qmp)


def test_both_formats_are_of_the_build_and_not_of_the_boot(underwatch, guest, tmp_path):
    export(underwatch, tmp_path / "isf.xz", "--qmp", guest.qmp)
    isf = json.loads(lzma.decompress((tmp_path / "isf.xz").read_bytes()))
    libvmi = json.loads(export(underwatch, "-", "--qmp", guest.qmp, "--format", "libvmi"))
    linked = {name: symbol["address"] for name, symbol in isf["symbols"].items()}
    assert {name: at % 2**64 for name, at in libvmi["$CONSTANTS"].items()} == linked
    assert (linked["_text"], linked["phys_startup_64"]) == (0xFFFFFFFF81000000, 0x1000000)

    watched = api.attach(qmp=guest.qmp)
    members = {name: libvmi["$STRUCTS"][name][1] for name in ("task_struct", "mm_struct")}
    comm = watched.symbol("init_task") + members["task_struct"]["comm"][0]
    assert watched.read(comm, 9) == b"swapper/0"
    # This one lies in an anonymous structure.
    pgd = watched.read(watched.symbol("init_mm") + members["mm_struct"]["pgd"][0], 8)
    assert int.from_bytes(pgd, "little") == watched.symbol("init_top_pgt")

    # All of it takes minutes to validate, and these have every kind of type between them.
    for part, names in {
        "user_types": ["task_struct", "page", "sk_buff", "file_operations", "inode"],
        "symbols": ["init_task", "linux_banner", "registered_fb", "idt_table", "_stext"],
        "enums": ["pid_type", "perf_event_state"],
    }.items():
        isf[part] = {name: isf[part][name] for name in names if name in isf[part]}
    assert schemas.validate(isf, use_cache=False)
    assert isf["enums"]["perf_event_state"]["constants"]["PERF_EVENT_STATE_OFF"] == -1
    bit = isf["user_types"]["task_struct"]["fields"]["sched_contributes_to_load"]["type"]
    assert (bit["kind"], bit["bit_position"], bit["bit_length"]) == ("bitfield", 1, 1)


@pytest.mark.parametrize("output", ["missing/lab.json", ".", "/dev/full"])
def test_a_profile_that_cannot_be_written_is_one_error(underwatch, guest, tmp_path, output):
    command = underwatch("profile", "export", "--qmp", guest.qmp, "-o", tmp_path / output)
    assert "cannot write the profile" in one_error(command, 2)
    assert not list(tmp_path.iterdir())


def test_a_failed_export_leaves_the_files_alone(underwatch, tmp_path):
    for name in ("dump", "old.json"):
        (tmp_path / name).write_text("as it was")
    for output, kind, cause in [
        ("dump", "isf", "the dump itself"),
        ("old.json", "isf", "dump"),
        ("new.xz", "libvmi", "plain JSON"),
    ]:
        arguments = ["--dump", tmp_path / "dump", "--format", kind, "-o", tmp_path / output]
        command = underwatch("profile", "export", *arguments)
        assert command.wait() == 2 and cause in command.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["as it was"] * 2
