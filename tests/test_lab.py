"""Lab guests, through the library."""

import random
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from guests import snapshot

from underwatch._errors import GuestError, InputError
from underwatch._lab import CommandError, Spec, boot, cache, configure, program, tools
from underwatch._lab.agent import CommandTimeout


def test_a_guest_runs_the_kernel_asked_for_and_has_no_network(each_kernel):
    assert each_kernel.run("uname -r").output.startswith(f"{each_kernel.spec.kernel}.")
    assert "underwatch.lab=1" in each_kernel.get("/proc/cmdline").decode().split()
    assert each_kernel.run("ls /sys/class/net").output == "lo\n"


def test_a_command_gives_its_status_and_both_streams(guest):
    result = guest.run("awk '{print $2}'; echo no >&2; exit 7", check=False, stdin=b"a b\n")
    assert (result.status, result.output, result.errors) == (7, "b\n", "no\n")
    with pytest.raises(CommandError, match="status 1: why"):
        guest.run("echo why >&2; false")


def test_a_job_leads_its_own_session_and_can_be_killed(guest):
    job = guest.start("sleep 100", user="user")
    guest.run(f"until grep -qx sleep /proc/{job.pid}/comm; do sleep 0.1; done")
    assert guest.run(f"ps -o sid=,uid= {job.pid}").output.split() == [str(job.pid), "1000"]
    assert job.poll() is None
    job.kill()
    assert job.wait().status == 128 + signal.SIGKILL


def test_a_job_that_reads_nothing_holds_up_no_other(guest):
    unresponsive = guest.start("sleep 100", stdin=bytes(1 << 20))
    jobs = [guest.start("cat", stdin=b"%d" % number) for number in range(8)]
    assert [job.wait().output for job in jobs] == list("01234567")
    unresponsive.kill()


def test_megabytes_survive_the_trip_in_and_out(guest):
    data, path = random.Random(1).randbytes(3 << 20), "/tmp/new folder/it's $(large)"
    guest.put(path, data)
    assert guest.get(path) == data


def test_a_job_started_while_the_guest_is_paused_runs_when_it_resumes(guest):
    guest.operator("stop")
    job = guest.start("wc -c", stdin=bytes(1 << 20))
    with pytest.raises(CommandTimeout):
        job.wait(0.3)
    assert guest.paused
    guest.operator("cont")
    assert job.wait().output == f"{1 << 20}\n"


def test_the_operator_answers_after_a_flood_of_events(guest):
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(str(guest.qmp))
        with client.makefile("rwb", buffering=0) as stream, client.makefile("rb") as replies:
            for name in ["qmp_capabilities", *["stop", "cont"] * 1000]:
                stream.write(b'{"execute": "%b"}' % name.encode())
                while not replies.readline().startswith(b'{"return"'):
                    pass
    assert not guest.paused


def test_the_idle_agent_is_never_woken(guest):
    switches = "$(grep ctxt_switches /proc/$PPID/status)"
    script = f"sleep 0.3; a={switches}; sleep 0.5; b={switches}; echo $a; echo $b"
    before, after = guest.run(script).output.splitlines()
    assert before == after


@pytest.mark.parametrize(("flags", "width"), [((), "8"), (("-m32",), "4")])
def test_a_compiled_program_runs_in_the_guest(guest, tmp_path, flags, width):
    source = tmp_path / "width.c"
    source.write_text('#include <stdio.h>\nint main(void) { printf("%zu", sizeof(long)); }')
    guest.put("/tmp/width", program(source, flags))
    assert guest.run("/tmp/width").output == width


def test_a_guest_lives_through_damage_a_snapshot_and_a_reboot_and_reports_a_panic(tmp_path):
    (tmp_path / "note").write_text("from the host")
    spec = Spec(
        memory_mib=192, machine="q35", documents=20, packages=["sqlite3"], files={"/opt": tmp_path}
    )
    with boot(spec) as guest:
        assert guest.run("sqlite3 :memory: \"select readfile('/opt/note')\"").output == (
            "from the host\n"
        )
        snapshot(guest, "savevm pristine")
        changed, removed, *_ = guest.documents
        guest.put(changed, b"other")
        guest.run("xargs -0 rm", stdin=removed.encode())
        assert guest.damaged() == [changed, removed]
        snapshot(guest, "loadvm pristine")
        assert guest.damaged() == []

        guest.restore_documents(seed=2)
        assert changed not in guest.documents
        job = guest.start("sleep 100")
        guest.reboot()
        with pytest.raises(CommandError, match="restarted"):
            job.wait()
        assert guest.damaged() == []
        assert guest.run("find documents -type f -user user | wc -l").output == "20\n"

        with pytest.raises(GuestError, match="panicked"):
            guest.run("echo c > /proc/sysrq-trigger")
    assert not Path(f"/proc/{guest.pid}").exists()
    assert not guest.console.parent.exists()


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [
        ({"kernel": "2.6"}, InputError, "use 5.10, 6.1, 6.12"),
        ({"qemu": "/no/qemu"}, InputError, "/no/qemu is not a program"),
        ({"packages": ["-o=x"]}, InputError, "not the name of a Debian package"),
        ({"packages": ["underwatch-none"]}, InputError, "no package underwatch-none"),
        ({"modules": ["nothing"]}, InputError, "no module 'nothing'"),
        ({"qmp": Path("/tmp", "x" * 120)}, InputError, "choose a shorter path"),
        ({"files": {"/x": Path("/no/file")}}, InputError, "cannot put /no/file"),
        ({"files": {"x": Path(__file__)}}, InputError, "absolute guest path"),
        ({"machine": "abacus"}, GuestError, "unsupported machine type"),
    ],
)
def test_a_guest_that_cannot_be_had_is_one_clear_error(fields, error, message):
    with pytest.raises(error, match=message), boot(Spec(**fields)):
        pass


def test_a_file_where_the_socket_should_go_is_kept(tmp_path):
    (tmp_path / "q").write_text("precious")
    with pytest.raises(InputError, match="in use"), boot(Spec(qmp=tmp_path / "q")):
        pass
    assert (tmp_path / "q").read_text() == "precious"


def test_the_cache_builds_once_for_many_and_keeps_nothing_unfinished(tmp_path, monkeypatch):
    monkeypatch.setenv("UNDERWATCH_CACHE", str(tmp_path))
    builds = []

    def interrupted(into):
        (into / "half").touch()
        raise KeyboardInterrupt

    def build(into):
        builds.append(into)
        time.sleep(0.1)
        (into / "whole").touch()

    with pytest.raises(KeyboardInterrupt):
        cache.entry("things", "one", interrupted)
    with ThreadPoolExecutor(4) as pool:
        entries = set(pool.map(lambda _: cache.entry("things", "one", build), range(4)))
    assert [path.name for entry in entries for path in entry.iterdir()] == ["whole"]
    assert len(builds) == 1


def test_no_file_of_the_host_is_compiled_into_a_root_through_a_link(tmp_path, monkeypatch):
    tree = tmp_path / "tree"
    library = tree / "usr/lib/python3.11"
    for file in (tmp_path / "of_the_host.py", library / "own.py", tree / "usr/bin/python3.11"):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    (library / "sitecustomize.py").symlink_to(tmp_path / "of_the_host.py")
    (library / "alias.py").symlink_to("own.py")
    monkeypatch.delenv("PYTHONPYCACHEPREFIX", raising=False)
    monkeypatch.setattr(configure, "_run_from", lambda *it: tools.run(sys.executable, *it[2:]))
    configure._compile_python(tree)
    assert {it.name.split(".")[0] for it in tree.rglob("*.pyc")} == {"own", "alias"}
