"""Walks two versions of a file system side by side."""

import itertools
import zlib
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from underwatch._disk import ranges
from underwatch._disk.ranges import END, Range, Ranges
from underwatch._disk.reader.client import DiskReader, Entry, Footprint, Unreadable, is_folder
from underwatch._disk.tree import MAX_DEPTH, MAX_PATH

Hints = Mapping[int, Mapping[bytes, int]]
"""Maps a folder's inode to the old names in it that lead to a changed inode, and their inodes."""

_LONGEST_PATH = 1 << 16
_BATCH = 512
# A folder is listed in parts, each with the names of so many of its bytes.
_PART_BYTES, _MAX_PARTS = 256 << 10, 512
_LARGEST_FOLDER = 2 << 30


def stamp(entry: Entry | None) -> tuple[int, ...] | None:
    """The fields of a file's status that show whether it has changed.

    A program can set a file's mtime back, but doing so changes its ctime.
    """
    return entry and (entry.inode, entry.mode, entry.size, entry.mtime, entry.ctime)


class Side(NamedTuple):
    """One version of a file system."""

    reader: DiskReader
    root: Entry


class EntryPair(NamedTuple):
    """A name in a folder, with what it stands for on each side that has it."""

    folder: bytes
    name: bytes
    parents: tuple[int, int]
    """The folder's inode on each side. The root has no name, and lies in 0."""
    old: Footprint | None
    new: Footprint | None
    former: Footprint | None
    """`old`, or if the name is new, what its inode was on the old side."""
    is_sure: bool
    """False where damage hides whether the other side has it too."""

    @property
    def path(self) -> bytes:
        """Its path in the file system, which is empty for the root."""
        return self.folder + b"/" + self.name if self.name else b""

    @property
    def entries(self) -> tuple[Entry | None, Entry | None]:
        """Its old and its new status."""
        return self.old.entry if self.old else None, self.new.entry if self.new else None


class Gap(NamedTuple):
    """A path that could not be compared."""

    path: bytes
    reason: str


_Name = tuple[bytes, int | None, int | None, bool]
"""A name, its inode on each side, and whether both of those are sure."""


