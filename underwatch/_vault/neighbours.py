"""Checks a file of a volume whose log is not replayed against the points before and after.

Such a volume may show a file's old record over its new data, or the reverse. That state passes
within seconds, so a file that is the same in two points that are further apart than that is real.
"""

from contextlib import suppress

from underwatch._disk.diff import stamp
from underwatch._disk.reader.client import DiskReader, Entry, Unreadable
from underwatch._proto.history_pb2 import Point
from underwatch._vault.reading import PointReader
from underwatch._vault.retention import SECOND

# Windows writes what it holds within about eight seconds.
_APART = 10 * SECOND
_CHUNK = 1 << 20


class Neighbours:
    """Confirms files against the points before and after theirs. `points` closes what it opens."""

    def __init__(self, points: PointReader) -> None:
        self._points = points
        self._own: list[Point] = []

    def confirm(self, point: Point, path: bytes, entry: Entry) -> bool:
        """Whether a regular file of a point is known to be a version that the guest really had."""
        reader, every = self._points.reader(point), self._points.points
        if not reader.volumes()[entry.volume].is_unreplayed:
            return True
        before = [it for it in every if it.clock <= point.clock - _APART][-1:]
        after = [it for it in every if it.clock >= point.clock + _APART][:1]
        self._keep_open([*before, *after], point)
        return any(self._has_same(it, reader, path, entry) for it in (*before, *after))

    def _keep_open(self, wanted: list[Point], point: Point) -> None:
        """Releases the points that this object opened and no longer wants, each a process.

        A point that someone else has opened is left for them to release.
        """
        for it in [it for it in self._own if it not in wanted]:
            self._own.remove(it)
            if it != point:
                self._points.release(it)
        self._own += [it for it in wanted if not (it in self._own or self._points.is_open(it))]

    def _has_same(self, other: Point, reader: DiskReader, path: bytes, entry: Entry) -> bool:
        with suppress(Unreadable):
            tree = self._points.tree(other)
            if (twin := tree.find(path)) and stamp(twin) == stamp(entry):
                return all(
                    reader.read(entry, at, _CHUNK) == tree.reader.read(twin, at, _CHUNK)
                    for start, length in sorted(
                        {*reader.extents(entry), *tree.reader.extents(twin)}
                    )
                    for at in range(start, start + length, _CHUNK)
                )
        return False
