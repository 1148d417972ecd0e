"""How much `protect` slows a guest's fio, tar, git, SQLite and compiler.

Each protected round has a `protect` of its own, whose allowances for polling are all full.
"""

import statistics
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from underwatch._eval import targets
from underwatch._eval.monitor import monitoring
from underwatch._eval.paired import Rounds, interleave
from underwatch._eval.targets import Figure
from underwatch._eval.workloads import WORKLOADS, guest_with
from underwatch._lab import Guest

_EACH, _MEAN = 0.058, 0.02


@dataclass(frozen=True)
class _Run:
    seconds: Mapping[str, float]
    queued: float
    """The share of that time in which the vCPU could have run, and had no host core."""
    summary: Mapping[str, int] = field(default_factory=dict)


def _queued_seconds(guest: Guest) -> float:
    (vcpu,) = guest.operator("query-cpus-fast")
    return int(Path(f"/proc/{vcpu['thread-id']}/schedstat").read_text().split()[1]) / 1e9


def _unprotected(guest: Guest) -> _Run:
    before = _queued_seconds(guest)
    seconds = {workload.name: workload.seconds(guest) for workload in WORKLOADS}
    return _Run(seconds, (_queued_seconds(guest) - before) / sum(seconds.values()))


def _protected(guest: Guest) -> _Run:
    with monitoring("protect", "--qmp", guest.qmp) as protect:
        run = _unprotected(guest)
    return replace(run, summary=protect.summary)


def _figures(name: str, runs: Rounds[_Run], calls: int) -> Iterator[Figure]:
    rounds = runs.map(lambda run: run.seconds[name])
    slowdown = rounds.slowdown("protected")
    yield Figure(name, f"{slowdown:+.1%}", f"at most {_EACH:.1%}", slowdown.at_most(_EACH))
    added = rounds.map(lambda seconds: seconds / calls * 1e6).added("protected")
    seconds = rounds.typical("unprotected").value
    yield Figure(f"  µs for each of {calls} calls in {seconds:.2f} s", f"{added:+.2f}")


def experiment(seconds: float) -> Iterator[Figure]:
    with guest_with(WORKLOADS) as guest:
        calls = {workload.name: workload.calls(guest) for workload in WORKLOADS}
        ways = {
            "unprotected": partial(_unprotected, guest),
            "protected": partial(_protected, guest),
        }
        rounds = interleave(ways, seconds)
    counts = (
        f"{statistics.mean(run.summary[count] for run in rounds.samples['protected']):.0f} {count}"
        for count in ("seen", "trapped", "missed")
    )
    yield Figure(f"calls in each of {len(rounds)} rounds", ", ".join(counts))
    for name, count in calls.items():
        yield from _figures(name, rounds, count)
    means = rounds.map(lambda run: statistics.geometric_mean(run.seconds.values()))
    mean = means.slowdown("protected")
    yield Figure("geometric mean", f"{mean:+.1%}", f"at most {_MEAN:.0%}", mean.at_most(_MEAN))
    queued = rounds.map(lambda run: run.queued).added("protected")
    yield Figure("time that the vCPU waited for a host core", f"{queued:+.1%}")


if __name__ == "__main__":
    targets.run(experiment, seconds=150)
