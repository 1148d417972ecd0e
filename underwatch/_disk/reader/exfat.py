"""Reads exFAT. Microsoft's exFAT specification describes the format."""

import stat
import struct
from collections.abc import Iterator

from underwatch._disk.ranges import Run
from underwatch._disk.reader import cluster_chains
from underwatch._disk.reader.blocks import Blocks
from underwatch._disk.reader.cluster_chains import (
    ENTRY,
    FIRST_CLUSTER,
    IS_FOLDER,
    ClusterChains,
    nanoseconds,
)
from underwatch._disk.reader.filesystem import Inode, between, require
from underwatch._disk.reader.listed_folders import DAMAGE, Name, from_utf16

_BOOT = struct.Struct("<80x5I6xHBB")
_FILE_ENTRY = struct.Struct("<B3xH6x4HxBxBB7x")
_STREAM_ENTRY = struct.Struct("<BB6xQ4xIQ")
_FILE, _STREAM, _NAME = 0x85, 0xC0, 0xC1
_SECOND_TABLE, _DIRTY, _NO_CHAIN = 0x1, 0x2, 0x2
_LARGEST_FOLDER = 256 << 20


def _time(date: int, time: int, hundredths: int, zone: int) -> int:
    quarters = ((zone & 0x7F ^ 0x40) - 0x40) if zone & 0x80 else 0
    return nanoseconds(date, time) + hundredths * 10**7 - quarters * 900 * 10**9


class Exfat(ClusterChains):
    """An exFAT volume, on which a file has one entry for its times and the next for its data.

    An inode's number is twice the first one's place, plus one if only the table leads to the
    second. `raw` is the second.
    """

    def __init__(self, blocks: Blocks) -> None:
        table, length, heap, count, self._top, flags, shift, more = _BOOT.unpack(blocks.at(0, 110))
        require(9 <= shift <= 12, "the boot sector")
        table += length if flags & _SECOND_TABLE else 0
        super().__init__(blocks, table << shift, 32, heap << shift, 1 << shift + more, count)
        self.is_unreplayed = bool(flags & _DIRTY)

    def geometry(self) -> bytes:
        return super().geometry() + repr(self._top).encode()

    def _inode(self, number: int) -> Inode:
        if number == self.root:
            size = self._chain(self._top, _LARGEST_FOLDER).size
            require(size, "the root folder")
            root = cluster_chains.inode_of(number, IS_FOLDER, self._top, size, (0, 0))
            return root._replace(raw=_STREAM_ENTRY.pack(_STREAM, 0, size, self._top, size))
        place = (number >> 1) * ENTRY
        kind, flags, time, date, read_time, read_date, hundredths, zone, read_zone = (
            _FILE_ENTRY.unpack(self._at(place, ENTRY))
        )
        following = place + ENTRY
        if number & 1:
            cluster = (place - self._heap) // self._cluster + FIRST_CLUSTER
            runs = self._chained_runs(cluster, 2 * self._cluster, 0)
            [(_, _, following)] = between(runs, self._cluster, 2 * self._cluster)
        stream = self._at(following, ENTRY)
        second, _, _, first, size = _STREAM_ENTRY.unpack(stream)
        require((kind, second) == (_FILE, _STREAM), "a folder's entry")
        times = _time(date, time, hundredths, zone), _time(read_date, read_time, 0, read_zone)
        return cluster_chains.inode_of(number, flags, first, size, times)._replace(raw=stream)

    def _runs(self, inode: Inode, start: int) -> Iterator[Run]:
        _, flags, valid, first, size = _STREAM_ENTRY.unpack(inode.raw)
        is_folder = stat.S_ISDIR(inode.mode)
        require(not is_folder or size <= _LARGEST_FOLDER, "the size of a folder")
        # What lies past the valid length was never written, and reads as zeros.
        if not (size := size if is_folder else min(size, valid)):
            return
        if flags & _NO_CHAIN:
            room = (self._end - first) * self._cluster
            require(first >= FIRST_CLUSTER and size <= room, "a file's clusters")
            yield 0, size, self._place(first)
        elif is_folder:
            # Its size may not have reached the disk yet.
            yield from self._folder_runs(first, _LARGEST_FOLDER)
        elif start < size:
            yield from between(self._chained_runs(first, size, start), start, size)

    def _names(self, folder: Inode) -> Iterator[Name]:
        start, number, length, name = None, 0, 0, b""
        for place, entry in self._slots(folder):
            if start is not None:
                if not length and entry[0] == _STREAM and entry[3]:
                    number, length = start // ENTRY << 1 | (place != start + ENTRY), 2 * entry[3]
                    continue
                if length and entry[0] == _NAME:
                    if len(name := name + entry[2:]) >= length:
                        yield from_utf16(name[:length]), number, False
                        start = None
                    continue
                yield DAMAGE
            if not entry[0]:
                return
            start, length, name = place if entry[0] == _FILE else None, 0, b""
        require(start is None, "a folder's last entry")
