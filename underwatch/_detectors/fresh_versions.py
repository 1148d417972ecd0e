"""Finds a file's last good version among those that were copied from the guest's memory."""

import stat
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

from underwatch import _core
from underwatch._detectors.findings import Change, FindingTable
from underwatch._detectors.versions import Data, Versions
from underwatch._disk.reader.client import Unreadable
from underwatch._proto.findings_pb2 import FileFinding, Version
from underwatch._proto.vault_pb2 import FreshVersion
from underwatch._vault.fresh import FreshRow

_PAGE, _LINE = 4096, 64
_STATUS = ("inode", "mode", "uid", "gid", "size", "mtime", "atime", "ctime")
# The page cache holds only what the file held, so NULs there are no padding.
_HARMLESS = ("same", "edited", "converted", "unwritten")


class LastGood(NamedTuple):
    """`version` is None if no fresh one is good. `passed` are later ones that may be edits."""

    version: Version | None
    passed: list[FreshVersion]
    is_mixed: bool = False
    """Whether parts of it come from a point, and may have been edited since."""
    mtimes: frozenset[int] = frozenset()
    """Those of the versions that were found."""

    def has(self, finding: FileFinding) -> bool:
        """Whether it has the edit of which a point showed only the stamp."""
        is_later = self.version is not None and self.version.mtime >= finding.first_mtime
        return is_later or finding.first_mtime in self.mtimes


def last_good(
    versions: Versions,
    paths: Collection[bytes],
    stored: Version | None,
    is_wanted: Callable[[FreshVersion], bool] = lambda _: True,
    ciphertext_size: int = 0,
) -> LastGood:
    """Judges each version of a file against the last good one, from a point's version on.

    A file that became much shorter may have been edited, or damaged. The size of the ciphertext
    that has since taken its place tells which version that was made from.
    """
    rows = sorted((row for it in paths for row in versions.fresh.of(it)), key=lambda it: it.id)
    rows, passed = _since(versions, rows if stored else _without_header(versions, rows), stored)
    good, beneath, is_mixed, edited = stored, stored, False, set[int]()
    for row in (it for it in rows if is_wanted(it.status)):
        version = _version(row)
        is_whole = sum(it.length for it in row.status.runs) >= version.size
        if beneath and beneath.inode == version.inode and not is_whole:
            version.beneath.CopyFrom(beneath)
        is_source = good and version.size <= ciphertext_size < min(good.size, 2 * version.size)
        is_good = None
        if row.status.is_copied and (is_whole or version.HasField("beneath")):
            is_good = _is_good(versions, row.status, None if is_source else good, version)
        elif not row.status.is_suspect and (written := _in_a_point(versions, row)):
            version, is_whole = written, True
            is_good = _is_good(versions, row.status, None if is_source else good, version)
        if is_good:
            pages = _pages(row.status)
            has_gap = bool(passed) or not edited <= pages or version.size < version.beneath.size
            is_mixed = not is_whole and (
                is_mixed or has_gap or _is_rewritten(versions, row.status, version)
            )
            good, passed, edited = version, [], pages
            beneath = beneath if version.fresh else version
        elif is_good is None and not row.status.is_suspect:
            passed.append(row.status)
    mtimes = frozenset(it.status.mtime for it in rows)
    return LastGood(None if good is stored else good, passed, is_mixed, mtimes)


def _version(row: FreshRow) -> Version:
    return Version(fresh=row.id, **{it: getattr(row.status, it) for it in _STATUS})


