"""Reads versions of files from a guest's restore points, and from its fresh versions."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial

from underwatch import _core
from underwatch._disk.reader.client import Entry, Unreadable
from underwatch._disk.tree import FileTree
from underwatch._proto.findings_pb2 import Version
from underwatch._proto.history_pb2 import Point
from underwatch._vault.neighbours import Neighbours
from underwatch._vault.reading import PointReader

Data = bytes | bytearray | None
"""Bytes of a file, or None if they cannot be read."""
ReadPath = Callable[[bytes, int, int], Data]
"""Reads from the file at a path, given an offset and a length."""

# Each is a process.
_OPEN_READERS = 2
_CHUNK = 4 << 20


def overlaid(
    runs: Sequence[tuple[int, bytes | memoryview]],
    offset: int,
    length: int,
    read_beneath: Callable[[int, int], Data],
) -> Data:
    """Part of a file of which the page cache had these runs, each with its offset."""
    data, end = bytearray(length), offset + length
    parts = [(max(at, offset), it[max(0, offset - at) : max(0, end - at)]) for at, it in runs]
    if sum(len(it) for _, it in parts) < length:
        if (beneath := read_beneath(offset, length)) is None:
            return None
        data[: len(beneath)] = beneath[:length]
    for at, part in parts:
        data[at - offset : at - offset + len(part)] = part
    return data


def version_of(point: Point, entry: Entry) -> Version:
    """An entry of a point, in the form that is stored."""
    return Version(point=point.id, **entry._asdict())


def entry_of(version: Version) -> Entry:
    """The entry that the reader of a version's point knows it by."""
    return Entry._make(getattr(version, it) for it in Entry._fields)


class Versions:
    """The files of any point. Few points are open at once, besides those that are `in_use`.

    `step` is called before each read, and may raise.
    """

    def __init__(
        self, points: PointReader, in_use: Collection[str], step: Callable[[], None] = lambda: None
    ) -> None:
        self._reader, self._in_use, self._step = points, in_use, step
        self.points = {it.id: it for it in points.points}
        self._trees = {it: points.tree(self.points[it]) for it in in_use if it in self.points}
        self._has_failed = False
        self.fresh, self.neighbours = points.fresh, Neighbours(points)
        self.dirty = cache(points.fresh.dirty)
        """The paths that the guest was still to write at a point, if they are known."""

    @property
    def has_failed(self) -> bool:
        """Whether something could not be read for a reason that may pass."""
        is_failing = any(it.reader.has_failed for it in self._trees.values())
        return self._has_failed or is_failing or bool(self._reader.failures)

    def tree(self, point: str) -> FileTree:
        """The files of a point. Asking for other points may close it."""
        self._step()
        if point not in self._trees:
            if point not in self.points:
                raise Unreadable("the restore point that had it is gone")
            for other in [it for it in self._trees if it not in self._in_use][: 1 - _OPEN_READERS]:
                self._has_failed |= self._trees.pop(other).reader.has_failed
                self._reader.release(self.points[other])
            self._trees[point] = self._reader.tree(self.points[point])
        return self._trees[point]

    def was_clean(self, point: str, path: bytes) -> bool:
        """Whether the guest is known to have had nothing of a file unwritten at a point."""
        dirty = self.dirty(point)
        return bool(dirty and path not in dirty)

    def had_clean_pages(self, point: str, path: bytes) -> bool:
        """The same for its data alone."""
        dirty = self.dirty(point)
        return bool(dirty and not dirty.has_dirty_pages(path))

    def find(self, point: str, path: bytes) -> Version | None:
        """The version that a point has at a path."""
        entry = self.tree(point).find(path)
        return entry and version_of(self.points[point], entry)

    def read(self, version: Version, offset: int, length: int) -> Data:
        """Part of a version."""
        if version.fresh:
            return self._read_fresh(version, offset, max(0, min(length, version.size - offset)))
        with suppress(Unreadable):
            return self.tree(version.point).reader.read(entry_of(version), offset, length)
        return None

    def _read_fresh(self, version: Version, offset: int, length: int) -> Data:
        if not (copy := self.fresh.copy(version.fresh)):
            return None
        runs, rest = [], memoryview(copy[1])
        for run in copy[0].runs:
            runs.append((run.offset, rest[: run.length]))
            rest = rest[run.length :]
        if version.HasField("beneath"):
            return overlaid(runs, offset, length, partial(self.read, version.beneath))
        return overlaid(runs, offset, length, lambda *_: None)

    def chunks(self, version: Version) -> Iterator[bytes | bytearray]:
        """All of a version."""
        if not version.fresh:
            yield from self.tree(version.point).reader.chunks(entry_of(version))
            return
        for offset in range(0, version.size, _CHUNK):
            if (data := self.read(version, offset, _CHUNK)) is None:
                raise Unreadable("part of it was neither in memory nor in a restore point")
            yield data

    def reading(self, point: str, known: Mapping[bytes, Entry]) -> ReadPath:
        """Reads a point's files by path. The entries that are `known` are not looked up."""

        def read(path: bytes, offset: int, length: int) -> Data:
            with suppress(Unreadable):
                tree = self.tree(point)
                if entry := known.get(path) or tree.find(path):
                    return tree.reader.read(entry, offset, length)
            return None

        return read

    def describe(self, path: bytes, version: Version) -> str:
        """What a regular file's version is, as `_core.describe` says."""
        return _core.describe(path, version.size, lambda *part: self.read(version, *part))
