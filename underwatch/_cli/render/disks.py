"""Each disk's restore points, in the words that `status`, `top` and `fleet` share."""

import time
from collections.abc import Sequence

from underwatch._cli.render.units import span
from underwatch._outputs import PROTECTED, DiskStatus
from underwatch._text import defused

HEADS = "DISK,OLDEST,NEWEST,DURABLE,NOTE"


def row(disk: DiskStatus) -> tuple[str, ...]:
    """The cells under `HEADS`."""
    ages = (
        "-" if it is None else f"{span(time.time() - it)} ago" for it in (disk.oldest, disk.newest)
    )
    # A copy that is under way never shows as 100%.
    copy = "" if disk.copied is None else f"copying the disk: {min(disk.copied, 0.99):.0%}"
    note = "; ".join(filter(None, (copy, defused(disk.problem))))
    return defused(disk.name), *ages, "yes" if disk.durable else "no", note


def state(guest_state: str, points: str) -> str:
    """A guest's state for people, to whom one with failing restore points must not look well."""
    return "degraded" if guest_state in PROTECTED and points == "degraded" else guest_state


def problem(disks: Sequence[DiskStatus]) -> str:
    """The first problem of a guest's disks, after the name of each disk that has it."""
    first = next((it.problem for it in disks if it.problem), None)
    names = ", ".join(it.name for it in disks if it.problem == first)
    return defused(f"{names}: {first}") if first else ""
