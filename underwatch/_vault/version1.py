"""Reads the restore points of format 1, and converts them.

They are reverse deltas. The newest lies on the disk's own image, or on a filter in a QEMU that
still runs, so they hold only until the image is next written without that filter.
"""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from underwatch._disk import copying, images
from underwatch._disk.copying import Clusters
from underwatch._disk.exports import Exports
from underwatch._disk.qcow2.layout import CLUSTER
from underwatch._disk.qcow2.reader import Qcow2File
from underwatch._disk.stack import DiskSource, Stack, connected
from underwatch._errors import GuestError, InputError, Refused
from underwatch._hypervisor import machine
from underwatch._hypervisor.machine import Qmp
from underwatch._proto.history_pb2 import Index, Index1, Layer, Point
from underwatch._vault import history, storage
from underwatch._vault.history import History
from underwatch._vault.qemu import backup, cleanup, drives
from underwatch._vault.qemu.backup import Backup
from underwatch._vault.qemu.names import PREFIX, Role, layer_of

_UNWATCHED = "nobody saw QEMU exit, so the disk may have been written since"
_UNFLUSHED = "QEMU was killed before it had saved all of the newest restore point"


class LostPoint(InputError):
    """A point of format 1 cannot be read, since its image or a delta is gone or has changed."""


def _is_in_use(qmp: Qmp, image: Path) -> bool:
    return any(image in map(Path, drives.image_paths(qmp, it)[:1]) for it in drives.query(qmp))


class Points:
    """The points of a guest's folder in format 1. Without `qmp`, its QEMU is looked for."""

    def __init__(self, guest: Path, qmp: Qmp | None = None) -> None:
        self._folder, self._cleanup = history.points_folder(guest), ExitStack()
        self.index = storage.load(self._folder / "index", Index1)
        self._exports, self._qmp = Exports(self._cleanup), qmp
        if not qmp and any(it.deltas and not it.image_mtime for it in self.index.disks):
            with suppress(GuestError, InputError):
                address = Path(os.fsdecode(self.index.address))
                self._qmp = self._cleanup.enter_context(machine.connected(address))
        self._live = self._find_filters(self._qmp) if self._qmp else set()
        self._files: dict[str, Qcow2File] = {}
        deltas = [it for disk in self.index.disks for it in disk.deltas if not it.absorbed]
        self.points = [self._point(it) for it in sorted(deltas, key=lambda it: it.time)]

    def close(self) -> None:
        """Closes all that was opened."""
        self._cleanup.close()

    def _path(self, name: str) -> Path:
        return self._folder / (storage.safe_name(name) + history.SUFFIX)

    def _find_filters(self, qmp: Qmp) -> set[str]:
        """The disks whose newest delta QEMU still writes. It may be newer than the index."""
        tops = {it.device: it.filters[0] for it in drives.query(qmp) if it.filters}
        live = set()
        for disk in (it for it in self.index.disks if it.deltas):
            top = tops.get(machine.device_path(disk.device), "")
            name = layer_of(top) or ""
            if top == PREFIX + name and self._path(name).exists():
                live.add(disk.name)
                if name != disk.deltas[-1].name:
                    # Only now does QEMU write out the tables of the delta before.
                    with suppress(Refused):
                        qmp("blockdev-del", {"node-name": PREFIX + disk.deltas[-1].name})
                    disk.deltas.add(name=name, time=self._path(name).stat().st_ctime_ns)
        return live

    def _point(self, delta: Index1.Delta) -> Point:
        """Makes a point of one disk's delta, with each other disk as it last was by then."""
        point = Point(id=delta.name, time=delta.time)
        for disk in self.index.disks:
            for it in (it for it in disk.deltas if it.time <= delta.time and not it.absorbed):
                point.layers[disk.name] = it.name
            if disk.name in point.layers and disk.name not in self._live:
                if not images.is_flushed(self._path(disk.deltas[-1].name)):
                    point.doubt = _UNFLUSHED
                elif not disk.image_mtime or Path(os.fsdecode(disk.image)).is_block_device():
                    point.doubt = point.doubt or _UNWATCHED
        return point

    def source(self, point: Point, name: str) -> DiskSource:
        """One disk of a point."""
        disk = next(it for it in self.index.disks if it.name == name)
        first = [it.name for it in disk.deltas].index(point.layers[name])
        files = [self._delta(it) for it in disk.deltas[first:-1]]
        if self._qmp and name in self._live:
            return DiskSource([*files, self._copy_of_filter(self._qmp, disk)])
        image = Path(os.fsdecode(disk.image))
        if image.is_absolute() and not image.exists():
            raise LostPoint(f"its image, {image}, is gone")
        is_changed = disk.image_mtime and image.stat().st_mtime_ns != disk.image_mtime
        if is_changed or (self._qmp and _is_in_use(self._qmp, image)):
            raise LostPoint("its image has been written since its restore points")
        try:
            served = self._exports.serve(images.of_file(os.fsdecode(disk.image), disk.format))
        except InputError as error:
            raise LostPoint(str(error)) from error
        return served._replace(files=[*files, self._delta(disk.deltas[-1])])

    def _delta(self, delta: Index1.Delta) -> Qcow2File:
        if delta.name not in self._files:
            path = self._path(delta.name)
            if not path.exists() or (delta.sha256 and storage.digest(path) != delta.sha256):
                raise LostPoint(f"{path} is missing, or its checksum is wrong")
            file = Qcow2File(self._cleanup.enter_context(path.open("rb", 0)).fileno(), None)
            held = CLUSTER * sum(1 for _ in Stack([file]).mapped())
            if delta.broken or held < delta.overwritten:
                raise LostPoint(f"QEMU could not write all of {path}")
            self._files[delta.name] = file
        return self._files[delta.name]

    def _copy_of_filter(self, qmp: Qmp, disk: Index1.Disk) -> Qcow2File:
        """Has QEMU copy the disk as it was at the newest point. A failure harms no guest."""
        delta = disk.deltas[-1].name
        if delta not in self._files:
            layer = Layer(name=history.new_name(), size=disk.size)
            node = Role.SNAPSHOT.of(layer.name)
            qmp(
                "blockdev-add",
                {"driver": "snapshot-access", "node-name": node, "file": PREFIX + delta},
            )
            try:
                file = self._cleanup.enter_context(tempfile.TemporaryFile(dir=self._folder))  # noqa: SIM115
                job = Backup(qmp, layer, file)
                backup.start(qmp, [job.action(node, None)])
                self._files[delta] = job.wait()
            except Refused as error:
                raise (InputError if "No space" in str(error) else LostPoint)(str(error)) from error
            finally:
                cleanup.remove_backup(qmp, layer.name)
                with suppress(Refused):
                    qmp("blockdev-del", {"node-name": node})
        return self._files[delta]


