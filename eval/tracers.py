"""The ways to trace a program. Each gives a runner whose calls, and its children's, are traced.

Every tracer decodes each call and writes it to a file.
"""

import signal
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from underwatch._errors import GuestError
from underwatch._eval.runner import Runner, serving
from underwatch._lab import LabGuest
from underwatch._lab.monitor import monitoring

STRACE_LOG = "/dev/shm/strace.log"
_BPFTRACE_LOG = "/dev/shm/bpftrace.log"
# Like `trace --mode poll`, it sees the whole guest, and leaves out only itself.
_PROBES = r"""
tracepoint:raw_syscalls:sys_enter /comm != "bpftrace"/ {
    printf("%d %d %x %x %x\n", tid, args->id, args->args[0], args->args[1], args->args[2]);
}
tracepoint:raw_syscalls:sys_exit /comm != "bpftrace"/ { printf("%d = %d\n", tid, args->ret); }
"""


@contextmanager
def tracing(*arguments: object) -> Iterator[None]:
    """`underwatch trace`, which must do its work: one that lost the guest would look cheap."""
    with monitoring("trace", *arguments) as trace:
        yield
    summary, traps = trace.summary, "trap" in arguments
    if not summary["trapped" if traps else "seen"] or (traps and summary["dropped"]):
        raise GuestError(f"`trace` lost calls, so its time means nothing: {summary}")
    if traps and (gaps := trace.events("coverage")):
        raise GuestError(f"`trace` lost its traps: {gaps[0]['reason']}")


@contextmanager
def traced(guest: LabGuest, mode: str, everything: bool = False) -> Iterator[Runner]:
    """A runner under `trace`. With `everything`, so are all other processes of the guest."""
    with serving(guest) as runner:
        whom = () if everything else ("--pid", runner.pid(), "-f")
        with tracing("--qmp", guest.qmp, "--mode", mode, *whom):
            yield runner


def straced(guest: LabGuest) -> AbstractContextManager[Runner]:
    """A runner under strace in the guest."""
    return serving(guest, f"strace -f -qq -e signal=none -o {STRACE_LOG}")


@contextmanager
def bpftraced(guest: LabGuest) -> Iterator[Runner]:
    """A runner under bpftrace in the guest."""
    guest.run(
        "mountpoint -q /sys/kernel/debug || mount -t debugfs none /sys/kernel/debug; "
        f": > {_BPFTRACE_LOG}"
    )
    tracer = guest.start(f"exec bpftrace -q -o {_BPFTRACE_LOG} -e '{_PROBES}'")
    # Both probes are attached once both have fired.
    guest.run(
        f"until grep -qm1 ' = ' {_BPFTRACE_LOG} && grep -qvm1 ' = ' {_BPFTRACE_LOG}; do "
        f"kill -0 {tracer.pid} || break; sleep 0.3; done",
        300,
    )
    if result := tracer.poll():
        raise GuestError(f"bpftrace did not start: {result.errors.strip()[-500:]}")
    with serving(guest) as runner:
        yield runner
    tracer.kill(signal.SIGKILL)
    tracer.wait()
