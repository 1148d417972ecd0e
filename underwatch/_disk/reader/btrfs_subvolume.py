"""One of Btrfs's subvolumes, as it would be after its log was replayed.

`fsync` writes a file's items to a log tree, and the subvolume's own tree gets them only with the
next commit, up to half a minute later.
"""

import hashlib
import heapq
import itertools
import stat
from collections import Counter
from collections.abc import Iterable, Iterator

from underwatch import _reader
from underwatch._disk.ranges import END, Ranges, joined
from underwatch._disk.reader import btrfs_items as items
from underwatch._disk.reader.btrfs_items import INODE, STATUS, BTree, Extent, NameTarget, TreeItem
from underwatch._disk.reader.filesystem import require

_MAX_STEPS = 2_000_000


class Subvolume:
    """A subvolume's inodes by their own numbers."""

    def __init__(self, tree: BTree, log: Iterable[TreeItem] = ()) -> None:
        self.tree = tree
        self._logged: dict[int, list[TreeItem]] = {}
        self._changed_names: dict[int, dict[bytes, NameTarget | None]] = {}
        self._new_links = Counter[int]()
        self._steps = 0
        for number, group in itertools.groupby(log, lambda it: it[0]):
            found = list(group)
            # A file with no name, as from O_TMPFILE, is dropped.
            if found[0][1] != INODE or STATUS.unpack_from(found[0][3])[2]:
                self._logged[number] = found
        self._replay_names()

    def versions(self) -> Iterator[tuple[int, int]]:
        """Each inode that the log changes, with a digest of how it does."""
        sources = self._logged, self._changed_names, self._new_links
        for number in set().union(*sources):
            facts = repr([it.get(number) for it in sources]).encode()
            yield number, int.from_bytes(hashlib.blake2b(facts, digest_size=7).digest())

    def _of_log(self, number: int, *kinds: int) -> list[TreeItem]:
        return [it for it in self._logged.get(number, ()) if it[1] in kinds]

    def status(self, number: int) -> tuple[int, ...] | None:
        """An inode's fields, as `STATUS` has them."""
        item = self.tree.get(number, INODE, 0)
        old = STATUS.unpack_from(item) if item else None
        if number not in self._logged and number not in self._new_links:
            return old
        found, first = old, self._logged.get(number, [(0, 0, 0, b"")])[0]
        if first[1] == INODE:
            found = generation, size, *_ = STATUS.unpack_from(first[3])
            # With no generation, the log says only that the inode exists.
            if old and not generation:
                found = old[0], size if size and stat.S_ISREG(old[5]) else old[1], *old[2:]
        links = max(0, (old[2] if old else 0) + self._new_links[number])
        return found and (*found[:2], links, *found[3:])

    def target(self, folder: int, name: bytes) -> NameTarget | None:
        """What a name in a folder leads to."""
        if name in self._changed_names.get(folder, ()):
            return self._changed_names[folder][name]
        item = self.tree.get(folder, items.NAME, _reader.btrfs_name_hash(name))
        return next((target for it, target, _ in items.names(item or b"") if it == name), None)

    def names(self, folder: int) -> Iterator[tuple[bytes, NameTarget]]:
        """A folder's names, with what each leads to."""
        changed = self._changed_names.get(folder, {})
        yield from ((name, target) for name, target in changed.items() if target)
        for *_, item in self.tree.of(folder, items.INDEX):
            for name, target, _ in items.names(item):
                if name not in changed:
                    yield name, target

    def attributes(self, number: int) -> Iterator[tuple[bytes, bytes]]:
        """The extended attributes. The log has all those of each inode that it has."""
        is_logged = self._of_log(number, INODE)
        kind = items.ATTRIBUTE
        for *_, item in self._of_log(number, kind) if is_logged else self.tree.of(number, kind):
            yield from ((name, value) for name, _, value in items.names(item))

    def extents(self, number: int, start: int) -> Iterator[Extent]:
        """A file's extents in order. Those that end before `start` may be left out."""
        key = number, items.EXTENT
        stored = self.tree.between((*key, start), (*key, items.LAST), with_previous=True)
        old = (items.extent(it[2], it[3]) for it in stored if it[:2] == key)
        if not (new := [items.extent(*it[2:]) for it in self._of_log(*key)]):
            return old
        ends = [(it.offset, min(it.offset + it.length, END)) for it in new if it.offset < END]
        bounds = iter([0, *itertools.chain.from_iterable(joined(ends)), END])
        kept = Ranges(zip(bounds, bounds, strict=True))
        rest = (
            it._replace(offset=first, length=last - first, skip=it.skip + first - it.offset)
            for it in old
            for first, last in kept.within(it.offset, it.offset + it.length)
        )
        return heapq.merge(new, rest)

    def _replay_names(self) -> None:
        """Makes the changes in the order in which Linux does, since a later one wins."""
        for folder in self._logged:
            self._remove_unlogged(folder)
        for folder in self._logged:
            for *_, item in self._of_log(folder, items.INDEX):
                for name, target, _ in items.names(item):
                    if target[1] == INODE and self.status(target[0]):
                        self._set(folder, name, target)
        for number in self._logged:
            self._replay_references(number)
        emptied = {it for it, count in self._new_links.items() if count < 0}
        while emptied:
            folder = emptied.pop()
            if (status := self.status(folder)) and stat.S_ISDIR(status[5]) and not status[2]:
                for name, target in list(self.names(folder)):
                    self._set(folder, name, None)
                    emptied.update([target[0]] if target[1] == INODE else ())

    def _remove_unlogged(self, folder: int) -> None:
        """The log has every name of a folder within the ranges of indexes that it lists."""
        logged = self._of_log(folder, items.INDEX)
        kept = {(it[2], name) for it in logged for name, _, _ in items.names(it[3])}
        for _, _, first, last in self._of_log(folder, items.LOGGED_RANGE):
            stored = self.tree.of(folder, items.INDEX, first, int.from_bytes(last[:8], "little"))
            for _, _, index, item in stored:
                self._step()
                for name, _, _ in items.names(item):
                    if (index, name) not in kept:
                        self._set(folder, name, None)

    def _replay_references(self, number: int) -> None:
        for _, kind, offset, item in self._of_log(number, items.REFERENCE, items.LONG_REFERENCE):
            links = list(items.references(kind, offset, item))
            for folder, name in items.references(
                kind, offset, self.tree.get(number, kind, offset) or b""
            ):
                if (folder, name) not in links and self.target(folder, name) == (number, INODE):
                    self._set(folder, name, None)
            for folder, name in links:
                # A subvolume's top folder refers to itself.
                if folder != number and self.status(folder):
                    self._set(folder, name, (number, INODE))

    def _set(self, folder: int, name: bytes, target: NameTarget | None) -> None:
        self._step()
        if (old := self.target(folder, name)) != target:
            self._changed_names.setdefault(folder, {})[name] = target
            for it, change in (old, -1), (target, 1):
                if it and it[1] == INODE:
                    self._new_links[it[0]] += change

    def _step(self) -> None:
        self._steps += 1
        require(self._steps < _MAX_STEPS, "the size of the log")
