"""Stores the versions that the engine copies from a guest's memory, and lists the suspect ones."""

import posixpath
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from underwatch import _core
from underwatch._detectors.evidence import WRITEBACK
from underwatch._detectors.page_cache import DirtyFiles
from underwatch._errors import Error
from underwatch._hypervisor import mounts
from underwatch._hypervisor.machine import Qmp
from underwatch._proto.vault_pb2 import FreshVersion, Mount
from underwatch._recovery.dirty_recorder import DirtyRecorder
from underwatch._vault import reading
from underwatch._vault.fresh import FreshStore
from underwatch._vault.history import History
from underwatch._vault.logging import Logger
from underwatch._vault.retention import SECOND
from underwatch._vault.space import Space

FreshSource = Callable[[float], tuple[Sequence[tuple[bytes, bytes, int]], int]]
"""As `_core.FreshCopier.next`."""

_WAITING_SECONDS = 0.25
_MOST_BYTES = 1 << 30
_ROW_BYTES = 512
_MOST_SUSPECTS = 2000
_NOTICE_INTERVAL = 3600 * SECOND


class FreshKeeper:
    """One guest's fresh versions. `run` needs a thread, and any other may call the rest.

    `disks` gives the disks' addresses, and `on_suspect` is called for each new suspect file.
    """

    def __init__(
        self,
        history: History,
        qmp: Qmp,
        space: Space,
        log: Logger,
        memory: Callable[[], _core.Guest | None],
        disks: Callable[[], Mapping[str, str]],
        on_suspect: Callable[[], None],
    ) -> None:
        self._history, self._qmp, self._space, self._log = history, qmp, space, log
        self._memory, self._disks, self._on_suspect = memory, disks, on_suspect
        self.recorder = DirtyRecorder(history, self.dirty_files)
        self._lock = threading.Lock()
        self._suspects: dict[bytes, tuple[int, tuple[int, int, int]]] = {}
        """By path and oldest first: when each was found, and its inode, size and handle."""
        self.suspects_found = 0
        """How many suspect files there have been."""
        self._readable: tuple[str, set[bytes]] = "", set()
        """A point, and the UUIDs of the file systems that open in it."""
        self._absent, self._lost, self._noticed = 0, 0, -_NOTICE_INTERVAL

    def run(self, source: FreshSource, is_closing: Callable[[], bool]) -> None:
        """Stores what the source gives, until `is_closing`."""
        store = FreshStore(self._history.guest)
        try:
            while not is_closing():
                found, lost = source(_WAITING_SECONDS)
                if found:
                    with self._log.catching("keep files that are not on the disk yet"):
                        lost += self._keep(store, found)
                self._note_lost(lost)
        finally:
            store.close()
            if not is_closing():
                self._log.notice("a fault has ended the copying of files from the guest's memory")

    def _keep(self, store: FreshStore, found: Sequence[tuple[bytes, bytes, int]]) -> int:
        """Returns how many found no room. They may take half of what the points could have."""
        room, kept, lost = min(_MOST_BYTES, self._space.room()) - store.size(), [], 0
        for encoded, data, handle in found:
            if not self._is_in_points((version := FreshVersion.FromString(encoded)).mount):
                continue
            self._note_suspect(version, handle)
            if not version.is_suspect:
                self.recorder.note_saved(version.path, version.inode, handle)
            if len(data) + _ROW_BYTES > room:
                lost, data, version.is_copied = lost + 1, b"", False
                del version.runs[:]
            if (room := room - len(data) - _ROW_BYTES) >= 0:
                kept.append((version, data))
        if kept:
            store.add(kept, self._history.clock())
        return lost

    def _is_in_points(self, mount: Mount) -> bool:
        """The page cache has plain data also of a volume that is encrypted, which must stay so."""
        if not (points := self._history.index.points):
            return False
        mounts.name_disks([mount], self._disks())
        if mount.disk:
            return mount.disk in points[-1].layers
        if mount.uuid not in self._readable[1] and self._readable[0] != points[-1].id:
            self._readable = points[-1].id, self._readable[1]
            with reading.opened(self._history.guest, self._qmp) as reader:
                volumes = (
                    it for last in reader.points[-1:] for it in reader.reader(last).volumes()
                )
                self._readable[1].update(it.uuid for it in volumes if any(it.uuid))
        return mount.uuid in self._readable[1]

    def _note_lost(self, count: int) -> None:
        self._lost += count
        if self._lost and self._history.clock() - self._noticed >= _NOTICE_INTERVAL:
            self._log.notice(
                f"{self._lost} changes to files were not copied from the guest's memory, since "
                "they came too fast or the vault had no room: each is safe once a point has it"
            )
            self._lost, self._noticed = 0, self._history.clock()

    def _note_suspect(self, version: FreshVersion, handle: int) -> None:
        """One that has only changed again is news if files beside it have been deleted since."""
        with self._lock:
            is_news = not self._suspects.pop(version.path, None)
            if not version.is_suspect:
                return
            facts = version.inode, version.size, handle
            self._suspects[version.path] = self._history.clock(), facts
            if len(self._suspects) > _MOST_SUSPECTS:
                del self._suspects[next(iter(self._suspects))]
        if not is_news and (guest := self._memory()):
            names = guest.cached_names(posixpath.dirname(version.path)) or {}
            absent = sum(not inode for inode, _ in names.values())
            is_news, self._absent = absent != self._absent, absent
        if is_news:
            self.suspects_found += 1
            self._on_suspect()

    def suspects(self, looks_anew: bool = False) -> DirtyFiles | None:
        """The files that may be damage, and may not be on the disk yet.

        They are known once they have settled, which a guest that is held cannot wait for.
        """
        if not (guest := self._memory()):
            return None
        since = self._history.clock() - WRITEBACK
        with self._lock:
            recent = {
                path: facts for path, (clock, facts) in self._suspects.items() if clock > since
            }
        if looks_anew:
            recent |= {it[0]: it[1:] for it in guest.suspect_files()}
        return DirtyFiles(guest, recent, False) if recent else None

    def dirty_files(self, with_flushed: bool = True) -> DirtyFiles | None:
        """Those of the guest, if its memory can be read."""
        with suppress(Error):
            return DirtyFiles.of(guest, with_flushed) if (guest := self._memory()) else None
        return None
