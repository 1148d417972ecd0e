"""A command's calls as lines, thread by thread: from `trace`, and from strace in the guest."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from underwatch._errors import GuestError
from underwatch._eval.tracers import STRACE_LOG
from underwatch._lab import LabGuest
from underwatch._lab.monitor import monitoring

# The calls that the kernel counts for each thread, unless the descriptor is bad.
_COUNTED = re.compile(r"p?(read|write)(64|v|v2)?\((?!.* = -1 EBADF)")
_EXEC = re.compile(r"execve\(.* = 0$")
# The kernel counts its own reads of a program and its loader, which look missed if the exec was.
_READS_IN_EXEC = 6
_FEWEST_CALLS = 40

Threads = dict[int, list[str]]


@dataclass(frozen=True)
class Transcript:
    """The calls that `trace` showed of one run, and its counts."""

    calls: Threads
    seen: int
    missed: int
    dropped: int

    def accounts_for(self, made: Threads) -> bool:
        """Whether each read and write that was made is either shown or counted as missed."""
        excess = _matching(_COUNTED, self.calls) + self.missed - _matching(_COUNTED, made)
        execs_missed = _matching(_EXEC, made) - _matching(_EXEC, self.calls)
        return 0 <= excess <= _READS_IN_EXEC * execs_missed and not self.dropped


def watch(guest: LabGuest, name: str, command: str, mode: str, *, strace: bool) -> Transcript:
    """The calls of the program `name` and of its children."""
    prefix = f"strace -f -y -qq -e signal=none -o {STRACE_LOG} " if strace else ""
    options = ("--comm", name, "-f", "-y", "--mode", mode)
    with monitoring("trace", "--qmp", guest.qmp, *options) as trace:
        guest.run(f"cd $(mktemp -d) && {prefix}{command} > /dev/null", timeout=120)
    calls = _by_thread((call["tid"], call["text"]) for call in trace.events("syscall"))
    summary = trace.summary
    return Transcript(calls, summary["seen"], summary["missed"], summary["dropped"])


def _by_thread(calls: Iterable[tuple[int, str]]) -> Threads:
    threads = defaultdict(list)
    for thread, line in calls:
        threads[thread].append(re.sub(r"\) +(= [^=]*)$", r") \1", line))
    return dict(threads)


def strace_log(guest: LabGuest) -> Threads:
    """The calls of the last run with strace. A call that it split in two is joined again."""
    calls = []
    begun: dict[str, str] = {}
    for row in guest.get(STRACE_LOG).decode().splitlines():
        thread, line = row.split(maxsplit=1)
        if resumed := re.match(r"<\.\.\. \w+ resumed>", line):
            line = begun.pop(thread) + line[resumed.end() :]
        if line.endswith(" <unfinished ...>"):
            begun[thread] = line.removesuffix(" <unfinished ...>")
        else:
            calls.append((int(thread), line))
    if begun or len(calls) <= _FEWEST_CALLS:
        raise GuestError("strace's log was cut short: measure again")
    return _by_thread(calls)


def count(threads: Threads) -> int:
    """The number of calls of all threads."""
    return sum(map(len, threads.values()))


def _matching(pattern: re.Pattern[str], threads: Threads) -> int:
    return sum(bool(pattern.match(line)) for lines in threads.values() for line in lines)
