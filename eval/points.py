"""What restore points cost a guest. Each run begins at a new point and ends with a `sync`."""

import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from underwatch import _qmp as qmp
from underwatch._eval import targets
from underwatch._eval.paired import Rounds, interleave
from underwatch._eval.targets import Figure
from underwatch._eval.workloads import WORKLOADS, Workload, guest_with
from underwatch._lab import Guest
from underwatch._vault.chain import Chain

_LATENCY, _THROUGHPUT = 0.06, 0.01
_BENIGN = [replace(it, run=f"{it.run}; sync") for it in WORKLOADS]
_WORST = Workload(
    "worst",
    "fio --name=worst --filename=data --size=64M --io_size=4M --rw=write:60k --bs=4k --direct=1 "
    "--thread --clocksource=clock_gettime --minimal",
    prepare="yes | head -c 64M > data",
)


@dataclass(frozen=True)
class _Run:
    seconds: float
    waiting: float
    """Seconds that the guest's requests spent in QEMU, added up."""
    requests: int


_Runs = Mapping[str, _Run]


def _served(execute: qmp.Qmp) -> tuple[int, int]:
    disks = [disk["stats"] for disk in execute("query-blockstats")]
    kinds = ("rd", "wr", "flush")
    return (
        sum(disk[f"{kind}_total_time_ns"] for disk in disks for kind in kinds),
        sum(disk[f"{kind}_operations"] for disk in disks for kind in kinds),
    )


def _run(guest: Guest, execute: qmp.Qmp, workload: Workload) -> _Run:
    before, began = _served(execute), time.perf_counter()
    guest.run(f"set -e; cd work/{workload.name}; {workload.run}", 600)
    seconds, after = time.perf_counter() - began, _served(execute)
    guest.run(f"cd work/{workload.name}; {workload.tidy}; sync", 600)
    return _Run(seconds, (after[0] - before[0]) / 1e9, after[1] - before[1])


def _round(guest: Guest, execute: qmp.Qmp, chain: Chain | None) -> _Runs:
    runs = {}
    for workload in (*_BENIGN, _WORST):
        if chain:
            chain.roll(execute)
        runs[workload.name] = _run(guest, execute, workload)
    if chain:
        chain.release(execute)
    return runs


def _figures(name: str, rounds: Rounds[_Runs], parts: Sequence[str]) -> Iterator[Figure]:
    def mean(figure: Callable[[_Run], float]) -> Rounds[float]:
        return rounds.map(lambda runs: statistics.geometric_mean(figure(runs[it]) for it in parts))

    seconds, latencies = mean(lambda it: it.seconds), mean(lambda it: it.waiting / it.requests)
    for what, samples, target in (("time", seconds, _THROUGHPUT), ("latency", latencies, _LATENCY)):
        effect = samples.slowdown("points")
        verdict = (
            (f"at most {target:.0%}", effect.at_most(target)) if len(parts) > 1 else ("", None)
        )
        base = f"{samples.typical('none').value * 1000:.2f} ms"
        yield Figure(f"{name}, {what}", f"{effect:+.1%}, on {base}", *verdict)


def experiment(seconds: float) -> Iterator[Figure]:
    with (
        guest_with([*_BENIGN, _WORST]) as guest,
        tempfile.TemporaryDirectory() as scratch,
        qmp.direct(guest.qmp) as execute,
    ):
        chain = Chain(Path(scratch), print)
        chain.adopt(execute, guest.qmp)
        ways = {"none": None, "points": chain}
        rounds = interleave(
            {name: partial(_round, guest, execute, it) for name, it in ways.items()}, seconds
        )
    yield Figure("rounds", str(len(rounds)))
    for workload in _BENIGN:
        yield from _figures(workload.name, rounds, [workload.name])
    yield from _figures("geometric mean", rounds, [workload.name for workload in _BENIGN])
    yield from _figures("fio, a new cluster with each write", rounds, [_WORST.name])


if __name__ == "__main__":
    targets.run(experiment, seconds=140)
