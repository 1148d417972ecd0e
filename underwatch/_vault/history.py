"""A guest's restore points as they are stored: an index, and a file for each layer."""

import os
import resource
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from underwatch import _control
from underwatch._disk.qcow2.layout import DamagedImage
from underwatch._disk.qcow2.reader import Qcow2File
from underwatch._disk.qcow2.writer import Qcow2Writer
from underwatch._proto.history_pb2 import Index, Layer, Point
from underwatch._vault import storage

SUFFIX = ".qcow2"
MERGING = "merging"
"""The suffix of a merge's result until it is whole. It is not counted against a quota."""
MAX_LAYERS = 2000
"""The longest chain of layers that is read. Thinning keeps a chain to about a tenth of this."""


def points_folder(guest: Path) -> Path:
    """The folder of a guest's index and layers."""
    return guest.absolute() / "points"


def server_address(guest: Path) -> Path:
    """The socket on which QEMU serves those of a guest's layers that are not stored yet."""
    return _control.file_of(guest, "nbd")


def load(guest: Path) -> Index:
    """A guest's index, which is empty at first. Raises `storage.Older` for format 1."""
    try:
        return storage.load(points_folder(guest) / "index", Index, oldest=2)
    except FileNotFoundError:
        return Index()


class LayerFiles:
    """A guest's layers, each opened once and kept open until `close`.

    A file names its own parent, so a merge that happens meanwhile does no harm.
    """

    def __init__(self, guest: Path) -> None:
        self._folder, self._cleanup = points_folder(guest), ExitStack()
        self._open: dict[str, Qcow2File] = {}
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    def close(self) -> None:
        """Closes the files."""
        self._cleanup.close()

    def open(self, name: str) -> Qcow2File:
        """One layer."""
        if name not in self._open:
            if name != storage.safe_name(name):
                raise DamagedImage(f"{name!r} is no layer's name")
            file = self._cleanup.enter_context((self._folder / (name + SUFFIX)).open("rb", 0))
            self._open[name] = Qcow2File(file.fileno(), name)
        return self._open[name]

    def chain(self, top: str) -> tuple[list[Qcow2File], str]:
        """A layer and those beneath it, newest first. Also names the first that has no file."""
        files, missing = self._follow(top)
        if missing and files:
            # A merge replaces a file, and then deletes those that were beneath it.
            for file in files:
                del self._open[file.name or ""]
            return self._follow(top)
        return files, missing

    def _follow(self, name: str) -> tuple[list[Qcow2File], str]:
        files: list[Qcow2File] = []
        with suppress(FileNotFoundError):
            while name:
                if len(files) == MAX_LAYERS:
                    raise DamagedImage(f"the layer {name} has over {MAX_LAYERS} above it")
                files.append(self.open(name))
                name = files[-1].backing.removesuffix(SUFFIX)
        return files, name

    def whole_chain(self, top: str) -> list[Qcow2File]:
        """A layer and those beneath it, newest first. Raises if any of them has no file."""
        files, missing = self.chain(top)
        if missing:
            raise DamagedImage(f"the layer {missing} is missing from the vault")
        return files


def ancestors(index: Index, tops: Iterable[str]) -> set[str]:
    """The names of these layers and of all that lie beneath them."""
    names = set(tops)
    for layer in reversed(index.layers):
        if layer.name in names and layer.parent:
            names.add(layer.parent)
    return names


def states(index: Index) -> dict[str, int]:
    """For each layer the worst state among those that reading it needs."""
    found: dict[str, int] = {}
    for it in index.layers:
        is_alone = it.state == Layer.STATE_SERVED
        found[it.name] = max(it.state, Layer.STATE_STORED if is_alone else found.get(it.parent, 0))
    return found


def _point_states(index: Index) -> Iterator[tuple[Point, int]]:
    """Each point, with the worst state among its disks."""
    layers = states(index)
    for point in index.points:
        found = (layers.get(it, Layer.STATE_STORED) for it in point.layers.values())
        yield point, max(found, default=0)


def readable(index: Index) -> list[Point]:
    """The points that can be read now, from the vault or from QEMU."""
    return [point for point, state in _point_states(index) if state != Layer.STATE_COPYING]


def durable(index: Index) -> set[str]:
    """The ids of the points that need only the vault's own files."""
    return {point.id for point, state in _point_states(index) if state == Layer.STATE_STORED}


def descendants(index: Index, name: str) -> set[str]:
    """The names of a layer and of all that lie on it."""
    names = {name}
    for layer in index.layers:
        if layer.parent in names:
            names.add(layer.name)
    return names


def forget(index: Index, lost: str) -> None:
    """Takes a layer out of an index, with the layers and points that need it.

    A disk that never had a whole copy is only left out of its points, which keep the other disks.
    """
    names = descendants(index, lost)
    is_base = any(it.name == lost and not it.parent for it in index.layers)
    for point in list(index.points):
        for disk in [disk for disk, name in point.layers.items() if name in names]:
            if is_base:
                del point.layers[disk]
            else:
                point.layers.clear()
    storage.keep(index.points, lambda it: bool(it.layers))
    storage.keep(index.layers, lambda it: it.name not in names)


class History:
    """The points of a guest whose folder this process has claimed. Any thread may use it.

    `index` is replaced and never changed, so it can be read without a lock.
    """

    def __init__(self, guest: Path, index: Index) -> None:
        self.guest, self.folder, self.index = guest, points_folder(guest), index
        self._lock, self._epoch = threading.Lock(), time.monotonic_ns() - index.clock
        self.folder.mkdir(0o700, exist_ok=True)

    def clock(self) -> int:
        """For how many nanoseconds the guest has been protected."""
        return time.monotonic_ns() - self._epoch

    def catch_up(self, clock: int) -> None:
        """Moves the clock past a time that it had reached before a crash, and had not saved."""
        self._epoch -= max(0, clock + 1 - self.clock())

    def path(self, layer: str) -> Path:
        """The file of a layer."""
        return self.folder / (layer + SUFFIX)

    @contextmanager
    def changing(self, is_optional: bool = False) -> Iterator[Index]:
        """A copy of the index, which takes its place once it is on disk.

        The files of the layers that it no longer names are then deleted. A change that
        `is_optional` is one that the next start would make again, and holds even on a full disk.
        """
        with self._lock:
            index = storage.compacted(self.index)
            yield index
            index.clock = self.clock()
            with suppress(*[OSError] * is_optional):
                storage.save(self.folder / "index", index)
            before, self.index = self.index, index
            for name in {it.name for it in before.layers} - {it.name for it in index.layers}:
                self.path(name).unlink(missing_ok=True)

    def remove_strays(self) -> None:
        """Deletes what a crash left half made. Nothing may be writing a layer."""
        known = {self.path(it.name) for it in self.index.layers}
        for path in set(self.folder.glob(f"*{SUFFIX}*")) - known:
            path.unlink()

    def write_layer(
        self, layer: Layer, fill: Callable[[Qcow2Writer], None], draft: str = "new"
    ) -> bool:
        """Makes or replaces a layer's file, whole or not at all. False if it has no cluster."""
        with storage.replacing(self.path(layer.name), draft) as file:
            writer = Qcow2Writer(file, layer.size, layer.parent and layer.parent + SUFFIX)
            fill(writer)
            writer.finish(layer.name)
        return not writer.is_empty


def new_name() -> str:
    """A name for a layer or a point."""
    return os.urandom(6).hex()
