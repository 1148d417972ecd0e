"""What the readers of all file systems share: inodes, runs of data and footprints."""

import abc
import heapq
import itertools
import stat
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from underwatch._disk.ranges import END, Encoded, Placement, Range, Run, joined
from underwatch._disk.reader.blocks import Blocks, Logged

_MAX_EXTENTS = 100_000
_MAX_RUNS = 30_000
_ATTRIBUTE_BYTES = 4 << 20
_NAMED_USER, _NAMED_GROUP, _NO_ID = 0x2, 0x8, 0xFFFFFFFF

PAGE_ENTRIES = 4096
ANYWHERE: Placement = 0, END, 0, END, 0
"""Says that any write may have changed any file."""
LONGEST_VALUE = 64 << 10
ACCESS_ACL, DEFAULT_ACL = b"system.posix_acl_access", b"system.posix_acl_default"
PARSE_ERRORS = (ValueError, LookupError, ArithmeticError, struct.error)
"""What a parser raises on a damaged structure."""

Record = tuple[bytes, int]
"""A name in a folder, and the number of its inode."""


class Unsupported(Exception):
    """Says why something that is not damaged cannot be read."""


class Inode(NamedTuple):
    """A file's status, with times in nanoseconds, and the inode's bytes."""

    number: int
    mode: int
    uid: int
    gid: int
    size: int
    links: int
    device: int
    ctime: int
    mtime: int
    atime: int
    raw: bytes = b""
    shown: int = 0
    """The number that the guest shows for it, where that is not enough to find it by."""

    def status(self) -> tuple[int, ...]:
        """Its facts in the order of `client.Entry`."""
        return (self.shown, *self[1:10], self.number) if self.shown else (*self[:10], 0)


RawFootprint = tuple[Inode | None, list[Range], list[Run] | None, list[Encoded]]
"""An inode and the bytes that it depends on, which the client receives as a `client.Footprint`."""

_DAMAGED = b"", Inode(0, 0, 0, 0, 0, 0, 0, 0, 0, 0)


def require(condition: object, what: str) -> None:
    """Raises a parse error that names a structure, unless the condition holds."""
    if not condition:
        raise ValueError(f"{what} is not valid")


def visit(seen: set[int], block: int) -> int:
    """Notes a block of a tree. No walk comes to one twice, so none is longer than the disk."""
    require(block not in seen, "a tree with a loop")
    seen.add(block)
    return block


def posix_acl(entries: Iterable[tuple[int, int, int]]) -> bytes:
    """An ACL as getxattr gives it, from each entry's tag, permissions and user or group."""
    return struct.pack("<I", 2) + b"".join(
        struct.pack("<HHI", tag, permissions, who if is_named(tag) else _NO_ID)
        for tag, permissions, who in entries
    )


def is_named(tag: int) -> bool:
    """Whether an ACL's entry with this tag names a user or a group."""
    return tag in (_NAMED_USER, _NAMED_GROUP)


