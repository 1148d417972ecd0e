"""A trapped call through the channel, against stock QEMU and against strace in the guest.

UNDERWATCH_QEMU names the QEMU with the channel.
"""

from collections.abc import Iterator
from functools import partial
from operator import itemgetter

from underwatch._errors import GuestError, InputError
from underwatch._eval import targets
from underwatch._eval.monitor import monitoring
from underwatch._eval.paired import Rounds, interleave, timed
from underwatch._eval.targets import Figure
from underwatch._eval.workloads import guest_with
from underwatch._lab import Guest, Spec

_CALLS = ("getppid", "pwrite")


def _costs(guest: Guest, count: int, under: str = "") -> dict[str, float]:
    """Microseconds for each kind of call, less what starting the program takes."""

    def seconds(call: str, times: int) -> float:
        return timed(lambda: guest.run(f"{under} load {call} {times}", 600))

    starting = min(seconds("getppid", 0), seconds("getppid", 0))
    return {call: (seconds(call, count) - starting) / count * 1e6 for call in _CALLS}


def _trapped(guest: Guest, count: int, driver: str) -> dict[str, float]:
    """As strace does here, it decodes every call and writes it to a file."""
    with monitoring("trace", "--qmp", guest.qmp, "--comm", "load", "--mode", "trap") as trace:
        if trace.events("ready")[0]["driver"] != driver:
            raise InputError("run `make qemu`, and set UNDERWATCH_QEMU to what it built")
        costs = _costs(guest, count)
    summary = trace.summary
    if summary["trapped"] < count * len(_CALLS) or summary["dropped"]:
        raise GuestError(f"calls were lost, so the time means nothing: {summary}")
    return costs


def _figures(call: str, rounds: Rounds[float]) -> Iterator[Figure]:
    for way in rounds.samples:
        yield Figure(f"{call}, {way}", f"{rounds.typical(way):.2f} µs")
    hits = rounds.map(lambda cost: cost / 2)
    yield Figure(f"{call}, added by each of its two hits", f"{hits.added('channel'):.2f} µs")
    for way, least in (("stock QEMU", 10), ("strace", 1)):
        ratio = rounds.ratio(way, "channel")
        yield Figure(f"{call}, {way} / channel", f"{ratio:.1f}", f"over {least}", ratio.low > least)


def experiment(seconds: float) -> Iterator[Figure]:
    with (
        guest_with(spec=Spec(documents=0)) as patched,
        guest_with(spec=Spec(documents=0, qemu="qemu-system-x86_64")) as stock,
    ):
        ways = {
            "untraced": partial(_costs, patched, 50_000),
            "channel": partial(_trapped, patched, 15_000, "qemu-channel"),
            "stock QEMU": partial(_trapped, stock, 500, "qemu"),
            "strace": partial(_costs, patched, 500, "strace -o /tmp/log"),
        }
        rounds = interleave(ways, seconds)
    yield Figure("rounds", str(len(rounds)))
    for call in _CALLS:
        yield from _figures(call, rounds.map(itemgetter(call)))


if __name__ == "__main__":
    targets.run(experiment, seconds=40)
