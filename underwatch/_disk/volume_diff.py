"""Finds the files that differ between two versions of a volume, given what was written."""

import heapq
import itertools
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from underwatch._disk import block_index, ranges
from underwatch._disk.block_index import BlockIndex
from underwatch._disk.diff import EntryPair, Gap, Hints, Side, Walk, stamp
from underwatch._disk.ranges import Range, Ranges
from underwatch._disk.reader.client import Entry, Footprint, Unreadable

_CHUNK, _PAGE, _RECORD = 512 << 10, 4096, 256


class ChangedFile(NamedTuple):
    """A file, link or folder that was added or removed, or whose stamp or data differs."""

    path: bytes
    old: Entry | None
    new: Entry | None
    written: list[tuple[int, int]] | None
    """The offset and length of each part of the new file that may differ, or None if not known.

    A file with a new name is compared with the one that had its inode, so a mere move has none.
    """


class IndexFile(NamedTuple):
    """Where a volume's index is kept, and what names the old and the new version there."""

    path: Path
    old: str
    new: str


def carry_over(file: IndexFile) -> None:
    """Makes the index of a volume that was not written stand for its new version."""
    try:
        index = BlockIndex(file.path, is_new=False)
        try:
            if index.version == file.old:
                index.commit(file.new)
        finally:
            index.close()
    except block_index.ERRORS:
        block_index.remove(file.path)


class VolumeDiff:
    """Compares two versions of one volume, of which one may be None and so have no files.

    `step` is called often, and may raise to cancel the comparison.
    """

    def __init__(self, old: Side | None, new: Side | None, step: Callable[[], None]) -> None:
        self._old, self._new, self._step = old, new, step
        self._index: BlockIndex | None = None
        self._written = ranges.EVERYTHING
        # The files of a damaged volume can share their blocks, and so be far larger than it.
        self._may_read = 2 * new.reader.volumes()[new.root.volume].size if new else 0

    def changes(self, written: Ranges, file: IndexFile | None) -> Iterator[ChangedFile | Gap]:
        """What differs, by its path in the volume. Only `written` differs in the volume itself.

        With an index of the old version, only the files that own changed bytes are read. Otherwise
        every file's status is, and the index is made on the way.
        """
        try:
            hints, comparable = None, None
            if self._old and self._new:
                logged = _logged(self._old, self._new, written)
                self._written = Ranges(heapq.merge(written, logged))
                was, now = (it.reader.geometry(it.root.volume) for it in (self._old, self._new))
                moved = Ranges(_moved(self._old, self._new, written))
                if was == now and file:
                    hints = self._hints(self._old, self._new, file, moved)
                self._written = Ranges(heapq.merge(self._written, moved))
                comparable = self._written if was == now else None
            if file and hints is None:
                self._drop_index(file)
                self._try(file, lambda: setattr(self, "_index", BlockIndex(file.path, is_new=True)))
            walk = Walk(self._old, self._new, comparable, hints)
            for found in walk:
                self._step()
                if isinstance(found, Gap):
                    yield found
                    continue
                if file and self._index:
                    try:
                        self._index.note(found)
                    except block_index.ERRORS:
                        self._drop_index(file)
                if found.is_sure and (change := self._change(found)):
                    yield change
            if file and (index := self._index):
                if walk.is_whole:
                    self._try(file, lambda: index.commit(file.new))
                else:
                    self._drop_index(file)
        finally:
            if self._index:
                self._index.close()

    def _try(self, file: IndexFile, action: Callable[[], None]) -> None:
        try:
            action()
        except block_index.ERRORS:
            self._drop_index(file)

    def _drop_index(self, file: IndexFile) -> None:
        if self._index:
            self._index.close()
        self._index = None
        block_index.remove(file.path)

    def _hints(self, old: Side, new: Side, file: IndexFile, moved: Ranges) -> Hints | None:
        """Asks the index, if it is of the old version. It also narrows what counts as written."""
        try:
            index = self._index = BlockIndex(file.path, is_new=False)
            if index.version != file.old:
                return None
            chunks = self._stepped(ranges.pieces(self._written, _CHUNK))
            owned = Ranges(it for it in chunks if any(index.owners(*it)))
            differing = Ranges(_differing(old, new, self._stepped(ranges.pieces(owned, _CHUNK))))
            rest = (it for it in ranges.pieces(self._written, _CHUNK) if not owned.overlaps(*it))
            self._written = Ranges(heapq.merge(differing, rest))
            return index.hints(self._stepped(itertools.chain(differing, moved)))
        except block_index.ERRORS:
            return None

    def _stepped(self, parts: Iterable[Range]) -> Iterator[Range]:
        for part in parts:
            self._step()
            yield part

    def _change(self, pair: EntryPair) -> ChangedFile | None:
        was, now = pair.entries
        if not (now and pair.new):
            return ChangedFile(pair.path, was, None, None)
        written = self._changed_data(pair.former, pair.new, now.size) if _has_data(now) else []
        if was and stamp(was) == stamp(now) and self._is_same(was, now, written):
            return None
        parts = None if written is None else [(start, end - start) for start, end in written]
        return ChangedFile(pair.path, was, now, parts)

    def _changed_data(self, old: Footprint | None, new: Footprint, size: int) -> list[Range] | None:
        if not (old and old.entry and _has_data(old.entry)):
            return [(0, size)] if size else []
        if old.runs is None or new.runs is None:
            is_touched = any(self._written.overlaps(*it) for it in new.ranges())
            return None if is_touched or old.reads != new.reads or old.runs != new.runs else []
        found = ranges.changed(old.runs, new.runs, self._written)
        encoded = ranges.changed_encoded(old.encoded, new.encoded, self._written)
        parts = ranges.joined(heapq.merge(found, encoded, [(min(old.entry.size, size), size)]))
        return [(start, min(end, size)) for start, end in parts if start < size]

    def _is_same(self, was: Entry, now: Entry, written: list[Range] | None) -> bool:
        """Whether it is known that two files of one size have the same bytes in these ranges."""
        if written is None and now.size > _CHUNK:
            return False
        for start, end in ranges.pieces([(0, now.size)] if written is None else written, _CHUNK):
            self._step()
            self._may_read -= end - start
            if not (self._old and self._new and self._may_read >= 0):
                return False
            self._new.reader.prefetch(now)
            try:
                before = self._old.reader.read(was, start, end - start)
                if before != self._new.reader.read(now, start, end - start):
                    return False
            except Unreadable:
                return False
        return True


