"""All that the reader shows of a volume, and how two images of it differ."""

import os
import stat
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from underwatch._disk import ranges
from underwatch._disk.diff import Gap, Side, stamp
from underwatch._disk.ranges import Ranges
from underwatch._disk.reader.client import DiskReader, Entry, Unreadable, is_folder
from underwatch._disk.volume_diff import IndexFile, VolumeDiff

_CLUSTER = 64 << 10


class Tree(NamedTuple):
    """The first volume of a reader, by paths that begin with a slash."""

    reader: DiskReader
    entries: dict[bytes, Entry]
    data: dict[bytes, bytes]
    unreadable: set[bytes]

    @classmethod
    def of(cls, reader: DiskReader) -> "Tree":
        tree = cls(reader, {b"": reader.root_of(0)}, {}, set())
        waiting, seen = [b""], set()
        while waiting:
            entry = tree.entries[path := waiting.pop()]
            try:
                if not is_folder(entry):
                    tree.data[path] = b"".join(reader.chunks(entry))
                    continue
                if entry.number in seen:
                    raise Unreadable("a folder has two names")
                seen.add(entry.number)
                for name, it in list(reader.entries(entry)):
                    if name:
                        tree.entries[path + b"/" + name] = it
                        waiting.append(path + b"/" + name)
                    else:
                        tree.unreadable.add(path)
            except Unreadable:
                tree.unreadable.add(path)
        return tree

    def checksum(self, path: bytes) -> tuple[int, int]:
        data = self.data.get(path, b"")
        return len(data), zlib.crc32(data)

    def side(self) -> Side:
        return Side(self.reader, self.entries[b""])


def is_within(path: bytes, places: set[bytes]) -> bool:
    """Whether a path is one of some, or lies beneath one or is a stream of it."""
    return any(path == it or path.startswith((it + b"/", it + b":")) for it in places)


def _used_clusters(image: Path) -> Iterator[int]:
    with image.open("rb") as file:
        end = 0
        while True:
            try:
                start = os.lseek(file.fileno(), end, os.SEEK_DATA)
            except OSError:
                return
            end = os.lseek(file.fileno(), start, os.SEEK_HOLE)
            yield from range(start - start % _CLUSTER, end, _CLUSTER)


def written(old: Path, new: Path) -> Ranges:
    """The clusters in which two images differ."""
    with old.open("rb") as was, new.open("rb") as now:
        return Ranges(
            (at, at + _CLUSTER)
            for at in sorted({*_used_clusters(old), *_used_clusters(new)})
            if os.pread(was.fileno(), _CLUSTER, at) != os.pread(now.fileno(), _CLUSTER, at)
        )


def check_difference(old: Tree, new: Tree, on_disk: Ranges, index: IndexFile) -> set[bytes]:
    """Requires that what is found from the written clusters is what reading everything shows."""
    spans = ([run for run, _ in it.reader.spans(0)] for it in (old, new))
    in_volume = Ranges(ranges.changed(*spans, on_disk))
    expected = {
        path
        for path in {*old.entries, *new.entries}
        if b"/frozen" not in path
        and (
            stamp(old.entries.get(path)) != stamp(new.entries.get(path))
            or old.data.get(path) != new.data.get(path)
        )
    }
    for file in index, None:
        found = list(VolumeDiff(old.side(), new.side(), lambda: None).changes(in_volume, file))
        gaps = {it.path for it in found if isinstance(it, Gap)}
        changes = {it.path: it for it in found if not isinstance(it, Gap)}
        damaged = old.unreadable | new.unreadable
        assert all(is_within(it, damaged) for it in gaps)
        assert not {it for it in expected - changes.keys() if not is_within(it, gaps | damaged)}
        assert not {it for it in changes.keys() - expected if not is_within(it, damaged)}
        for path, it in changes.items():
            is_file = it.old and it.new and stat.S_ISREG(it.old.mode) and path in new.data
            if is_file and it.written is not None and path in old.data:
                now = new.data[path]
                patched = bytearray(old.data[path][: len(now)].ljust(len(now), b"\0"))
                for offset, length in it.written:
                    patched[offset : offset + length] = now[offset : offset + length]
                assert zlib.crc32(patched) == zlib.crc32(now), path
    return expected