def _without_header(versions: Versions, rows: list[FreshRow]) -> list[FreshRow]:
    """A new file can rest with only the header of its ciphertext, as while gpg derives a key."""
    if len(rows) > 1 and rows[1].status.is_suspect:
        first, second = _version(rows[0]), _version(rows[1])
        if first.size <= min(_PAGE, second.size // 2):
            header = versions.read(first, 0, first.size)
            return rows[1:] if header == versions.read(second, 0, first.size) else rows
    return rows


def _in_a_point(versions: Versions, row: FreshRow) -> Version | None:
    """A version that got no copy, if the next point that found its pages clean has it."""
    status, later = row.status, (it for it in versions.points.values() if it.clock >= row.clock)
    if point := next((it for it in later if versions.had_clean_pages(it.id, status.path)), None):
        with suppress(Unreadable):
            it = versions.find(point.id, status.path)
            if it and (it.inode, it.ctime, it.size) == (status.inode, status.ctime, status.size):
                return it
    return None


def _pages(status: FreshVersion) -> set[int]:
    """Those that a copy has a part of."""
    ends = ((it.offset, it.offset + it.length - 1) for it in status.runs)
    return {page for first, last in ends for page in range(first // _PAGE, last // _PAGE + 1)}


def _is_rewritten(versions: Versions, status: FreshVersion, version: Version) -> bool:
    """Whether a copy has nothing of the version beneath it where the two overlap.

    The file may then have been emptied and written anew, and what the copy lacks may be holes.
    """
    end = version.beneath.size
    overlaps = [(it.offset, min(it.length, end - it.offset)) for it in status.runs]
    overlaps = [(offset, length) for offset, length in overlaps if length >= _LINE]
    for part in overlaps:
        old, new = (versions.read(it, *part) or b"" for it in (version.beneath, version))
        lines = (slice(at, at + _LINE) for at in range(0, len(new) - _LINE + 1, _LINE))
        if any(new[it] == old[it] and any(new[it]) for it in lines):
            return False
    return bool(overlaps)


def _since(
    versions: Versions, rows: list[FreshRow], stored: Version | None
) -> tuple[list[FreshRow], list[FreshVersion]]:
    """The rows from a point's version on, and the last other one if that may be later too.

    As a rule that version is among them. It is not if the guest was not watched when it was saved.
    """
    if not (rows and stored and (point := versions.points.get(stored.point))):
        return rows, []
    dirty, stamp = versions.dirty(point.id), (stored.inode, stored.ctime)
    is_dirty = None if dirty is None else any(it.status.path in dirty for it in rows)
    stamps = [(it.status.inode, it.status.ctime) for it in rows]
    if stamp in stamps:
        later = rows[stamps.index(stamp) :]
        if later[0].status.is_suspect:
            # The point has the stamp of the damage, and data from any time before.
            return rows, []
        # A stamp can reach the disk before its data. A store to a mapping changes data alone.
        covered = (*stamp, stored.size) if is_dirty is False else None
        return [
            it for it in later if (it.status.inode, it.status.ctime, it.status.size) != covered
        ], []
    written = _written_back_at(versions, rows, point.clock)
    rows = [it for it in rows if it.clock > written]
    start = next((at for at, it in enumerate(rows) if it.clock > point.clock), len(rows))
    # The guest's clock can be set back, so an older row with a later stamp proves nothing.
    while start and rows[start - 1].status.ctime > stored.ctime:
        start -= 1
    return rows[start:], [rows[start - 1].status] if start and is_dirty else []


def _written_back_at(versions: Versions, rows: list[FreshRow], until: int) -> int:
    """The clock of the last point up to `until` at which a file is known to have been clean."""
    paths = {it.status.path for it in rows}
    points = [it for it in versions.points.values() if rows[0].clock <= it.clock <= until]
    clean = (it for it in reversed(points) if all(versions.was_clean(it.id, at) for at in paths))
    return next((it.clock for it in clean), -1)


def _is_good(
    versions: Versions, status: FreshVersion, good: Version | None, new: Version
) -> bool | None:
    """None if that cannot be told."""
    if not good:
        description = versions.describe(status.path, new)
        if description == "unreadable":
            return None
        return description in ("plain", "unwritten") and not status.is_suspect

    def read(_: int, is_new: bool, offset: int, length: int) -> Data:
        return versions.read(new if is_new else good, offset, length)

    change = status.path, (good.size, good.inode), (new.size, new.inode), None, True
    [(outcome, _, _, is_doubtful)] = _core.judge([change], read)
    is_known = outcome == "unwritten" or not (is_doubtful or outcome == "unreadable")
    return outcome in _HARMLESS if is_known else None


def changes(
    versions: Versions, findings: FindingTable, point: str, removed: Collection[bytes]
) -> Iterator[Change]:
    """The files whose data no point has had, and that are no longer as their last good version.

    `removed` are the paths that the point still has, and that the guest's memory shows to be gone.
    """
    rows = versions.fresh.latest()
    last_names = {_file(it.status): it.status.path for it in rows}
    new_names = {it.present.inode: it.path for it in findings if not it.HasField("original")}
    for status in (it.status for it in rows):
        finding = findings.by_path.get(status.path, FileFinding())
        # A name that the attack has lengthened is still the file's own.
        if finding.original.size or not last_names[_file(status)].startswith(status.path):
            continue
        # The point may still have the file that this one had replaced.
        name = new_names.get(status.inode, b"")
        is_renamed = name != status.path and name.startswith(status.path)
        now = finding.present if finding.HasField("present") and not is_renamed else None
        with suppress(Unreadable):
            if now:
                is_changed = now.size != status.size or now.mtime not in (0, status.mtime)
            else:
                is_gone = is_renamed or status.path in removed
                is_changed = is_gone or not versions.find(point, status.path)
            if is_changed or (now and status.is_suspect):
                good = last_good(versions, [status.path], None).version
                if good and stat.S_ISREG(good.mode):
                    yield Change(status.path, good, now)


def _file(status: FreshVersion) -> tuple[bytes, int, int, int]:
    """What a rename leaves alone."""
    return status.mount.path, status.inode, status.size, status.mtime
