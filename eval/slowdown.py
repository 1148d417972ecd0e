"""How much `protect` slows a guest's fio, tar, git, SQLite and compiler.

Steady: one `protect`, which the workloads have kept busy for 20 s, is suspended for each
unprotected run. Cold: each protected run has a new `protect`, whose token buckets are full.
"""

import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from underwatch._errors import GuestError
from underwatch._eval.framework import Chart, Figure, Harness, Result, Sample, Samples
from underwatch._eval.framework.charts import bars
from underwatch._eval.paired import Estimate, Rounds
from underwatch._eval.workloads import QUICK_WORKLOADS, WORKLOADS, TimedWorkload
from underwatch._lab import LabGuest
from underwatch._lab.monitor import Monitor, monitoring

_EACH, _MEAN = 0.058, 0.02
_WARMING = 20


def _queued_seconds(guest: LabGuest) -> float:
    (vcpu,) = guest.operator("query-cpus-fast")
    return int(Path(f"/proc/{vcpu['thread-id']}/schedstat").read_text().split()[1]) / 1e9


def _run(guest: LabGuest, workloads: Sequence[TimedWorkload]) -> Sample:
    """`queued` is the share of the time in which the vCPU could have run, and had no host core."""
    before = _queued_seconds(guest)
    seconds = {workload.name: workload.seconds(guest) for workload in workloads}
    return seconds | {"queued": (_queued_seconds(guest) - before) / sum(seconds.values())}


def _suspended(guest: LabGuest, workloads: Sequence[TimedWorkload], protect: Monitor) -> Sample:
    with protect.suspended():
        return _run(guest, workloads)


def _watched(guest: LabGuest, workloads: Sequence[TimedWorkload], protect: Monitor) -> Sample:
    sample = _run(guest, workloads)
    if protect.events("coverage"):
        raise GuestError("a trap held the guest while `protect` was suspended: measure again")
    return sample


def _attached(guest: LabGuest, workloads: Sequence[TimedWorkload]) -> Sample:
    with monitoring("protect", "--qmp", guest.qmp):
        return _run(guest, workloads)


def measure(harness: Harness) -> None:
    """Times the workloads with and without `protect`."""
    workloads = harness.workloads(harness.pick(WORKLOADS, QUICK_WORKLOADS))
    with harness.guest(workloads) as guest:
        harness.once("calls", lambda: {it.name: it.calls(guest) for it in workloads})
        with monitoring("protect", "--qmp", guest.qmp) as protect:
            warm = time.monotonic() + harness.pick(_WARMING, 0)
            while time.monotonic() < warm:
                _run(guest, workloads)
            ways = {
                "off": partial(_suspended, guest, workloads, protect),
                "on": partial(_watched, guest, workloads, protect),
            }
            harness.interleave("steady", ways, seconds=120, share=2 / 3)
        ways = {"off": partial(_run, guest, workloads), "on": partial(_attached, guest, workloads)}
        harness.interleave("cold", ways, seconds=60, share=1 / 3)


def _times(runs: Rounds[Sample], names: Sequence[str]) -> dict[str, Rounds[float]]:
    times = {name: runs.of(name) for name in names}
    if len(names) > 1:
        mean = runs.map(lambda it: statistics.geometric_mean(it[name] for name in names))
        times["geometric mean"] = mean
    return times


def _figures(state: str, runs: Rounds[Sample], calls: Mapping[str, int]) -> Iterator[Figure]:
    for name, rounds in _times(runs, list(calls)).items():
        it, most = rounds.slowdown("on"), _EACH if name in calls else _MEAN
        yield Figure(f"{state}, {name}", f"{it:+.1%}", f"at most {most:.1%}", it.at_most(most))
        if count := calls.get(name):
            yield _each_call(f"{state}, {name}", rounds, count)
    queued = runs.of("queued").added("on")
    name = f"{state}, time that the vCPU waited for a host core, over {len(runs)} rounds"
    yield Figure(name, f"{queued:+.1%}")


def _each_call(name: str, rounds: Rounds[float], count: int) -> Figure:
    added = rounds.map(lambda seconds: seconds / count * 1e6).added("on")
    seconds = rounds.typical("off").value
    return Figure(f"{name}, µs for each of {count} calls in {seconds:.2f} s", f"{added:+.2f}")


def report(samples: Samples) -> Iterator[Result]:
    """Reports each workload's slowdown, steady and cold."""
    calls = samples.note("calls")
    groups: dict[str, dict[str, Estimate]] = {}
    for state in ("steady", "cold"):
        yield from _figures(state, samples.rounds(state), calls)
        times = _times(samples.rounds(state), list(calls))
        groups[state] = {name: it.slowdown("on").estimate * 100 for name, it in times.items()}
    yield Chart(
        "slowdown",
        "How much longer each workload takes under protect. The line is the target for each.",
        lambda canvas: bars(canvas.subplots(), groups, "% longer", _EACH * 100),
        (9, 1.2 + 0.4 * len(groups["cold"])),
    )
