"""Reads Btrfs from its top level, in which each subvolume is a folder."""

import functools
import itertools
import os
import stat
import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import zstandard

from underwatch import _reader
from underwatch._disk.ranges import END, Encoded, Placement, Range, Run
from underwatch._disk.reader import btrfs_items as items
from underwatch._disk.reader.blocks import Blocks, joined
from underwatch._disk.reader.btrfs_items import LAST, BTree, Extent, NameTarget, Pointer
from underwatch._disk.reader.btrfs_subvolume import Subvolume
from underwatch._disk.reader.filesystem import (
    ACCESS_ACL,
    ANYWHERE,
    DEFAULT_ACL,
    PARSE_ERRORS,
    Inode,
    Record,
    Unsupported,
    require,
)
from underwatch._disk.reader.listed_folders import DAMAGE, ListedFolders, Name

_SUPERBLOCK, _SUPERBLOCK_SIZE = 64 << 10, 4096
_TOP_LEVEL, _FIRST_FREE, _LOG_TREE, _STUB_SHOWN = 5, 256, LAST - 5, 2
# An inode's number is its own, and above that its subvolume's. With `_STUB` it is the empty folder
# that a snapshot has in place of a subvolume.
_INODE_BITS, _SUBVOLUMES = 36, 1 << 24
_INODE_MASK, _STUB = (1 << _INODE_BITS) - 1, 1 << _INODE_BITS - 1
_ADDRESSES = END // 2
"""The start of made-up addresses for inodes. An inode's is this plus its number.

Btrfs moves an inode whenever it writes it, so its footprint is that one byte (see `Placement`).
"""
_MAX_ROOT_ITEMS, _MAX_LEAVES = 500_000, 300_000
_LARGEST_LOG, _ITEM_COST = 256 << 20, 200
_LARGEST_COMPRESSED, _ZSTD, _READ_ONLY = 128 << 10, 3, 0x1
_ROOT = struct.Struct("<208xQ47x16s16xQQ")
_SHOWN_ATTRIBUTES = b"user.", b"trusted.", b"security.", ACCESS_ACL, DEFAULT_ACL


class Device(NamedTuple):
    """What a superblock says of its device: the file system, its number there, and their count."""

    uuid: bytes
    total: int
    number: int
    generation: int


def device_of(blocks: Blocks) -> Device:
    """Reads a device's superblock, without checking it."""
    uuid, generation, total, number = struct.unpack(
        "<32x16s24xQ56xQ57xQ", blocks.at(_SUPERBLOCK, 209)
    )
    return Device(uuid, total, number, generation)


class Pool(Blocks):
    """The devices of one file system, end to end."""

    def __init__(self, devices: Sequence[Blocks]) -> None:
        starts = itertools.accumulate((it.size for it in devices), initial=0)
        self.devices = dict(zip(starts, devices, strict=False))
        whole = joined(self.devices)
        super().__init__(whole.at, whole.size, lambda: whole.spans)


class _Link(NamedTuple):
    """Where a subvolume shows: the number of the folder, and its name there."""

    folder: int
    name: bytes


def _is_frozen(root: bytes) -> bool:
    """Whether a root item is of a read-only snapshot that was never changed."""
    flags, origin, changed, made = _ROOT.unpack_from(root.ljust(_ROOT.size, b"\0"))
    return bool(flags & _READ_ONLY and any(origin) and changed <= made)


