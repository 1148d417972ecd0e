"""What the checks on where a call came from add to a trace.

A program creates 10,000 files, writes each, reads each and deletes them all. It does so untraced,
under a polled trace, and under that trace with each check; each check includes those before it.
The files are in the guest's RAM, where calls are shortest and a check weighs most.

Wall time is the host's. User and kernel time are as the guest counts them, in its timer's ticks.
As in the paper, the t-test is paired and one-sided, and compares with the untraced program. The
paper's checks ran inside the process, on Windows. Ours run on the host, so their memory and
processor time are underwatch's.

Last, all the checks are weighed on fio, tar, git, SQLite and a compiler.
"""

import math
import statistics
import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from operator import mul

from underwatch._eval import papers
from underwatch._eval.framework import Chart, Figure, Harness, Result, Sample, Samples, Table
from underwatch._eval.framework.charts import Canvas, bars, panels
from underwatch._eval.framework.results import Cell
from underwatch._eval.paired import Rounds
from underwatch._eval.runner import Runner, serving
from underwatch._eval.workloads import QUICK_WORKLOADS, WORKLOADS, TimedWorkload
from underwatch._lab import LabGuest
from underwatch._lab.monitor import Monitor, monitoring

AFTER = papers.ORIGIN
_TARGET = 0.02
# Checks that skipped calls, or made the poller miss them, would be cheap.
_LEAST_SHARE = 0.95
_TIMES = ("wall", "user", "kernel")
_MEASURED = {name: f"{name} time" for name in _TIMES} | {"peak": "peak memory"}
_PAPER = {
    "address": {"wall": "+2%", "user": "+308%", "kernel": "+3%", "peak": "+230%"},
    "number": {"wall": "+271%", "user": "+16,594%", "kernel": "+13%", "peak": "+5%"},
    "caller": {"wall": "+1%", "user": "+148%", "kernel": "+2%", "peak": "+4%"},
}


def _files(runner: Runner, count: int) -> Sample:
    it = runner.order(f"run load files {count}")
    return {"wall": it.seconds, "user": it.user, "kernel": it.kernel, "peak": it.peak_kib / 1024}


def _coverage(trace: Monitor) -> Sample:
    return {"seen": trace.summary["seen"], "with an origin": trace.count("origin")}


def _traced_files(guest: LabGuest, runner: Runner, count: int, *options: str) -> Sample:
    with monitoring("trace", "--qmp", guest.qmp, *options) as trace:
        before = trace.cpu_seconds()
        sample = _files(runner, count)
        own = {"host CPU": trace.cpu_seconds() - before, "host memory": trace.memory_bytes() / 1e6}
    return {**sample, **own, **_coverage(trace)}


def _traced_workloads(guest: LabGuest, workloads: Sequence[TimedWorkload], *options: str) -> Sample:
    with monitoring("trace", "--qmp", guest.qmp, *options) as trace:
        seconds = {workload.name: workload.seconds(guest) for workload in workloads}
    return {**seconds, "wall": sum(seconds.values()), **_coverage(trace)}


def measure(harness: Harness) -> None:
    """Times traces with and without the checks."""
    count, workloads = harness.pick((10_000, WORKLOADS), (300, QUICK_WORKLOADS[:1]))
    with harness.guest(workloads) as guest:
        with serving(guest, folder="/dev/shm") as runner:
            _files(runner, count)
            traced = partial(_traced_files, guest, runner, count)
            ways = {"untraced": partial(_files, runner, count), "polled": traced}
            ways |= {check: partial(traced, "--origin", check) for check in _PAPER}
            harness.interleave("files", ways, rounds=30, share=0.8, quick=2)
        polled = partial(_traced_workloads, guest, workloads)
        ways = {"polled": polled, "caller": partial(polled, "--origin", "caller")}
        harness.interleave("workloads", ways, seconds=50, share=0.2)


