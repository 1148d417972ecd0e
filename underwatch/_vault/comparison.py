"""Finds which files differ between two restore points, at a cost that follows what changed."""

import hashlib
import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache as memoized
from pathlib import Path
from typing import NamedTuple

from underwatch._disk import block_index, ranges, stack, volume_diff
from underwatch._disk.diff import Gap, Side
from underwatch._disk.ranges import Ranges, Run
from underwatch._disk.reader.client import Unreadable, VolumeInfo
from underwatch._disk.tree import FileTree
from underwatch._disk.volume_diff import ChangedFile as ChangedFile
from underwatch._disk.volume_diff import IndexFile, VolumeDiff
from underwatch._proto.history_pb2 import Point
from underwatch._text import escaped
from underwatch._vault.overlay_changes import OverlayChanges
from underwatch._vault.reading import PointReader

MISSING = "missing"
"""What a `BrokenVolume` is now if nothing lies in its place, as when its partition is deleted."""
_WITHOUT_HEADER = ("unknown", "unreadable", "LVM", "damaged LVM")
_SUFFIX = ".blocks"
# All disks share one space of addresses, with room for the largest that QEMU allows.
_DISK_BITS = 51


class BrokenVolume(NamedTuple):
    """A file system that no longer opens, or another kind of volume that has lost its header."""

    name: str
    path: bytes
    """Where it shows in the old point's tree."""
    was: str
    now: str


class Uncompared(NamedTuple):
    """A path of which it is not known whether it, or what lies beneath it, differs."""

    path: bytes
    reason: str


class _Volume(NamedTuple):
    """A volume of one point."""

    tree: FileTree
    number: int
    info: VolumeInfo
    disks: frozenset[str]
    runs: list[Run]
    is_mapped: bool = True
    """False if its place on the disks is not known, so that any write may have been to it."""

    def side(self) -> Side:
        return Side(self.tree.reader, self.tree.reader.root_of(self.number))

    def overlaps(self, other: "_Volume") -> bool:
        if not (self.is_mapped and other.is_mapped):
            return self.info.name == other.info.name
        ours = Ranges(sorted((place, place + length) for _, length, place in self.runs))
        return any(ours.overlaps(place, place + length) for _, length, place in other.runs)

    def version(self, point: Point) -> str:
        """A key for the volume's content: its name, and its disks' layers, which never change."""
        return json.dumps([self.info.name, sorted(point.layers[it] for it in self.disks)])

    def index_name(self) -> str:
        return hashlib.sha256(self.info.name.encode()).hexdigest()[:16] + _SUFFIX


def cache_of(guest: Path) -> Path:
    """The `cache` of the process that protects a guest."""
    return guest / "findings" / "cache"


@contextmanager
def borrowed_cache(points: PointReader, guest: Path, old: Point) -> Iterator[Path | None]:
    """A temporary copy of a guest's cache, brought to `old` from the point that it was of.

    None if it has none, or that point is gone.
    """
    with ExitStack() as cleanup:
        copy, layers = None, set[str]()
        for path in cache_of(guest).glob(f"*{_SUFFIX}"):
            with suppress(*block_index.ERRORS):
                copy = copy or Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
                layers.update(json.loads(block_index.copy(path, copy / path.name))[1])
        shared = {it.id: len(layers.intersection(it.layers.values())) for it in points.points}
        start = max([old, *points.points], key=lambda it: shared.get(it.id, 0))
        if not shared.get(start.id):
            copy = None
        elif start.id != old.id:
            for _ in between(points, start, old, copy):
                pass
        yield copy


def between(
    points: PointReader,
    old: Point,
    new: Point,
    cache: Path | None = None,
    step: Callable[[], None] = lambda: None,
) -> Iterator[ChangedFile | BrokenVolume | Uncompared]:
    """What differs between two points, on the disks that both have.

    In the folder `cache` it keeps an index of `new`, which is there once the iterator has ended.
    Without one of `old`, it reads the status of every file on each volume that was written.
    `step` is called often, and may raise.
    """
    if old.layers == new.layers:
        return
    try:
        yield from _Comparison(points, old, new, cache, step).findings()
    except Unreadable as error:
        yield Uncompared(b"/", str(error))


