"""Shows an XFS volume as it would be after its log was replayed, without writing to it.

Even `sync` leaves XFS's metadata in the log only. Buffers and inodes are replayed, which is all
that a reader needs; their checksums are left stale. A log can hold gigabytes, so only the places
of its items are kept, and a page is patched when it is read.
"""

import bisect
import functools
import hashlib
import struct
import zlib
from array import array
from collections.abc import Iterator
from typing import TypeAlias

from underwatch._disk.reader.blocks import Blocks, Logged, Replayed, put
from underwatch._disk.reader.filesystem import require

_SECTOR, _CHUNK, _PAGE = 512, 128, 4096
_LONGEST_REGION = 256 << 10
_CACHED_RECORDS, _CACHED_PAGES = 16, 512
_RECORD = b"\xfe\xed\xba\xbe"
_SECTORS_A_HEADER = 64
# Eight records of 256 KiB can be on their way at once, and arrive in any order.
_IN_FLIGHT = 4096 + 8 * 8
_START, _COMMIT, _CONTINUED = 0x1, 0x2, 0x8
_TRANSACTION_HEADER = b"NART"
_INODE, _BUFFER = 0x123B, 0x123C
_UNLINKED_LIST, _CANCELLED = 0x1, 0x2
_KIND_SHIFT, _HOLDS_INODES = 11, 8
# What is logged of an inode's data fork. Its attribute fork has the same bits, shifted.
_INLINE_OR_EXTENTS, _TREE, _DEVICE, _ATTRIBUTE_SHIFT = 0x2 | 0x4, 0x8, 0x10, 5
_BIG_TIMES = 0x8

_Place = tuple[int, int, int]
"""Where an operation is: its record's distance from the tail, and its index and offset there."""
_Pages: TypeAlias = "dict[int, array[int]]"


