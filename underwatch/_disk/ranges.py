"""Sets of byte ranges, and which parts of a file or a volume they touch."""

import bisect
import itertools
from array import array
from collections.abc import Iterable, Iterator, Sequence

Range = tuple[int, int]
"""A start, and an end that is not part of it."""
Run = tuple[int, int, int]
"""Part of a file or a volume: its offset there, its length, and its offset in what holds it."""
Encoded = tuple[int, int, int, int, int]
"""Part of a file that is not stored byte for byte, as when it is compressed.

It is its offset and length, the start and end of bytes of the volume on all of which it depends,
and a number for the way in which it is decoded from them.
"""
Placement = tuple[int, int, int, int, int]
"""The start and end of a range of footprints, those of the bytes behind it, and a version.

The range counts as written unless both versions have the same placement, and its bytes were not
written. A copy-on-write file system leaves the old bytes of an inode as they were, so it gives each
inode an address past the end of the volume, and places those in the blocks that hold them now.
"""
END = 1 << 62
"""Every offset is less than this."""


def joined(ranges: Iterable[Range]) -> Iterator[Range]:
    """Ranges that come in the order of their starts, with those that meet made one."""
    first = last = 0
    for start, end in ranges:
        if start > last:
            if first < last:
                yield first, last
            first = start
        last = max(last, end)
    if first < last:
        yield first, last


class Ranges:
    """A set of offsets, made of ranges that come in the order of their starts."""

    def __init__(self, ranges: Iterable[Range] = ()) -> None:
        self._bounds = array("q", itertools.chain.from_iterable(joined(ranges)))

    def __bool__(self) -> bool:
        return bool(self._bounds)

    def __iter__(self) -> Iterator[Range]:
        bounds = iter(self._bounds)
        return zip(bounds, bounds, strict=True)

    def overlaps(self, start: int, end: int) -> bool:
        """Whether any offset of a range is in the set."""
        at = bisect.bisect(self._bounds, start)
        return start < end and (at % 2 == 1 or (at < len(self._bounds) and self._bounds[at] < end))

    def within(self, start: int, end: int) -> Iterator[Range]:
        """The parts of a range that are in the set."""
        bounds = self._bounds
        for at in range(bisect.bisect(bounds, start) & ~1, len(bounds), 2):
            if bounds[at] >= end:
                return
            yield max(start, bounds[at]), min(end, bounds[at + 1])


EVERYTHING = Ranges([(0, END)])


def pieces(ranges: Iterable[Range], size: int) -> Iterator[Range]:
    """The same ranges, cut at each multiple of a size."""
    for start, end in ranges:
        for at in range(start - start % size, end, size):
            yield max(start, at), min(end, at + size)


def changed(old: Sequence[Run], new: Sequence[Run], written: Ranges) -> Iterator[Range]:
    """Where two versions may differ: they lie in different places, or in one that was written."""

    def place(runs: Sequence[Run], offset: int) -> int | None:
        at = bisect.bisect(runs, (offset, END, END))
        start, length, first = runs[at - 1] if at else (0, 0, 0)
        return first + offset - start if offset < start + length else None

    cuts = {at for start, length, _ in (*old, *new) for at in (start, start + length)}
    for start, end in itertools.pairwise(sorted(cuts)):
        if (was := place(old, start)) != place(new, start):
            yield start, end
        elif was is not None:
            for first, last in written.within(was, was + end - start):
                yield first - was + start, last - was + start


def changed_encoded(old: Iterable[Encoded], new: Iterable[Encoded], written: Ranges) -> list[Range]:
    """As `changed`, for the encoded parts of a file."""
    was, now = set(old), set(new)
    found = was ^ now | {it for it in now if written.overlaps(it[2], it[3])}
    return sorted((offset, offset + length) for offset, length, *_ in found)
