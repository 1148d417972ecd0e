"""Turns what changed in the upper folder of an overlayfs into what changed for its container.

A file of the image that a container overwrites is new in that folder, and one that it deletes is a
whiteout there. Each change keeps its path in the upper folder, which is unique in the guest and is
where the page cache has the file too.
"""

from collections.abc import Callable, Iterable, Iterator

from underwatch._disk.overlay import Overlay
from underwatch._disk.reader.client import Unreadable
from underwatch._disk.tree import FileTree
from underwatch._disk.volume_diff import ChangedFile
from underwatch._proto.vault_pb2 import Mount


class OverlayChanges:
    """The overlays that either of two points had mounted, if their upper folders remain."""

    def __init__(
        self, old: FileTree, new: FileTree, mounts: Iterable[Mount], step: Callable[[], None]
    ) -> None:
        self._step = step
        self._trees = old.without_overlays, new.without_overlays
        self._layers = {it.layers[0]: it.layers for it in mounts if it.layers}
        self._overlays: dict[bytes, tuple[Overlay, Overlay] | None] = {}
        self._prefixes = tuple(it + b"/" for it in self._layers)

    def merged(self, change: ChangedFile) -> Iterator[ChangedFile]:
        """A change as the container sees it, or as it is if it lies in no upper folder."""
        upper = b""
        if change.path.startswith(self._prefixes):
            upper = max((it for it in self._prefixes if change.path.startswith(it)), key=len)[:-1]
        try:
            overlays = self._of(upper) if upper else None
            found = list(self._merged(change, upper, *overlays)) if overlays else [change]
        except Unreadable:
            # A lower layer may be on squashfs or in memory, and the upper one is still of use.
            found = [change]
        yield from found

    def _of(self, upper: bytes) -> tuple[Overlay, Overlay] | None:
        if upper not in self._overlays:
            old, new = (Overlay(it, self._layers[upper]) for it in self._trees)
            self._overlays[upper] = (old, new) if self._trees[1].find(upper) else None
        return self._overlays[upper]

    def _merged(
        self, change: ChangedFile, upper: bytes, old: Overlay, new: Overlay
    ) -> Iterator[ChangedFile]:
        path = change.path[len(upper) :]
        was, now = old.find(path), new.find(path)
        if (was, now) == (change.old, change.new):
            yield change
        elif was != now:
            yield ChangedFile(change.path, was, now, None)
        if old.lower_folders(path) == new.lower_folders(path):
            return
        # A folder hides or shows files of the lower layers, of which the upper one has no trace.
        for side, other in (old, new), (new, old):
            for inner, entry in side.below(path):
                self._step()
                if not (other.find(inner) or any(it.find(upper + inner) for it in self._trees)):
                    was, now = (entry, None) if side is old else (None, entry)
                    yield ChangedFile(upper + inner, was, now, None)
