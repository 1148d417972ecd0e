"""A trapped call through the channel, against stock QEMU and against strace in the guest.

A program makes one call again and again. Each tracer decodes every call and writes it to a file.
"""

from collections.abc import Iterator
from functools import partial

from underwatch._errors import GuestError
from underwatch._eval import qemus
from underwatch._eval.frame import Bench, Chart, Figure, NotRun, Result, Sample, Samples
from underwatch._eval.monitor import monitoring
from underwatch._eval.paired import Rounds, timed
from underwatch._lab import Guest, Spec

_CALLS = ("getppid", "pwrite")


def _costs(guest: Guest, count: int, under: str = "") -> Sample:
    """Microseconds for each kind of call, less what starting the program takes."""

    def seconds(call: str, times: int) -> float:
        return timed(lambda: guest.run(f"{under} load {call} {times}", 600))

    starting = min(seconds("getppid", 0), seconds("getppid", 0))
    return {call: (seconds(call, count) - starting) / count * 1e6 for call in _CALLS}


def _trapped(guest: Guest, count: int) -> Sample:
    with monitoring("trace", "--qmp", guest.qmp, "--comm", "load", "--mode", "trap") as trace:
        costs = _costs(guest, count)
    summary = trace.summary
    if summary["trapped"] < count * len(_CALLS) or summary["dropped"]:
        raise GuestError(f"calls were lost, so the time means nothing: {summary}")
    return costs


def measure(bench: Bench) -> None:
    if not qemus.has_channel():
        raise NotRun(qemus.NO_CHANNEL)
    with (
        bench.guest() as patched,
        bench.guest(spec=Spec(documents=0, qemu=qemus.STOCK)) as stock,
    ):
        ways = {
            "untraced": partial(_costs, patched, 50_000),
            "channel": partial(_trapped, patched, 15_000),
            "stock QEMU": partial(_trapped, stock, 500),
            "strace": partial(_costs, patched, 500, "strace -o /tmp/log"),
        }
        bench.interleave("calls", ways, seconds=40)


def _figures(call: str, rounds: Rounds[float]) -> Iterator[Figure]:
    for way in rounds.samples:
        yield Figure(f"{call}, {way}", f"{rounds.typical(way):.2f} µs")
    hits = rounds.map(lambda cost: cost / 2)
    yield Figure(f"{call}, µs added by each of its two hits", f"{hits.added('channel'):.2f}")
    for way, least in (("stock QEMU", 10), ("strace", 1)):
        ratio = rounds.ratio(way, "channel")
        yield Figure(f"{call}, {way} / channel", f"{ratio:.1f}", f"over {least}", ratio.low > least)


def report(samples: Samples) -> Iterator[Result]:
    rounds = samples.rounds("calls")
    for call in _CALLS:
        yield from _figures(call, rounds.of(call))
    costs = {way: rounds.of("pwrite").typical(way).value for way in rounds.samples}
    yield Chart(
        "pwrite",
        "Microseconds for one pwrite.",
        lambda canvas: canvas.subplots().barh(list(costs), list(costs.values()), log=True),
        (9, 2),
    )
