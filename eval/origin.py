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
# Checks that skipped calls, or made the poller miss them, would be cheap.
_LEAST_SHARE = 0.95


def _traced(guest: Guest, options: Sequence[str], seen: list[int]) -> dict[str, float]:
    with monitoring("trace", "--qmp", guest.qmp, *options) as trace:
        seconds = {workload.name: workload.seconds(guest) for workload in WORKLOADS}
    seen.append(trace.summary["seen"])
    return seconds


def _checked_share(guest: Guest) -> float:
    with monitoring("trace", "--qmp", guest.qmp, "--origin") as trace:
        for workload in WORKLOADS:
            workload.seconds(guest)
    return statistics.mean("origin" in call for call in trace.events("syscall"))


def experiment(seconds: float) -> Iterator[Figure]:
    ways = {"polled": [], "checked": ["--origin", "caller"]}
    seen: dict[str, list[int]] = {way: [] for way in ways}
    with guest_with(WORKLOADS) as guest:
        checked = _checked_share(guest)
        runs = {way: partial(_traced, guest, ways[way], seen[way]) for way in ways}
        rounds = interleave(runs, seconds)
    text = ", ".join(f"{statistics.median(calls):.0f} {way}" for way, calls in seen.items())
    yield Figure(f"calls seen in each of {len(rounds)} rounds", text)
    kept = statistics.median(seen["checked"]) / statistics.median(seen["polled"])
    for name, share in {"of those, still seen": kept, "with an origin": checked}.items():
        yield Figure(name, f"{share:.1%}", f"at least {_LEAST_SHARE:.0%}", share >= _LEAST_SHARE)
    for workload in WORKLOADS:
        slowdown = rounds.map(itemgetter(workload.name)).slowdown("checked")
        yield Figure(workload.name, f"{slowdown:+.1%}")
    total = rounds.map(lambda it: sum(it.values())).slowdown("checked")
    yield Figure("all five", f"{total:+.1%}", f"at most {_TARGET:.0%}", total.at_most(_TARGET))


if __name__ == "__main__":
    targets.run(experiment, seconds=300)
