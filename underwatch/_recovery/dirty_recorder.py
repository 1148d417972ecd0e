"""Records, for each restore point, the files of which it may have an older version than memory."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple

from underwatch._detectors.findings import SETTLED_AFTER
from underwatch._detectors.page_cache import DirtyFiles
from underwatch._errors import Error
from underwatch._vault.fresh import FreshStore
from underwatch._vault.history import History

_MOST_SAVED = 1 << 15


class _SavedFile(NamedTuple):
    clock: int
    inode: int
    handle: int


class DirtyRecorder:
    """Any thread may use it. `dirty_files` lists the guest's, with or without the flushed ones.

    Deleting or renaming a dirty file takes its path off the guest's lists, and the disk shows an
    older version there until the journal's next commit. So a file that was saved is followed
    until a point finds it clean under its name.
    """

    def __init__(self, history: History, dirty_files: Callable[[bool], DirtyFiles | None]) -> None:
        self._history, self._dirty_files = history, dirty_files
        self._lock = threading.Lock()
        self._saved: dict[bytes, _SavedFile] = {}
        """By path, and oldest first."""

    def note_saved(self, path: bytes, inode: int, handle: int) -> None:
        """Follows a file of which memory has a new version."""
        with self._lock:
            self._saved.pop(path, None)
            self._saved[path] = _SavedFile(self._history.clock(), inode, handle)
            if len(self._saved) > _MOST_SAVED:
                del self._saved[next(iter(self._saved))]

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Records which files were dirty at a point that is taken meanwhile."""
        with self._lock:
            saved = dict(self._saved)
        known, before = {it.id for it in self._history.index.points}, self._dirty_paths({})
        yield
        new = [it for it in self._history.index.points[-1:] if it.id not in known]
        if new and before and (after := self._dirty_paths(saved)):
            paths, unwritten = before[0] | after[0], before[1] | after[1]
            with suppress(Error, OSError), closing(FreshStore(self._history.guest)) as store:
                store.note_dirty(new[0].id, paths, paths - unwritten)
            with self._lock:
                for path, file in saved.items():
                    is_on_disk = path not in paths or new[0].clock - file.clock > SETTLED_AFTER
                    if is_on_disk and self._saved.get(path) is file:
                        del self._saved[path]

    def _dirty_paths(
        self, saved: Mapping[bytes, _SavedFile]
    ) -> tuple[set[bytes], set[bytes]] | None:
        """All dirty files, and those that may have dirty pages. None if some are not known."""
        if not ((listed := self._dirty_files(True)) and listed.is_whole):
            return None
        unwritten = self._dirty_files(False) if listed.by_path else None
        unwritten = unwritten if unwritten and unwritten.is_whole else listed
        gone = set(_deleted_or_renamed(saved, listed))
        return {*listed.by_path, *unwritten.by_path, *gone}, {*unwritten.by_path, *gone}


def _deleted_or_renamed(saved: Mapping[bytes, _SavedFile], listed: DirtyFiles) -> Iterator[bytes]:
    names = {handle: path for path, (_, _, handle) in listed.by_path.items()}
    for path, (_, inode, handle) in saved.items():
        if names.get(handle, path) != path or listed.guest.cached_runs(handle, inode, 0, 0) is None:
            yield path
