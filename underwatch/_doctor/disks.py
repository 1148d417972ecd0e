"""What `doctor` finds out about a guest's restore points, and about recovery from its disks."""

from collections.abc import Iterator

from underwatch._disk import exports
from underwatch._doctor.checks import Check
from underwatch._errors import Error, Refused
from underwatch._hypervisor import relay
from underwatch._hypervisor.machine import Qmp
from underwatch._text import defused
from underwatch._vault.qemu import drives, trial

_EXPORT = "use `recover --point`, and open the image elsewhere"
_NO_SNAPSHOT = (
    "a base, and the first point after each start, need free space in the vault for the disk's "
    "full size, and cannot be read until they are whole"
)


def of_points(qmp: Qmp) -> Iterator[Check]:
    """Whether points can be taken, which is tried on an empty disk that the guest does not see."""
    try:
        trial.back_up(qmp)
    except (Error, OSError) as error:
        yield Check("restore points", "failed", f"QEMU cannot copy a disk: {defused(str(error))}")
        return
    if why := trial.why_no_snapshot(qmp):
        fix = "a QEMU of 9.0 or later that allows the copy-before-write driver needs neither"
        yield Check("restore points", "limited", f"{defused(why)}, so {_NO_SNAPSHOT}", fix)
    else:
        yield Check("restore points", "ok", "QEMU's backup job and its snapshot filter both work")
    for drive in drives.query(qmp):
        if refusal := drives.refusal(qmp, drive):
            yield Check("restore points", "limited", f"{drive.name} has none: {refusal}")


def of_relayed_points(qmp: Qmp) -> list[Check]:
    """The same through a relay, whose `protect` or `trace` makes the checks for us."""
    try:
        return [Check(**it) for it in qmp(relay.CHECK_POINTS)]
    except Refused as error:
        fix = "restart the `protect` or `trace` of this guest, which may be of an earlier release"
        return [Check("restore points", "limited", f"not tried: {defused(str(error))}", fix)]


def of_disks(qmp: Qmp) -> Iterator[Check]:
    """For each volume, whether single files can be recovered from it."""
    try:
        with exports.reading(drives.live_images(qmp)) as reader:
            volumes = reader.volumes()
    except (Error, OSError) as error:
        yield Check("recovery", "limited", f"the disks could not be looked at: {error}")
        return
    if not volumes:
        yield Check("recovery", "limited", "the guest has no writable disk to keep points of")
    for volume in volumes:
        holds = f"{volume.name} holds {volume.kind}"
        if not volume.is_understood():
            yield Check("recovery", "limited", f"{holds}: only whole images can be had", _EXPORT)
        elif volume.uuid:
            yield Check("recovery", "ok", f"{holds}: single files can be recovered")