class Walk:
    """The pairs of two versions, each folder before its content.

    `written` is all that differs between two volumes of one geometry. With `hints` too, a folder
    that both sides have gives only the names in its written blocks, and the hinted ones.
    """

    def __init__(
        self,
        old: Side | None,
        new: Side | None,
        written: Ranges | None = None,
        hints: Hints | None = None,
        enters: Callable[[EntryPair], bool] = lambda _: True,
    ) -> None:
        self._sides, self._hints, self._written, self._enters = (old, new), hints, written, enters
        self._seen = set[int](), set[int]()
        self.is_whole = True
        """Whether the walk can be used to build an index.

        It turns false once a pair is left out that another walk of the same side might give.
        """

    def __iter__(self) -> Iterator[EntryPair | Gap]:
        old, new = (it.root.number if it else None for it in self._sides)
        stack = [self._batches(b"", (0, 0), iter([[(b"", old, new, True)]]))]
        while stack:
            found = next(stack[-1], None)
            if found is None:
                stack.pop()
            elif isinstance(found, Gap):
                yield found
            else:
                folders = []
                for pair in found:
                    was, now = pair.entries
                    if (pair.old and not was) or (pair.new and not now):
                        if pair.is_sure:
                            yield Gap(pair.path, "its inode is damaged")
                        pair = pair._replace(is_sure=False)
                    yield pair
                    if (is_folder(was) or is_folder(now)) and self._enters(pair):
                        folders.append(pair)
                stack.append(itertools.chain.from_iterable(map(self._inside, folders)))

    def _inside(self, folder: EntryPair) -> Iterator[list[EntryPair] | Gap]:
        path = folder.path
        was, now = (it if it and is_folder(it.entry) else None for it in (folder.old, folder.new))
        if len(path) > _LONGEST_PATH or path.count(b"/") > MAX_DEPTH:
            return iter([Gap(path, "it lies too deep")])
        for it, seen in zip((was, now), self._seen, strict=True):
            if it and it.inode in seen:
                self.is_whole = False
                return iter([Gap(path, "the file system is damaged: it has this folder twice")])
            seen.update([it.inode] if it else [])
        parents = was.inode if was else 0, now.inode if now else 0
        return self._batches(path, parents, self._names(path, was, now, folder.is_sure))

    def _names(
        self, path: bytes, old: Footprint | None, new: Footprint | None, is_sure: bool
    ) -> Iterator[list[_Name] | Gap]:
        """The names of a folder that need a look, a few thousand at a time."""
        is_one = bool(old and new and old.inode == new.inode)
        hinted = None
        if old and is_one and self._hints is not None:
            hinted = self._hints.get(old.inode, {})
        changed, rest = _blocks(old, new, self._written if is_one else None, hinted is None)
        size = max(it.entry.size for it in (old, new) if it and it.entry)
        # Names move between the blocks that changed, so those are divided by name, not by place.
        parts = 1 + min(size, sum(end - start for start, end in changed)) // _PART_BYTES
        if parts > _MAX_PARTS:
            self.is_whole = False
            yield Gap(path, f"the folder is larger than {_MAX_PARTS * _PART_BYTES >> 20} MiB")
            return
        (old_side, new_side), problems = self._sides, list[str]()
        for part in range(parts):
            was = _records(old_side, old, changed, part, parts, problems)
            now = _records(new_side, new, changed, part, parts, problems)
            for name, inode in (hinted or {}).items():
                if name not in was and name not in now and zlib.crc32(name) % parts == part:
                    was[name] = now[name] = inode
            yield _paired(was, now, hinted, is_sure)
        for block in rest:
            now = _records(new_side, new, [block], 0, 1, problems)
            was = now if old and new else _records(old_side, old, [block], 0, 1, problems)
            yield _paired(was, now, None, is_sure)
        self.is_whole &= not any(it and it.reader.has_failed for it in self._sides)
        if problems and is_sure:
            yield Gap(path, problems[0])

    def _batches(
        self, path: bytes, parents: tuple[int, int], parts: Iterator[list[_Name] | Gap]
    ) -> Iterator[list[EntryPair] | Gap]:
        for names in parts:
            if isinstance(names, Gap):
                yield names
                continue
            # Inodes that are close in number are close on the disk.
            names.sort(key=lambda it: it[2] or it[1] or 0)
            at = 0
            while batch := names[at : at + _BATCH]:
                try:
                    pairs = self._pairs(path, parents, batch)
                except Unreadable as error:
                    self.is_whole = False
                    yield Gap(path, str(error))
                    return
                at += len(pairs)
                yield sorted(pairs, key=lambda it: it.name)

    def _pairs(self, path: bytes, parents: tuple[int, int], names: list[_Name]) -> list[EntryPair]:
        """Reads both sides of as many of these names as fit in one answer of the reader."""
        old_side, new_side = self._sides
        olds = [now or 0 if was is None else was for _, was, now, _ in names]
        news = [now or 0 for _, _, now, _ in names]
        if old_side and self._written is not None and self._hints is None:
            after = _footprints(new_side, news)
            before = _old_footprints(old_side, olds, after, self._written)
        else:
            if new_side and any(news):
                new_side.reader.expect("footprints", new_side.root.volume, news)
            before, after = _footprints(old_side, olds), _footprints(new_side, news)
        return [
            EntryPair(
                path,
                name,
                parents,
                None if was is None else old,
                None if now is None else new,
                old,
                is_sure,
            )
            for (name, was, now, is_sure), old, new in zip(names, before, after, strict=False)
        ]


def _blocks(
    old: Footprint | None, new: Footprint | None, written: Ranges | None, needs_all: bool
) -> tuple[list[Range], list[Range]]:
    """The ranges of a folder that may differ, and if it `needs_all`, the rest in small pieces."""
    sides = [it for it in (old, new) if it]
    if any(it.runs is None or (it.entry and it.entry.size > _LARGEST_FOLDER) for it in sides):
        return [(0, END)], []
    maps, changed = [it.runs or [] for it in sides], list[Range]()
    if len(sides) == 2:
        if written is None:
            return [(0, END)], []
        changed = list(ranges.joined(ranges.changed(maps[0], maps[1], written)))
    if not needs_all:
        return changed, []
    touched = _pieces(changed)
    used = _pieces((start, start + length) for start, length, _ in maps[0])
    return sorted(touched), sorted(used - touched)


