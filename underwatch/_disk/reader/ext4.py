"""Reads ext2, ext3 and ext4. Linux's Documentation/filesystems/ext4 describes the format."""

import bisect
import copy
import hashlib
import os
import stat
import struct
from collections.abc import Iterable, Iterator

from underwatch._disk.ranges import Run
from underwatch._disk.reader import ext4_journal
from underwatch._disk.reader.block_folders import BlockFolders
from underwatch._disk.reader.blocks import Blocks, Logged
from underwatch._disk.reader.ext4_hash import half_md4
from underwatch._disk.reader.filesystem import (
    ACCESS_ACL,
    DEFAULT_ACL,
    LONGEST_VALUE,
    Inode,
    Record,
    Unsupported,
    is_named,
    posix_acl,
    require,
    visit,
)

# Compatible, read-only compatible and incompatible features.
_DIR_INDEX, _SPARSE_SUPER2 = 0x20, 0x200
_SPARSE_SUPER = 0x1
_NEEDS_RECOVERY, _META_BG, _64BIT, _LARGE_DIR = 0x4, 0x10, 0x80, 0x4000
# Those, and filetype, extent, mmp, flex_bg, ea_inode, csum_seed, inline_data, encrypt and casefold.
_KNOWN_FEATURES = 0x3E7D6
# An inode's flags.
_ENCRYPTED, _INDEXED, _EXTENTS, _INLINE, _CASEFOLD = 0x800, 0x1000, 0x80000, 1 << 28, 1 << 30

_CLEAN = 0x1
_INODE = struct.Struct("<HHI3i4xHH80xI8xHH")
_RECORD = struct.Struct("<IHB")
_MAP = slice(40, 100)
_EXTENT_MAGIC, _LONGEST_EXTENT, _DEEPEST_TREE = 0xF30A, 32768, 5
_HALF_MD4, _UNSIGNED_HASH = 1, 0x2
_ATTRIBUTE_MAGIC = b"\0\0\x02\xea"
_PREFIXES = {1: b"user.", 2: ACCESS_ACL, 3: DEFAULT_ACL, 4: b"trusted.", 6: b"security."}
_INLINE_ATTRIBUTE = 7, b"data"


def _number(data: bytes, at: int, width: int = 4) -> int:
    return int.from_bytes(data[at : at + width], "little")


def _flags(inode: Inode) -> int:
    return _number(inode.raw, 32)


def _time(seconds: int, extra: int) -> int:
    return (seconds + ((extra & 3) << 32)) * 10**9 + (extra >> 2)


def _device(raw: bytes) -> int:
    number = _number(raw, 40, 2) or _number(raw, 44)
    return os.makedev(number >> 8 & 0xFFF, number & 0xFF | number >> 12 & 0xFFF00)


def _acl_entries(value: bytes) -> Iterator[tuple[int, int, int]]:
    require(_number(value, 0) == 1, "an ACL")
    at = 4
    while at < len(value):
        tag, permissions = struct.unpack_from("<HH", value, at)
        yield tag, permissions, _number(value, at + 4)
        at += 8 if is_named(tag) else 4


