"""The rounds of the experiment on latency."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from functools import partial

from underwatch._eval import programs, qemus, tracers
from underwatch._eval.framework import Harness, Sample
from underwatch._eval.latency import ways, xen
from underwatch._eval.runner import Runner, serving
from underwatch._lab import LabGuest, Spec

_RUNS, _BATCH = 100, 5
# A longer workload gains nothing from sharing a tracer's start with its next run.
_SHORT_SECONDS = 0.5
# Enough single calls to take some tens of milliseconds.
_MANY, _SOME, _FEW = 4000, 1000, 40

_Tracer = Callable[..., AbstractContextManager[Runner]]


@dataclass(frozen=True)
class _Batch:
    programs: Mapping[str, str]
    calls: Sequence[str]
    runs: int

    def under(self, tracer: _Tracer, count: int, fill: Callable[[], object]) -> Sample:
        """`count` is of the single calls in one run."""
        sample = {}
        if self.calls:
            fill()
        with tracer() as runner:
            for run in range(self.runs):
                for call in self.calls:
                    sample[ways.key(call, run)] = runner.microseconds(call, count)
                for name, command in self.programs.items():
                    sample[ways.key(name, run)] = 1000 * runner.order(f"run {command}").seconds
        return sample


def _batch(harness: Harness, guest: LabGuest) -> _Batch:
    if not (own := harness.settings.workload):
        lines = harness.pick(programs.PROGRAMS, programs.QUICK)
        return _Batch(lines, ways.CALLS, harness.pick(_BATCH, 1))
    seconds = harness.once("a first run", partial(own.seconds, guest))
    runs = _BATCH if seconds < _SHORT_SECONDS and not harness.quick else 1
    return _Batch({own.name: own.name}, (), runs)


def _on_qemu(harness: Harness, guest: LabGuest, stock: LabGuest | None, batch: _Batch) -> None:
    def way(where: LabGuest, count: int, tracer: _Tracer, *how: object) -> partial[Sample]:
        fill = partial(programs.fill, where)
        return partial(batch.under, partial(tracer, where, *how), count, fill)

    has_channel = stock is not guest
    trapped = _SOME if has_channel else _FEW
    chosen = {
        ways.UNTRACED: way(guest, _MANY, serving),
        ways.POLLED: way(guest, _MANY, tracers.traced, "poll"),
        ways.HYBRID: way(guest, _SOME, tracers.traced, "hybrid"),
        ways.WHOLE_GUEST: way(guest, trapped, tracers.traced, "trap", True),
        ways.BPFTRACE: way(guest, _SOME, tracers.bpftraced),
        ways.STRACE: way(guest, _FEW, tracers.straced),
    }
    if has_channel:
        chosen[ways.CHANNEL] = way(guest, _SOME, tracers.traced, "trap")
    else:
        harness.omit(ways.CHANNEL, qemus.NO_CHANNEL)
    if stock:
        chosen[ways.STOCK] = way(stock, _FEW, tracers.traced, "trap")
    else:
        harness.omit(ways.STOCK, qemus.NO_STOCK)
    if stock and has_channel:
        chosen[ways.UNTRACED_ON_STOCK] = way(stock, _MANY, serving)
    # The first run of a program fills the guest's caches and the emulator's.
    guests = {guest, stock or guest}
    for it in guests:
        replace(batch, runs=1).under(partial(serving, it), _MANY, partial(programs.fill, it))
    harness.interleave("QEMU", chosen, rounds=_RUNS // batch.runs)
    for it in guests:
        programs.clear(it)


def ways_on_xen(domain: xen.XenDomain, runs: int) -> dict[str, Callable[[], Sample]]:
    """The ways of tracing a domain of Xen, each as a function that takes a sample."""
    batch = _Batch(xen.PROGRAMS, ways.CALLS, runs)

    def way(count: int, *options: str) -> Callable[[], Sample]:
        return partial(batch.under, partial(domain.traced, *options), count, domain.fill)

    return {
        ways.UNTRACED: way(_MANY),
        ways.POLLED: way(_MANY, "--mode", "poll"),
        ways.XEN: way(_SOME, "--mode", "trap"),
        ways.WHOLE_GUEST: way(_SOME, "--mode", "trap", "--baseline"),
    }


def measure(harness: Harness) -> None:
    """Runs the rounds in each guest that this host can provide."""
    own = harness.workloads(())
    with ExitStack() as cleanup:
        guest = cleanup.enter_context(harness.guest(own, Spec(packages=["bpftrace"])))
        stock = guest if not qemus.has_channel() else None
        if not stock and qemus.has_stock():
            stock = cleanup.enter_context(harness.guest(own, qemus.STOCK_GUEST, shared=True))
        _on_qemu(harness, guest, stock, _batch(harness, guest))
    if reason := "a domain of Xen takes no --workload" if own else xen.unavailable_reason():
        harness.omit("Xen", reason)
        return
    with xen.domain(xen.initramfs()) as domain:
        chosen = ways_on_xen(domain, harness.pick(_BATCH, 1))
        harness.interleave("Xen", chosen, rounds=_RUNS // _BATCH, share=1 / 4)
