"""Adds to an incident's originals what only a restore point knows of them and of their folders."""

import stat
from contextlib import suppress

from underwatch._disk.overlay import without_overlay_attributes
from underwatch._disk.reader.client import Entry, Unreadable, is_folder
from underwatch._disk.tree import PLACEHOLDER, FileTree
from underwatch._proto.vault_pb2 import Incident, Original
from underwatch._recovery import acl, point_files
from underwatch._recovery.files import parents

# A guest chooses its attributes and the depth of its folders, and the index is held in memory.
_ROOM = 16 << 20
_NO_ROOM = "the incident had no room for its extended attributes and ACL"
_UNREAD = "its extended attributes and ACL could not be read"


class Metadata:
    """Fills in attributes, hard links and holes, and keeps the folders above each original."""

    def __init__(self, incident: Incident) -> None:
        self._incident = incident
        self._folders = {it.path: it for it in incident.folders}
        self._room = _ROOM - sum(it.ByteSize() for it in incident.folders)
        self._room -= sum(it.ByteSize() for file in incident.originals for it in file.attributes)

    def has_removed(self, path: bytes) -> bool:
        """Whether `add_folder` has kept this folder."""
        return path in self._folders and bool(self._folders[path].how)

    def add_folder(self, path: bytes, how: str, tree: FileTree) -> None:
        """Keeps a folder that was itself removed or renamed, and so comes back even if empty."""
        for each in (*parents(path), path):
            self._add_folder(each, tree)
        if path in self._folders:
            self._folders[path].how = how

    def add(self, original: Original, tree: FileTree, stored: Entry | None) -> None:
        """`stored` is what the tree has at the original's path, which may be an older file."""
        original.is_dense = True
        for path in parents(original.path):
            self._add_folder(path, tree)
        if stored and stat.S_IFMT(stored.mode) == stat.S_IFMT(original.mode):
            self._describe(original, tree, stored)
        elif folder := self._folders.get(original.path.rpartition(b"/")[0]):
            # A new file takes its ACL from its folder.
            for it in folder.attributes:
                if it.name == acl.DEFAULT:
                    self._keep(original, {acl.ACCESS: it.value})

    def _add_folder(self, path: bytes, tree: FileTree) -> None:
        if path in self._folders or self._room <= 0:
            return
        with suppress(Unreadable):
            if (entry := tree.find(path)) and is_folder(entry) and entry is not PLACEHOLDER:
                facts = {it: getattr(entry, it) for it in ("mode", "uid", "gid", "mtime", "atime")}
                self._folders[path] = folder = self._incident.folders.add(path=path, **facts)
                self._room -= folder.ByteSize()
                self._describe(folder, tree, entry)

    def _describe(self, original: Original, tree: FileTree, entry: Entry) -> None:
        try:
            attributes = without_overlay_attributes(tree.reader.attributes(entry))
            if is_folder(entry) or entry.inode == original.inode:
                original.links = entry.links
                original.identity = point_files.identity(tree.reader, entry)
                if stat.S_ISREG(entry.mode):
                    original.is_dense = (
                        sum(it for _, it in tree.reader.extents(entry)) == entry.size
                    )
            else:
                # An editor that replaces a file hands on its ACL, but no capability.
                attributes.pop(b"security.capability", None)
        except Unreadable:
            original.mode &= ~0o077
            original.doubt = original.doubt or _UNREAD
        else:
            self._keep(original, attributes)

    def _keep(self, original: Original, attributes: dict[bytes, bytes]) -> None:
        size = sum(len(name) + len(value) + 8 for name, value in attributes.items())
        if size > max(0, self._room):
            original.mode = acl.narrowed(original.mode, attributes.get(acl.ACCESS))
            original.doubt = original.doubt or _NO_ROOM
            return
        self._room -= size
        for name, value in attributes.items():
            original.attributes.add(name=name, value=value)
