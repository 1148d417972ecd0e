"""`trace` against strace in the guest, both watching the same run of a program.

Lines are compared whole, with `-y`, thread by thread. The only things put aside:

- the spaces before `= result`, and the order of calls of different threads;
- strace's lines for signals and exits, which are not calls;
- the split of a call into `<unfinished ...>` and `<... resumed>`, which is joined again.

Where polling misses an `execve`, `missed` also holds the kernel's reads inside it.
"""

import re
from collections.abc import Callable
from pathlib import Path

import pytest
from guests import eventually
from inspection.holders import FILES, holding

from underwatch._eval.accuracy import threads, transcripts
from underwatch._eval.accuracy.transcripts import Transcript, count, strace_log
from underwatch._lab import LabGuest, program

PROGRAMS = {"ps": "ps aux", "netstat": "netstat -anp", "lspci": "lspci -v", **threads.PROGRAMS}

# The programs that check the decoders on the host: here they check what is read from the guest.
SOURCES = Path(__file__).parent.parent / "vmi-core/calls/tests/programs"
EXERCISES = [
    f"{source}-m{bits}" for source in ("files", "processes", "sockets") for bits in (64, 32)
]

Watch = Callable[..., Transcript]


@pytest.fixture
def guest(shared_guest: Callable[..., LabGuest]) -> LabGuest:
    packages = ("strace", "net-tools", "pciutils", "git", "python3-minimal")
    # strace's -yy asks these for the addresses of sockets.
    modules = ("tcp_diag", "udp_diag", "raw_diag", "unix_diag", "netlink_diag")
    guest = shared_guest(packages=packages, modules=modules, files=FILES, documents=0)
    threads.prepare(guest)
    return guest


@pytest.fixture
def watch(guest: LabGuest) -> Watch:
    def run(name: str, mode: str, *, strace: bool) -> Transcript:
        command = PROGRAMS.get(name) or install(guest, name)
        it = transcripts.watch(guest, name, command, mode, strace=strace)
        assert it.seen == count(it.calls)
        return it

    return run


def install(guest: LabGuest, exercise: str) -> str:
    source, bits = exercise.split("-")
    built = program(SOURCES / f"{source}.c", flags=[f"-{bits}", "-w"])
    guest.put(f"/tmp/{exercise}", built, 0o755)
    return f"/tmp/{exercise}"


@pytest.mark.parametrize("name", [*PROGRAMS, *EXERCISES])
def test_traps_give_the_calls_order_arguments_and_results_that_strace_gives(
    name: str, guest: LabGuest, watch: Watch
) -> None:
    run = watch(name, "trap", strace=True)
    made = strace_log(guest)
    assert run.calls.keys() == made.keys()
    for thread, lines in made.items():
        assert run.calls[thread] == lines
    assert (run.missed, run.dropped) == (0, 0)


# What ps reads depends on the kernel threads of the moment, so another run is no measure for it.
@pytest.mark.parametrize("name", [name for name in PROGRAMS if name != "ps"])
def test_without_strace_polling_still_accounts_for_every_read_and_write(
    name: str, watch: Watch
) -> None:
    made = watch(name, "trap", strace=False).calls
    run = watch(name, "poll", strace=False)
    print(f"\n{name}: {count(run.calls)} calls polled, {count(made)} trapped in another run")
    assert run.accounts_for(made)


def both(underwatch, guest, flags, long_forms=None):
    """What strace and `trace` print of one run. strace's own last line is about the exit."""
    arguments = "--comm", "holder", "--mode", "trap", *(long_forms or flags).split()
    trace = underwatch("trace", "--qmp", guest.qmp, *arguments)
    trace.expect_text("Linux")
    guest.run(f"strace {flags} -o /tmp/flags.log holder calls")
    trace.expect_text("+++ exited")
    assert trace.stop() == 0
    logs = guest.get("/tmp/flags.log").decode(), re.sub(r"(?m)^\[pid +\d+\] ", "", trace.stdout)
    return [re.sub(r"\) +(= )", r") \1", log).splitlines() for log in logs]


# Two calls are left out, since we decode neither `struct ifreq` nor a packet socket's protocol.
@pytest.mark.parametrize(
    ("flags", "long_forms"),
    [
        (
            "-z -x -e !ioctl,socket",
            "--successful-only --strings-in-hex=non-ascii --trace=!ioctl,socket",
        ),
        ("-Z -xx -y", None),
        ("-e status=!successful -e trace=access,exit_group -x", None),
        ("-P /etc/hostname -i", "--trace-path=/etc/hostname --instruction-pointer"),
        ("-P /dev/null -P /etc/hostname -e status=failed", None),
        ("-yy -e !ioctl,socket", "--decode-fds=all --trace=!ioctl,socket"),
    ],
)
def test_a_flag_means_what_it_does_in_strace(underwatch, guest, flags, long_forms):
    theirs, ours = both(underwatch, guest, flags, long_forms)
    assert len(theirs) > 1 and ours == theirs


@pytest.mark.parametrize("flags", ["-r -C -w", "-r -tt -i -C"])
def test_relative_times_and_the_table_have_straces_form(underwatch, guest, flags):
    def form(lines):
        """The calls with their times blanked, and the table's counts by name."""
        table = next(at for at, line in enumerate(lines) if line.startswith("% time"))
        calls = [re.sub(r"^[\d:. (+)]+", lambda it: re.sub(r"\d", "0", it[0]), it) for it in lines]
        return calls[:table], sorted(line[30:].split() for line in lines[table:])

    theirs, ours = both(underwatch, guest, f"{flags} -e trace=access,write,bind")
    assert form(ours) == form(theirs)
    since = [
        float(it[1]) for line in ours if (it := re.match(r"(?:\S+ \(\+)? +(\d+\.\d{6})", line))
    ]
    assert since[0] == 0 and 0 < sum(since) < 60


@pytest.mark.parametrize("mode", ["poll", "trap"])
def test_a_call_that_is_blocked_when_tracing_begins_is_shown_at_once(underwatch, guest, mode):
    with holding(guest) as job:
        waits = f"cut -d' ' -f1 /proc/{job.pid}/task/*/syscall"
        eventually(lambda: guest.run(waits).output.split() == ["0", "34"])
        trace = underwatch("trace", "--qmp", guest.qmp, "-p", job.pid, "--mode", mode)
        trace.expect_text("pause( <unfinished ...>")
        assert re.match(r"read\(0, 0x\w+, 1 <unfinished \.\.\.>\n\[pid +\d+\] pause", trace.stdout)
        assert trace.stop() == 0
