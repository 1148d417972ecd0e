"""A disk as a stack of qcow2 files, which may end in an NBD export."""

import itertools
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple

import zstandard

from underwatch._disk import nbd
from underwatch._disk.nbd import NbdClient
from underwatch._disk.qcow2.layout import CLUSTER, TABLE_ENTRIES, ZEROS
from underwatch._disk.qcow2.reader import Qcow2File, is_zero
from underwatch._disk.ranges import EVERYTHING, Ranges

_CACHED_TABLES = 16


class DiskSource(NamedTuple):
    """Where a disk's bytes are: in open files, newest first, and beneath them in an export."""

    files: Sequence[Qcow2File] = ()
    connect: Callable[[], AbstractContextManager[NbdClient | None]] = nullcontext

    @classmethod
    def of_server(cls, address: Path) -> "DiskSource":
        """The one export of an NBD server."""
        return cls((), lambda: nbd.connected(address))


class Stack:
    """Reads each cluster from the newest file that has it. It serves one thread at a time."""

    def __init__(self, files: Sequence[Qcow2File], bottom: NbdClient | None = None) -> None:
        self.files, self.bottom = files, bottom
        self.size = files[0].size if files else bottom.size if bottom else 0
        self._decompressor = zstandard.ZstdDecompressor()
        self._numbers = sorted({number for file in files for number in file.tables})
        self._tables: dict[int, tuple[array[int], array[int]]] = {}

    def _table(self, number: int) -> "tuple[array[int], array[int]]":
        """For each cluster of a table its entry, or 0, and which file that is in."""
        if number not in self._tables:
            entries, owners = array("Q", [0]) * TABLE_ENTRIES, array("H", [0]) * TABLE_ENTRIES
            for owner, file in reversed(list(enumerate(self.files))):
                for at, entry in file.entries(number):
                    entries[at], owners[at] = entry, owner
            if len(self._tables) == _CACHED_TABLES:
                del self._tables[next(iter(self._tables))]
            self._tables[number] = entries, owners
        return self._tables[number]

    def mapped(self, first: int = 0, end: int = 1 << 62) -> Iterator[tuple[int, Qcow2File, int]]:
        """Each cluster of a range that some file maps, with that file and its entry."""
        for number in self._numbers:
            base = number * TABLE_ENTRIES
            if first < base + TABLE_ENTRIES and base < end:
                entries, owners = self._table(number)
                places = range(max(0, first - base), min(TABLE_ENTRIES, end - base))
                for at in itertools.compress(places, entries[places.start : places.stop]):
                    yield base + at, self.files[owners[at]], entries[at]

    def nonzero(self, first: int, end: int) -> Iterator[int]:
        """The clusters of a range that the files hold data for."""
        return (cluster for cluster, _, entry in self.mapped(first, end) if not is_zero(entry))

    def cluster(self, number: int) -> bytes:
        """One whole cluster, with zeros past the end of the disk."""
        entries, owners = self._table(number // TABLE_ENTRIES)
        if entry := entries[at := number % TABLE_ENTRIES]:
            return self.files[owners[at]].cluster(entry, self._decompressor)
        if self.bottom:
            return self.bottom.read(number * CLUSTER, CLUSTER).ljust(CLUSTER, b"\0")
        return ZEROS

    def read(self, offset: int, length: int) -> bytes:
        """The bytes at an offset."""
        if self.bottom and not self.files:
            return self.bottom.read(offset, length)
        end = offset + length
        return b"".join(
            self.cluster(at // CLUSTER)[max(0, offset - at) : end - at]
            for at in range(offset - offset % CLUSTER, end, CLUSTER)
        )


def written(old: DiskSource, old_name: str, new: DiskSource, new_name: str) -> Ranges:
    """The clusters in which two layers of a disk may differ: those above a layer that both have."""
    ours, theirs = _layers(old, old_name), _layers(new, new_name)
    shared = set(ours) & set(theirs) - {None}
    if not shared:
        return EVERYTHING
    top = next(it for it in theirs if it in shared)
    above = [*old.files[: ours.index(top)], *new.files[: theirs.index(top)]]
    return Ranges((it * CLUSTER, (it + 1) * CLUSTER) for it, _, _ in Stack(above).mapped())


def _layers(source: DiskSource, name: str) -> list[object]:
    """An identity for the disk's content at each file, and beneath the last, or None if unknown.

    A layer shows the same disk whether it is served, stored or merged with those beneath it.
    """
    files = source.files
    bottom = name if not files else Path(files[-1].backing).stem if files[-1].name else None
    return [*(it.name or it for it in files), bottom]


@contextmanager
def connected(source: DiskSource) -> Iterator[Stack]:
    """A stack that reads a source."""
    with source.connect() as bottom:
        yield Stack(source.files, bottom)
