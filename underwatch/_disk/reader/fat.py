"""Reads FAT12, FAT16 and FAT32, with long names. Microsoft's FAT specification has the format."""

import stat
import struct
from collections.abc import Iterator
from encodings import cp437

from underwatch._disk.ranges import Run
from underwatch._disk.reader import cluster_chains
from underwatch._disk.reader.blocks import Blocks
from underwatch._disk.reader.cluster_chains import ENTRY, IS_FOLDER, ClusterChains, nanoseconds
from underwatch._disk.reader.filesystem import Inode, require
from underwatch._disk.reader.listed_folders import Name, from_utf16

_BOOT = struct.Struct("<11xHBHBHHxH8xIIH2xI")
_ENTRY = struct.Struct("<11xB6x5HI")
_LABEL, _LONG_NAME, _LAST_PART, _DELETED = 0x8, 0xF, 0x40, 0xE5
_LOWER_BASE, _LOWER_EXTENSION, _ONE_TABLE = 0x8, 0x10, 0x80
_MOST_FAT12_CLUSTERS, _LARGEST_FOLDER = 4084, 65536 * ENTRY


def _checksum(short: bytes) -> int:
    total = 0
    for byte in short:
        total = (total >> 1 | total << 7) + byte & 0xFF
    return total


def _short_name(entry: bytes) -> bytes:
    """An entry's 8.3 name in UTF-8. A volume does not name its code page, so 437 is assumed."""
    base, extension = entry[:8].rstrip(b" "), entry[8:11].rstrip(b" ")
    base = b"\xe5" + base[1:] if entry[0] == 5 else base
    base = base.lower() if entry[12] & _LOWER_BASE else base
    extension = extension.lower() if entry[12] & _LOWER_EXTENSION else extension
    name = base + b"." + extension if extension else base
    return name if name.isascii() else cp437.Codec().decode(name)[0].encode()


class Fat(ClusterChains):
    """A FAT volume. An inode's number is the place of its short entry, and `raw` that entry."""

    def __init__(self, blocks: Blocks) -> None:
        boot = blocks.at(0, 512)
        sector, sectors, reserved, tables, slots, few, short, many, long, flags, root = (
            _BOOT.unpack_from(boot)
        )
        require(sector in (512, 1024, 2048, 4096) and sectors and reserved, "the boot sector")
        require(tables and (short or long), "the boot sector")
        table, length = reserved * sector, (short or long) * sector
        self._top = table + tables * length, slots * ENTRY, 0 if short else root
        heap = self._top[0] + slots * ENTRY + -slots * ENTRY % sector
        count = ((few or many) * sector - heap) // (sectors * sector)
        bits = 28 if not short else 16 if count > _MOST_FAT12_CLUSTERS else 12
        if not short and flags & _ONE_TABLE:
            table += (flags & 0xF) * length
        super().__init__(blocks, table, bits, heap, sectors * sector, count)
        # Linux marks a mounted volume in the boot sector, and Windows in the table.
        is_marked = bits > 12 and not self._page(0)[1] >> bits - 1 & 1
        self.is_unreplayed = bool(boot[37 if short else 65] & 1 or is_marked)

    def geometry(self) -> bytes:
        return super().geometry() + repr(self._top).encode()

    def _inode(self, number: int) -> Inode:
        if number == self.root:
            flags, first, size, times = IS_FOLDER, self._top[2], self._top[1], (0, 0)
        else:
            entry = self._at(number * ENTRY, ENTRY)
            flags, accessed, high, time, date, low, size = _ENTRY.unpack(entry)
            require(entry[0] not in (0, _DELETED) and not flags & _LABEL, "a folder's entry")
            first = high << 16 | low if self._bits == 28 else low
            times = nanoseconds(date, time), nanoseconds(accessed, 0)
            require(first or not flags & IS_FOLDER, "a folder's entry")
        if flags & IS_FOLDER and first:
            size = self._chain(first, _LARGEST_FOLDER).size
        inode = cluster_chains.inode_of(number, flags, first, size, times)
        return inode._replace(raw=first.to_bytes(4))

    def _runs(self, inode: Inode, start: int) -> Iterator[Run]:
        first = int.from_bytes(inode.raw)
        if inode.number == self.root and not first:
            yield 0, inode.size, self._top[0]
        elif stat.S_ISDIR(inode.mode):
            yield from self._folder_runs(first, _LARGEST_FOLDER)
        else:
            yield from self._chained_runs(first, inode.size, start)

    def _names(self, folder: Inode) -> Iterator[Name]:
        """A folder's long and short names.

        A long name lies backwards in the entries before the short one that it belongs to.
        An entry that begins with 0 should be the last, but some kernels list those after it.
        """
        long, order, checksum = b"", 0, 0
        for place, entry in self._slots(folder):
            if entry[0] in (0, _DELETED):
                order = 0
            elif entry[11] == _LONG_NAME:
                if entry[0] & _LAST_PART:
                    long, order, checksum = b"", (entry[0] ^ _LAST_PART) + 1, entry[13]
                is_next = 0 < entry[0] & ~_LAST_PART == order - 1 <= 20 and entry[13] == checksum
                order = order - 1 if is_next else 0
                long = entry[1:11] + entry[14:26] + entry[28:] + long if is_next else b""
            else:
                if not entry[11] & _LABEL and entry[:11].rstrip(b" ") not in (b".", b".."):
                    has_long = order == 1 and checksum == _checksum(entry[:11])
                    if has_long:
                        yield from_utf16(long).partition(b"\0")[0], place // ENTRY, False
                    yield _short_name(entry), place // ENTRY, has_long
                order = 0