def _has_data(entry: Entry) -> bool:
    return stat.S_IFMT(entry.mode & 0xFFFF) in (stat.S_IFREG, stat.S_IFLNK)


def _logged(old: Side, new: Side, written: Ranges) -> Iterator[Range]:
    """The parts of a volume that its journal may show differently on the two sides."""
    new.reader.expect("logged", new.root.volume)
    both = heapq.merge(*(it.reader.logged(it.root.volume) for it in (old, new)))
    for (offset, length, source, _), same in itertools.groupby(both):
        if len(list(same)) == 1 or written.overlaps(source, source + length):
            yield offset, offset + length


def _moved(old: Side, new: Side, written: Ranges) -> Iterator[Range]:
    """The ranges of footprints that may stand for other bytes on the two sides."""
    new.reader.expect("placements", new.root.volume)
    both = heapq.merge(*(it.reader.placements(it.root.volume) for it in (old, new)))
    for (start, end, first, last, _), same in itertools.groupby(both):
        if len(list(same)) == 1 or written.overlaps(first, last):
            yield start, end


def _batches(chunks: Iterable[Range]) -> Iterator[list[Range]]:
    batch, size = [], 0
    for start, end in chunks:
        batch.append((start, end))
        if (size := size + end - start) >= _CHUNK:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _differing(old: Side, new: Side, chunks: Iterable[Range]) -> Iterator[Range]:
    """Those parts of some ranges whose bytes differ, to within the size of an inode."""
    for batch, following in itertools.pairwise(itertools.chain(_batches(chunks), [[]])):
        new.reader.expect("raw", new.root.volume, batch)
        try:
            was, now = (it.reader.raw(it.root.volume, batch) for it in (old, new))
        except Unreadable:
            yield from batch
            continue
        for it in (old, new) if following else ():
            it.reader.expect("raw", it.root.volume, following)
        if not len(was) == len(now) == sum(end - start for start, end in batch):
            yield from batch
            continue
        at = 0
        for start, end in batch:
            for first, last in _unequal(was, memoryview(now), at, at + end - start):
                yield first + start - at, last + start - at
            at += end - start


def _unequal(was: bytearray, now: memoryview, start: int, end: int) -> Iterator[Range]:
    """For each page that differs, the range from its first differing piece to its last."""
    same = was.startswith
    for page in [at for at in range(start, end, _PAGE) if not same(now[at : at + _PAGE], at)]:
        first, last = page, min(end, page + _PAGE)
        while first < last and same(now[first : first + _RECORD], first):
            first += _RECORD
        while first < last - _RECORD and same(now[last - _RECORD : last], last - _RECORD):
            last -= _RECORD
        if first < last:
            yield first, last