class _Log:
    """XFS's circular log. A position counts sectors from the first cycle, so it never wraps."""

    def __init__(self, blocks: Blocks) -> None:
        self._blocks, self._length = blocks, blocks.size // _SECTOR
        self._cached_record = functools.lru_cache(_CACHED_RECORDS)(self._record)
        self._tail = self._find_tail()

    def _read(self, position: int, count: int) -> bytes:
        data = self._blocks.at(position % self._length * _SECTOR, count * _SECTOR)
        return data + self._blocks.at(0, count * _SECTOR - len(data))

    def _cycle(self, position: int) -> int:
        sector = self._read(position, 1)
        return int.from_bytes(sector[4:8] if sector.startswith(_RECORD) else sector[:4])

    def _position(self, lsn: bytes) -> int:
        return int.from_bytes(lsn[:4]) * self._length + int.from_bytes(lsn[4:8])

    def _record(self, position: int) -> tuple[bytes, bytes, int] | None:
        """The header, the data and the next position, if a whole record begins here."""
        header = self._read(position, 1)
        if not header.startswith(_RECORD) or self._position(header[16:24]) != position:
            return None
        length, room = int.from_bytes(header[12:16]), int.from_bytes(header[320:324])
        headers, count = max(1, -(-room // (_SECTORS_A_HEADER * _SECTOR))), -(-length // _SECTOR)
        if headers > 8 or count > headers * _SECTORS_A_HEADER:
            return None
        raw = self._read(position, headers + count)
        more = (raw[at * _SECTOR + 4 :][:256] for at in range(1, headers))
        saved, data = header[44:300] + b"".join(more), bytearray(raw[headers * _SECTOR :])
        for at in range(count):
            first_word = slice(at * _SECTOR, at * _SECTOR + 4)
            if int.from_bytes(data[first_word]) != (position + headers + at) // self._length:
                return None
            data[first_word] = saved[at * 4 : at * 4 + 4]
        return header, bytes(data[:length]), position + headers + count

    def _find_tail(self) -> int | None:
        cycle = self._cycle(0)
        head = bisect.bisect(range(self._length), False, key=lambda at: self._cycle(at) != cycle)
        head += cycle * self._length
        last = next(filter(None, map(self._record, range(head - 1, head - _IN_FLIGHT, -1))), None)
        return self._position(last[0][24:32]) if last else None

    def position(self, place: _Place) -> int:
        """The position of a place's record, which stays the same when the tail moves."""
        return (self._tail or 0) + place[0]

    def operations(self, start: _Place) -> Iterator[tuple[_Place, int, int, bytes]]:
        """From a place on: each operation's place, transaction, flags and bytes."""
        distance, first, at = start
        while self._tail is not None and (record := self._cached_record(self._tail + distance)):
            header, data, following = record
            for index in range(first, int.from_bytes(header[40:44])):
                if at + 12 > len(data):
                    break
                name, length, flags = struct.unpack_from(">IIxB", data, at)
                yield (distance, index, at), name, flags, data[at + 12 : at + 12 + length]
                at += 12 + length
            distance, first, at = following - self._tail, 0, 0


class _Transaction:
    """Joins a transaction's operations into items, whose first region counts their regions."""

    def __init__(self) -> None:
        self._place: _Place = 0, 0, 0
        self._regions: list[bytes] = []

    def add(self, place: _Place, flags: int, part: bytes) -> tuple[_Place, list[bytes]] | None:
        """Takes an operation, and gives the item before it if that is now known to be whole."""
        regions, whole = self._regions, None
        if flags & _CONTINUED and regions:
            regions[-1] += part
            require(len(regions[-1]) <= _LONGEST_REGION, "the log")
            return None
        if regions and not regions[-1]:
            regions.pop()
        if regions and (
            len(regions) >= int.from_bytes(regions[0][2:4], "little")
            or regions[0].startswith(_TRANSACTION_HEADER)
        ):
            whole, regions = (self._place, regions), []
        if not regions:
            self._place, self._regions = place, regions
        regions.append(part)
        return whole


def _is_inode(item: bytes) -> bool:
    return int.from_bytes(item[:2], "little") == _INODE


def _target(item: bytes, inode_size: int) -> tuple[int, int]:
    """The offset and length of what an item changes in the volume."""
    if int.from_bytes(item[:2], "little") == _BUFFER:
        sectors, first = struct.unpack_from("<6xHQ", item)
        return first * _SECTOR, min(sectors * _SECTOR, _LONGEST_REGION)
    if _is_inode(item):
        sector, within = struct.unpack_from("<40xQ4xI", item)
        return sector * _SECTOR + within, inode_size
    return 0, 0


def _index(log: _Log, inode_size: int) -> _Pages:
    """For each page of the volume, the committed items that change it, in order.

    Each is its place, and then a checksum of its bytes and of where in the log they lie.

    A transaction's inodes come before its buffers. The log may have an inode after the item that
    frees its block, and it must not be written over the file that has that block by now.
    """
    committed: _Pages = {}
    begun: dict[int, tuple[_Transaction, _Pages, _Pages]] = {}
    for place, name, flags, part in log.operations((0, 0, 0)):
        if flags & _START:
            begun[name] = _Transaction(), {}, {}
        elif name in begun:
            transaction, inodes, buffers = begun[name]
            if item := transaction.add(place, flags, part):
                offset, length = _target(item[1][0], inode_size)
                facts = *item[0], zlib.crc32(b"".join(item[1]), log.position(item[0]))
                pages = inodes if _is_inode(item[1][0]) else buffers
                for page in range(offset // _PAGE, -(-(offset + length) // _PAGE)):
                    pages.setdefault(page, array("I")).extend(facts)
            if flags & _COMMIT:
                del begun[name]
                for page, places in (*inodes.items(), *buffers.items()):
                    committed.setdefault(page, array("I")).extend(places)
    return committed


def _item_at(log: _Log, start: _Place) -> list[bytes]:
    transaction, wanted = _Transaction(), None
    for place, name, flags, part in log.operations(start):
        wanted = name if wanted is None else wanted
        if name == wanted and (item := transaction.add(place, flags, part)):
            return item[1]
    raise ValueError("the log has changed")


def _buffer_changes(item: bytes, regions: list[bytes]) -> Iterator[tuple[int, bytes]]:
    """Each changed part of a buffer, with its offset there."""
    flags, words = struct.unpack_from("<4xH10xI", item)
    if flags & _UNLINKED_LIST or flags >> _KIND_SHIFT == _HOLDS_INODES:
        # An inode in use is logged by itself, perhaps before the blank buffer that it lies in.
        return
    dirty, chunk = int.from_bytes(item[20 : 20 + 4 * words], "little"), 0
    for region in regions:
        rest = dirty >> chunk
        chunk += (rest & -rest).bit_length() - 1
        yield chunk * _CHUNK, region
        chunk += len(region) // _CHUNK


def _inode_changes(item: bytes, regions: list[bytes], size: int) -> Iterator[tuple[int, bytes]]:
    """Each changed part of an inode, with its offset there.

    The log has the inode in the guest's byte order, and the disk has it in big-endian.
    """
    fields, device = struct.unpack_from("<4xI16xI", item)
    core = regions[0]
    is_new = core[4] >= 3
    time = "Q" if is_new and core[120] & _BIG_TIMES else "II"
    shape = f"HHBBHIIIHHQ{time * 3}QQIIHBBIHHI" + f"IIQQQI12s{time}Q16s" * is_new
    yield 0, struct.pack(f">{shape}", *struct.unpack_from(f"<{shape}", core))
    start, header = (176, 72) if is_new else (100, 24)
    split = start + core[82] * 8 if core[82] else size
    if fields & _DEVICE:
        yield start, device.to_bytes(4)
    yield start, _fork(fields, regions[1:2], split - start, header)
    yield split, _fork(fields >> _ATTRIBUTE_SHIFT, regions[-1:], size - split, header)


def _fork(fields: int, regions: list[bytes], size: int, header: int) -> bytes:
    """An inode's fork as it is on the disk, or nothing if it was not logged."""
    if fields & _INLINE_OR_EXTENTS:
        return regions[0][:size]
    if not fields & _TREE:
        return b""
    # In memory the root has a full block's header, and no room to spare.
    root = regions[0]
    keys, pointers = int.from_bytes(root[6:8]) * 8, header + (len(root) - header) // 16 * 8
    first = root[header : header + keys].ljust((size - 4) // 16 * 8, b"\0")
    return (root[4:8] + first + root[pointers : pointers + keys])[:size]


def replayed(volume: Blocks) -> Blocks:
    """The volume with the log's committed changes in place."""
    superblock = volume.at(0, _SECTOR)
    block, start, group, length, inode_size = struct.unpack_from(">4xI40xQ28xI8xI4xH", superblock)
    if not start or length * block < _IN_FLIGHT * _SECTOR // 8:
        return volume
    number, within = divmod(start, 1 << superblock[124])
    log = _Log(volume.part((number * group + within) * block, length * block))
    index = _index(log, inode_size)

    @functools.lru_cache(_CACHED_PAGES)
    def patched(number: int) -> bytes:
        base, places = number * _PAGE, iter(index[number])
        original = volume.at(base, _PAGE)
        page = bytearray(original)
        for facts in zip(places, places, places, places, strict=True):
            item, *regions = _item_at(log, facts[:3])
            offset, size = _target(item, inode_size)
            if _is_inode(item):
                changes = list(_inode_changes(item, regions, size))
            elif item[4] & _CANCELLED:
                # The buffer was freed, and its blocks may hold a file's data by now.
                changes = [
                    (max(0, base - offset), original[max(0, offset - base) : offset + size - base])
                ]
            else:
                changes = list(_buffer_changes(item, regions))
            for within, part in changes:
                put(page, offset + within - base, part)
        return bytes(page)

    def fetch(offset: int, length: int) -> bytes:
        first, last = offset // _PAGE, (offset + length - 1) // _PAGE
        if first == last and first in index:
            return patched(first)[offset % _PAGE :][:length]
        if not (changed := index.keys() & range(first, last + 1)):
            return volume.at(offset, length)
        data = bytearray(volume.at(offset, length))
        for number in changed:
            put(data, number * _PAGE - offset, patched(number))
        return bytes(data)

    def parts() -> Iterator[Logged]:
        for number in sorted(index):
            version = hashlib.blake2b(index[number][3::4], digest_size=7).digest()
            yield number * _PAGE, _PAGE, number * _PAGE, int.from_bytes(version)

    return Replayed(fetch, volume.size, parts) if index else volume
