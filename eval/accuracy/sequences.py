"""Whole programs' traces against strace's, as in the paper's first two tables."""

import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import partial

from underwatch._eval import programs, tracers
from underwatch._eval.framework import Figure, Harness, Result, Sample, Samples, Table
from underwatch._eval.paired import Estimate
from underwatch._eval.runner import serving
from underwatch._lab import LabGuest
from underwatch._lab.monitor import monitoring

_TRAPPED, _POLLED, _ALONE = "trapped, with strace", "polled, with strace", "polled, without strace"
_LEAST = {_TRAPPED: 1, _POLLED: 0.99}
_PAPERS_CALLS = {"lspci": 959, "netstat": 1398, "ps": 2299}

_Calls = dict[str, list[str]]
"""The names of each program's calls."""


def longest_shared(first: list[str], second: Iterable[str]) -> int:
    """The length of the longest common subsequence, with a row of the table in one integer.

    difflib finds far less than that in the repeating calls of ps.
    """
    places: dict[str, int] = defaultdict(int)
    for index, item in enumerate(first):
        places[item] |= 1 << index
    row = full = (1 << len(first)) - 1
    for item in second:
        matches = row & places[item]
        row = ((row + matches) | (row - matches)) & full
    return len(first) - row.bit_count()


def _by_program(calls: Iterable[tuple[int, str]], pids: Mapping[int, str]) -> _Calls:
    """From the last `execve` on, before which a process is not yet its program."""
    found: _Calls = {name: [] for name in pids.values()}
    for pid, call in calls:
        if pid in pids:
            if call == "execve":
                found[pids[pid]].clear()
            found[pids[pid]].append(call)
    return found


def _watch(
    guest: LabGuest, lines: Mapping[str, str], mode: str, strace: bool
) -> tuple[_Calls, _Calls]:
    """What underwatch saw, and what strace saw."""
    programs.fill(guest)
    names = [f"--comm={line.split()[0]}" for line in lines.values()]
    with (
        tracers.straced(guest) if strace else serving(guest) as runner,
        monitoring("trace", "--qmp", guest.qmp, "--mode", mode, *names) as trace,
    ):
        pids = {runner.order(f"run {line}").pid: name for name, line in lines.items()}
    log = guest.get(tracers.STRACE_LOG).decode(errors="replace") if strace else ""
    theirs = ((int(pid), call) for pid, call in re.findall(r"^(\d+) +(\w+)\(", log, re.MULTILINE))
    ours = ((it["pid"], it["name"]) for it in trace.events("syscall"))
    return _by_program(ours, pids), _by_program(theirs, pids)


def _round(guest: LabGuest, lines: Mapping[str, str]) -> Sample:
    watch = partial(_watch, guest, lines)
    pairs = {
        _TRAPPED: watch("trap", True),
        _POLLED: watch("poll", True),
        _ALONE: (watch("poll", False)[0], watch("trap", False)[0]),
    }
    sample = {}
    for way, (seen, made) in pairs.items():
        for name in lines:
            sample[f"{name}: {way}: made"] = len(made[name])
            sample[f"{name}: {way}: shown"] = len(seen[name])
            sample[f"{name}: {way}: in order"] = longest_shared(made[name], seen[name])
    return sample


def measure(harness: Harness) -> None:
    """Traces the programs in each way, round by round."""
    lines = harness.pick(programs.PROGRAMS, programs.QUICK)
    with harness.guest() as guest:
        harness.repeat("programs", partial(_round, guest, lines), rounds=10, share=0.3)
        programs.clear(guest)


def report(samples: Samples) -> Iterator[Result]:
    """Reports how closely the traces match strace's."""
    runs, ways = samples.repeated("programs"), (_TRAPPED, _POLLED, _ALONE)
    names = list(dict.fromkeys(key.partition(":")[0] for key in runs[0]))

    def share(run: Sample, way: str, *these: str) -> float:
        """A call that was never made counts against it too."""
        shared, made, shown = (
            sum(run[f"{name}: {way}: {what}"] for name in these)
            for what in ("in order", "made", "shown")
        )
        return shared / max(made, shown)

    for way in ways:
        shares = [share(run, way, *names) for run in runs]
        it, least = Estimate.of(shares), _LEAST.get(way, 0)
        yield Figure(
            f"the programs' calls, {way}",
            f"{it:.2%}, at worst {min(shares):.2%}",
            f"{least:.0%}" if least else "",
            (min(shares) if way == _TRAPPED else it.value) >= least,
            paper="100%" if least else "",
            is_exact=way == _TRAPPED,
        )
    rows = [
        [
            name,
            int(statistics.median(run[f"{name}: {_TRAPPED}: made"] for run in runs)),
            _PAPERS_CALLS.get(name),
            *(100 * statistics.median(share(run, way, name) for run in runs) for way in ways),
        ]
        for name in names
    ]
    caption = f"Percent of each program's calls seen in their order: medians of {len(runs)} runs."
    yield Table("programs", caption, ("program", "calls", "in the paper", *ways), rows)
