"""underwatch's own memory: for one guest, for each further one, and over many short processes."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from underwatch._eval import targets
from underwatch._eval.monitor import monitoring
from underwatch._eval.targets import Figure
from underwatch._eval.workloads import WORKLOADS, guest_with
from underwatch._lab import Guest, Spec

_MB = 1e6
_ONE, _FURTHER = 100, 20
_GUESTS = 3
_PROCESSES = 100_000
_FLAT = 1
_TAR = next(workload for workload in WORKLOADS if workload.name == "tar")


def _after_work(guests: Sequence[Guest], *options: object) -> float:
    with monitoring("protect", *options, guests=len(guests)) as protect:
        for guest in guests:
            _TAR.seconds(guest)
        return protect.memory_bytes() / _MB


def _as_a_service(guests: Sequence[Guest]) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        config = Path(scratch, "underwatch.toml")
        config.write_text(f"[qmp]\nsockets = {[str(guest.qmp) for guest in guests]}\n")
        return _after_work(guests, "--config", config)


def _over_short_processes(guest: Guest) -> Iterator[Figure]:
    """Polling is constant, so that as few as can be pass unseen."""
    with monitoring("protect", "--qmp", guest.qmp, "--polling", "constant") as protect:
        sizes = []
        for _ in range(10):
            guest.run(f"load processes {_PROCESSES // 10}", 600)
            sizes.append(protect.memory_bytes() / _MB)
    growth = max(sizes) - sizes[0]
    text = f"{sizes[0]:.1f} MB after the first tenth, then {growth:+.2f} MB at most"
    name = f"{_PROCESSES} short processes, with {protect.summary['seen']} calls seen"
    yield Figure(name, text, f"within {_FLAT} MB", growth <= _FLAT)


def experiment(_seconds: float) -> Iterator[Figure]:
    with ExitStack() as cleanup:
        sockets = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        specs = [Spec(qmp=sockets / f"guest{number}.qmp") for number in range(_GUESTS)]
        guests = [cleanup.enter_context(guest_with([_TAR], spec)) for spec in specs]
        alone = _after_work(guests[:1], "--qmp", guests[0].qmp)
        yield Figure("one guest", f"{alone:.1f} MB", f"at most {_ONE}", alone <= _ONE)
        one, several = _as_a_service(guests[:1]), _as_a_service(guests)
        yield Figure("one guest, as a service", f"{one:.1f} MB", f"at most {_ONE}", one <= _ONE)
        each = (several - one) / (_GUESTS - 1)
        yield Figure("each further one", f"{each:.1f} MB", f"at most {_FURTHER}", each <= _FURTHER)
        yield from _over_short_processes(guests[0])


if __name__ == "__main__":
    targets.run(experiment, seconds=0)