def _pieces(parts: Iterable[Range]) -> set[Range]:
    """The whole pieces that some ranges touch. No folder's block lies in two."""
    starts = (start - start % _PART_BYTES for start, _ in ranges.pieces(parts, _PART_BYTES))
    return {(it, it + _PART_BYTES) for it in starts}


def _paired(
    was: dict[bytes, int], now: dict[bytes, int], hinted: Container[bytes] | None, is_sure: bool
) -> list[_Name]:
    """The names of both sides, or if some are `hinted`, those and the ones that differ."""
    names: list[_Name] = [
        (name, inode, other, is_sure and (other is not None or b"" not in now))
        for name, inode in was.items()
        if ((other := now.get(name)) != inode or hinted is None or name in hinted) and name
    ]
    added = (it for it in now if it and it not in was)
    return names + [(it, None, now[it], is_sure and b"" not in was) for it in added]


def _footprints(side: Side | None, inodes: list[int]) -> Sequence[Footprint | None]:
    if not (side and any(inodes)):
        return [Footprint(0, None, [], None) if side else None] * len(inodes)
    return side.reader.footprints(side.root.volume, inodes)


def _old_footprints(
    old: Side, inodes: list[int], after: Sequence[Footprint | None], written: Ranges
) -> Sequence[Footprint | None]:
    """The old footprints of the first few inodes.

    Where nothing that a new footprint depends on was written, it is reused and not read again.
    """
    volume, found = old.root.volume, list[Footprint | None]()
    for inode, it in zip(inodes, after, strict=False):
        if not it or it.inode != inode or any(written.overlaps(*read) for read in it.reads):
            it = None
        elif it.entry and it.entry.volume != volume:
            it = it._replace(entry=it.entry._replace(volume=volume))
        found.append(it)
    unknown = [at for at, it in enumerate(found) if not it]
    read = _footprints(old, [inodes[at] for at in unknown])
    for at, it in zip(unknown, read, strict=False):
        found[at] = it
    return found[: unknown[len(read)]] if len(read) < len(unknown) else found


def _records(
    side: Side | None,
    folder: Footprint | None,
    blocks: list[Range],
    part: int,
    parts: int,
    problems: list[str],
) -> dict[bytes, int]:
    """As `DiskReader.records`, but the reason for an empty name is added to `problems`."""
    if not (side and folder and folder.entry and blocks):
        return {}
    try:
        found = side.reader.records(folder.entry, blocks, part, parts)
    except Unreadable as error:
        problems.append(str(error))
        return {b"": 0}
    if b"" in found:
        problems.append("the folder cannot be listed whole")
    return found


class TreeDiff:
    """The entries whose stamps differ between two volumes, when nothing says what was written."""

    def __init__(self, old: DiskReader, new: DiskReader) -> None:
        self._old, self._new = old, new
        self.unreadable: list[bytes] = []
        """What could not be compared."""

    def walk(
        self, top: bytes, old_root: Entry, new_root: Entry, may_skip: Callable[[bytes], object]
    ) -> Iterator[tuple[bytes, Entry | None, Entry | None]]:
        """Each path below `top` with its old and its new entry, but no folder that kept its mode.

        A folder for which `may_skip` holds is entered only if its own entry has changed.
        """
        base = top.rstrip(b"/")

        def enters(pair: EntryPair) -> bool:
            path, (was, now) = base + pair.path, pair.entries
            if len(path) > MAX_PATH:
                self.unreadable.append(path)
                return False
            return not (pair.name and stamp(was) == stamp(now) and may_skip(path))

        for it in Walk(Side(self._old, old_root), Side(self._new, new_root), enters=enters):
            if isinstance(it, Gap):
                self.unreadable.append(base + it.path or b"/")
                continue
            was, now = it.entries
            is_same_folder = was and now and is_folder(was) and was.mode == now.mode
            if it.is_sure and stamp(was) != stamp(now) and not is_same_folder:
                yield base + it.path, was, now
