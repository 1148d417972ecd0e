"""What FAT and exFAT share: a table that chains clusters, and times in the form of MS-DOS."""

import bisect
import functools
import stat
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from underwatch._disk.ranges import Range, Run
from underwatch._disk.reader.blocks import Blocks
from underwatch._disk.reader.filesystem import Inode, require
from underwatch._disk.reader.listed_folders import ListedFolders

ENTRY, FIRST_CLUSTER, READ_ONLY, IS_FOLDER = 32, 2, 0x1, 0x10
_PAGE_ENTRIES, _CACHED_PAGES, _CACHED_CHAINS, _MAX_RUNS = 4096, 64, 8, 1 << 20
_NO_CLUSTER = 1 << 59
_DAYS_BEFORE = 0, 0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 0, 0, 0


def nanoseconds(date: int, time: int) -> int:
    """A time, taken as UTC. As in Linux, a month or a day of 0 is the first."""
    year, month, day = date >> 9, max(1, date >> 5 & 0xF), max(1, date & 0x1F)
    leap_days = (year + 3) // 4 + (year % 4 == 0 and month > 2) - ((year, month) > (120, 2))
    days = 3652 + 365 * year + leap_days + _DAYS_BEFORE[month] + day - 1
    return (days * 86400 + (time >> 11) * 3600 + (time >> 5 & 0x3F) * 60 + (time & 31) * 2) * 10**9


def inode_of(number: int, flags: int, first: int, size: int, times: tuple[int, int]) -> Inode:
    """An inode without its `raw`. It shows its first cluster, which a rename does not change."""
    mode = stat.S_IFREG | (0o400 if flags & READ_ONLY else 0o600)
    mode = stat.S_IFDIR | 0o700 if flags & IS_FOLDER else mode
    return Inode(
        number, mode, 0, 0, size, 1, 0, times[0], *times, b"", first or _NO_CLUSTER | number
    )


class Chain(NamedTuple):
    """The start of a chain of clusters."""

    runs: list[Run]
    reads: list[Range]
    """The entries of the table that were followed."""
    size: int
    has_ended: bool
    """Whether the table marks its last cluster as the last."""


class ClusterChains(ListedFolders):
    """A file system with such a table. An inode's number comes from the place of its entry."""

    root = 1
    ignores_case = True

    def __init__(
        self, blocks: Blocks, table: int, bits: int, heap: int, cluster: int, count: int
    ) -> None:
        """`table` and `heap` are offsets. An entry has `bits` bits, or 32 of which 28 count."""
        super().__init__()
        require(512 <= cluster <= 32 << 20 and cluster.bit_count() == 1, "the size of a cluster")
        self._blocks, self._table, self._bits = blocks, table, bits
        self._heap, self._cluster = heap, cluster
        self._end = FIRST_CLUSTER + min(count, (blocks.size - heap) // cluster)
        self._page = functools.lru_cache(_CACHED_PAGES)(self._read_page)
        self._followed = functools.lru_cache(_CACHED_CHAINS)(self._follow)

    def geometry(self) -> bytes:
        return repr((self._table, self._bits, self._heap, self._cluster, self._end)).encode()

    def _place(self, cluster: int) -> int:
        return self._heap + (cluster - FIRST_CLUSTER) * self._cluster

    def _entries(self, first: int, end: int) -> Range:
        """Where the table has the entries of some clusters."""
        width = 32 if self._bits == 28 else self._bits
        return self._table + first * width // 8, self._table + -(-end * width // 8)

    def _read_page(self, number: int) -> Sequence[int]:
        start, end = self._entries(number * _PAGE_ENTRIES, (number + 1) * _PAGE_ENTRIES)
        data = self._blocks.at(start, end - start).ljust(end - start, b"\0")
        if self._bits == 12:
            pairs = (low | high << 16 for low, high in struct.iter_unpack("<HB", data))
            return [it for pair in pairs for it in (pair & 0xFFF, pair >> 12)]
        return memoryview(data).cast("H") if self._bits == 16 else memoryview(data).cast("I")

    def _follow(self, cluster: int, size: int) -> Chain:
        runs, reads, seen, offset = list[Run](), list[Range](), set[int](), 0
        mask, left = (1 << self._bits) - 1, -(-size // self._cluster)
        while left and FIRST_CLUSTER <= cluster < self._end and len(seen) < _MAX_RUNS:
            if cluster in seen:
                break
            seen.add(first := cluster)
            end, last = first, min(first + left, self._end)
            while cluster == end < last:
                base = end - end % _PAGE_ENTRIES
                page, stop = self._page(base // _PAGE_ENTRIES), min(last, base + _PAGE_ENTRIES)
                while cluster == end < stop:
                    cluster, end = page[end - base] & mask, end + 1
            runs.append((offset, (end - first) * self._cluster, self._place(first)))
            reads.append(self._entries(first, end))
            offset, left = offset + runs[-1][1], left - (end - first)
        return Chain(runs, reads, offset, cluster >= mask - 7)

    def _chain(self, first: int, size: int) -> Chain:
        """A chain up to a size, or as far as it is sound."""
        chain = self._followed(first, size)
        if self._reads is not None:
            self._reads += chain.reads
        return chain

    def _chained_runs(self, first: int, size: int, start: int) -> Iterator[Run]:
        chain = self._chain(first, size)
        skipped = max(0, bisect.bisect(chain.runs, (start + 1,)) - 1)
        yield from map(chain.runs.__getitem__, range(skipped, len(chain.runs)))
        require(chain.size >= size, "a chain of clusters")

    def _folder_runs(self, first: int, limit: int) -> Iterator[Run]:
        """The runs of a folder, which is as long as its chain of clusters."""
        chain = self._chain(first, limit)
        yield from chain.runs
        require(chain.has_ended, "a folder's chain of clusters")

    def _inline(self, inode: Inode) -> None:
        return None

    def _note_folder(self, folder: Inode) -> None:
        for _, length, place in self._runs(folder, 0):
            self._note(place, place + length)

    def _slots(self, folder: Inode) -> Iterator[tuple[int, bytes]]:
        """The place and the bytes of each of a folder's entries."""
        for _, length, place in self._runs(folder, 0):
            for start in range(place, place + length, self._cluster):
                data = self._at(start, min(self._cluster, place + length - start))
                for at in range(0, len(data) - ENTRY + 1, ENTRY):
                    yield start + at, data[at : at + ENTRY]
