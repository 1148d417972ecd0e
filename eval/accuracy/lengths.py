"""The share of calls seen, against their length and the polling period."""

from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from itertools import product

from underwatch._eval import tracers
from underwatch._eval.accuracy import numbered
from underwatch._eval.framework import Chart, Harness, Result, Sample, Samples, Table
from underwatch._eval.framework.charts import SERIES, Canvas, error_bars
from underwatch._eval.paired import Estimate
from underwatch._eval.runner import Runner, serving
from underwatch._lab import LabGuest
from underwatch._lab.load import busy_loops
from underwatch._lab.monitor import monitoring

_PERIODS = {"full speed": 0, "1 µs": 1000, "10 µs": 10_000, "100 µs": 100_000}
# The order for `load`, and how many calls span several of the scheduler's turns.
_CALLS = {
    "getppid": ("getppid", 15_000),
    "read of 1 byte": ("pread:1", 10_000),
    "read of 8 KiB": ("pread:8192", 4000),
    "read of 128 KiB": ("pread:131072", 400),
}
_HOSTS = ("idle host", "loaded host")
_DENSE, _SPACED, _STRACED = _PACINGS = ("back to back", "200 µs apart", "with strace")
_COUNTS, _PAUSES = {_SPACED: 150, _STRACED: 40}, {_SPACED: 200}
_NUMBERS_A_CELL = 1_000_000


def _lengths(runner: Runner) -> Sample:
    return {name: runner.microseconds(call, count) for name, (call, count) in _CALLS.items()}


def _seen(guest: LabGuest, runners: dict[str, Runner], period: int, scale: float) -> Sample:
    made: dict[str, range] = {}
    pace = {"_UNDERWATCH_POLL_PERIOD": str(period)} if period else None
    with monitoring("trace", "--qmp", guest.qmp, "--comm", "load", environment=pace) as trace:
        for host, is_loaded in zip(_HOSTS, (False, True), strict=True):
            with busy_loops() if is_loaded else nullcontext():
                for pacing, (name, (call, usual)) in product(_PACINGS, _CALLS.items()):
                    count = int(scale * (_COUNTS.get(pacing, usual)))
                    first = (len(made) + 1) * _NUMBERS_A_CELL
                    runners[pacing].order(f"{call} {count} {first} {_PAUSES.get(pacing, 0)}")
                    made[f"{host}, {pacing}, {name}"] = range(first, first + count)
    seen = numbered.numbers(trace)
    return {name: numbered.share(seen, it) for name, it in made.items()}


def measure(harness: Harness) -> None:
    """Times the calls, and counts how many of them polling sees."""
    with harness.guest() as guest, serving(guest) as plain, tracers.straced(guest) as straced:
        harness.repeat("lengths", partial(_lengths, plain), rounds=10, share=0.02)
        runners = {_DENSE: plain, _SPACED: plain, _STRACED: straced}
        for name in harness.pick(list(_PERIODS), ["full speed", "100 µs"]):
            run = partial(_seen, guest, runners, _PERIODS[name], harness.pick(1, 0.1))
            harness.repeat(name, run, rounds=10, share=0.1)


_Shares = dict[tuple[str, str, str], list[Estimate]]


def _draw(lengths: list[float], shares: _Shares, canvas: Canvas) -> None:
    grid = canvas.subplots(len(_HOSTS), len(_PACINGS), sharex=True, sharey=True)
    for (host, pacing, period), estimates in shares.items():
        axes, at = grid[_HOSTS.index(host)][_PACINGS.index(pacing)], list(_PERIODS).index(period)
        axes.errorbar(
            lengths,
            [it.value for it in estimates],
            error_bars(estimates),
            color=SERIES[at],
            marker="osD^"[at],
            markersize=8 - 1.5 * at,
            capsize=2,
            label=period,
        )
        axes.set(title=f"{host}, {pacing}", xscale="log", ylim=(-5, 105))
        axes.set_xticks(lengths, [f"{it:.3g}" for it in lengths], rotation=90)
        axes.minorticks_off()
    for axes in grid[1]:
        axes.set_xlabel("length of the call untraced, µs")
    for axes in grid[:, 0]:
        axes.set_ylabel("% seen")
    entries = grid[0][0].get_legend_handles_labels()
    canvas.legend(*entries, title="polling period", loc="outside right upper")


def report(samples: Samples) -> Iterator[Result]:
    """Reports the share seen by length and period."""
    timings = samples.repeated("lengths")
    lengths = [Estimate.of(run[name] for run in timings).value for name in _CALLS]
    runs = {period: samples.repeated(period) for period in _PERIODS if period in samples.series}
    shares: _Shares = {
        (host, pacing, period): [
            Estimate.mean(100 * run[f"{host}, {pacing}, {name}"] for run in runs[period])
            for name in _CALLS
        ]
        for host, pacing, period in product(_HOSTS, _PACINGS, runs)
    }
    if not shares:
        return
    caption = "The share of calls that polling sees, against their length and the polling period."
    yield Chart("lengths", caption, partial(_draw, lengths, shares), (9.6, 4.8))
    calls = [f"{name}, {length:.1f} µs" for name, length in zip(_CALLS, lengths, strict=True)]
    yield Table(
        "lengths",
        f"Percent of calls seen: means of {len(timings)} runs.",
        ["host", "calls", "polling period", *calls],
        [[*where, *(it.value for it in estimates)] for where, estimates in shares.items()],
    )