class Btrfs(ListedFolders):
    """A Btrfs file system, with its log replayed.

    Its read-only snapshots can be read, but are not compared: each would count as a new copy of
    every file, and its removal as the loss of them all.
    """

    root = _TOP_LEVEL << _INODE_BITS | _FIRST_FREE

    def __init__(self, blocks: Blocks) -> None:
        super().__init__()
        self._blocks = blocks
        devices = blocks.devices if isinstance(blocks, Pool) else {0: blocks}
        found = {start: device_of(it) for start, it in devices.items()}
        # A commit reaches the devices one by one. One that is further behind has stale mirrors.
        current = max(it.generation for it in found.values()) - 1
        self._starts = {it.number: at for at, it in found.items() if it.generation >= current}
        newest = devices[max(found, key=lambda start: found[start].generation)]
        try:
            superblock = newest.at(_SUPERBLOCK, _SUPERBLOCK_SIZE)
            self._trees = _reader.BtrfsTrees(superblock, self._starts, blocks.at)
        except NotImplementedError as error:
            raise Unsupported(str(error)) from error
        self._subvolumes: dict[int, Subvolume] = {}
        self._links: dict[int, _Link] = {}
        self._frozen = set[int]()
        self._load_subvolumes()
        if self._trees.log:
            try:
                self._subvolumes |= dict(self._replayed(self._trees.log))
            except PARSE_ERRORS:
                self.is_unreplayed = True
        self._zstd = zstandard.ZstdDecompressor(max_window_size=8 << 20)
        self._decoded = functools.lru_cache(4)(self._decode)

    def _load_subvolumes(self) -> None:
        tree = BTree(self._trees, self._trees.root)
        found = tree.between((_TOP_LEVEL, 0, 0), (_SUBVOLUMES - 1, 255, LAST))
        for count, (number, kind, parent, item) in enumerate(found):
            if count == _MAX_ROOT_ITEMS:
                raise Unsupported("it has too many subvolumes")
            if kind == items.ROOT and (number == _TOP_LEVEL or number >= _FIRST_FREE):
                self._subvolumes[number] = Subvolume(BTree(self._trees, items.root_of(item)))
                self._frozen.update([number] if _is_frozen(item) else ())
            elif kind == items.ROOT_PARENT and parent < _SUBVOLUMES:
                folder = int.from_bytes(item[:8], "little") & _INODE_MASK
                self._links[number] = _Link(parent << _INODE_BITS | folder, item[18:])

    def _replayed(self, log: Pointer) -> Iterator[tuple[int, Subvolume]]:
        room = _LARGEST_LOG
        for _, _, number, root in BTree(self._trees, log).of(_LOG_TREE, items.ROOT):
            if number in self._subvolumes:
                found = []
                for item in BTree(self._trees, items.root_of(root)).between(
                    (0, 0, 0), (_STUB, 0, 0)
                ):
                    found.append(item)
                    room -= _ITEM_COST + len(item[3])
                    require(room > 0, "the size of the log")
                self._frozen.discard(number)
                yield number, Subvolume(self._subvolumes[number].tree, found)

    def geometry(self) -> bytes:
        return repr((self._trees.sector, zlib.crc32(repr(self._starts).encode()))).encode()

    def placements(self) -> Iterator[Placement]:
        for place, length, *rest in self._trees.stripes():
            yield place, place + length, 0, 0, zlib.crc32(repr(rest).encode())
        for number, link in self._links.items():
            version = zlib.crc32(repr((number, link, number in self._frozen)).encode())
            yield _ADDRESSES + link.folder, _ADDRESSES + link.folder + 1, 0, 0, version
        for number, subvolume in self._subvolumes.items():
            if number in self._frozen or not (number == _TOP_LEVEL or number in self._links):
                continue
            if (leaves := self._trees.leaves(subvolume.tree.root, _MAX_LEAVES)) is None:
                yield ANYWHERE
                return
            base = _ADDRESSES + (number << _INODE_BITS)
            for first, last, (address, generation) in leaves:
                start, end = base + min(first, _INODE_MASK), base + min(last, _INODE_MASK) + 1
                for stored in self._trees.block_ranges(address) or [(0, 0)]:
                    yield start, end, *stored, generation
            for inode, version in subvolume.versions():
                yield base + inode, base + inode + 1, 0, 0, version

    def _split(self, number: int) -> tuple[Subvolume, int]:
        return self._subvolumes[number >> _INODE_BITS], number & _INODE_MASK

    def _inode(self, number: int) -> Inode:
        self._note(_ADDRESSES + number, _ADDRESSES + number + 1)
        subvolume, own = self._split(number)
        if own & _STUB:
            return Inode(number, stat.S_IFDIR | 0o755, 0, 0, 0, 1, 0, 0, 0, 0, b"", _STUB_SHOWN)
        if not (status := subvolume.status(own)):
            raise ValueError("an inode is missing")
        _, size, links, uid, gid, mode, device, *times = status
        if device:
            is_device = stat.S_ISCHR(mode & 0xFFFF) or stat.S_ISBLK(mode & 0xFFFF)
            device = os.makedev(device >> 20 & 0xFFF, device & 0xFFFFF) if is_device else 0
        return Inode(
            *(number, mode & 0xFFFF, uid, gid, size, links, device),
            *(
                times[2] * 10**9 + times[3],
                times[4] * 10**9 + times[5],
                times[0] * 10**9 + times[1],
            ),
            shown=own,
        )

    def _number_of(self, folder: int, name: bytes, target: NameTarget) -> int:
        number, kind = target
        if kind == items.INODE and number < _STUB:
            return folder & ~_INODE_MASK | number
        require(kind == items.ROOT and number < _SUBVOLUMES, "an inode's number")
        if self._links.get(number) == (folder, name):
            return number << _INODE_BITS | _FIRST_FREE
        return folder & ~_INODE_MASK | _STUB | number

    def _names(self, folder: Inode) -> Iterator[Name]:
        subvolume, own = self._split(folder.number)
        for name, target in subvolume.names(own):
            try:
                yield name, self._number_of(folder.number, name, target), False
            except ValueError:
                yield DAMAGE

    def _note_folder(self, folder: Inode) -> None:
        """Adds nothing, since a folder's names are among the items of its inode."""

    def records(self, folder: Inode, ranges: Iterable[Range]) -> Iterable[Record]:
        own = folder.number >> _INODE_BITS
        hidden = self._frozen - {own}
        return (it for it in super().records(folder, ranges) if it[1] >> _INODE_BITS not in hidden)

    def lookup(self, folder: Inode, name: bytes) -> Inode | None:
        subvolume, own = self._split(folder.number)
        target = subvolume.target(own, name)
        return self.inode(self._number_of(folder.number, name, target)) if target else None

    def _attributes(self, inode: Inode) -> Iterator[tuple[bytes, bytes]]:
        subvolume, own = self._split(inode.number)
        return (it for it in subvolume.attributes(own) if it[0].startswith(_SHOWN_ATTRIBUTES))

    def _extents(self, inode: Inode, start: int, end: int) -> Iterator[Extent]:
        """The parts of a file's extents that hold data between two offsets."""
        subvolume, own = self._split(inode.number)
        reached = 0
        for it in subvolume.extents(own, start):
            if it.offset >= end:
                return
            require(it.offset >= reached, "a file's map of blocks")
            reached = it.offset + it.length
            first, last = max(it.offset, start), min(reached, end)
            if first < last and (it.address or it.inline):
                require(it.skip + it.length <= it.size < END and it.address < END, "an extent")
                yield Extent(first, last - first, it.skip + first - it.offset, *it[3:])

    def _plain_runs(self, extent: Extent) -> Iterator[Run]:
        offset = extent.offset
        for place, length in self._trees.parts(extent.address + extent.skip, extent.length):
            yield offset, length, place
            offset += length

    def _stored(self, extent: Extent) -> list[tuple[int, int]]:
        """The place and length of each part of a compressed extent."""
        require(extent.stored <= _LARGEST_COMPRESSED, "a compressed extent")
        return self._trees.parts(extent.address, extent.stored)

    def _inline(self, inode: Inode) -> None:
        return None

    def _runs(self, inode: Inode, start: int) -> Iterator[Run]:
        for extent in self._extents(inode, start, inode.size):
            if not (extent.compression or extent.inline):
                yield from self._plain_runs(extent)

    def _encoded(self, inode: Inode) -> Iterator[Encoded]:
        for it in self._extents(inode, 0, inode.size):
            way = it.skip << 8 | it.compression
            if it.inline:
                address = _ADDRESSES + inode.number
                yield it.offset, it.length, address, address + 1, way
            elif it.compression:
                for place, length in self._stored(it):
                    yield it.offset, it.length, place, place + length, way

    def _decode(self, extent: Extent) -> bytes:
        """All that a compressed or an inline extent stores."""
        data = extent.inline or b"".join(self._at(*it) for it in self._stored(extent))
        if not extent.compression:
            return data.ljust(min(extent.size, _LARGEST_COMPRESSED), b"\0")
        # Linux compresses whole sectors, even for an inline extent that is shorter.
        size = extent.size + -extent.size % self._trees.sector
        require(size <= _LARGEST_COMPRESSED, "a compressed extent")
        try:
            if extent.compression == _ZSTD:
                # The C library is several times as fast as the crate's decoder.
                return self._zstd.stream_reader(data).read(size).ljust(size, b"\0")
            return _reader.btrfs_decompress(extent.compression, data, size, self._trees.sector)
        except zstandard.ZstdError as error:
            raise ValueError("a compressed extent is not valid") from error
        except NotImplementedError as error:
            raise Unsupported(str(error)) from error

    def read(self, inode: Inode, offset: int, length: int) -> bytes:
        length = max(0, min(length, inode.size - offset))
        parts, at = list[bytes](), offset
        for it in self._extents(inode, offset, offset + length):
            parts += [bytes(it.offset - at)] if it.offset > at else []
            if it.compression or it.inline:
                parts.append(self._decoded(Extent(0, 0, 0, *it[3:]))[it.skip : it.skip + it.length])
                require(len(parts[-1]) == it.length, "an extent")
            else:
                parts += (self._at(place, count) for _, count, place in self._plain_runs(it))
            at = it.offset + it.length
        return b"".join(parts).ljust(length, b"\0")
