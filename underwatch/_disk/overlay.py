"""An overlayfs, put together from the folders that are its layers."""

import stat
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from underwatch._disk.reader.client import DiskReader, Entry, Unreadable, is_folder

_TRUSTED, _USER = b"trusted.overlay.", b"user.overlay."
_CACHED_FOLDERS = 1000
_MAX_DEPTH = 2048


class LayerTree(Protocol):
    """The file tree in which the folders of the layers lie."""

    reader: DiskReader

    def find(self, path: bytes) -> Entry | None: ...

    def listing(self, path: bytes) -> dict[bytes, Entry]: ...


class _Part(NamedTuple):
    """What one layer adds to a path."""

    layer: int
    path: bytes
    entry: Entry


def without_overlay_attributes(attributes: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
    """A layer's extended attributes, less those that overlayfs keeps for itself."""
    return {key: it for key, it in attributes.items() if not key.startswith((_TRUSTED, _USER))}


class Overlay:
    """The merged view of some layers, the top one first. The path of its root is empty."""

    def __init__(self, tree: LayerTree, layers: Sequence[bytes]) -> None:
        self._tree, self._layers = tree, layers
        self._folders: dict[bytes, list[_Part]] = {}

    def find(self, path: bytes) -> Entry | None:
        """The entry at a path. A file of which only the status was copied up has its data below."""
        if not (parts := self._parts(path)):
            return None
        top, last = parts[0].entry, parts[-1].entry
        if is_folder(top) or top is last:
            return top
        return last._replace(**{it: getattr(top, it) for it in ("mode", "uid", "gid", "mtime")})

    def listing(self, path: bytes) -> dict[bytes, Entry]:
        """A folder's entries. The empty name is there if a layer could not be listed whole."""
        folders = [it.path for it in self._parts(path) if is_folder(it.entry)]
        names = {name: it for folder in folders for name, it in self._tree.listing(folder).items()}
        found = {name: self.find(path + b"/" + name) if name else it for name, it in names.items()}
        return {name: it for name, it in found.items() if it}

    def lower_folders(self, path: bytes) -> list[bytes]:
        """The folders of the lower layers that show at a path."""
        return [it.path for it in self._parts(path) if it.layer and is_folder(it.entry)]

    def below(self, top: bytes) -> Iterator[tuple[bytes, Entry]]:
        """All that is beneath a folder."""
        waiting, seen = [top], set[tuple[int, int]]()
        while waiting:
            for name, entry in self.listing(folder := waiting.pop()).items():
                if not name or (entry.volume, entry.number) in seen:
                    raise Unreadable("a layer of its overlayfs is damaged")
                yield folder + b"/" + name, entry
                if is_folder(entry):
                    seen.add((entry.volume, entry.number))
                    waiting.append(folder + b"/" + name)

    def _parts(self, path: bytes) -> list[_Part]:
        if (names := path.split(b"/")[1:]) and len(names) > _MAX_DEPTH:
            raise Unreadable(f"it lies more than {_MAX_DEPTH} folders deep in an overlayfs")
        parts, reached = self._folders.get(b"") or self._roots(), b""
        for name in names:
            reached += b"/" + name
            parts = self._folders.get(reached) or self._child(parts, name)
            if parts and is_folder(parts[0].entry):
                if len(self._folders) > _CACHED_FOLDERS:
                    self._folders.clear()
                self._folders[reached] = parts
        return parts

    def _roots(self) -> list[_Part]:
        found = ((at, path, self._tree.find(path)) for at, path in enumerate(self._layers))
        self._folders[b""] = [
            _Part(at, path, it) for at, path, it in found if it and it.volume >= 0
        ]
        return self._folders[b""]

    def _child(self, folder: Sequence[_Part], name: bytes) -> list[_Part]:
        """Goes down the layers until one hides those beneath, as Linux does."""
        folders = {it.layer: it.path for it in folder if is_folder(it.entry)}
        places, found = {at: path + b"/" + name for at, path in folders.items()}, list[_Part]()
        for at in range(len(self._layers)):
            if not (entry := self._tree.find(places[at]) if at in places else None):
                continue
            is_whiteout = stat.S_ISCHR(entry.mode) and not entry.device
            if is_whiteout or (found and stat.S_IFMT(found[0].entry.mode ^ entry.mode)):
                break
            found.append(_Part(at, places[at], entry))
            is_last = at + 1 == len(self._layers) or entry.volume < 0
            marks = {} if is_last else self._tree.reader.attributes(entry)
            is_opaque = b"y" in (marks.get(_TRUSTED + b"opaque"), marks.get(_USER + b"opaque"))
            if is_opaque or not (is_folder(entry) or _TRUSTED + b"metacopy" in marks):
                break
            if (target := marks.get(_TRUSTED + b"redirect", b"")).startswith(b"/"):
                places = {layer: path + target for layer, path in enumerate(self._layers)}
            elif target:
                places = {layer: path + b"/" + target for layer, path in folders.items()}
        return found
