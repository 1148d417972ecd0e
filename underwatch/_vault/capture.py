"""Fixes one moment of all of a guest's disks in QEMU, and says where each disk's data then is."""

import errno
import os
import tempfile
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import BinaryIO

from underwatch._disk import copying
from underwatch._disk.copying import Clusters
from underwatch._disk.qcow2.layout import CLUSTER, TABLE_ENTRIES, covering
from underwatch._disk.qcow2.reader import Qcow2File
from underwatch._disk.stack import Stack
from underwatch._errors import Refused
from underwatch._hypervisor.machine import Qmp
from underwatch._proto.history_pb2 import Layer
from underwatch._vault import history
from underwatch._vault.copies import Source, Throttle
from underwatch._vault.history import History
from underwatch._vault.qemu import backup, files, snapshot
from underwatch._vault.qemu.backup import Backup
from underwatch._vault.qemu.drives import Drive, has_iothread_bugs
from underwatch._vault.qemu.names import Role
from underwatch._vault.space import Space, VaultFull

IN_MEMORY = 16 << 20
"""The most that a disk may have changed for QEMU to copy it into memory."""
# What a guest may write between the count of its changes and the start of the job.
_MARGIN = 512 << 20


@dataclass
class Capture:
    """The new layers of one point, in the order in which they lie on each other."""

    time: int = 0
    layers: list[Layer] = field(default_factory=list)
    in_memory: dict[str, Qcow2File] = field(default_factory=dict)
    """The data of the small layers, by their names."""
    sources: dict[str, Source] = field(default_factory=dict)
    """Where to read the large layers, whose data QEMU still holds."""


def marked(drive: Drive, newest: Layer | None) -> int | None:
    """How many bytes have been written since a layer, or None if QEMU no longer knows."""
    return drive.bitmaps.get(newest.bitmap) if newest and newest.size == drive.size else None


def is_large(count: int | None) -> bool:
    """Whether what `marked` gave is too much for memory."""
    return count is None or count > IN_MEMORY


def _new_layer(drive: Drive) -> Layer:
    name = history.new_name()
    return Layer(name=name, disk=drive.name, size=drive.size, bitmap=Role.BITMAP.of(name))


def of_snapshot(qmp: Qmp, points: History, layer: Layer) -> Source:
    """The data of a layer that a snapshot holds."""
    address, is_whole = history.server_address(points.guest), layer.state == Layer.STATE_SERVED
    return lambda _: snapshot.runs(qmp, address, layer.name, is_whole)


class Capturer:
    """Captures the moments of one guest.

    One transaction copies the changes of every disk into memory. A disk with too many for that
    gets a snapshot just before, which leaves the transaction only what was written in between.
    """

    def __init__(self, qmp: Qmp, points: History, space: Space, throttle: Throttle) -> None:
        self._qmp, self._points, self._space, self._throttle = qmp, points, space, throttle

    def capture(
        self, drives: Sequence[Drive], newest: Mapping[str, Layer], cleanup: ExitStack
    ) -> Capture:
        """Captures these disks at one moment, as new layers on each disk's `newest`.

        The data that is copied into memory lasts until `cleanup` is closed.
        """
        # The jobs' targets are made before any snapshot, because what the guest writes between a
        # snapshot and the transaction has to fit in memory.
        quick = {it.name: self._job(it, cleanup.enter_context(files.in_memory())) for it in drives}
        has_bugs = has_iothread_bugs(self._qmp)
        found, actions, held = Capture(), [], list[tuple[Drive, Layer]]()
        for drive in drives:
            parent, (layer, job) = newest.get(drive.name), quick[drive.name]
            count = marked(drive, parent)
            if is_large(count) and not has_bugs and (whole := self._snapshot(drive, parent)):
                held.append((drive, whole))
                found.layers.append(whole)
                found.sources[whole.name] = of_snapshot(self._qmp, self._points, whole)
                parent, count = whole, 0
            since = parent.bitmap if parent and count is not None else None
            if is_large(count):
                del quick[drive.name]
                layer, job = self._job(drive, self._reserved(drive, count))
                found.sources[layer.name] = self._of_job(job, is_whole=not since)
                layer.state = Layer.STATE_COPYING
            layer.parent = self._parent(drive, parent, is_whole=not since)
            found.layers.append(layer)
            rate = 0 if since else self._throttle.rate
            start = job.action(drive.node, since, rate)
            actions += [backup.add_bitmap(drive.node, layer.bitmap), start]
        backup.start(self._qmp, actions)
        found.time = time.time_ns()
        for drive, layer in held:
            snapshot.expose(self._qmp, drive, layer.name, layer.state == Layer.STATE_SERVED)

        def check_memory(_: float) -> None:
            if sum(os.fstat(it.file.fileno()).st_size for _, it in quick.values()) > _MARGIN:
                raise Refused("the guest wrote too much in the instant before the point")

        ended = backup.finalize(self._qmp, [job for _, job in quick.values()], check_memory)
        found.in_memory = {layer.name: job.close(ended) for layer, job in quick.values()}
        return found

    def _job(self, drive: Drive, file: BinaryIO) -> tuple[Layer, Backup]:
        layer = _new_layer(drive)
        return layer, Backup(self._qmp, layer, file)

    def _parent(self, drive: Drive, newest: Layer | None, is_whole: bool) -> str:
        """The name of the layer that a new one lies on, or nothing if it is a base.

        A copy of a whole disk is a base unless there is a stored layer to compare it with.
        """
        if newest and is_whole:
            is_stored = history.states(self._points.index)[newest.name] == Layer.STATE_STORED
            return newest.name if is_stored and newest.size <= drive.size else ""
        return newest.name if newest else ""

    def _snapshot(self, drive: Drive, parent: Layer | None) -> Layer | None:
        """Takes a snapshot of a disk, and returns the layer that it will become.

        Returns None if this QEMU lacks the filter, or the operator is using its NBD server.
        """
        since = parent.bitmap if parent and marked(drive, parent) is not None else None
        layer = _new_layer(drive)
        layer.parent = self._parent(drive, parent, is_whole=not since)
        layer.state = Layer.STATE_COPYING if since else Layer.STATE_SERVED
        layer.is_held = True
        with suppress(Refused):
            snapshot.start_server(self._qmp, history.server_address(self._points.guest))
            snapshot.take(self._qmp, drive, layer.name, since, self._points.folder)
            return layer
        return None

    def _reserved(self, drive: Drive, count: int | None) -> BinaryIO:
        """A file in the vault that a job cannot outgrow."""
        tables = 2 * CLUSTER * (covering(drive.size, CLUSTER * TABLE_ENTRIES) + 4)
        size = tables + (drive.size if count is None else min(drive.size, count + _MARGIN))
        file = tempfile.TemporaryFile(dir=self._points.folder)  # noqa: SIM115
        try:
            if size > self._space.free():
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            os.posix_fallocate(file.fileno(), 0, size)
        except OSError as error:
            file.close()
            raise VaultFull(
                f"this QEMU cannot give a snapshot of {drive.name}, and a copy without one needs "
                f"{covering(size, 1 << 20)} MiB in the vault for a moment ({error.strerror})"
            ) from error
        return file

    def _of_job(self, job: Backup, is_whole: bool) -> Source:
        def runs(report: Callable[[float], None]) -> Generator[Clusters, None, None]:
            def progress(done: float) -> None:
                report(done)
                with suppress(Refused):
                    job.limit(self._throttle.rate if is_whole else 0)

            with job.file:
                yield from copying.of_files(Stack([job.wait(progress)]))

        return runs