def _changes(stack: Stack, earlier: DiskSource) -> Iterator[Clusters]:
    """The clusters of `stack` that may differ from an earlier point, by that point's deltas."""
    for cluster, _, _ in Stack(earlier.files[: len(earlier.files) - len(stack.files)]).mapped():
        yield Clusters(cluster, cluster + 1, stack.cluster(cluster))


def load_upgraded(guest: Path, qmp: Qmp | None, on_lost: Callable[[LostPoint], None]) -> Index:
    """The index of a claimed folder, which is converted first if it is of format 1."""
    try:
        return history.load(guest)
    except storage.Older:
        _upgrade(guest, qmp, on_lost)
        return history.load(guest)


def _upgrade(guest: Path, qmp: Qmp | None, on_lost: Callable[[LostPoint], None]) -> None:
    """Converts a claimed folder. `on_lost` is given each point that is left out, and may raise.

    The old files go only once the new index has taken the old one's place.
    """
    new, index = History(guest, Index()), Index()
    with closing(Points(guest, qmp)) as old:
        index.address = old.index.address
        stored: dict[str, str] = {}
        earlier: dict[str, tuple[Layer, DiskSource]] = {}
        try:
            for point in old.points:
                for disk in (disk for disk, delta in point.layers.items() if delta not in stored):
                    stored[point.layers[disk]] = ""
                    try:
                        source = old.source(point, disk)
                    except LostPoint as error:
                        on_lost(
                            LostPoint(f"the restore point {point.id} of {disk} is void: {error}")
                        )
                        continue
                    layer = _convert(new, disk, source, earlier.get(disk))
                    index.layers.append(layer)
                    stored[point.layers[disk]], earlier[disk] = layer.name, (layer, source)
                if stored[point.id]:
                    layers = {disk: stored[it] for disk, it in point.layers.items() if stored[it]}
                    # The new clock starts at the newest point, so the others are negative.
                    clock = point.time - old.points[-1].time
                    facts = {"id": point.id, "time": point.time, "doubt": point.doubt}
                    index.points.add(**facts, clock=clock, layers=layers)
            with new.changing() as saved:
                saved.CopyFrom(index)
        except BaseException:
            for layer in index.layers if not new.index.points else ():
                new.path(layer.name).unlink(missing_ok=True)
            raise
    new.remove_strays()


def _convert(
    new: History, disk: str, source: DiskSource, earlier: tuple[Layer, DiskSource] | None
) -> Layer:
    with connected(source) as stack, closing(history.LayerFiles(new.guest)) as files:
        layer = Layer(name=history.new_name(), disk=disk, size=stack.size)
        layer.parent = earlier[0].name if earlier else ""
        runs = _changes(stack, earlier[1]) if earlier else copying.of_disk(stack)
        parent = Stack(files.whole_chain(layer.parent))
        new.write_layer(layer, lambda writer: copying.write_changes(runs, parent, writer))
    return layer
