"""How much `protect` slows a guest's fio, tar, git, SQLite and compiler."""

import statistics
from collections.abc import Iterator, Mapping
from functools import partial
from operator import itemgetter

from underwatch._eval import targets
from underwatch._eval.monitor import monitoring
from underwatch._eval.paired import Rounds, interleave
from underwatch._eval.targets import Figure
from underwatch._eval.workloads import WORKLOADS, guest_with
from underwatch._lab import Guest

_EACH, _MEAN = 0.058, 0.02


def _unprotected(guest: Guest) -> dict[str, float]:
    return {workload.name: workload.seconds(guest) for workload in WORKLOADS}


def _protected(guest: Guest, summaries: list[Mapping[str, int]]) -> dict[str, float]:
    with monitoring("protect", "--qmp", guest.qmp) as protect:
        seconds = _unprotected(guest)
    summaries.append(protect.summary)
    return seconds


def _figures(name: str, rounds: Rounds[float], calls: int) -> Iterator[Figure]:
    slowdown = rounds.slowdown("protected")
    yield Figure(name, f"{slowdown:+.1%}", f"at most {_EACH:.1%}", slowdown.at_most(_EACH))
    added = rounds.map(lambda seconds: seconds / calls * 1e6).added("protected")
    seconds = rounds.typical("unprotected").value
    yield Figure(f"  µs for each of {calls} calls in {seconds:.2f} s", f"{added:+.2f}")


def experiment(seconds: float) -> Iterator[Figure]:
    summaries: list[Mapping[str, int]] = []
    with guest_with(WORKLOADS) as guest:
        calls = {workload.name: workload.calls(guest) for workload in WORKLOADS}
        ways = {
            "unprotected": partial(_unprotected, guest),
            "protected": partial(_protected, guest, summaries),
        }
        rounds = interleave(ways, seconds)
    means = {
        count: statistics.mean(summary[count] for summary in summaries)
        for count in ("seen", "trapped", "missed")
    }
    text = ", ".join(f"{mean:.0f} {count}" for count, mean in means.items())
    yield Figure(f"calls in each of {len(rounds)} rounds", text)
    for name, count in calls.items():
        yield from _figures(name, rounds.map(itemgetter(name)), count)
    mean = rounds.map(lambda it: statistics.geometric_mean(it.values())).slowdown("protected")
    yield Figure("geometric mean", f"{mean:+.1%}", f"at most {_MEAN:.0%}", mean.at_most(_MEAN))


if __name__ == "__main__":
    targets.run(experiment, seconds=140)
