"""How a running guest's files differ from its newest restore point, as its memory shows.

Linux takes half a minute to write a change to the disk, and a paused guest never does. This lets
an incident be complete at once.
"""

import functools
import posixpath
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from underwatch import _core
from underwatch._detectors.findings import Change
from underwatch._detectors.versions import Data, Versions, overlaid, version_of
from underwatch._disk.reader.client import Entry, Unreadable, is_folder
from underwatch._disk.tree import PLACEHOLDER
from underwatch._proto.findings_pb2 import Present

_SUBVOLUME_ROOT = 256


class DirtyFiles(NamedTuple):
    """The files that a guest has not written back: the inode, size and handle of each, by path."""

    guest: _core.Guest
    by_path: dict[bytes, tuple[int, int, int]]
    is_whole: bool

    @classmethod
    def of(cls, guest: _core.Guest, with_flushed: bool = True) -> "DirtyFiles":
        """Lists them. A point that is taken afterwards has every change that they do not.

        Without `with_flushed`, those whose pages are all clean are left out.
        """
        files, is_whole = guest.dirty_files(with_flushed=with_flushed)
        by_path = {path: (inode, size, handle) for path, inode, size, handle in files}
        return cls(guest, by_path, is_whole)

    def sizes(self, paths: Iterable[bytes]) -> dict[bytes, int]:
        """The present size of each of these files that is dirty, or whose name is cached."""
        cached_names, found = functools.cache(self.guest.cached_names), {}
        for path in paths:
            folder, name = posixpath.split(path)
            facts = self.by_path.get(path) or (cached_names(folder) or {}).get(name, (0, 0))
            if facts[0]:
                found[path] = facts[1]
        return found


class PageCache:
    """A guest's dirty files and cached names, laid over a point."""

    def __init__(self, dirty: DirtyFiles, versions: Versions, point: str) -> None:
        self._guest, self._dirty = dirty.guest, dirty.by_path
        self._point, self._tree = versions.points[point], versions.tree(point)
        self._read_stored = versions.reading(point, {})
        self._renamed: dict[tuple[bytes | None, int], Entry] = {}

    def changes(self, folders: Iterable[bytes]) -> list[Change]:
        """The dirty files, and what was removed or emptied in their folders and in these."""
        found: dict[bytes, Change] = {}
        for path, (inode, size, _) in self._dirty.items():
            with suppress(Unreadable):
                found[path] = self._change(path, self._tree.find(path), inode, size)
        examined = _with_ancestors({*folders, *map(posixpath.dirname, self._dirty)})
        cached = {it: self._guest.cached_names(it) or {} for it in examined}
        numberings = {it: self._numbering(it) for it in examined}
        inodes = {(numberings[it], inode) for it in examined for inode, _ in cached[it].values()}
        for folder, names in cached.items():
            with suppress(Unreadable):
                removed = self._removed(folder, names, inodes) if names else ()
                found |= {it.path: it for it in removed if it.path not in found}
        return list(found.values())

    def _change(self, path: bytes, old: Entry | None, inode: int, size: int) -> Change:
        version = version_of(self._point, old) if old and old is not PLACEHOLDER else None
        present = Present(size=size, inode=inode) if inode else None
        return Change(path, version, present)

    def _numbering(self, path: bytes) -> bytes | None:
        """The mount, or the Btrfs subvolume in it, within which a path's inode is unique."""
        if not (mount := self._tree.mount(path)):
            return None
        while mount.kind == b"btrfs" and len(path) > len(mount.path) + 1:
            with suppress(Unreadable):
                if (entry := self._tree.find(path)) and entry.inode == _SUBVOLUME_ROOT:
                    return path
            path = posixpath.dirname(path)
        return mount.path

    def _removed(
        self,
        folder: bytes,
        names: dict[bytes, tuple[int, int]],
        inodes: set[tuple[bytes | None, int]],
    ) -> Iterator[Change]:
        """A rename leaves no trace of the old name, but the inode is cached under another."""
        mount = self._numbering(folder)
        for name, entry in self._tree.listing(folder).items():
            path, (inode, size) = posixpath.join(folder, name), names.get(name, (-1, -1))
            is_file = stat.S_ISREG(entry.mode)
            has_one_name = entry.links == 1 or is_folder(entry)
            if inode == -1 and has_one_name and (mount, entry.inode) in inodes:
                inode = 0 if self._numbering(path) == mount else inode
                self._renamed[mount, entry.inode] = entry
            if not inode or (is_file and entry.size and not size):
                yield self._change(path, entry, inode, 0)
            if not inode and is_folder(entry):
                for inner, found in self._tree.entries(path):
                    if isinstance(found, Entry):
                        self._renamed.setdefault((self._numbering(inner), found.inode), found)
                        yield self._change(inner, found, 0, 0)

    def read(self, path: bytes, offset: int, length: int) -> Data:
        """Part of a file as it is now. What the cache lacks of it is on the disk."""
        if path not in self._dirty:
            return self._read_stored(path, offset, length)
        inode, size, handle = self._dirty[path]
        length = max(0, min(length, size - offset))
        if (runs := self._guest.cached_runs(handle, inode, offset, length)) is None:
            return None

        def read_stored(offset: int, length: int) -> Data:
            with suppress(Unreadable):
                stored = self._renamed.get((self._numbering(path), inode)) or self._tree.find(path)
                if stored and stored.inode == inode:
                    return self._tree.reader.read(stored, offset, length)
                # Linux makes up FAT's inode numbers, so there the file may be the same one.
                kind = self._tree.reader.volumes()[stored.volume].kind if stored else ""
                return None if "FAT" in kind else b""
            return None

        return overlaid(runs, offset, length, read_stored)


def _with_ancestors(folders: set[bytes]) -> set[bytes]:
    found = set[bytes]()
    for folder in folders:
        while folder and folder not in found:
            found.add(folder)
            folder = posixpath.dirname(folder)
    return found
