"""How many calls one core decodes and classifies in a second, from recorded traces."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from underwatch import _classifier, _core
from underwatch._eval import targets
from underwatch._eval.monitor import monitoring
from underwatch._eval.paired import interleave
from underwatch._eval.targets import Figure
from underwatch._eval.workloads import WORKLOADS, guest_with

_MILLIONS = 2
_CORPUS = Path(_classifier.__file__).with_name("corpus") / "recordings"


def _record(into: Path) -> None:
    """Every call with what it pointed to, which is the bulkiest trace that there is."""
    with guest_with(WORKLOADS) as guest, monitoring("trace", "--qmp", guest.qmp, "-o", into):
        for workload in WORKLOADS:
            workload.seconds(guest)


def _millions_a_second(model: _core.Model, traces: Sequence[Path], of_calls: bool) -> float:
    count, began = 0, time.perf_counter()
    for trace in traces:
        replay = _core.Replay(trace, model)
        for _verdicts in replay:
            pass
        seen, _, dropped, _, operations = replay.totals()
        count += seen - dropped if of_calls else operations
    return count / (time.perf_counter() - began) / 1e6


def experiment(seconds: float) -> Iterator[Figure]:
    model = _core.Model(_classifier.SHIPPED_MODEL)
    with tempfile.TemporaryDirectory() as scratch:
        _record(whole := Path(scratch, "workloads.trace"))
        ways = {
            "calls, in a whole trace of the workloads": ([whole], True),
            "file operations, in the corpus": (sorted(_CORPUS.glob("*.trace")), False),
        }
        rounds = interleave(
            {name: partial(_millions_a_second, model, *way) for name, way in ways.items()}, seconds
        )
    for name in ways:
        rate = rounds.typical(name)
        target = f"at least {_MILLIONS}"
        yield Figure(name, f"{rate:.2f} million a second", target, rate.value >= _MILLIONS)


if __name__ == "__main__":
    targets.run(experiment, seconds=5)
