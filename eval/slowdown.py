"""How much `protect` slows a guest's fio, tar, git, SQLite and compiler.

Steady: one `protect`, which the workloads have kept busy for a while, is suspended for each
unprotected run. Cold: each protected run has a new `protect`, whose allowances are all full.
"""

import statistics
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from underwatch._errors import GuestError
from underwatch._eval import targets
from underwatch._eval.monitor import Monitor, monitoring
from underwatch._eval.paired import Rounds, interleave
from underwatch._eval.targets import Figure
from underwatch._eval.workloads import WORKLOADS, guest_with
from underwatch._lab import Guest

_EACH, _MEAN = 0.058, 0.02
_WARMING = 20


@dataclass(frozen=True)
class _Run:
    seconds: Mapping[str, float]
    queued: float
    """The share of that time in which the vCPU could have run, and had no host core."""


def _queued_seconds(guest: Guest) -> float:
    (vcpu,) = guest.operator("query-cpus-fast")
    return int(Path(f"/proc/{vcpu['thread-id']}/schedstat").read_text().split()[1]) / 1e9


def _run(guest: Guest) -> _Run:
    before = _queued_seconds(guest)
    seconds = {workload.name: workload.seconds(guest) for workload in WORKLOADS}
    return _Run(seconds, (_queued_seconds(guest) - before) / sum(seconds.values()))


def _suspended(guest: Guest, protect: Monitor) -> _Run:
    with protect.suspended():
        return _run(guest)


def _attached(guest: Guest) -> _Run:
    with monitoring("protect", "--qmp", guest.qmp):
        return _run(guest)


def _steady(guest: Guest, seconds: float) -> Rounds[_Run]:
    with monitoring("protect", "--qmp", guest.qmp) as protect:
        warm = time.monotonic() + _WARMING
        while time.monotonic() < warm:
            _run(guest)
        ways = {"off": partial(_suspended, guest, protect), "on": partial(_run, guest)}
        rounds = interleave(ways, seconds)
    if protect.events("coverage"):
        raise GuestError("a trap held the guest while `protect` was suspended: measure again")
    return rounds


def _figures(state: str, runs: Rounds[_Run], calls: Mapping[str, int]) -> Iterator[Figure]:
    def judged(name: str, rounds: Rounds[float], most: float) -> Figure:
        it = rounds.slowdown("on")
        return Figure(f"{state}, {name}", f"{it:+.1%}", f"at most {most:.1%}", it.at_most(most))

    def of_workload(name: str) -> Iterator[Figure]:
        rounds = runs.map(lambda run: run.seconds[name])
        yield judged(name, rounds, _EACH)
        added = rounds.map(lambda seconds: seconds / calls[name] * 1e6).added("on")
        seconds = rounds.typical("off").value
        yield Figure(f"  µs for each of {calls[name]} calls in {seconds:.2f} s", f"{added:+.2f}")

    for name in calls:
        yield from of_workload(name)
    means = runs.map(lambda run: statistics.geometric_mean(run.seconds.values()))
    yield judged(f"geometric mean over {len(runs)} rounds", means, _MEAN)
    queued = runs.map(lambda run: run.queued).added("on")
    yield Figure("  time that the vCPU waited for a host core", f"{queued:+.1%}")


def experiment(seconds: float) -> Iterator[Figure]:
    with guest_with(WORKLOADS) as guest:
        calls = {workload.name: workload.calls(guest) for workload in WORKLOADS}
        yield from _figures("steady", _steady(guest, seconds * 2 / 3), calls)
        ways = {"off": partial(_run, guest), "on": partial(_attached, guest)}
        yield from _figures("cold", interleave(ways, seconds / 3), calls)


if __name__ == "__main__":
    targets.run(experiment, seconds=180)
