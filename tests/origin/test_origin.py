import re
import subprocess
import time
from pathlib import Path

import pytest
from guests import named, traced

import underwatch as api
from underwatch._classifier.corpus.guests import FIXTURES
from underwatch._lab import program
from underwatch._lab.monitor import monitoring

HERE = Path(__file__).parent
LIBC = "/usr/lib/x86_64-linux-gnu/libc.so.6"
BUILDS = {
    "glibc": ["gcc"],
    "static": ["gcc", "-static"],
    "musl": ["musl-gcc"],
    "i386": ["gcc", "-m32"],
    "i386-static": ["gcc", "-m32", "-static"],
}
# For each way of strays.c: its class, its flaw, and the first method that finds it.
WAYS = {
    "anonymous": ("anonymous", "anonymous", "address"),
    "memfd": ("anonymous", "anonymous", "address"),
    "shm": ("anonymous", "anonymous", "address"),
    "writable": ("anonymous", "writable", "address"),
    "patched": ("mismatch", "patched", "number"),
    "vdso": ("mismatch", "patched", "number"),
    "jump": ("mismatch", "number", "number"),
    "operand": ("mismatch", "no_stub", "number"),
    "caller": ("anonymous", "anonymous_caller", "caller"),
    "injected": ("anonymous", "anonymous_caller", "caller"),
    "forged": ("mismatch", "no_call", "caller"),
}
METHODS = ["address", "number", "caller"]
EVERYWHERE = ["anonymous", "patched", "jump"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Each build's programs lie in /opt/BUILD, and so have the same names."""
    top = tmp_path_factory.mktemp("builds")
    for build, compiler in BUILDS.items():
        (top / build).mkdir()
        for name in ("strays", "ordinary"):
            command = [*compiler, "-O2", "-pthread", HERE / f"{name}.c", "-o", top / build / name]
            subprocess.run(command, check=True)
    for level in ("O0", "O2"):
        command = ["gcc", f"-{level}", HERE / "alternating.c", "-o", top / f"alternating-{level}"]
        subprocess.run(command, check=True)
    scrambler = program([FIXTURES / "scrambler.c", HERE / "stray_close.c"], ["-Wl,--wrap=close"])
    return {"/opt": top, "/usr/local/bin/scrambler": scrambler}


@pytest.fixture
def guest(request, shared_guest, files):
    """`age` is a Go program."""
    kernel = getattr(request, "param", "6.1")
    return shared_guest(kernel=kernel, files=files, packages=["age", "libc6-i386", "musl"])


polled_and_trapped = pytest.mark.parametrize(
    ("guest", "mode"), [("6.1", "poll"), ("6.1", "trap"), ("6.12", "poll")], indirect=["guest"]
)


def flags(calls):
    origins = (call.get("origin") for call in calls)
    return {(it["class"], it["flaw"]) for it in origins if it and it["flaw"]}


def by_program(underwatch, guest, lines, *arguments):
    """Runs each line under `trace`, and returns the calls of each."""
    script = "".join(f"{line} >&2 & wait $! || exit; echo $!\n" for line in lines)
    calls, _ = traced(underwatch, guest, f"{{ {script} }} >/tmp/pids", *arguments)
    pids = map(int, guest.get("/tmp/pids").split())
    return [[call for call in calls if call["pid"] == pid] for pid in pids]


@polled_and_trapped
def test_each_stray_call_is_flagged_for_its_own_flaw(underwatch, guest, mode):
    runs = [("glibc", way) for way in WAYS]
    runs += [(build, way) for build in list(BUILDS)[1:] for way in EVERYWHERE]
    lines = [f"/opt/{build}/strays {way}" for build, way in runs]
    found = by_program(underwatch, guest, lines, "--comm", "strays", "--mode", mode, "--origin")
    assert dict(zip(runs, map(flags, found), strict=True)) == {
        run: {WAYS[run[1]][:2]} for run in runs
    }
    for calls in found:
        flagged = [call["name"] for call in calls if flags([call])]
        assert set(flagged) == {"poll"}
        assert len(flagged) == 40 or mode == "poll"


@pytest.mark.parametrize("method", METHODS[:2])
def test_a_method_finds_what_those_before_it_do_and_no_more(underwatch, guest, method):
    lines = [f"/opt/glibc/strays {way}" for way in WAYS]
    arguments = ["--comm", "strays", "--mode", "trap", "--origin", method]
    found = by_program(underwatch, guest, lines, *arguments)
    flagged = [way for way, calls in zip(WAYS, found, strict=True) if flags(calls)]
    assert flagged == [way for way in WAYS if METHODS.index(WAYS[way][2]) <= METHODS.index(method)]


@polled_and_trapped
def test_static_go_musl_and_32_bit_programs_are_normal(underwatch, guest, mode):
    lines = [f"/opt/{build}/ordinary" for build in BUILDS] + ["age-keygen"]
    arguments = ["--comm", "ordinary", "--comm", "age-keygen", "--mode", mode, "--origin"]
    calls, _ = traced(underwatch, guest, " && ".join(lines), *arguments)
    assert [call for call in calls if flags([call])] == []
    places = {(it["class"], it["object"]) for call in calls if (it := call.get("origin"))}
    assert places >= {
        ("libc", LIBC),
        ("libc", "/usr/lib32/libc.so.6"),
        ("libc", "/usr/lib/x86_64-linux-musl/libc.so"),
        ("libc", "/usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2"),
        ("libc", "[vdso]"),
        ("executable", "/opt/static/ordinary"),
        ("executable", "/opt/i386-static/ordinary"),
        ("executable", "/usr/bin/age-keygen"),
    }
    if mode == "trap":
        assert [call for call in calls if "origin" not in call and call["name"] != "execve"] == []
        assert len(named(calls, "restart_syscall")) == len(BUILDS)


def test_a_stack_is_not_judged_against_the_next_program(shared_guest, files):
    """Both programs have libc at one address, and a stalled poller wakes to find the other."""
    # Without shared RAM, the poller spends most of its time amid the copies of a call.
    guest = shared_guest(files=files, shared_ram=False)
    arguments = ["--qmp", guest.qmp, "--mode", "poll", "--origin", "-y"]
    with monitoring("trace", *arguments) as trace:
        job = guest.start("exec setarch -R timeout 8 /opt/alternating-O0 /opt/alternating-O2")
        deadline = time.monotonic() + 8
        while time.monotonic() < deadline:
            with trace.suspended():
                time.sleep(0.02)
            time.sleep(0.001)
        assert job.wait(60).status == 124
    calls = trace.events("syscall")
    assert [call["origin"]["reason"] for call in calls if flags([call])] == []
    assert any("origin" in call for call in calls)


def test_text_and_the_table_of_counts_show_origins(underwatch, guest):
    def shown(*arguments):
        chosen = ["--comm", "strays", "--mode", "trap", "--origin", *arguments]
        command = underwatch("trace", "--qmp", guest.qmp, *chosen)
        command.expect_text("watching")
        guest.run("/opt/glibc/strays jump")
        assert command.stop() == 0
        return command.stdout + command.stderr

    text = shown()
    assert re.search(r"exit_group\(0\).* \[libc libc\.so\.6\+0x[0-9a-f]+\]\n", text)
    flagged = r"\[FLAGGED mismatch libc\.so\.6\+0x\w+: from the stub of getppid, entered with"
    assert len(re.findall(rf"poll\(.* = 0.* {flagged}", text)) == 40
    assert "       40 mismatch\n" in shown("-c")


def test_a_recorded_trace_keeps_its_origins(underwatch, guest, tmp_path):
    arguments = ["--comm", "strays", "--origin", "-o", tmp_path / "trace"]
    live, _ = traced(underwatch, guest, "/opt/glibc/strays patched", *arguments)
    stored = [call.origin for call in api.read_trace(tmp_path / "trace")]
    assert [it and it.kind for it in stored] == [it.get("origin", {}).get("class") for it in live]
    assert {(it.object, it.reason) for it in stored if it and it.flaw} == {
        (LIBC, "from the stub of getppid, patched in memory")
    }


def test_nothing_is_checked_unless_it_is_asked_for(underwatch, guest):
    calls, _ = traced(underwatch, guest, "/opt/glibc/strays anonymous", "--comm", "strays")
    assert named(calls, "poll") and not any("origin" in call for call in calls)


@pytest.mark.parametrize("escalate", ["trap", "poll"])
def test_an_alarm_names_a_suspects_stray_calls(underwatch, guest, escalate):
    guest.restore_documents()
    command = underwatch("protect", "--qmp", guest.qmp, "--json", "--escalate", escalate)
    command.expect("ready")
    job = guest.start("scrambler --pause 20 /home/user/documents")
    reasons = command.expect("alarm")["reasons"]
    job.kill()
    assert reasons[-1].startswith("it called close from anonymous memory ([anonymous]+0x")


def test_file_operations_have_no_origin(underwatch, tmp_path):
    command = underwatch("trace", "--qmp", tmp_path / "qmp", "--origin", "--file-operations")
    assert command.wait() == 2 and "leave out --file-operations" in command.stderr
