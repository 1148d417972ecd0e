"""Takes a guest's restore points, and sees each through until it is stored."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from underwatch._disk import copying
from underwatch._disk.copying import Clusters
from underwatch._disk.qcow2.layout import DamagedImage
from underwatch._disk.stack import Stack
from underwatch._errors import Error, GuestError, Refused, cause_of
from underwatch._hypervisor.machine import Qmp
from underwatch._proto.history_pb2 import Index, Layer, Point
from underwatch._proto.vault_pb2 import Mount
from underwatch._vault import capture, copies, history
from underwatch._vault.capture import Capture, Capturer
from underwatch._vault.copies import BackgroundCopy, Source, Throttle
from underwatch._vault.history import History
from underwatch._vault.qemu import cleanup, drives, snapshot
from underwatch._vault.qemu.drives import Busy, Drive
from underwatch._vault.qemu.names import Role
from underwatch._vault.space import Space, VaultFull

_RETRY_SECONDS = 10
# A copy that fails is tried again after this many times its own length, so that it costs little.
_RETRY_FACTOR = 10
_SWEEPING_SECONDS, _AFTER_COPY_SECONDS = 10, 0.2
_QEMU_IS_BUSY = "QEMU is running a block job or a migration"


@dataclass(frozen=True)
class Failure:
    """Why something is not being stored, and when to try again, on the monotonic clock."""

    cause: str
    retry_at: float
    is_full: bool


@dataclass(frozen=True)
class Stall:
    """Why a base is not being stored, and how much room was too little for it."""

    cause: str
    room: int


class PointTaker:
    """Takes one guest's points, and tracks their copies. Only one thread may use it at a time.

    `wake` is called, on another thread, when `advance` has something to do.
    """

    def __init__(
        self, qmp: Qmp, points: History, space: Space, rate: int, wake: Callable[[], None]
    ) -> None:
        self._qmp, self._points, self._space, self._wake = qmp, points, space, wake
        self._server = history.server_address(points.guest)
        self.throttle = Throttle(rate)
        self._capturer = Capturer(qmp, points, space, self.throttle)
        self.copies: dict[str, BackgroundCopy] = {}
        self.stalled: dict[str, Stall] = {}
        """The bases that do not fit, by their layers. Their snapshots stay."""
        self.failure: Failure | None = None
        """Why the last point was not stored."""
        self._damaged: set[str] = set()
        self._is_swept = self._is_retrying = False

    def _unstored(self) -> list[Layer]:
        return [it for it in self._points.index.layers if it.state != Layer.STATE_STORED]

    def _newest(self) -> dict[str, Layer]:
        layers = self._points.index.layers
        return {it.disk: it for it in layers if it.disk not in self._damaged}

    @property
    def is_settled(self) -> bool:
        """Whether QEMU holds nothing of ours but bitmaps, so that `advance` has nothing to do."""
        return self._is_swept and not self._unstored()

    def needs_advance(self) -> bool:
        """Whether `advance` is needed before the next check. It asks QEMU one thing at most.

        libvirtd 9.0 can crash if a command arrives while it undoes a backup that has failed.
        """
        if not self._is_swept or any(it.has_ended for it in self.copies.values()):
            return True
        return bool(self._unstored()) and drives.is_sending(self._qmp)

    def has_changes(self, disks: Sequence[Drive]) -> bool:
        """Whether any of these disks may differ from its newest layer."""
        newest = self._newest()
        return any(capture.marked(it, newest.get(it.name)) != 0 for it in disks)

    def adopt(self) -> None:
        """Takes up the copies that an earlier run left in QEMU, and clears away all the rest."""
        self._points.remove_strays()
        snapshot.stop_stray_server(self._qmp, self._server)
        holders = {name: it for it in drives.query(self._qmp) for name in it.filters}
        for layer in self._unstored():
            drive = holders.get(Role.FILTER.of(layer.name))
            if self._points.path(layer.name).exists():
                self._mark_stored(layer.name)
            elif drive and any(it.name == layer.name for it in self._unstored()):
                try:
                    snapshot.start_server(self._qmp, self._server)
                    snapshot.serve(self._qmp, drive, layer.name, layer.state == Layer.STATE_SERVED)
                    self._start_copy(layer, capture.of_snapshot(self._qmp, self._points, layer))
                except Refused:
                    self._abandon(layer.name)
            else:
                self._abandon(layer.name)
        self._sweep_for(_SWEEPING_SECONDS, is_urgent=True)

    def take(
        self, disks: Sequence[Drive], mounts: Callable[[], Sequence[Mount]], always: bool
    ) -> None:
        """Takes a point if the disks differ from the last one, or `always`.

        Its moment has passed on return. What is large is still being copied.
        """
        if drives.is_migrating(self._qmp) or drives.running_jobs(self._qmp):
            raise Busy(_QEMU_IS_BUSY)
        # A guest that writes faster than we copy must not pile up filters.
        newest = self._newest()
        if any(it.state == Layer.STATE_COPYING for it in self._unstored()) and any(
            capture.is_large(capture.marked(it, newest.get(it.name))) for it in disks
        ):
            raise Busy("the changes of the last one are still being copied")
        for name in [it for it in self.stalled if snapshot.is_broken(self._qmp, self._server, it)]:
            self._abandon(name)
        self._is_swept, began, captured = False, time.monotonic(), Capture()
        try:
            with ExitStack() as memory:
                captured = self._capturer.capture(disks, self._newest(), memory)
                self._commit(captured, mounts(), always)
        except (Error, OSError) as error:
            for layer in captured.layers:
                self._points.path(layer.name).unlink(missing_ok=True)
            if isinstance(error, GuestError) and not isinstance(error, Refused):
                raise
            if isinstance(error, Busy) or drives.has_operator_acted(self._qmp, disks):
                self._sweep()
                raise Busy(_QEMU_IS_BUSY) from error
            self._fail(error, time.monotonic() - began)
        else:
            self._damaged.clear()
            self._is_retrying = True
            for layer in (it for it in captured.layers if it.name in captured.sources):
                self._start_copy(layer, captured.sources[layer.name])
            self._clear_failure()
        self._sweep()

    def _commit(self, captured: Capture, mounts: Sequence[Mount], always: bool) -> None:
        """Stores the small layers, and adds the point. A layer with no change is left out."""
        unchanged = {it.name for it in captured.layers if it.name in captured.in_memory}
        for layer in captured.layers:
            if (file := captured.in_memory.get(layer.name)) and file.tables:
                try:
                    differs = self._store(layer, copying.of_files(Stack([file])))
                except DamagedImage:
                    self._damaged.add(layer.disk)
                    raise
                if differs:
                    unchanged.remove(layer.name)
                else:
                    self._points.path(layer.name).unlink()
        with self._points.changing() as index:
            tops = {}
            for layer in captured.layers:
                if layer.name in unchanged:
                    next(it for it in index.layers if it.name == layer.parent).bitmap = layer.bitmap
                else:
                    index.layers.append(layer)
                tops[layer.disk] = layer.parent if layer.name in unchanged else layer.name
            if always or not index.points or dict(index.points[-1].layers) != tops:
                point = Point(id=history.new_name(), time=captured.time, layers=tops)
                point.clock = self._points.clock() - max(0, time.time_ns() - captured.time)
                point.mounts.extend(mounts or _last_mounts(index))
                index.points.append(point)

    def _store(self, layer: Layer, runs: Iterable[Clusters]) -> bool:
        state = history.states(self._points.index).get(layer.parent)
        is_known = not layer.parent or state == Layer.STATE_STORED
        return copies.store(self._points, self._space, layer, runs, is_known)

    def _start_copy(self, layer: Layer, source: Source) -> None:
        throttle = self.throttle if layer.state == Layer.STATE_SERVED else None
        self.copies[layer.name] = BackgroundCopy(
            layer, source, lambda runs: self._store(layer, runs), throttle, self._wake
        )

    def advance(self, may_give_way: bool = True) -> None:
        """Takes in the copies that have ended, and gives the others up if they are in the way."""
        if self.is_settled:
            return
        ended = [it for it in self.copies.values() if it.has_ended]
        nodes = {node for it in drives.query(self._qmp) for node in it.filters}
        is_in_the_way = may_give_way and drives.is_migrating(self._qmp)
        for layer in self._unstored():
            if not (copy := self.copies.get(layer.name)) and layer.name not in self.stalled:
                continue  # It was given up with a layer beneath it.
            # Off its device, a filter no longer holds the disk still.
            if layer.is_held and Role.FILTER.of(layer.name) not in nodes:
                self._abandon(layer.name)
            elif copy in ended:
                self._conclude(layer.name)
            elif is_in_the_way:
                self._abandon(layer.name)
            elif not copy and self._has_gained_room(self.stalled[layer.name]):
                self._start_copy(layer, capture.of_snapshot(self._qmp, self._points, layer))
        if not self._is_swept:
            # Whoever hears of a finished point may at once run what its filter would refuse.
            self._sweep_for(_AFTER_COPY_SECONDS if ended else 0, is_in_the_way)

    def _has_gained_room(self, stall: Stall) -> bool:
        return self._space.room() > max(0, stall.room) * 5 // 4

    def _conclude(self, name: str) -> None:
        copy = self.copies.pop(name)
        if not copy.error:
            self._mark_stored(name)
        elif isinstance(copy.error, VaultFull) and copy.layer.is_held and not copy.layer.parent:
            self.stalled[name] = Stall(str(copy.error), self._space.room())
        else:
            self._abandon(name)
            self._fail(copy.error, copy.seconds)
            if isinstance(copy.error, DamagedImage):
                self._damaged.add(copy.layer.disk)
        self._clear_failure()

    def _fail(self, error: Exception, seconds: float) -> None:
        retry_at = time.monotonic() + max(_RETRY_SECONDS, _RETRY_FACTOR * seconds)
        self.failure = Failure(cause_of(error), retry_at, isinstance(error, VaultFull))
        self._is_retrying = False

    def _clear_failure(self) -> None:
        """Clears the failure once a later point was taken, and only bases are still copying."""
        if self._is_retrying and not any(it.layer.parent for it in self.copies.values()):
            self.failure = None

    def _mark_stored(self, name: str) -> None:
        with self._points.changing(is_optional=True) as index:
            for layer in (it for it in index.layers if it.name == name):
                layer.state = Layer.STATE_STORED
        self.stalled.pop(name, None)
        self._is_swept = False

    def _abandon(self, name: str) -> None:
        """Gives up a layer, and all that were built on it."""
        for each in history.descendants(self._points.index, name):
            self.stalled.pop(each, None)
            if copy := self.copies.pop(each, None):
                copy.cancel()
        with self._points.changing(is_optional=True) as index:
            history.forget(index, name)
        self._is_swept = False

    def retry_now(self) -> None:
        """Ends the wait after a failure, since its cause may be gone."""
        self.failure = self.failure and replace(self.failure, retry_at=0)

    def _sweep(self, is_urgent: bool = False, keeps_bitmaps: bool = True) -> None:
        """Removes from QEMU the objects of ours that are no longer needed.

        Each disk keeps its newest layer's bitmap. So does the parent of a layer that is not stored
        yet, since the next point builds on that parent if the copy fails.
        """
        unstored, layers = self._unstored(), self._points.index.layers
        needed = {*(it.name for it in self._newest().values()), *(it.parent for it in unstored)}
        bitmaps = [it.bitmap for it in layers if it.name in needed and (keeps_bitmaps or unstored)]
        names = [it.name for it in unstored]
        self._is_swept = cleanup.sweep(self._qmp, self._server, names, bitmaps, is_urgent)

    def _sweep_for(self, seconds: float, is_urgent: bool, keeps_bitmaps: bool = True) -> None:
        """Repeats `_sweep` for up to `seconds`, since QEMU is slow to end a job or an export."""
        deadline = time.monotonic() + seconds
        while True:
            self._sweep(is_urgent, keeps_bitmaps)
            if self._is_swept or time.monotonic() >= deadline:
                return
            time.sleep(0.01)

    def hurry(self, seconds: float) -> None:
        """Lets the copies run with no limit on their rate, and waits at most so long for them."""
        deadline, rate, self.throttle.rate = time.monotonic() + seconds, self.throttle.rate, 0
        try:
            self.advance()
            while self.copies and time.monotonic() < deadline:
                time.sleep(0.02)
                self.advance()
        finally:
            self.throttle.rate = rate

    def release(self, keeps_bitmaps: bool, keeps_bases: bool) -> tuple[list[str], list[str]]:
        """Ends the copies, and takes our objects out of QEMU.

        With `keeps_bases`, a disk that has no other history keeps its snapshot for the next run.
        Returns the disks whose copies were given up, and those whose snapshots stay.
        """
        unstored = self._unstored()
        kept = [it for it in unstored if keeps_bases and it.is_held and not it.parent]
        given_up = [it for it in unstored if it not in kept]
        for layer in given_up:
            self._abandon(layer.name)
        self.stop_copies()
        self._sweep_for(_SWEEPING_SECONDS, is_urgent=True, keeps_bitmaps=keeps_bitmaps)
        return sorted({it.disk for it in given_up}), sorted({it.disk for it in kept})

    def stop_copies(self) -> None:
        """Ends the threads of the copies, and leaves the rest for `adopt`."""
        while self.copies:
            self.copies.popitem()[1].cancel()

    def note_exit(self) -> None:
        """Gives up what only QEMU had, now that it has exited."""
        self.stop_copies()
        for layer in self._unstored():
            if self._points.path(layer.name).exists():
                self._mark_stored(layer.name)
            else:
                self._abandon(layer.name)
        self._server.unlink(missing_ok=True)


def _last_mounts(index: Index) -> Sequence[Mount]:
    """The mounts of the last point, for a guest that is booting and has no table of them yet."""
    return index.points[-1].mounts if index.points else ()
