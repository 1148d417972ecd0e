"""Reads XFS, versions 4 and 5. "XFS Algorithms & Data Structures" describes the format."""

import bisect
import os
import stat
import struct
from collections.abc import Iterable, Iterator

from underwatch._disk.ranges import Run
from underwatch._disk.reader import xfs_log
from underwatch._disk.reader.block_folders import BlockFolders
from underwatch._disk.reader.blocks import Blocks
from underwatch._disk.reader.filesystem import (
    ACCESS_ACL,
    DEFAULT_ACL,
    LONGEST_VALUE,
    Inode,
    Record,
    Unsupported,
    posix_acl,
    require,
    visit,
)

# ftype, sparse inodes, meta_uuid, bigtime, nrext64, exchange, parent pointers and metadir.
_KNOWN_FEATURES = 0x1EF
_FILE_TYPES, _OLD_FILE_TYPES, _IGNORES_CASE = 0x1, 0x200, 0x4000
# An inode's flags, and the formats of its forks.
_REALTIME, _BIG_TIMES, _BIG_COUNTS = 0x1, 0x8, 0x10
_LOCAL, _EXTENTS, _TREE = 1, 2, 3

_INODE = struct.Struct(">2sHBxHIII12x4Q")
_DEEPEST_TREE, _LONGEST_LINK, _REMOTE_HEADER = 16, 1024, 56
_FOLDER_INDEX = 32 << 30
_ONLY_BLOCK, _DATA_BLOCK = (b"XD2B", b"XDB3"), (b"XD2D", b"XDD3")
_NODE = 0xFEBE, 0x3EBE
_FOLDER_LEAF, _ATTRIBUTE_LEAF = (0xD2F1, 0x3DF1, 0xD2FF, 0x3DFF), (0xFBEE, 0x3BEE)
# An attribute's flags. Parent pointers and unfinished attributes have others, and are not shown.
_IN_LEAF = 0x1
_PREFIXES = {0: b"user.", 0x2: b"trusted.", 0x4: b"security."}
_ACLS = {b"trusted.SGI_ACL_FILE": ACCESS_ACL, b"trusted.SGI_ACL_DEFAULT": DEFAULT_ACL}

_Fork = tuple[int, int, bytes]
"""The part of an inode that maps its data or its attributes: format, count of extents, bytes."""


def _number(data: bytes, at: int, width: int = 4) -> int:
    return int.from_bytes(data[at : at + width])


def _time(stamp: int, is_big: bool) -> int:
    if is_big:
        return stamp - 2**31 * 10**9
    return ((stamp >> 32 ^ 2**31) - 2**31) * 10**9 + (stamp & 0xFFFFFFFF)


def _hash(name: bytes) -> int:
    value = 0
    for byte in name:
        value = (value << 7 | value >> 25) & 0xFFFFFFFF ^ byte
    return value


def _acl(value: bytes) -> bytes:
    entries = struct.iter_unpack(">IIH2x", value[4 : 4 + 12 * _number(value, 0)])
    return posix_acl((tag, permissions, who) for tag, who, permissions in entries)


