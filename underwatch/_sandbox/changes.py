"""Collects the files that a run changed, by comparing its disks from outside the guest."""

import hashlib
import re
import stat
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from underwatch import _core
from underwatch._disk import exports
from underwatch._disk.diff import TreeDiff
from underwatch._disk.reader.client import DiskReader, Entry, Unreadable
from underwatch._disk.tree import MAX_PATH
from underwatch._report import content
from underwatch._report.evidence import Evidence, State
from underwatch._sandbox.overlays import OverlayDisk
from underwatch._text import escaped

MAX_DIFFERENCES = 20_000
MAX_FILE_BYTES = 64 << 20
_MAX_READ_BYTES = 512 << 20
_SMALL = 16 << 10
"""Such a file is read even when larger ones have used up the room."""
# Most of a system's files lie below these, and listing them all would take longer than most runs.
_LARGE_FOLDERS = re.compile(
    rb"/(usr/(share|include|src|lib\w*/(?!systemd|udev)[^/]+)|var/lib/(dpkg|rpm|apt))/[^/]+"
)

Mounts = Mapping[bytes, str]
"""For each mount point, the name of a disk or the UUID of a file system, in hexadecimal."""


def compare(
    disks: Sequence[tuple[OverlayDisk, OverlayDisk]],
    mounts: Mounts,
    folder: Path,
    evidence: Evidence,
) -> None:
    """Adds the differences and the new contents to `evidence`."""
    with ExitStack() as cleanup:
        old, new = (
            cleanup.enter_context(exports.reading({disk.name: disk.node() for disk in side}))
            for side in zip(*disks, strict=True)
        )
        pool = cleanup.enter_context(ThreadPoolExecutor(1))
        collector = _Collector(old, new, pool, folder, evidence)
        for point, volume in mounts.items():
            collector.collect(point, volume)


def _root(reader: DiskReader, volume: str) -> Entry | None:
    found = (it for it in reader.volumes() if volume in (it.name, it.uuid.hex()))
    # Btrfs opens at its top level, and nothing here says which subvolume is mounted.
    found = (it for it in found if it.kind != "Btrfs")
    return next((reader.root(it.uuid) for it in found), None)


def _regular(entry: Entry | None) -> Entry | None:
    return entry if entry and stat.S_ISREG(entry.mode) else None


class _Collector:
    def __init__(
        self,
        old: DiskReader,
        new: DiskReader,
        pool: ThreadPoolExecutor,
        folder: Path,
        evidence: Evidence,
    ) -> None:
        self._old, self._new, self._pool = old, new, pool
        self._folder, self._evidence = folder, evidence
        self._room = {old: _MAX_READ_BYTES, new: _MAX_READ_BYTES}
        self._too_large: list[str] = []

    def collect(self, point: bytes, volume: str) -> None:
        caveats, doubts = self._evidence.caveats, self._evidence.doubts
        differences = self._evidence.differences
        try:
            pending = self._pool.submit(_root, self._old, volume)
            new_root, old_root = _root(self._new, volume), pending.result()
        except Unreadable:
            new_root = old_root = None
        if not (old_root and new_root):
            doubts.append(
                f"The file system at {escaped(point)} is damaged or is neither ext4 nor XFS, so "
                "what is said of its files rests on the trace alone."
            )
            return
        diff = TreeDiff(self._old, self._new)
        files = []
        for path, old, new in diff.walk(point, old_root, new_root, _LARGE_FOLDERS.match):
            if len(differences) >= MAX_DIFFERENCES:
                doubts.append(f"Only {MAX_DIFFERENCES:,} changed files were read from the disk.")
                break
            before = self._pool.submit(self._state, self._old, old, None)
            after = self._state(self._new, new, path)
            differences[escaped(path)] = before.result(), after
            files.append((path, _regular(old), _regular(new)))
        self._judge(files)
        for paths, what in (
            ([escaped(path[:200]) for path in diff.unreadable], "Could not be read from the disk"),
            (self._too_large, "Too large to be saved or hashed"),
        ):
            if paths:
                caveats.append(f"{what}: {', '.join(paths[:3])}{' and more' * (len(paths) > 3)}.")
                paths.clear()

    def _judge(self, files: Sequence[tuple[bytes, Entry | None, Entry | None]]) -> None:
        """Notes what became of each file that was there before."""

        def read(index: int, is_new: bool, offset: int, length: int) -> bytearray | None:
            _, old, new = files[index]
            reader, entry = (self._new, new) if is_new else (self._old, old)
            try:
                return reader.read(entry, offset, length) if entry else None
            except Unreadable:
                return None

        def known(entry: Entry | None) -> tuple[int, int] | None:
            return (entry.size, entry.inode) if entry else None

        changes = [(path, known(old), known(new), None, True) for path, old, new in files]
        differences = self._evidence.differences
        for (path, old, _), judged in zip(files, _core.judge(changes, read), strict=True):
            outcome, _, _, is_doubtful = judged
            before, after = differences[escaped(path)]
            # A restore point can hold such a version by accident. These disks were flushed.
            if outcome == "unwritten":
                is_blank = after is not None and after.entropy == 0
                outcome, is_doubtful = ("wiped", False) if is_blank else ("edited", True)
            if old and before and outcome != "unreadable":
                before = replace(before, outcome=outcome, is_doubtful=is_doubtful)
                differences[escaped(path)] = before, after

    def _state(
        self, reader: DiskReader, entry: Entry | None, keep_as: bytes | None
    ) -> State | None:
        if not entry:
            return None
        mode, size = stat.S_IMODE(entry.mode), entry.size
        try:
            if stat.S_ISLNK(entry.mode):
                target = bytes(reader.read(entry, 0, MAX_PATH))
                return State("link", mode, size, fingerprint=target, target=escaped(target))
            if not stat.S_ISREG(entry.mode):
                is_folder = stat.S_ISDIR(entry.mode)
                return State("folder" if is_folder else "other", mode, 0, fingerprint=b"")
            is_whole = size <= max(_SMALL, min(MAX_FILE_BYTES, self._room[reader]))
            head = content.ENTROPY_BYTES if self._room[reader] > 0 else 4096
            data = b"".join(reader.chunks(entry)) if is_whole else reader.read(entry, 0, head)
        except Unreadable:
            return State("file" if stat.S_ISREG(entry.mode) else "link", mode, size)
        self._room[reader] -= len(data)
        if keep_as and is_whole:
            kept = self._folder / f"content-{len(self._evidence.differences)}"
            kept.write_bytes(data)
            self._evidence.contents[escaped(keep_as)] = kept
        elif keep_as and not self._has_whole_copy(escaped(keep_as), size):
            # What was copied while it grew is only its beginning.
            self._evidence.contents.pop(escaped(keep_as), None)
            self._too_large.append(escaped(keep_as))
        fingerprint = hashlib.sha256(data).digest() if is_whole else None
        return State("file", mode, size, content.entropy(data), fingerprint)

    def _has_whole_copy(self, path: str, size: int) -> bool:
        copy = self._evidence.contents.get(path)
        return bool(copy and copy.stat().st_size == size)
