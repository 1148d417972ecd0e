"""A vault made of disk images, and a plain walk to check the comparison of its points by."""

import hashlib
import os
import sqlite3
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path

import zstandard

from underwatch._disk import copying
from underwatch._disk.copying import Clusters
from underwatch._disk.diff import stamp
from underwatch._disk.qcow2.layout import CLUSTER, covering
from underwatch._disk.reader.client import DiskReader, Entry, is_folder
from underwatch._disk.stack import Stack
from underwatch._disk.tree import FileTree
from underwatch._proto.history_pb2 import Index, Layer, Point
from underwatch._proto.vault_pb2 import Mount
from underwatch._vault import comparison, history, reading
from underwatch._vault.comparison import ChangedFile
from underwatch._vault.history import History


def _clusters(image: Path) -> Iterator[Clusters]:
    with image.open("rb", 0) as file:
        at, end = 0, covering(image.stat().st_size)
        while at < end:
            first = end
            with suppress(OSError):
                first = os.lseek(file.fileno(), at * CLUSTER, os.SEEK_DATA) // CLUSTER
            if at < first:
                yield Clusters(at, first)
            if first < end:
                data = os.pread(file.fileno(), CLUSTER, first * CLUSTER)
                yield Clusters(first, first + 1, data.ljust(CLUSTER, b"\0"))
            at = first + 1


def damage_first_cluster(layer: Path) -> None:
    """Flips a bit of the checksum that ends the cluster's zstd frame.

    Some other bits of a frame are unused, and flipping one of those changes no data.
    """
    data = bytearray(layer.read_bytes())
    decoder = zstandard.ZstdDecompressor().decompressobj()
    decoder.decompress(data[data.index(zstandard.FRAME_HEADER) :])
    data[-len(decoder.unused_data) - 1] ^= 1
    layer.write_bytes(data)


class Vault:
    """One guest's folder."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self.folder, self.cache, self.history = (
            folder,
            comparison.cache_of(folder),
            History(folder, Index()),
        )
        self.steps = 0
        """How often the last comparison called `step`."""

    def take(
        self,
        images: Mapping[str, Path],
        mounts: Sequence[Mount] = (),
        is_base: bool = False,
        clock: int = 0,
    ) -> Point:
        """Adds a point with these disks. One that has not changed keeps its layer."""
        with self.history.changing() as index, closing(history.LayerFiles(self.folder)) as files:
            tops = {} if is_base else {it.disk: it.name for it in index.layers}
            point = Point(id=history.new_name(), mounts=mounts, clock=clock)
            for disk, image in images.items():
                layer = Layer(name=history.new_name(), disk=disk, size=image.stat().st_size)
                layer.parent = tops.get(disk, "")
                runs, parent = _clusters(image), Stack(files.whole_chain(layer.parent))
                if self.history.write_layer(
                    layer, lambda it, r=runs, p=parent: copying.write_changes(r, p, it)
                ) or (not layer.parent):
                    index.layers.append(layer)
                    tops[disk] = layer.name
                point.layers[disk] = tops[disk]
            index.points.append(point)
        return point

    def between(self, old: Point, new: Point, cache: Path | None) -> list:
        def step() -> None:
            self.steps += 1

        self.steps = 0
        with reading.opened(self.folder) as points:
            return list(comparison.between(points, old, new, cache, step))

    def checked(self, old: Point, new: Point, cache: Path | None) -> list[ChangedFile]:
        """What differs, which must be what a walk of both trees finds, content and all."""
        found = self.between(old, new, cache)
        assert all(isinstance(it, ChangedFile) for it in found), found
        with reading.opened(self.folder) as points:
            readers = points.reader(old), points.reader(new)
            before, after = _files(points.tree(old)), _files(points.tree(new))
            wanted = {
                path
                for path in before.keys() | after.keys()
                if _identity(before.get(path)) != _identity(after.get(path))
            }
            assert sorted(it.path for it in found) == sorted(wanted)
            by_inode = {_inode(readers[0], entry): entry for entry, _ in before.values()}
            for it in found:
                assert it.old == before.get(it.path, [None])[0]
                assert it.new == after.get(it.path, [None])[0]
                if it.new and it.written is not None:
                    former = it.old or by_inode.get(_inode(readers[1], it.new))
                    _check_written(_data(readers[0], former), _data(readers[1], it.new), it)
        return found


def rows(cache: Path) -> dict[str, list]:
    """All that the indexes in a folder say."""
    found = {}
    for path in cache.glob("*.blocks"):
        with closing(sqlite3.connect(path)) as base:
            found[path.name] = [
                *base.execute("SELECT inode, parent, name FROM names"),
                *base.execute("SELECT start, length, inode FROM ranges"),
            ]
    return found


def _inode(reader: DiskReader, entry: Entry) -> tuple[str, int]:
    return reader.volumes()[entry.volume].name, entry.inode


def _data(reader: DiskReader, entry: Entry | None) -> bytes:
    has_data = entry and (stat.S_ISREG(entry.mode) or stat.S_ISLNK(entry.mode))
    return b"".join(reader.chunks(entry)) if has_data else b""


def _files(tree: FileTree) -> dict[bytes, tuple[Entry, bytes]]:
    found = {b"/": tree.find(b"/"), **dict(tree.entries(b"/"))}
    assert all(isinstance(it, Entry) for it in found.values()), found
    return {
        path: (it, b"" if is_folder(it) else hashlib.sha256(_data(tree.reader, it)).digest())
        for path, it in found.items()
        if it.volume >= 0
    }


def _identity(file: tuple[Entry, bytes] | None) -> object:
    return file and (stamp(file[0]), file[1])


def _check_written(old: bytes, new: bytes, file: ChangedFile) -> None:
    patched = bytearray(old[: len(new)].ljust(len(new), b"?"))
    for offset, length in file.written:
        assert 0 <= offset < offset + length <= len(new), file
        patched[offset : offset + length] = new[offset : offset + length]
    assert patched == new, file
