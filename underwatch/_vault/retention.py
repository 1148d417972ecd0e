"""Which restore points to give up, and which layers to merge."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from underwatch._proto.history_pb2 import Layer, Point

SECOND = 10**9
DAY = 86_400 * SECOND
MAX_DAYS = 36_500
ALL_KEPT = 900 * SECOND
"""No point is thinned until the one after it is this old."""


@dataclass(frozen=True)
class Limits:
    """What a guest's part of the vault keeps to. Ages are in nanoseconds."""

    age: int = 2 * DAY
    space: int | None = None
    """In bytes. By default, the guest's share of the vault."""
    incident_age: int = 90 * DAY
    rate: int = 200 << 20
    """Bytes a second, for a copy that reads a whole disk."""


def surplus(
    points: Sequence[Point], now: int, age: int, pinned: Collection[str], is_short: bool
) -> set[str]:
    """The ids of the points that can go.

    A point stands for the disks until the next one, so its age is that of the next. Thinning leaves
    no gap of over a quarter of that age, or of all of it when space is short. A guest has no other
    influence on this, so no amount of writing evicts the oldest point or a recent one.
    """
    dropped, previous = set[str](), None
    for point, following in itertools.pairwise(points):
        own_age = now - following.clock
        gap = following.clock - previous.clock if previous else own_age + 1
        is_thinned = own_age > ALL_KEPT and gap <= own_age // (1 if is_short else 4)
        if point.id not in pinned and (own_age > age or is_thinned):
            dropped.add(point.id)
        elif own_age <= age:
            previous = point
    return dropped


def mergeable(
    layers: Sequence[Layer], needed: Collection[str], sizes: Mapping[str, int], is_short: bool
) -> list[list[Layer]]:
    """Runs of layers, newest first, in which only the first is needed by itself.

    A run stops at a layer of over twice its size, unless space is short. Otherwise each point that
    expires would have the whole base written again.
    """
    by_name, runs = {it.name: it for it in layers if it.state == Layer.STATE_STORED}, []
    for top in (it for it in by_name.values() if it.name in needed):
        run, size = [top], sizes[top.name]
        while (lower := by_name.get(run[-1].parent)) and lower.name not in needed:
            if sizes[lower.name] > 2 * size and not is_short:
                break
            run.append(lower)
            size += sizes[lower.name]
        if len(run) > 1:
            runs.append(run)
    return runs
