"""The items in Btrfs's trees. btrfs.readthedocs.io describes the format."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from underwatch._disk.reader.filesystem import require
from underwatch._reader import BtrfsTrees

INODE, REFERENCE, LONG_REFERENCE, ATTRIBUTE, LOGGED_RANGE = 1, 12, 13, 24, 72
NAME, INDEX, EXTENT, ROOT, ROOT_PARENT = 84, 96, 108, 132, 144
LAST = 2**64 - 1
STATUS = struct.Struct("<Q8xQ16x4IQ48xqIqIqI")
"""An inode's generation, size, links, owner, group, mode, device, atime, ctime and mtime."""

_PAGE_ITEMS = 256
_NAME = struct.Struct("<QB16xHHx")
_EXTENT, _ADDRESS = struct.Struct("<8xQBBHB"), struct.Struct("<4Q")
_INLINE, _REGULAR = 0, 1

Pointer = tuple[int, int]
"""A block's logical address and its generation."""
TreeItem = tuple[int, int, int, bytes]
"""An object's number, a type and an offset, which are the key, and the data."""
NameTarget = tuple[int, int]
"""What a name leads to: an inode's number and `INODE`, or a subvolume's and `ROOT`."""


class Extent(NamedTuple):
    """A stretch of a file. It begins `skip` bytes into the `size` that are stored."""

    offset: int
    length: int
    skip: int
    size: int
    compression: int
    address: int
    """0 if its data is `inline`, or if it has none and reads as zeros."""
    stored: int
    inline: bytes


class BTree:
    """One B-tree."""

    def __init__(self, trees: BtrfsTrees, root: Pointer) -> None:
        self._trees, self.root = trees, root

    def get(self, number: int, kind: int, offset: int) -> bytes | None:
        """The data of one item."""
        key = number, kind, offset
        found = self._trees.items(self.root, key, key, 1, False)
        return found[0][3] if found else None

    def between(
        self, first: tuple[int, int, int], last: tuple[int, int, int], with_previous: bool = False
    ) -> Iterator[TreeItem]:
        """The items from one key to another, and if asked the last one before them."""
        page = self._trees.items(self.root, first, last, _PAGE_ITEMS, with_previous)
        yield from page
        while len(page) == _PAGE_ITEMS:
            page = self._trees.items(self.root, page[-1][:3], last, _PAGE_ITEMS, False)
            yield from page[1:]

    def of(self, number: int, kind: int, first: int = 0, last: int = LAST) -> Iterator[TreeItem]:
        """An object's items of one type, between two offsets."""
        return self.between((number, kind, first), (number, kind, last))


def root_of(item: bytes) -> Pointer:
    """The top block of the tree that a root item describes."""
    generation, address = struct.unpack_from("<160xQ8xQ", item)
    return address, generation


def names(item: bytes) -> Iterator[tuple[bytes, NameTarget, bytes]]:
    """The name, target and value of each entry in an item of names or of extended attributes."""
    at = 0
    while at < len(item):
        number, kind, size, length = _NAME.unpack_from(item, at)
        middle = at + _NAME.size + length
        at = middle + size
        if at > len(item) or not length:
            raise ValueError("a folder's entry is not valid")
        yield item[middle - length : middle], (number, kind), item[middle:at]


def references(kind: int, offset: int, item: bytes) -> Iterator[tuple[int, bytes]]:
    """The folder and the name of each link in an item of an inode's references."""
    at = 0
    while at < len(item):
        if kind == LONG_REFERENCE:
            offset, at = int.from_bytes(item[at : at + 8], "little"), at + 8
        [length] = struct.unpack_from("<8xH", item, at)
        at += 10 + length
        require(length and at <= len(item), "an inode's name")
        yield offset, item[at - length : at]


def extent(offset: int, item: bytes) -> Extent:
    """The extent that an item describes."""
    size, compression, encryption, encoding, kind = _EXTENT.unpack_from(item)
    require(not encryption and not encoding and kind <= 2, "an extent")
    if kind == _INLINE:
        return Extent(offset, size, 0, size, compression, 0, 0, item[_EXTENT.size :])
    address, stored, skip, length = _ADDRESS.unpack_from(item, _EXTENT.size)
    address = address if kind == _REGULAR else 0
    return Extent(offset, length, skip, size, compression, address, stored, b"")
