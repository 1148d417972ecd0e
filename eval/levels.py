"""What each file operation costs at each level of monitoring, and what is left of fio's throughput.

At Off, underwatch is attached and the process is not selected. Monitored takes each call with its
arguments, as `trace -s 0` does. Monitored+ adds the path behind each descriptor (`-y`). Entropy
makes file operations, with their paths and the statistics of up to 4 KiB of data, which is what
`protect` does. The last three are measured polled and trapped. Nothing is printed, and the poller
never sleeps: on a host with few cores, what it costs the guest is the core that it takes.

An operation is one call: 4 KiB read or written in the page cache, an empty file created, renamed or
deleted, or a folder of 20 files listed. A run times three batches of each on the host's clock, and
keeps the median. fio also stays in the page cache, where no disk hides the cost. Each of its jobs
is timed on the host's clock, less a job that moves one block.

The paper has a filter inside a Windows kernel on hardware, with a SATA SSD. A slower guest makes
the same cost a smaller share, so compare microseconds before percentages.
"""

import json
import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from underwatch._classifier.design import KINDS, MONITORED, OFF, StageSpec
from underwatch._errors import GuestError
from underwatch._eval import papers, qemus, silent_trace
from underwatch._eval.framework import Chart, Figure, Harness, Result, Sample, Samples
from underwatch._eval.framework.charts import Canvas, bars, panels
from underwatch._eval.framework.effects import effects
from underwatch._eval.paired import Rounds
from underwatch._eval.runner import Runner, serving
from underwatch._lab import LabGuest
from underwatch._lab.monitor import monitoring

AFTER = papers.STAGES

_FOLDER = "/home/user/work/levels"
_BASELINE = "Baseline"
# In the order of the detector's levels.
_LEVELS: Mapping[str, Mapping[str, object]] = {
    "Off": {},
    "Monitored": {"string_limit": 0},
    "Monitored+": {"string_limit": 0, "paths": True},
    "Entropy": {"file_operations": True},
}
_HIGHEST = ("Entropy, polled", "Entropy, trapped")
_MODES = {"polled": "poll", "trapped": "trap"}
# In the order in which they must run.
_BATCH = {"read": 2000, "write": 1000, "create": 150, "rename": 150, "delete": 150, "listing": 300}
_PAPERS = dict.fromkeys(("read", "write"), "up to 46.1% with eBPF on Linux, and 350% on Windows")
# fio's pattern, then KiB in a block and in all.
_JOBS = {
    "random read, 4 KiB": ("randread", 4, 16 << 10),
    "random write, 4 KiB": ("randwrite", 4, 12 << 10),
    "sequential read, 1 MiB": ("read", 1024, 96 << 10),
    "sequential write, 1 MiB": ("write", 1024, 24 << 10),
}
# fio adds a redirection of its own to the end of a command.
_MARK = "'echo >&3; :'"


def _way(level: int, trapped: bool) -> str:
    name = list(_LEVELS)[level]
    return name if level == OFF else f"{name}, {'trapped' if trapped else 'polled'}"