class Ext4(BlockFolders):
    """An ext4 file system, with its journal replayed."""

    root = 2

    def __init__(self, blocks: Blocks) -> None:
        self._load(blocks)
        self._journal: list[Run] = []
        # Only one without a journal is marked as not clean while it is mounted.
        self.is_unreplayed = not self._super[58] & _CLEAN
        if self._features & _NEEDS_RECOVERY and (number := _number(self._super, 224)):
            journal = self.inode(number)
            self._journal = self.footprint(number)[2] or []
            # The journal is read from the volume as it lies, also once this one shows the replay.
            unreplayed = copy.copy(self)
            size = min(journal.size, blocks.size)
            log = Blocks(lambda at, length: unreplayed.read(journal, at, length), size)
            self._load(ext4_journal.replayed(blocks, log))

    def _load(self, blocks: Blocks) -> None:
        self._blocks = blocks
        self._super = block = self._at(1024, 1024)
        self._compatible, self._features = struct.unpack_from("<II", block, 92)
        if unknown := self._features & ~_KNOWN_FEATURES:
            raise Unsupported(f"it has the unknown features {unknown:#x}")
        require(_number(block, 24) <= 6, "the size of a block")
        self._size = self._folder_block = 1024 << _number(block, 24)
        self._inodes, self._group_inodes = _number(block, 0), _number(block, 40)
        self._inode_size = _number(block, 88, 2) if _number(block, 76) else 128
        self._descriptor = _number(block, 254, 2) if self._features & _64BIT else 32
        require(128 <= self._inode_size <= self._size and self._group_inodes, "the superblock")
        require(32 <= self._descriptor <= 1024, "the superblock")
        self._last_table = -1, 0

    def _has_superblock(self, group: int) -> bool:
        if self._compatible & _SPARSE_SUPER2:
            return group in struct.unpack_from("<II", self._super, 588)
        is_power = any(base**32 % group == 0 for base in (3, 5, 7))
        return is_power or not _number(self._super, 100) & _SPARSE_SUPER

    def _descriptors(self, index: int) -> int:
        """The offset of a block of group descriptors."""
        block = 1024 // self._size + 1 + index
        if self._features & _META_BG and index >= max(1, _number(self._super, 260)):
            first = index * (self._size // self._descriptor)
            block = _number(self._super, 20) + first * _number(self._super, 32)
            block += self._has_superblock(first)
        return block * self._size

    def geometry(self) -> bytes:
        sizes = self._size, self._inodes, self._group_inodes, self._inode_size, self._descriptor
        digest = hashlib.sha256(repr((sizes, self._features & _LARGE_DIR)).encode())
        groups = min(-(-self._inodes // self._group_inodes), self._blocks.size // self._size)
        for index in range(-(-groups // (self._size // self._descriptor))):
            block = self._blocks.at(self._descriptors(index), self._size)
            for at in (*range(8, 12), *range(40, min(44, self._descriptor))):
                digest.update(block[at :: self._descriptor])
        return digest.digest()

    def logged(self) -> Iterator[Logged]:
        for offset, length, source, version in super().logged():
            at = bisect.bisect(self._journal, source, key=lambda run: run[0])
            start, _, place = self._journal[at - 1] if at else (0, 0, 0)
            yield offset, length, place + source - start, version

    def _inode_table(self, group: int) -> int:
        if self._last_table[0] != group:
            index, within = divmod(group, self._size // self._descriptor)
            # Its counts change all the time, so it is in the geometry and in no file's footprint.
            place = self._descriptors(index) + within * self._descriptor
            raw = self._blocks.at(place, self._descriptor)
            require(len(raw) == self._descriptor, "an address past the volume's end")
            self._last_table = group, (_number(raw, 40) << 32 | _number(raw, 8)) * self._size
        return self._last_table[1]

    def _inode(self, number: int) -> Inode:
        require(0 < number <= self._inodes, "an inode's number")
        group, index = divmod(number - 1, self._group_inodes)
        raw = self._at(self._inode_table(group) + index * self._inode_size, self._inode_size)
        mode, uid, size, atime, ctime, mtime, gid, links, *high = _INODE.unpack_from(raw)
        if stat.S_ISREG(mode) or self._features & _LARGE_DIR:
            size |= high[0] << 32
        extra = raw[128 : 128 + _number(raw, 128, 2)].ljust(16, b"\0")
        finer = struct.unpack_from("<4x3I", extra)
        return Inode(
            number,
            mode,
            high[1] << 16 | uid,
            high[2] << 16 | gid,
            size,
            links,
            _device(raw) if stat.S_ISCHR(mode) or stat.S_ISBLK(mode) else 0,
            _time(ctime, finer[0]),
            _time(mtime, finer[1]),
            _time(atime, finer[2]),
            raw,
        )

    def _inline(self, inode: Inode) -> bytes | None:
        # Every use of an inode's content begins here.
        if _flags(inode) & _ENCRYPTED:
            raise Unsupported("the guest keeps it encrypted with fscrypt")
        if _flags(inode) & _INLINE:
            stored = self._inode_attributes(inode)
            rest = next((value for key, value in stored if key == _INLINE_ATTRIBUTE), None)
            require(rest is not None, "a file's inline data")
            return inode.raw[_MAP] + (rest or b"")
        return inode.raw[_MAP] if stat.S_ISLNK(inode.mode) and inode.size < 60 else None

    def _runs(self, inode: Inode, start: int) -> Iterator[Run]:
        top, first, size = inode.raw[_MAP], start // self._size, self._size
        if _flags(inode) & _EXTENTS:
            runs = self._extent_tree(top, _DEEPEST_TREE + 1, first, set())
        else:
            runs = self._block_map(top, first)
        return ((block * size, count * size, place * size) for block, count, place in runs)

    def _extent_tree(self, node: bytes, above: int, first: int, seen: set[int]) -> Iterator[Run]:
        """The written extents beneath a node, in blocks, from the one that holds `first`."""
        magic, count, depth = struct.unpack_from("<HH2xH", node)
        require(magic == _EXTENT_MAGIC and depth < above, "a file's extent tree")
        places = range(12, 12 + 12 * count, 12)
        skipped = bisect.bisect(places, first, key=lambda at: _number(node, at))
        for at in places[max(0, skipped - 1) :]:
            if depth:
                child = self._at(visit(seen, _number(node, at + 4, 6)) * self._size, self._size)
                yield from self._extent_tree(child, depth, first, seen)
            else:
                block, length, high, low = struct.unpack_from("<IHHI", node, at)
                if length <= _LONGEST_EXTENT:
                    yield block, length, high << 32 | low

    def _block_map(self, top: bytes, first: int) -> Iterator[Run]:
        """The runs of ext2's map, in blocks: twelve pointers, then one each of three depths."""
        yield from self._pointed(top[:48], 1, 0, first, set())
        block, seen = 12, set[int]()
        for depth in (1, 2, 3):
            span = (self._size // 4) ** depth
            yield from self._pointed(top[44 + 4 * depth :][:4], span, block, first, seen)
            block += span

    def _pointed(
        self, table: bytes, span: int, block: int, first: int, seen: set[int]
    ) -> Iterator[Run]:
        """The runs beneath a table that begins at `block`, each of whose pointers maps `span`."""
        pointers = memoryview(table).cast("I")
        at = max(0, first - block) // span
        while at < len(pointers):
            place, count = pointers[at], 1
            if place and span > 1:
                child = self._at(visit(seen, place) * self._size, self._size)
                below = span // (self._size // 4)
                yield from self._pointed(child, below, block + at * span, first, seen)
            elif place:
                while at + count < len(pointers) and pointers[at + count] == place + count:
                    count += 1
                yield block + at, count, place
            at += count

    def _inline_records(self, folder: Inode, data: bytes) -> Iterator[Record]:
        return self._block_records(data[4:])

    def _block_records(self, block: bytes) -> Iterator[Record]:
        at, end = 0, len(block)
        while at < end:
            number, length, name = _RECORD.unpack_from(block, at)
            if end == 65536 and length in (0, 65535):
                length = end
            if length % 4 or not 8 + name <= length <= end - at:
                raise ValueError("a folder's entry is not valid")
            if number:
                yield block[at + 8 : at + 8 + name], number
            at += length

    def _indexed(self, folder: Inode, name: bytes) -> Iterable[int] | None:
        if not (_flags(folder) & _INDEXED and self._compatible & _DIR_INDEX):
            return None
        root, is_folded = self._block(folder, 0), _flags(folder) & _CASEFOLD
        if root[28] != _HALF_MD4 or (is_folded and not name.isascii()):
            return None
        require(root[29] == 8 and root[30] < 3, "a folder's index")
        is_signed = not self._super[352] & _UNSIGNED_HASH
        wanted = half_md4(name.lower() if is_folded else name, self._super[236:252], is_signed)
        return self._index_leaves(folder, root[32:], root[30], wanted, set())

    def _index_leaves(
        self, folder: Inode, node: bytes, depth: int, wanted: int, seen: set[int]
    ) -> Iterator[int]:
        """The offsets of the blocks beneath a node of the index that may hold the hash `wanted`.

        A node is a list of pairs of a hash and a block, with their count in the first hash's place.
        """
        count = _number(node, 2, 2)
        require(0 < count <= len(node) // 8, "a folder's index")
        pairs = memoryview(node).cast("I")[: 2 * count]
        first, last = (bisect.bisect(pairs[2::2], it) for it in (wanted, wanted | 1))
        for block in pairs[1::2][first : last + 1]:
            offset = visit(seen, block) * self._size
            require(0 < offset < folder.size, "a folder's index")
            if depth:
                child = self._block(folder, offset)[8:]
                yield from self._index_leaves(folder, child, depth - 1, wanted, seen)
            else:
                yield offset

    def _stored(self, area: bytes, at: int) -> Iterator[tuple[tuple[int, bytes], bytes]]:
        """The attributes that are listed from `at` on, each by its prefix's number and its name."""
        while _number(area, at):
            length, prefix, start, holder, size = struct.unpack_from("<BBHII", area, at)
            require(size <= LONGEST_VALUE, "an extended attribute")
            if holder:
                value = self._gather(self._runs(self.inode(holder), 0), 0, size)
            else:
                value = area[start : start + size]
            require(len(value) == size, "an extended attribute")
            yield (prefix, area[at + 16 : at + 16 + length]), value
            at += 16 + length + -length % 4

    def _inode_attributes(self, inode: Inode) -> Iterator[tuple[tuple[int, bytes], bytes]]:
        area = inode.raw[128 + _number(inode.raw, 128, 2) :]
        return self._stored(area[4:] if area.startswith(_ATTRIBUTE_MAGIC) else b"", 0)

    def _attributes(self, inode: Inode) -> Iterator[tuple[bytes, bytes]]:
        areas = [self._inode_attributes(inode)]
        if place := _number(inode.raw, 118, 2) << 32 | _number(inode.raw, 104):
            block = self._at(place * self._size, self._size)
            require(block.startswith(_ATTRIBUTE_MAGIC), "a block of extended attributes")
            areas.append(self._stored(block, 32))
        for (number, name), value in (it for area in areas for it in area):
            if prefix := _PREFIXES.get(number):
                is_acl = prefix in (ACCESS_ACL, DEFAULT_ACL)
                yield prefix + name, posix_acl(_acl_entries(value)) if is_acl else value
