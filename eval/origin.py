"""What the origin checks add to the wall time of a polled trace."""

import statistics
from collections.abc import Iterator, Sequence
from functools import partial
from operator import itemgetter

from underwatch._eval import targets
from underwatch._eval.monitor import monitoring
from underwatch._eval.paired import interleave
from underwatch._eval.targets import Figure
from underwatch._eval.workloads import WORKLOADS, guest_with
from underwatch._lab import Guest

_TARGET = 0.02


def _traced(guest: Guest, options: Sequence[str], seen: list[int]) -> dict[str, float]:
    with monitoring("trace", "--qmp", guest.qmp, *options) as trace:
        seconds = {workload.name: workload.seconds(guest) for workload in WORKLOADS}
    seen.append(trace.summary["seen"])
    return seconds


def experiment(seconds: float) -> Iterator[Figure]:
    ways = {"polled": [], "checked": ["--origin", "caller"]}
    seen: dict[str, list[int]] = {way: [] for way in ways}
    with guest_with(WORKLOADS) as guest:
        runs = {way: partial(_traced, guest, ways[way], seen[way]) for way in ways}
        rounds = interleave(runs, seconds)
    text = ", ".join(f"{statistics.median(calls):.0f} {way}" for way, calls in seen.items())
    yield Figure(f"calls seen in each of {len(rounds)} rounds", text)
    for workload in WORKLOADS:
        slowdown = rounds.map(itemgetter(workload.name)).slowdown("checked")
        yield Figure(workload.name, f"{slowdown:+.1%}")
    total = rounds.map(lambda it: sum(it.values())).slowdown("checked")
    yield Figure("all five", f"{total:+.1%}", f"at most {_TARGET:.0%}", total.at_most(_TARGET))


if __name__ == "__main__":
    targets.run(experiment, seconds=300)