def t_test(runs: Sequence[float], baseline: Sequence[float]) -> tuple[float | None, float | None]:
    """t and p for `runs` being greater. There are none if all pairs differ alike."""
    from scipy import stats

    with warnings.catch_warnings(action="ignore"):
        found = stats.ttest_rel(runs, baseline, alternative="greater")
    is_defined = math.isfinite(found.statistic)
    return (float(found.statistic), float(found.pvalue)) if is_defined else (None, None)


def _tests(rounds: Rounds[Sample]) -> Table:
    rows: list[list[Cell]] = []
    pairs = [(way, "untraced") for way in ("polled", *_PAPER)] + [(it, "polled") for it in _PAPER]
    for way, baseline in pairs:
        for name, what in _MEASURED.items():
            runs = rounds.of(name).samples
            t, p = t_test(runs[way], runs[baseline])
            verdict = "greater" if p is not None and p < 0.05 else "not greater"
            rows.append([way, baseline, what, len(rounds) - 1, t, p, verdict])
    columns = ("way", "against", "of", "degrees of freedom", "t", "p", "at 5%")
    return Table("t-tests", "Paired t-tests.", columns, rows)


def _means(rounds: Rounds[Sample]) -> Table:
    columns = {
        **{name: f"{name}, s" for name in _TIMES},
        "peak": "peak memory, MiB",
        "host CPU": "underwatch's CPU, s",
        "host memory": "underwatch's memory, MB",
    }
    rows: list[list[Cell]] = []
    for way, runs in rounds.samples.items():
        means = {name: statistics.mean(run[name] for run in runs) for name in runs[0]}
        rows.append([way, *map(means.get, columns)])
    return Table("means", f"Means of {len(rounds)} runs.", ("way", *columns.values()), rows)


def _against_the_paper(rounds: Rounds[Sample]) -> Iterator[Figure]:
    yield Figure("polled, wall time over untraced", f"{rounds.of('wall').slowdown('polled'):+.1%}")
    for check, theirs in _PAPER.items():
        for name, paper in theirs.items():
            # A short run can have no tick of user time, so this is no ratio of pairs.
            baseline = statistics.mean(rounds.of(name).samples["untraced"]) or math.nan
            it = rounds.of(name).map(partial(mul, 1 / baseline)).added(check)
            yield Figure(f"{check}, {_MEASURED[name]} over untraced", f"{it:+.1%}", paper=paper)


def _against_polling(what: str, rounds: Rounds[Sample]) -> Iterator[Figure]:
    added = rounds.of("wall").slowdown("caller", "polled")
    name = f"{what}: wall time that all the checks add to polling"
    yield Figure(name, f"{added:+.1%}", f"at most {_TARGET:.0%}", added.at_most(_TARGET))
    polled, checked = (rounds.samples[way] for way in ("polled", "caller"))
    seen = sum(run["seen"] for run in checked)
    for name, share in {
        "calls that are still seen": seen / sum(run["seen"] for run in polled),
        "those with an origin": sum(run["with an origin"] for run in checked) / seen,
    }.items():
        target = f"at least {_LEAST_SHARE:.0%}"
        yield Figure(f"{what}: {name}", f"{share:.1%}", target, share >= _LEAST_SHARE)


def _draw(rounds: Rounds[Sample], canvas: Canvas) -> None:
    for axes, name in panels(canvas, _TIMES, len(_TIMES)):
        times = {way: rounds.of(name).typical(way) for way in rounds.samples}
        bars(axes, {"": times}, f"{name} time, s")


def report(samples: Samples) -> Iterator[Result]:
    """Reports what the checks add."""
    files = samples.rounds("files")
    yield from _against_the_paper(files)
    yield from _against_polling("the files", files)
    caption = "Creating, writing, reading and deleting the files."
    yield Chart("times", caption, partial(_draw, files), (9, 2.4))
    yield _means(files)
    yield _tests(files)
    workloads = samples.rounds("workloads")
    yield from _against_polling("the workloads", workloads)
    for name in (it.name for it in WORKLOADS if it.name in workloads.again[0]):
        added = workloads.of(name).slowdown("caller")
        yield Figure(f"{name}: wall time that they add", f"{added:+.1%}")
