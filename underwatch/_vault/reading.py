"""Opens a guest's restore points, with no lock and no QEMU, while new ones go on being taken."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from underwatch._disk import copying
from underwatch._disk.qcow2.layout import DamagedImage
from underwatch._disk.qcow2.writer import Qcow2Writer
from underwatch._disk.reader.client import DiskReader
from underwatch._disk.stack import DiskSource, Stack, connected
from underwatch._disk.tree import FileTree
from underwatch._errors import Error, InputError
from underwatch._hypervisor.machine import Machine, Qmp
from underwatch._hypervisor.target import Target
from underwatch._proto.history_pb2 import Index, Layer, Point
from underwatch._text import defused
from underwatch._vault import history, storage, version1
from underwatch._vault.fresh import FreshStore
from underwatch._vault.qemu import snapshot


class PointReader:
    """A guest's points, oldest first, as file trees or as images."""

    def __init__(
        self,
        guest: Path,
        points: Sequence[Point],
        durable: Callable[[Point], bool],
        source: Callable[[Point, str], DiskSource],
    ) -> None:
        self._guest, self.points = guest, points
        self.source = source
        """Opens the bytes of one disk of a point."""
        self.is_durable = durable
        """Whether a point would survive the loss of the guest's disks and of its QEMU."""
        self.fresh = FreshStore(guest)
        """The versions of files that may be in no point."""
        self._readers: dict[str, DiskReader] = {}
        self.failures: list[str] = []
        """Why a disk is missing from a reader."""

    def reader(self, point: Point) -> DiskReader:
        """Reads the disks of a point, in a process that lasts until `release`."""
        if point.id not in self._readers:
            disks = {}
            for disk in sorted(point.layers):
                try:
                    disks[disk] = self.source(point, disk)
                except (Error, OSError) as error:
                    self.failures.append(f"the disk {disk} cannot be read: {error}")
            self._readers[point.id] = DiskReader(disks)
        return self._readers[point.id]

    def tree(self, point: Point) -> FileTree:
        """The files of a point, by the paths that they had in the guest."""
        return FileTree(point.time, self.reader(point), point.mounts)

    def is_open(self, point: Point) -> bool:
        """Whether a point has a reader just now."""
        return point.id in self._readers

    def release(self, point: Point) -> None:
        """Ends the process that reads a point."""
        if reader := self._readers.pop(point.id, None):
            reader.close()

    def close(self) -> None:
        """Ends the processes of all the open points."""
        self.fresh.close()
        while self._readers:
            self._readers.popitem()[1].close()

    def export(self, point: Point, disk: str, target: Path, kind: str) -> None:
        """Writes one disk of a point to a new file, as a raw or a qcow2 image."""
        with connected(self.source(point, disk)) as stack, storage.creating(target) as file:
            if kind == "raw":
                copying.write_raw(copying.of_disk(stack), stack.size, file)
            else:
                writer = Qcow2Writer(file, stack.size)
                copying.write_changes(copying.of_disk(stack), Stack([]), writer)
                writer.finish()

    def overlay(self, point: Point, disk: str, target: Path) -> None:
        """Makes a new qcow2 image that lies on the vault's own files, and takes all writes."""
        if not self.is_durable(point):
            raise InputError("that point still depends on the guest's disk: export a copy of it")
        top = self.source(point, disk).files[0]
        backing = history.points_folder(self._guest.resolve()) / f"{top.name}{history.SUFFIX}"
        with storage.creating(target) as file:
            Qcow2Writer(file, top.size, os.fsdecode(backing)).finish()


class _Layers:
    """Opens the disks of points in the current format."""

    def __init__(self, guest: Path, index: Index, qmp: Qmp | None, cleanup: ExitStack) -> None:
        self._guest, self._cleanup, self._address = guest, cleanup, index.address
        self._qmp = qmp or self._execute
        self._files = cleanup.enter_context(closing(history.LayerFiles(guest)))
        self._served = {it.name for it in index.layers if it.state == Layer.STATE_SERVED}

    def _execute(self, command: str, arguments: object = None, fds: Sequence[int] = ()) -> Any:
        """Runs one QMP command, through the `protect` that holds the guest's socket, if any."""
        with closing(Machine(Target.at(Path(os.fsdecode(self._address))))) as machine:
            return machine.execute(command, arguments, fds)

    def source(self, point: Point, disk: str) -> DiskSource:
        files, missing = self._files.chain(point.layers[disk])
        if missing in self._served:
            address = history.server_address(self._guest)
            source = DiskSource(files, partial(snapshot.reader, self._qmp, address, missing))
            try:
                # This client keeps the snapshot in QEMU, even once its copy has ended.
                self._cleanup.enter_context(source.connect())
                return source
            except OSError:
                files, missing = self._files.chain(point.layers[disk])
        if missing in self._served:
            raise InputError("its copy in the vault is not whole, and its QEMU is not at hand")
        if missing:
            raise DamagedImage(f"the layer {defused(missing)} is missing from the vault")
        return DiskSource(files)


@contextmanager
def opened(guest: Path, qmp: Qmp | None = None) -> Iterator[PointReader]:
    """The points that a guest's folder has now. Give `qmp` if this process holds its QEMU."""
    with ExitStack() as cleanup:
        try:
            index = history.load(guest)
        except storage.Older:
            old = cleanup.enter_context(closing(version1.Points(guest)))
            reader = PointReader(guest, old.points, lambda _: False, old.source)
        else:
            durable = history.durable(index)
            reader = PointReader(
                guest,
                history.readable(index),
                lambda it: it.id in durable,
                _Layers(guest, index, qmp, cleanup).source,
            )
        yield cleanup.enter_context(closing(reader))