def _batch(runner: Runner, scale: int) -> dict[str, float]:
    costs = {}
    for kind, count in _BATCH.items():
        runner.order("begin 1")
        if kind == "listing":
            runner.order(f"folders {count // scale}")
        costs[kind] = runner.microseconds(kind, count // scale)
    return costs


def _throughput(guest: LabGuest, scale: int) -> dict[str, float]:
    """In MB/s. fio's own figures are by the guest's clock, which a stock QEMU's trap stops."""
    least = ("read", 4, 4)
    sizes = [(it, block, max(size // scale, block)) for it, block, size in _JOBS.values()]
    jobs = (
        f"--name={number} --rw={pattern} --bs={block}k --io_size={size}k"
        for number, (pattern, block, size) in enumerate([least, *sizes, least])
    )
    marks: list[float] = []
    guest.start(
        f"cd {_FOLDER}; exec fio --filename=data --size=8M --invalidate=0 --thread --stonewall "
        "--gtod_reduce=1 --clocksource=clock_gettime --minimal "
        f"--exec_prerun={_MARK} --exec_postrun={_MARK} {' '.join(jobs)} 3>&1 >/dev/null",
        stdout=lambda lines: marks.extend([time.perf_counter()] * len(lines)),
    ).wait(600, check=True)
    before, *took, after = [end - start for start, end in zip(marks[::2], marks[1::2], strict=True)]
    # A stall in both of the least jobs must not make a time negative.
    return {
        name: size * 1024 / (seconds - min(before, after, seconds * 0.9)) / 1e6
        for name, (*_, size), seconds in zip(_JOBS, sizes, took, strict=True)
    }


@contextmanager
def _watching(guest: LabGuest, way: str, least: int) -> Iterator[None]:
    """Checks that the level did its work, on `least` calls."""
    if way == _BASELINE:
        yield
        return
    level, _, how = way.partition(", ")
    names = ["load", "fio"] if how else ["nobody"]
    tracing = json.dumps({"mode": _MODES.get(how, "trap"), "comms": names, **_LEVELS[level]})
    with monitoring(guest.qmp, tracing, module=silent_trace.__name__) as trace:
        yield
    seen = trace.summary["trapped" if how == "trapped" else "seen"]
    is_right = {"": not seen, "polled": seen > 0, "trapped": seen >= least}[how]
    if not is_right or trace.events("coverage"):
        raise GuestError(f"{way} saw {seen} calls, so its time means nothing: measure again")


def _run(guest: LabGuest, way: str, scale: int, batches: int) -> Sample:
    least = batches * sum(count // scale for count in _BATCH.values())
    with _watching(guest, way, least):
        with serving(guest, folder=_FOLDER) as runner:
            costs = [_batch(runner, scale) for _ in range(batches)]
        throughput = _throughput(guest, scale)
    guest.run("sync")
    return {kind: statistics.median(it[kind] for it in costs) for kind in KINDS} | throughput


def measure(harness: Harness) -> None:
    """Times the file operations at each level, polled and trapped."""
    watched = [(level, trapped) for trapped in (False, True) for level in range(len(_LEVELS))]
    names = dict.fromkeys([_BASELINE, *(_way(*it) for it in watched)])
    is_slow = not qemus.has_channel()
    harness.once("traps", lambda: "on stock QEMU" if is_slow else "through the channel")
    scale, batches = harness.pick((1, 3), (10, 1))
    with harness.guest() as guest:
        guest.run(
            f"rm -rf {_FOLDER}; mkdir -p {_FOLDER}/listed; cd {_FOLDER}; "
            "touch listed/{1..20}.txt; head -c 8M /dev/urandom > data"
        )
        if not harness.quick:
            _run(guest, _BASELINE, scale, 1)
        ways = {
            way: partial(_run, guest, way, 10 if is_slow and "trap" in way else scale, batches)
            for way in names
        }
        harness.interleave("levels", ways, seconds=110)
        guest.run(f"rm -r {_FOLDER}")


@dataclass(frozen=True)
class UnitCosts:
    """The microseconds that each kind of operation takes, and that each level adds."""

    unwatched: Sequence[float]
    _added: Mapping[str, Mapping[str, float]]

    def added(self, spec: StageSpec) -> list[float]:
        """What a stage adds to each kind of operation."""
        # A trap holds every call of its thread, whether the stage wants it or not.
        least = MONITORED if spec.trapped else OFF
        ways = (_way(max(level, least), spec.trapped) for level in spec.levels)
        return [max(self._added[way][kind], 0) for way, kind in zip(ways, KINDS, strict=True)]


def unit_costs(samples: Samples) -> UnitCosts | None:
    """The costs that this experiment measured, if it has samples."""
    if not samples.series:
        return None
    rounds = samples.rounds("levels")
    added = {
        way: {kind: rounds.of(kind).added(way).estimate.value for kind in KINDS}
        for way in rounds.samples
    }
    return UnitCosts([rounds.of(kind).typical(_BASELINE).value for kind in KINDS], added)


def _draw(rounds: Rounds[Sample], names: Sequence[str], unit: str, canvas: Canvas) -> None:
    for axes, name in panels(canvas, names, len(names) // 2):
        bars(axes, {"": {way: rounds.of(name).typical(way) for way in rounds.samples}}, unit)
        axes.set_title(name)


def report(samples: Samples) -> Iterator[Result]:
    """Reports the cost of each kind of operation at each level."""
    yield Figure("traps", samples.note("traps"))
    rounds = samples.rounds("levels")
    for kind in KINDS:
        costs = rounds.of(kind)
        yield Figure(f"{kind}, µs unwatched", f"{costs.typical(_BASELINE):.1f}")
        for way in _HIGHEST:
            text = f"{costs.slowdown(way).estimate.value:+.0%}: {costs.added(way):+.1f}"
            yield Figure(f"{kind}, µs added at {way}", text, paper=_PAPERS.get(kind, ""))
    for job in _JOBS:
        rates, ssd = rounds.of(job), "on Windows with a SATA SSD"
        unwatched = f"{rates.typical(_BASELINE):.0f}"
        yield Figure(f"fio, {job}, MB/s unwatched", unwatched, paper=f"530 {ssd}")
        # The paper's loss is with small blocks.
        paper = f"-75% {ssd}" if _JOBS[job][1] == 4 else ""
        for way in _HIGHEST:
            yield Figure(f"fio, {job}, at {way}", f"{rates.slowdown(way):+.0%}", paper=paper)
    caption = "The time of one operation at each level"
    yield Chart("operations", caption, partial(_draw, rounds, KINDS, "µs"), (9, 5))
    caption = "fio's throughput at each level"
    yield Chart("fio", caption, partial(_draw, rounds, list(_JOBS), "MB/s"), (9, 5))
    yield effects("operations", "Each operation at each level, in µs", "operation", rounds, KINDS)
    yield effects("fio", "fio at each level, in MB/s", "job", rounds, _JOBS)
