"""What polling and stock traps see on other kernels and without shared RAM, and attaching."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import underwatch
from underwatch._eval import qemus
from underwatch._eval.accuracy import numbered
from underwatch._eval.framework import Figure, Harness, Result, Sample, Samples
from underwatch._eval.paired import Estimate, timed
from underwatch._lab import LabGuest
from underwatch._lab.monitor import monitoring

_STOCK = replace(qemus.STOCK_GUEST, memory_mib=1024, documents=0)
_GUESTS = {
    "Linux 6.1": _STOCK,
    "Linux 6.12": replace(_STOCK, kernel="6.12"),
    "Linux 6.1, RAM not shared": replace(_STOCK, shared_ram=False),
}


def _seen(guest: LabGuest, mode: str, count: int) -> Sample:
    with monitoring("trace", "--qmp", guest.qmp, "--comm", "load", "--mode", mode) as trace:
        guest.run(f"load pwrite {count}", 600)
    numbers = numbered.numbers(trace)
    seen = numbered.share(numbers, range(count))
    return {"calls": count, "seen": seen, "twice": numbers.total() / count - seen}


def _round(guest: LabGuest, count: int) -> Sample:
    attaching = timed(lambda: underwatch.attach(qmp=guest.qmp).close())
    return {"attaching": attaching, **_seen(guest, "poll", count)}


def measure(harness: Harness) -> None:
    """Polls and traps calls in each kind of guest."""
    polled, trapped = harness.pick((100_000, 5000), (2000, 100))
    for name, spec in harness.pick(_GUESTS, {"Linux 6.1": qemus.STOCK_GUEST}).items():
        with harness.guest(spec=spec, shared=harness.quick) as guest:
            harness.repeat(name, partial(_round, guest, polled), rounds=10, share=0.1)
            harness.once(f"{name}, trapped", partial(_seen, guest, "trap", trapped))


def report(samples: Samples) -> Iterator[Result]:
    """Reports each guest's time to attach and the calls seen."""
    for name, spec in _GUESTS.items():
        if name not in samples.series:
            continue
        runs = samples.columns(name)
        attaching, seen, twice = (Estimate.of(runs[it]) for it in ("attaching", "seen", "twice"))
        is_met = attaching.value < 2
        yield Figure(f"{name}: attaching", f"{attaching * 1000:.0f} ms", "under 2 s", is_met)
        yield Figure(
            f"{name}: {runs['calls'][0]:,.0f} writes, polled",
            f"seen {seen:.2%}, twice {twice:.2%}",
            "99%, and 0.1% twice" * spec.shared_ram,
            seen.value >= 0.99 and twice.value <= 0.001,
        )
        trapped = samples.note(f"{name}, trapped")
        yield Figure(
            f"{name}: {trapped['calls']:,} writes, trapped",
            f"seen {trapped['seen']:.2%}, twice {trapped['twice']:.2%}",
            "each once",
            trapped["seen"] == 1 and not trapped["twice"],
            is_exact=True,
        )
