"""What differs between two restore points, file by file."""

import enum
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from underwatch._disk import ranges
from underwatch._disk.overlay import without_overlay_attributes
from underwatch._disk.reader.client import DiskReader, Entry, Unreadable, is_folder
from underwatch._proto.history_pb2 import Point
from underwatch._recovery import containers
from underwatch._recovery.files import Lost
from underwatch._vault import comparison
from underwatch._vault.comparison import BrokenVolume, ChangedFile, Uncompared
from underwatch._vault.reading import PointReader

_CHUNK = 1 << 20


class Difference(enum.StrEnum):
    """How a path differs."""

    ADDED = "added"
    DELETED = "deleted"
    MODIFIED = "modified"
    """Its content or its kind."""
    METADATA = "metadata"
    """Only its mode, owner or attributes, or a file's time."""


class TreeChange(NamedTuple):
    """A path that differs, with its entries."""

    path: bytes
    difference: Difference
    old: Entry | None
    new: Entry | None


def between(
    points: PointReader, old: Point, new: Point, cache: Path | None
) -> Iterator[TreeChange | Lost]:
    """The changes, and what could not be compared."""
    merged = containers.aliases(it for it in (*new.mounts, *old.mounts) if not it.is_contained)
    for it in comparison.between(points, old, new, cache):
        match it:
            case BrokenVolume():
                yield Lost(it.path, f"{it.name} was {it.was}, and is now {it.now}")
            case Uncompared():
                yield Lost(it.path, it.reason)
            case ChangedFile():
                try:
                    if difference := _difference(points.reader(old), points.reader(new), it):
                        yield TreeChange(
                            containers.renamed(it.path, merged), difference, it.old, it.new
                        )
                except Unreadable as error:
                    yield Lost(it.path, str(error))


def _difference(old: DiskReader, new: DiskReader, file: ChangedFile) -> Difference | None:
    was, now = file.old, file.new
    if not (was and now):
        return Difference.ADDED if now else Difference.DELETED
    if stat.S_IFMT(was.mode) != stat.S_IFMT(now.mode):
        return Difference.MODIFIED
    if not _has_same_data(old, was, new, now, file.written):
        return Difference.MODIFIED
    is_same = (
        (was.mode, was.uid, was.gid) == (now.mode, now.uid, now.gid)
        and (is_folder(now) or was.mtime == now.mtime)
        and without_overlay_attributes(old.attributes(was))
        == without_overlay_attributes(new.attributes(now))
    )
    return None if is_same else Difference.METADATA


def _has_same_data(
    old: DiskReader, was: Entry, new: DiskReader, now: Entry, parts: list[tuple[int, int]] | None
) -> bool:
    """Only `parts` can differ, if they are known."""
    if not (stat.S_ISREG(now.mode) or stat.S_ISLNK(now.mode)):
        return was.device == now.device
    if was.size != now.size:
        return False
    if parts is None:
        parts = sorted({*old.extents(was), *new.extents(now)})
    if sum(length for _, length in parts) > 4 * new.volumes()[now.volume].size:
        raise Unreadable("the file system is damaged: it has less room than this file has data")
    new.prefetch(now)
    return all(
        old.read(was, start, end - start) == new.read(now, start, end - start)
        for start, end in ranges.pieces(((at, at + length) for at, length in parts), _CHUNK)
    )
