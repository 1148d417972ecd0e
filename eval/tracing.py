"""What polling sees, what it and a stock trap add to a call, and how long attaching takes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import underwatch
from underwatch._eval import targets
from underwatch._eval.monitor import monitoring
from underwatch._eval.paired import Estimate, interleave, timed
from underwatch._eval.targets import Figure
from underwatch._eval.workloads import guest_with
from underwatch._lab import Guest, Spec

_GUESTS = (("6.1", True), ("6.12", True), ("6.1", False))
_LOADS = (("poll", "pwrite", 100_000), ("poll", "getppid", 500_000), ("trap", "pwrite", 5_000))


@dataclass(frozen=True)
class _Run:
    microseconds: float
    seen: float = 0
    """The share of the calls made that was seen with the right arguments."""
    twice: float = 0


def _untraced(guest: Guest, call: str, count: int) -> _Run:
    return _Run(timed(lambda: guest.run(f"load {call} {count}", 600)) / count * 1e6)


def _traced(guest: Guest, mode: str, call: str, count: int) -> _Run:
    with monitoring("trace", "--qmp", guest.qmp, "--comm", "load", "--mode", mode) as trace:
        run = _untraced(guest, call, count)
    made = [it["args"] for it in trace.events("syscall") if it["name"].startswith(call)]
    numbers = {args[3] if call == "pwrite" else args[0] for args in made}
    distinct = len(numbers & set(range(count)))
    return _Run(run.microseconds, distinct / count, (len(made) - distinct) / count)


def _figures(guest: Guest, mode: str, call: str, count: int, seconds: float) -> Iterator[Figure]:
    ways = {
        "untraced": partial(_untraced, guest, call, count),
        "traced": partial(_traced, guest, mode, call, count),
    }
    rounds, name = interleave(ways, seconds), f"  {mode}, {count} {call}"
    runs = rounds.samples["traced"]
    seen, twice = Estimate.of(it.seen for it in runs), Estimate.of(it.twice for it in runs)
    text = f"seen {seen:.2%}, twice {twice:.2%}"
    if mode == "trap":
        yield Figure(name, text, "each once", all(it.seen == 1 and not it.twice for it in runs))
    elif call == "pwrite" and guest.spec.shared_ram:
        yield Figure(name, text, "99%, and 0.1% twice", seen.value >= 0.99 and twice.value <= 0.001)
    else:
        yield Figure(name, text)
    costs = rounds.map(lambda run: run.microseconds)
    yield Figure(name, f"{costs.typical('untraced'):.2f} µs, plus {costs.added('traced'):.2f}")


def _attaching(guest: Guest) -> float:
    return 1000 * timed(lambda: underwatch.attach(qmp=guest.qmp).close())


def experiment(seconds: float) -> Iterator[Figure]:
    for kernel, shared in _GUESTS:
        spec = Spec(
            kernel=kernel,
            memory_mib=1024,
            shared_ram=shared,
            documents=0,
            qemu="qemu-system-x86_64",
        )
        with guest_with(spec=spec) as guest:
            attaching = Estimate.of(_attaching(guest) for _ in range(10))
            name = f"Linux {kernel}, 1 GiB of {'shared' if shared else 'private'} RAM; attaching"
            yield Figure(name, f"{attaching:.0f} ms", "under 2 s", attaching.value < 2000)
            for load in _LOADS:
                yield from _figures(guest, *load, seconds / len(_GUESTS) / len(_LOADS))


if __name__ == "__main__":
    targets.run(experiment, seconds=90)