class Xfs(BlockFolders):
    """An XFS file system, with its log replayed."""

    def __init__(self, blocks: Blocks) -> None:
        self._blocks = blocks
        block = self._at(0, 512)
        version = _number(block, 100, 2)
        if version & 0xF not in (4, 5):
            raise Unsupported(f"it is of version {version & 0xF}")
        self._is_v5, self._ignores_case = version & 0xF == 5, version & _IGNORES_CASE
        features = _number(block, 216) * self._is_v5
        if unknown := features & ~_KNOWN_FEATURES:
            raise Unsupported(f"it has the unknown features {unknown:#x}")
        self._type_width = bool(features & _FILE_TYPES or _number(block, 200) & _OLD_FILE_TYPES)
        self._size, self._inode_size = _number(block, 4), _number(block, 104, 2)
        self._folder_block = self._size << block[192]
        self._group_blocks, self._group_bits = _number(block, 84), block[124]
        require(512 <= self._size <= self._folder_block <= 65536, "the size of a block")
        require(256 <= self._inode_size <= self._size and not block[126], "the superblock")
        self.root = _number(block, 56, 8)
        self._blocks = xfs_log.replayed(blocks)

    def geometry(self) -> bytes:
        sizes = self._size, self._inode_size, self._folder_block, self._group_blocks
        return repr((sizes, self._group_bits, self._is_v5, self._type_width, self.root)).encode()

    def _place(self, block: int) -> int:
        group, within = divmod(block, 1 << self._group_bits)
        require(within < self._group_blocks, "a block's number")
        return (group * self._group_blocks + within) * self._size

    def _inode(self, number: int) -> Inode:
        block, index = divmod(number, self._size // self._inode_size)
        raw = self._at(self._place(block) + index * self._inode_size, self._inode_size)
        magic, mode, version, old_links, uid, gid, links, *times, size = _INODE.unpack_from(raw)
        require(magic == b"IN" and (not self._is_v5 or _number(raw, 152, 8) == number), "an inode")
        is_big = bool(self._is_v5 and raw[127] & _BIG_TIMES)
        atime, mtime, ctime = (_time(it, is_big) for it in times)
        device = 0
        if stat.S_ISCHR(mode) or stat.S_ISBLK(mode):
            device = os.makedev(*divmod(_number(raw, 176 if self._is_v5 else 100), 1 << 18))
        links = old_links if version == 1 else links
        return Inode(number, mode, uid, gid, size, links, device, ctime, mtime, atime, raw)

    def _forks(self, inode: Inode) -> tuple[_Fork, _Fork]:
        """The fork of the data, and that of the attributes."""
        raw = inode.raw
        is_big = self._is_v5 and raw[127] & _BIG_COUNTS
        counts = struct.unpack_from(">24xQ44xI" if is_big else ">76xIH", raw)
        area = raw[176 if self._is_v5 else 100 :]
        split = raw[82] * 8 or len(area)
        return (raw[5], counts[0], area[:split]), (raw[83], counts[1], area[split:])

    def _inline(self, inode: Inode) -> bytes | None:
        # Every use of an inode's content begins here.
        if inode.raw[91] & _REALTIME:
            raise Unsupported("it lies on XFS's realtime device")
        if inode.raw[5] == _LOCAL:
            data = self._forks(inode)[0][2]
        elif stat.S_ISLNK(inode.mode) and self._is_v5:
            require(inode.size <= _LONGEST_LINK, "a symbolic link")
            data = b""
            for _, (_, length, place) in zip(range(2), self._runs(inode, 0), strict=False):
                part = self._at(place, min(length, 2 * self._size))
                require(part.startswith(b"XSLM"), "a symbolic link")
                data += part[_REMOTE_HEADER:]
        else:
            return None
        require(inode.size <= len(data), "an inode's size")
        return data[: inode.size]

    def _runs(self, inode: Inode, start: int) -> Iterator[Run]:
        return self._fork_runs(self._forks(inode)[0], start)

    def _fork_runs(self, fork: _Fork, start: int) -> Iterator[Run]:
        kind, count, area = fork
        require(kind in (_EXTENTS, _TREE), "an inode's format")
        if kind == _EXTENTS:
            return self._extent_tree(area, 0, count, start // self._size, set())
        depth, count = struct.unpack_from(">HH", area)
        require(0 < depth < _DEEPEST_TREE, "a file's extent tree")
        return self._extent_tree(area[4:], depth, count, start // self._size, set())

    def _extent_tree(
        self, node: bytes, depth: int, count: int, first: int, seen: set[int]
    ) -> Iterator[Run]:
        """The written extents beneath a node without its header, from the one at block `first`."""
        room = len(node) // 16
        require(count <= room, "a file's extent tree")

        def key(index: int) -> int:
            return _number(node, 8 * index, 8) if depth else _number(node, 16 * index, 8) >> 9

        skipped = bisect.bisect(range(count), first, key=lambda index: key(index) % 2**54)
        for index in range(max(0, skipped - 1), count):
            if depth:
                block = visit(seen, _number(node, 8 * (room + index), 8))
                child = self._at(self._place(block), self._size)
                magic, below, held = struct.unpack_from(">4sHH", child)
                require(magic in (b"BMAP", b"BMA3") and below == depth - 1, "a file's extent tree")
                body = child[72 if self._is_v5 else 24 :]
                yield from self._extent_tree(body, below, held, first, seen)
            elif not (extent := _number(node, 16 * index, 16)) >> 127:
                place = self._place((extent >> 21) % 2**52)
                yield (extent >> 73) * self._size, extent % 2**21 * self._size, place

    def _inline_records(self, folder: Inode, data: bytes) -> Iterator[Record]:
        width = 8 if data[1] else 4
        at = 2 + width
        for _ in range(data[0]):
            name = data[at + 3 : at + 3 + data[at]]
            at += 3 + data[at] + self._type_width + width
            require(at <= len(data), "a folder's entry")
            yield name, _number(data, at - width, width)

    def _block_records(self, block: bytes) -> Iterator[Record]:
        at, end = 64 if self._is_v5 else 16, len(block)
        if block.startswith(_ONLY_BLOCK):
            end -= 8 + 8 * _number(block, end - 8)
        require(block.startswith(_ONLY_BLOCK + _DATA_BLOCK) and at < end, "a folder's block")
        while at < end:
            start, is_free = at, block.startswith(b"\xff\xff", at)
            at += _number(block, at + 2, 2) if is_free else block[at + 8] + self._type_width + 11
            at += -at % 8
            # Each record ends with its own offset.
            if not start < at <= end or block[at - 2] << 8 | block[at - 1] != start:
                raise ValueError("a folder's entry is not valid")
            if not is_free:
                yield block[start + 9 : start + 9 + block[start + 8]], _number(block, start, 8)

    def _leaves(
        self, fork: _Fork, offset: int, size: int, magics: tuple[int, ...], wanted: int
    ) -> Iterator[tuple[bytes, int]]:
        """The leaves of a tree of hashes with their counts, from the first that may hold one."""
        seen = set[int]()
        while True:
            block = self._gather(self._fork_runs(fork, visit(seen, offset)), offset, size)
            count = _number(block, 56 if self._is_v5 else 12, 2)
            if _number(block, 8, 2) in _NODE:
                places = self._pairs_from(block, count, wanted)
                following = _number(block, places[0] + 4) if places else 0
            else:
                require(_number(block, 8, 2) in magics, "an index of names")
                yield block, count
                following = _number(block, 0)
            if not following:
                return
            offset = following * self._size

    def _pairs_from(self, block: bytes, count: int, wanted: int) -> range:
        """Where a block has its pairs of a hash and an address, from the hash `wanted` on."""
        start = 64 if self._is_v5 else 16
        places = range(start, start + 8 * count, 8)
        require(places.stop <= len(block), "an index of names")
        return places[bisect.bisect_left(places, wanted, key=lambda at: _number(block, at)) :]

    def _indexed(self, folder: Inode, name: bytes) -> Iterable[int] | None:
        if self._ignores_case or folder.size <= self._folder_block:
            return None
        return self._hashed(self._forks(folder)[0], _hash(name))

    def _hashed(self, fork: _Fork, wanted: int) -> Iterator[int]:
        size, given = self._folder_block, set[int]()
        for leaf, count in self._leaves(fork, _FOLDER_INDEX, size, _FOLDER_LEAF, wanted):
            for at in self._pairs_from(leaf, count, wanted):
                found, address = struct.unpack_from(">II", leaf, at)
                if found != wanted:
                    return
                if address and (offset := address * 8 // size * size) not in given:
                    given.add(offset)
                    yield offset

    def _attributes(self, inode: Inode) -> Iterator[tuple[bytes, bytes]]:
        kind, count, area = fork = self._forks(inode)[1]
        if not area or (kind == _EXTENTS and not count):
            return
        stored = _short_attributes(area) if kind == _LOCAL else self._leaf_attributes(fork)
        for flags, name, value in stored:
            if flags in _PREFIXES:
                full = _PREFIXES[flags] + name
                yield (_ACLS[full], _acl(value)) if full in _ACLS else (full, value)

    def _leaf_attributes(self, fork: _Fork) -> Iterator[tuple[int, bytes, bytes]]:
        for leaf, count in self._leaves(fork, 0, self._size, _ATTRIBUTE_LEAF, 0):
            for index in range(count):
                at, flags = struct.unpack_from(
                    ">4xHB", leaf, (80 if self._is_v5 else 32) + 8 * index
                )
                if flags & _IN_LEAF:
                    size, length = struct.unpack_from(">HB", leaf, at)
                    name, value = struct.unpack_from(f"3x{length}s{size}s", leaf, at)
                    yield flags ^ _IN_LEAF, name, value
                elif flags in _PREFIXES:
                    block, size, length = struct.unpack_from(">IIB", leaf, at)
                    yield flags, leaf[at + 9 : at + 9 + length], self._remote(fork, block, size)

    def _remote(self, fork: _Fork, block: int, size: int) -> bytes:
        """An attribute's value that has blocks of its own."""
        require(size <= LONGEST_VALUE, "an extended attribute")
        value, offset = b"", block * self._size
        while len(value) < size:
            part = self._gather(self._fork_runs(fork, offset), offset, self._size)
            require(not self._is_v5 or part.startswith(b"XARM"), "an extended attribute")
            value, offset = value + part[_REMOTE_HEADER * self._is_v5 :], offset + self._size
        return value[:size]


def _short_attributes(area: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    at = 4
    for _ in range(area[2]):
        length, size, flags = area[at : at + 3]
        name, value = struct.unpack_from(f"3x{length}s{size}s", area, at)
        yield flags, name, value
        at += 3 + length + size