class _Comparison:
    def __init__(
        self,
        points: PointReader,
        old: Point,
        new: Point,
        cache: Path | None,
        step: Callable[[], None],
    ) -> None:
        self._old, self._new, self._cache, self._step = old, new, cache, step
        self._before, self._after = points.tree(old), points.tree(new)
        mounts = [*old.mounts, *new.mounts]
        self._overlays = OverlayChanges(self._before, self._after, mounts, step)
        self._disks = sorted({*old.layers, *new.layers})
        self._written = memoized(self._written_on)

    def findings(self) -> Iterator[ChangedFile | BrokenVolume | Uncompared]:
        readers = self._before.reader, self._after.reader
        readers[1].expect("volumes")
        kept = self._old.layers.keys() & self._new.layers.keys()
        sound = {it for it in kept if all(it in reader.disks for reader in readers)}
        sound -= readers[0].faults() | readers[1].faults()
        for disk in sorted(kept - sound):
            yield Uncompared(
                b"/", f"the vault cannot give all of the disk {escaped(disk.encode())}"
            )
        before, after = self._volumes(self._before), self._volumes(self._after)
        for old, new in _matched(before, after):
            self._step()
            if old and new:
                yield from self._files(old, new)
            elif not all(it.disks <= sound for it in (old, new) if it):
                continue
            elif new and not old:
                yield from self._files(None, new)
            elif old:
                there = [it for it in after if it.overlaps(old)]
                if any(_opens(it) and it.info.uuid != old.info.uuid for it in there):
                    yield from self._files(old, None)
                else:
                    now = there[0].info.kind if there else MISSING
                    yield BrokenVolume(old.info.name, _path_mapper(old)(b""), old.info.kind, now)
        for old in (it for it in before if is_closed(it.info) and it.runs and it.disks <= sound):
            there = [it for it in after if it.overlaps(old)]
            if not any(_opens(it) or _header(it) == _header(old) for it in there):
                now = there[0].info.kind if there else MISSING
                now += " with another header" * (now == old.info.kind)
                yield BrokenVolume(old.info.name, _path_mapper(old)(b""), old.info.kind, now)
        self._prune({it.index_name() for it in after if _opens(it)})

    def _volumes(self, tree: FileTree) -> list[_Volume]:
        return [self._volume(tree, *it) for it in enumerate(tree.reader.volumes())]

    def _volume(self, tree: FileTree, number: int, info: VolumeInfo) -> _Volume:
        try:
            spans = tree.reader.spans(number)
        except Unreadable:
            nowhere = [(0, info.size, -1 - number)]
            return _Volume(tree, number, info, frozenset(tree.reader.disks), nowhere, False)
        runs = [(at, size, self._address(disk, place)) for (at, size, place), disk in spans]
        return _Volume(tree, number, info, frozenset(disk for _, disk in spans), runs)

    def _address(self, disk: str, offset: int) -> int:
        return self._disks.index(disk) << _DISK_BITS | min(offset, (1 << _DISK_BITS) - 1)

    def _written_on(self, disk: str) -> Ranges:
        was, now = self._before.reader.disks[disk], self._after.reader.disks[disk]
        try:
            return stack.written(was, self._old.layers[disk], now, self._new.layers[disk])
        except OSError:
            return ranges.EVERYTHING

    def _written_in(self, old: _Volume, new: _Volume) -> Ranges:
        """The bytes of a volume that lie in written clusters, or elsewhere than they did."""
        if not (old.is_mapped and new.is_mapped):
            return Ranges([(0, max(old.info.size, new.info.size))])
        on_disks = Ranges(
            (self._address(disk, start), self._address(disk, end))
            for disk in sorted(old.disks & new.disks)
            for start, end in self._written(disk)
        )
        return Ranges(ranges.changed(old.runs, new.runs, on_disks))

    def _files(
        self, old: _Volume | None, new: _Volume | None
    ) -> Iterator[ChangedFile | Uncompared]:
        file = None
        if self._cache and new:
            versions = old.version(self._old) if old else "", new.version(self._new)
            file = IndexFile(self._cache / new.index_name(), *versions)
        written = self._written_in(old, new) if old and new else ranges.EVERYTHING
        if not written:
            if file and file.old != file.new:
                volume_diff.carry_over(file)
            return
        path_of = _path_mapper(*filter(None, (new, old)))
        try:
            diff = VolumeDiff(old.side() if old else None, new.side() if new else None, self._step)
            for it in diff.changes(written, file):
                path = path_of(it.path)
                if isinstance(it, Gap):
                    yield Uncompared(path, it.reason)
                else:
                    yield from self._overlays.merged(ChangedFile(path, *it[1:]))
        except Unreadable as error:
            yield Uncompared(path_of(b""), str(error))

    def _prune(self, wanted: set[str]) -> None:
        """Deletes the indexes of volumes that are gone."""
        with suppress(OSError):
            for path in self._cache.glob(f"*{_SUFFIX}") if self._cache else ():
                if path.name not in wanted:
                    block_index.remove(path)


def _opens(volume: _Volume) -> bool:
    return bool(volume.info.uuid and volume.runs and volume.info.is_understood())


def is_closed(volume: VolumeInfo) -> bool:
    """Whether it is of a known kind, but its files cannot be read, as with LUKS or BitLocker."""
    return not (volume.is_understood() or volume.kind.startswith(_WITHOUT_HEADER))


def _header(volume: _Volume) -> tuple[str, bytes]:
    """A volume's kind and UUID, without the reason why it cannot be read, which may change."""
    return volume.info.kind.partition(" that ")[0], volume.info.uuid


def _matched(
    before: list[_Volume], after: list[_Volume]
) -> Iterator[tuple[_Volume | None, _Volume | None]]:
    """The file systems that open, each with its other version if it has one.

    A copy has the same UUID, so the place decides first, and a move counts only within its disks.
    """
    olds, news = ({it.number: it for it in side if _opens(it)} for side in (before, after))
    tests: list[Callable[[_Volume, _Volume], object]] = [
        lambda old, new: old.runs[0][2] == new.runs[0][2],
        lambda old, new: old.info.start < 0 and old.info.name == new.info.name,
        lambda old, new: old.disks & new.disks,
    ]
    for test in tests:
        for old in list(olds.values()):
            twins = (it for it in news.values() if it.info.uuid == old.info.uuid)
            if new := next((it for it in twins if test(old, it)), None):
                yield olds.pop(old.number), news.pop(new.number)
    yield from ((it, None) for it in olds.values())
    yield from ((None, it) for it in news.values())


def _path_mapper(*volumes: _Volume) -> Callable[[bytes], bytes]:
    """Maps a path in a volume to the guest's path, by the first version whose mounts show it."""
    ways = [it.tree.mounted_paths(it.number) for it in volumes]
    folder = memoized(lambda: volumes[0].tree.folder_of(volumes[0].number))

    def path_of(inner: bytes) -> bytes:
        for way in ways:
            if path := way(inner):
                return path
        return folder() + inner

    return path_of
