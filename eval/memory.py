"""underwatch's own memory: for one guest, for each further one, and over many short processes.

That is the resident memory and the page tables of `protect` and its children, guest RAM aside,
after each guest has packed and unpacked its documents. Each guest has a vault, whose base is whole
before that. The short processes run without one, and with --quick only the peaks have one.

The peaks are the most that is seen, 50 times a second, with a further disk of 500 GB that holds
1 GB. One is while its base is copied. For the other it has a history of 300 points, which is more
than thinning leaves, and `protect` compares the whole disk with them, as it does after a restart.
"""

import random
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from underwatch._eval.framework import Figure, Harness, Result, Samples
from underwatch._eval.recovery import disks, vaults
from underwatch._eval.workloads import WORKLOADS
from underwatch._lab import LabGuest, Spec, boot
from underwatch._lab.monitor import Monitor, monitoring

_MB = 1e6
_ONE, _FURTHER = 100, 20
_FLAT = 1
_LARGE = 500
_TIMEOUT = 600
_TAR = next(workload for workload in WORKLOADS if workload.name == "tar")


def _peak_until_durable(protect: Monitor, guests: int) -> float:
    """Waits for each guest's first point, and returns the most memory that was seen meanwhile."""
    sizes = []

    def is_durable() -> bool:
        # A thread or a child may end while it is looked at.
        with suppress(FileNotFoundError, ProcessLookupError):
            sizes.append(protect.memory_bytes() / _MB)
        return bool(sizes) and len({it.get("guest") for it in protect.events("point")}) >= guests

    protect.until(is_durable, _TIMEOUT)
    return max(sizes)


def _after_work(guests: Sequence[LabGuest], has_vault: bool, *options: object) -> float:
    with monitoring("protect", *options, guests=len(guests)) as protect:
        if has_vault:
            _peak_until_durable(protect, len(guests))
        for guest in guests:
            _TAR.seconds(guest)
        return protect.memory_bytes() / _MB


def _alone(guest: LabGuest, has_vault: bool) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        vault = ("--vault", Path(scratch, "vault")) if has_vault else ()
        return _after_work([guest], has_vault, "--qmp", guest.qmp, *vault)


def _as_a_service(guests: Sequence[LabGuest], has_vault: bool) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        # The service names a guest after its socket.
        sockets = [Path(scratch, f"guest{number}.qmp") for number in range(len(guests))]
        for socket, guest in zip(sockets, guests, strict=True):
            socket.symlink_to(guest.qmp)
        config = Path(scratch, "underwatch.toml")
        vault = f"[defaults]\nvault = {str(Path(scratch, 'vault'))!r}\n" if has_vault else ""
        config.write_text(f"{vault}[qmp]\nsockets = {list(map(str, sockets))}\n")
        return {"guests": len(guests), "MB": _after_work(guests, has_vault, "--config", config)}


def _several(harness: Harness, first: LabGuest) -> dict[str, float]:
    with ExitStack() as cleanup:
        further = [harness.guest([_TAR], Spec()) for _ in range(harness.pick(2, 1))]
        return _as_a_service([first, *map(cleanup.enter_context, further)], not harness.quick)


def _peak(guest: LabGuest, vault: Path) -> float:
    options = "--qmp", guest.qmp, "--vault", vault, "--name", vaults.GUEST
    with monitoring("protect", *options) as protect:
        return _peak_until_durable(protect, 1)


def _with_a_large_disk(harness: Harness) -> dict[str, float]:
    filled, count = harness.pick((disks.GB, 300), (5 * disks.MB, 2))
    with tempfile.TemporaryDirectory() as scratch:
        image = disks.make_image(Path(scratch, "disk.qcow2"), _LARGE * disks.GB, filled)
        long, draws = Path(scratch, "history"), random.Random(2)
        with disks.in_qemu(image) as disk, vaults.running(long, disk.qmp, disk.address) as vault:
            while len(vault.points) < count:
                disk.change(draws, disks.MB // 10)
                vault.take()
        # The harness's guests have many packages, which would only take time to copy.
        with boot(Spec(documents=0, extra=disks.options(image))) as guest:
            base, history = _peak(guest, Path(scratch, "new")), _peak(guest, long)
    return {"points": len(vault.points), "base": base, "history": history}


def _over_short_processes(guest: LabGuest, count: int) -> dict[str, object]:
    """Polling is constant, so that as few as can be pass unseen."""
    with monitoring("protect", "--qmp", guest.qmp, "--polling", "constant") as protect:
        sizes = []
        for _ in range(10):
            guest.run(f"load processes {count // 10}", 600)
            sizes.append(protect.memory_bytes() / _MB)
    return {"processes": count, "seen": protect.summary["seen"], "MB": sizes}


def measure(harness: Harness) -> None:
    """Measures the memory in each setting."""
    with harness.guest([_TAR]) as guest:
        harness.once("alone", partial(_alone, guest, not harness.quick))
        harness.once("as a service", partial(_as_a_service, [guest], not harness.quick))
        harness.once("several", partial(_several, harness, guest))
        count = harness.pick(100_000, 200)
        harness.once("short processes", partial(_over_short_processes, guest, count))
    harness.once("a large disk", partial(_with_a_large_disk, harness))


def report(samples: Samples) -> Iterator[Result]:
    """Reports each size against its target."""

    def judged(name: str, size: float, most: int) -> Figure:
        return Figure(name, f"{size:.1f} MB", f"at most {most}", size <= most)

    yield judged("one guest", samples.note("alone"), _ONE)
    yield judged("one guest, as a service", one := samples.note("as a service")["MB"], _ONE)
    several = samples.note("several")
    yield judged("each further one", (several["MB"] - one) / (several["guests"] - 1), _FURTHER)
    short = samples.note("short processes")
    first, growth = short["MB"][0], max(short["MB"]) - short["MB"][0]
    name = f"{short['processes']} short processes, with {short['seen']} calls seen"
    text = f"{first:.1f} MB after the first tenth, then {growth:+.2f} MB at most"
    yield Figure(name, text, f"within {_FLAT} MB", growth <= _FLAT)
    large = samples.note("a large disk")
    yield judged(f"peak while the base of a disk of {_LARGE} GB is copied", large["base"], _ONE)
    yield judged(f"peak with a history of {large['points']} points", large["history"], _ONE)
