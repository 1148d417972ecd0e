"""What the vault adds to the latency and the run time of benign work in a guest."""

import statistics
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from underwatch._eval.framework import Figure, Harness, Result, Sample, Samples, Table
from underwatch._eval.framework.harness import Way
from underwatch._eval.paired import Rounds, timed
from underwatch._eval.recovery import vaults
from underwatch._eval.workloads import QUICK_WORKLOADS, WORKLOADS, TimedWorkload
from underwatch._hypervisor import machine
from underwatch._lab import LabGuest

_TIMEOUT = 600
_SERIES = "benign work"
_NONE, _SCHEDULED, _FORCED = "no vault", "its own schedule", "a point in each run"
_FIGURES = (("latency", 0.06, "up to 6.1%"), ("time", 0.01, "throughput falls by up to 0.6%"))
_WORST = TimedWorkload(
    "worst",
    "fio --name=worst --filename=data --size=64M --io_size=4M --rw=write:60k --bs=4k --direct=1 "
    "--thread --clocksource=clock_gettime --minimal",
    prepare="yes | head -c 64M > data",
)


class _Ways:
    """Runs every workload once, with a vault or without."""

    def __init__(
        self, guest: LabGuest, qmp: machine.Qmp, workloads: Sequence[TimedWorkload], vault: Path
    ) -> None:
        self._guest, self._qmp, self._workloads, self._vault = guest, qmp, workloads, vault
        self._lengths: dict[str, float] = {}

    def _served(self) -> tuple[int, int]:
        """The nanoseconds that requests have spent in QEMU, and their number."""
        disks = [disk["stats"] for disk in self._qmp("query-blockstats")]
        kinds = ("rd", "wr", "flush")
        return (
            sum(disk[f"{kind}_total_time_ns"] for disk in disks for kind in kinds),
            sum(disk[f"{kind}_operations"] for disk in disks for kind in kinds),
        )

    def _run(self, workload: TimedWorkload, halfway: threading.Timer | None) -> dict[str, float]:
        before, began = self._served(), time.time()
        if halfway:
            halfway.start()
        seconds = timed(lambda: self._guest.run(workload.line(workload.run), _TIMEOUT))
        waiting, requests = (b - a for a, b in zip(before, self._served(), strict=True))
        if halfway:
            halfway.cancel()
            halfway.join()
        self._guest.run(workload.line(f"{workload.cleanup}; sync"), _TIMEOUT)
        return {"began": began, "time": seconds, "latency": waiting / requests / 1e9}

    def without_vault(self) -> Sample:
        runs = {it.name: self._run(it, None) for it in self._workloads}
        self._lengths = {name: run["time"] for name, run in runs.items()}
        return _sample(runs, [])

    def with_vault(self, is_forced: bool) -> Sample:
        if is_forced and not self._lengths:
            self.without_vault()
        runs = {}
        with vaults.running(self._vault, self._qmp, self._guest.qmp) as vault:
            for it in self._workloads:
                # The engine does this. Without it, an idle vault might not look for five seconds.
                vault.core.points.note_activity()
                take = vault.core.points.take
                halfway = threading.Timer(self._lengths[it.name] / 2, take) if is_forced else None
                runs[it.name] = self._run(it, halfway)
        return _sample(runs, [it.time for it in vault.points])


def _sample(runs: dict[str, dict[str, float]], moments: Sequence[float]) -> Sample:
    sample: dict[str, float] = {}
    for name, run in runs.items():
        began = run.pop("began")
        run["points"] = sum(began <= it <= began + run["time"] for it in moments)
        sample |= {f"{name} {figure}": value for figure, value in run.items()}
    return sample


def measure(harness: Harness) -> None:
    """Runs the workloads with no vault, with one, and with a point forced into each run."""
    benign = harness.pick(WORKLOADS, QUICK_WORKLOADS)
    workloads = [*(replace(it, run=f"{it.run}; sync") for it in benign), _WORST]
    with (
        harness.guest(workloads) as guest,
        tempfile.TemporaryDirectory() as scratch,
        machine.connected(guest.qmp) as qmp,
    ):
        it = _Ways(guest, qmp, workloads, Path(scratch, "vault"))
        ways: dict[str, Way] = {
            _NONE: it.without_vault,
            _SCHEDULED: partial(it.with_vault, is_forced=False),
            _FORCED: partial(it.with_vault, is_forced=True),
        }
        harness.interleave(_SERIES, ways, seconds=150)


def _mean(rounds: Rounds[Sample], names: Sequence[str], figure: str) -> Rounds[float]:
    return rounds.map(lambda it: statistics.geometric_mean(it[f"{n} {figure}"] for n in names))


def _total(rounds: Rounds[Sample], way: str, names: Sequence[str], figure: str) -> float:
    return sum(it[f"{name} {figure}"] for it in rounds.samples[way] for name in names)


def _cost(name: str, rounds: Rounds[float], way: str) -> Figure:
    baseline = rounds.typical(_NONE).value * 1000
    return Figure(
        name, f"{rounds.slowdown(way):+.1%}, on {baseline:.{3 if baseline < 10 else 0}f} ms"
    )


def _figures(rounds: Rounds[Sample], benign: Sequence[str]) -> Iterator[Figure]:
    for way, label in ((_SCHEDULED, "benign work"), (_FORCED, f"with {_FORCED}")):
        for figure, target, paper in _FIGURES:
            it = _cost(f"{label}, {figure}", mean := _mean(rounds, benign, figure), way)
            aim, is_met = f"at most {target:.0%}", mean.slowdown(way).at_most(target)
            yield it if way == _FORCED else replace(it, target=aim, is_met=is_met, paper=paper)
        points, seconds = (_total(rounds, way, benign, it) for it in ("points", "time"))
        text = f"{points:.0f} in {len(rounds) * len(benign)} runs, which took {seconds:.0f} s"
        yield Figure(f"{label}, points inside the timed work", text)
    for figure, _, _ in _FIGURES:
        name = f"with {_FORCED} and a new cluster for each write, {figure}"
        yield _cost(name, rounds.of(f"{_WORST.name} {figure}"), _FORCED)


def _row(rounds: Rounds[Sample], name: str, way: str) -> list[str | float]:
    costs = (rounds.of(f"{name} {it}").slowdown(way).estimate.value for it in ("latency", "time"))
    return [name, way, *(100 * it for it in costs), round(_total(rounds, way, [name], "points"))]


def report(samples: Samples) -> Iterator[Result]:
    """The costs against their targets, and how many points they include."""
    rounds = samples.rounds(_SERIES)
    names = list(dict.fromkeys(key.split()[0] for key in rounds.again[0]))
    yield from _figures(rounds, [name for name in names if name != _WORST.name])
    columns = "workload", "vault", "latency, % more", "time, % more", "points inside"
    rows = [_row(rounds, name, way) for way in (_SCHEDULED, _FORCED) for name in names]
    yield Table("workloads", "What the vault adds to each workload", columns, rows)