class FileSystem(abc.ABC):
    """A file system, read by inode numbers."""

    root: int
    ignores_case = False
    is_unreplayed = False
    """Whether it was in use, and the repairs that its next mount would make are not shown."""
    _blocks: Blocks
    _reads: list[Range] | None = None

    @abc.abstractmethod
    def geometry(self) -> bytes:
        """A digest of all that reading an inode depends on, other than its `footprint`."""

    @abc.abstractmethod
    def _inode(self, number: int) -> Inode:
        """An inode, whether in use or not."""

    @abc.abstractmethod
    def _inline(self, inode: Inode) -> bytes | None:
        """The content of a file that has no plain runs, as when it lies in the inode."""

    @abc.abstractmethod
    def _runs(self, inode: Inode, start: int) -> Iterator[Run]:
        """A file's runs in order. Those that end before `start` may be left out."""

    @abc.abstractmethod
    def listing(
        self, folder: Inode, start: int, enough: int = PAGE_ENTRIES
    ) -> tuple[list[tuple[bytes, Inode]], int]:
        """Some of a folder's entries, and the `start` of the next ones, which is 0 at the end.

        An entry with no name stands for those that are damaged.
        """

    @abc.abstractmethod
    def records(self, folder: Inode, ranges: Iterable[Range]) -> Iterable[Record]:
        """The records that are compared, in those of a folder's blocks that some ranges touch.

        A folder that has no runs gives them all. One with no name stands for those that are
        damaged.
        """

    @abc.abstractmethod
    def lookup(self, folder: Inode, name: bytes) -> Inode | None:
        """The inode that has a name in a folder."""

    def _attributes(self, inode: Inode) -> Iterator[tuple[bytes, bytes]]:
        """The extended attributes that Linux shows."""
        return iter(())

    def _encoded(self, inode: Inode) -> Iterator[Encoded]:
        """In order, the parts of a file that hold data and are in none of its runs."""
        return iter(())

    def _is_mapped(self, inode: Inode) -> bool:
        """Whether an inode has runs. If not, this reads or notes all that its content is in."""
        return self._inline(inode) is None

    def placements(self) -> Iterable[Placement]:
        """What decides where footprints lie, if that can change while their own bytes do not."""
        return ()

    def inode(self, number: int) -> Inode:
        """An inode that is in use."""
        inode = self._inode(number)
        require(stat.S_IFMT(inode.mode) and inode.links and inode.size < 2**63, "an inode")
        return inode

    def check_root(self) -> None:
        """Raises an error unless the root folder lists, at least in part."""
        root = self.inode(self.root)
        require(stat.S_ISDIR(root.mode), "the root folder")
        entries, _ = self.listing(root, 0, 16)
        require(not entries or any(name for name, _ in entries), "the root folder")

    def _at(self, offset: int, length: int) -> bytes:
        data = self._blocks.at(offset, length)
        require(len(data) == length, "an address past the volume's end")
        if self._reads is not None:
            self._reads.append((offset, offset + length))
        return data

    def _note(self, start: int, end: int) -> None:
        """Adds a range to the footprint that is being taken, without reading it."""
        if self._reads is not None:
            self._reads.append((start, end))

    def raw(self, start: int, end: int) -> bytes:
        """Part of the volume, with the journal replayed."""
        return self._blocks.at(start, end - start)

    def logged(self) -> Iterator[Logged]:
        """The parts of the volume that come from its journal, in order."""
        return (it for it in self._blocks.logged() if it[0] < self._blocks.size)

    def footprint(self, number: int) -> RawFootprint:
        """An inode if it is sound, what was read to learn it and its map, and where its data is.

        While none of these bytes change, neither do its status and its content. It has no runs if
        its content lies in what was read. If they cannot be listed, that is the whole volume.
        """
        inode: Inode | None = None
        runs: list[Run] | None = None
        encoded: list[Encoded] = []
        self._reads = reads = list[Range]()
        try:
            inode = self.inode(number)
            if stat.S_IFMT(inode.mode) not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
                runs = []
            elif self._is_mapped(inode):
                runs, encoded = self._map(inode)
        except (Unsupported, *PARSE_ERRORS):
            pass
        finally:
            self._reads = None
        if len(reads) > 1:
            reads = list(joined(sorted(reads)))
        return inode, reads if len(reads) <= _MAX_RUNS else [(0, self._blocks.size)], runs, encoded

    def _map(self, inode: Inode) -> tuple[list[Run] | None, list[Encoded]]:
        """All of a file's runs and encoded parts, unless they are too many or some are damaged."""
        with suppress(*PARSE_ERRORS):
            found = between(self._runs(inode, 0), 0, min(inode.size, END - 1))
            runs = list(itertools.islice(found, _MAX_RUNS + 1))
            encoded = list(itertools.islice(self._encoded(inode), _MAX_RUNS + 1))
            size = self._blocks.size
            require(len(runs) + len(encoded) <= _MAX_RUNS, "a file's map of blocks")
            for _, length, place in runs:
                require(place + length <= size, "an address past the volume's end")
            for part in encoded:
                require(0 <= min(part) <= max(part) < END, "an address past the volume's end")
            return runs, encoded
        self._note(0, self._blocks.size)
        return None, []

    def _gather(self, runs: Iterable[Run], start: int, length: int) -> bytes:
        """Part of what some runs hold, with zeros between them."""
        parts, at, end = [], start, start + length
        for offset, count, place in between(runs, start, end):
            if offset > at:
                parts.append(bytes(offset - at))
            parts.append(self._at(place, count))
            at = offset + count
        return b"".join(parts).ljust(length, b"\0")

    def read(self, inode: Inode, offset: int, length: int) -> bytes:
        """Part of a file's data, or of a symbolic link's target."""
        length = max(0, min(length, inode.size - offset))
        if (data := self._inline(inode)) is not None:
            return data[offset : offset + length].ljust(length, b"\0")
        return self._gather(self._runs(inode, offset), offset, length)

    def extents(self, inode: Inode) -> list[tuple[int, int]]:
        """The offset and length of each stretch of a file that is no hole.

        If there are too many, the last one takes in the rest, with the holes between them.
        """
        if not inode.size:
            return []
        if (data := self._inline(inode)) is not None:
            return [(0, min(len(data), inode.size))]
        found: list[tuple[int, int]] = []
        parts = heapq.merge(between(self._runs(inode, 0), 0, inode.size), self._encoded(inode))
        for start, end in joined((it[0], min(it[0] + it[1], inode.size)) for it in parts):
            if len(found) == _MAX_EXTENTS:
                found[-1] = found[-1][0], end - found[-1][0]
            else:
                found.append((start, end - start))
        return found

    def attributes(self, inode: Inode) -> dict[bytes, bytes]:
        """A file's extended attributes by full name, as getxattr gives them."""
        found, total = {}, 0
        for name, value in self._attributes(inode):
            found[name], total = value, total + len(name) + len(value)
            if total > _ATTRIBUTE_BYTES:
                raise Unsupported(f"it has more than {_ATTRIBUTE_BYTES >> 20} MiB of attributes")
        return found

    def _entry(self, name: bytes, number: int) -> tuple[bytes, Inode]:
        try:
            require(name and b"/" not in name and b"\0" not in name, "a name")
            return name, self.inode(number)
        except PARSE_ERRORS:
            return _DAMAGED


def between(runs: Iterable[Run], start: int, end: int) -> Iterator[Run]:
    """The parts of some runs that lie between two offsets."""
    reached = 0
    for offset, length, place in runs:
        require(offset >= reached and length, "a file's map of blocks")
        reached = offset + length
        first, last = max(offset, start), min(reached, end)
        if first < last:
            yield first, last - first, place + first - offset
        if reached >= end:
            return
