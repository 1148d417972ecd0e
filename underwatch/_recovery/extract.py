"""Copies the originals of an incident's files out of the restore points, into the vault."""

import errno
import shutil
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from underwatch._detectors import fresh_versions
from underwatch._detectors.findings import DAMAGE, SETTLED_AFTER
from underwatch._detectors.versions import Versions, entry_of, version_of
from underwatch._disk.diff import stamp
from underwatch._disk.reader.client import Unreadable
from underwatch._disk.tree import PLACEHOLDER, FileTree
from underwatch._proto.findings_pb2 import FileFinding, Version
from underwatch._proto.vault_pb2 import FreshVersion, Original
from underwatch._recovery.affected import Affected, AffectedFile, began
from underwatch._recovery.doubts import Doubt
from underwatch._recovery.metadata import Metadata
from underwatch._text import defused_lines
from underwatch._vault.incidents import IncidentStore

Progress = Callable[[int, int], None]

_CHECKPOINT_SECONDS = 5
_RESERVE = 16 << 20
# The attacker chooses the size, and padding costs it nothing.
_PROGRAMS = 256 << 20
_NO_COPY = "no restore point has it as it was, and no copy was taken from the guest's memory"
_STATUS = ("mode", "uid", "gid", "mtime", "atime", "inode")


class Extraction:
    """One pass over an incident. A repeat adds what is new, and tries the losses again.

    `newest` is the last point that was compared. A file that has no finding is undamaged there.
    """

    def __init__(self, store: IncidentStore, versions: Versions, newest: str) -> None:
        self._store, self._versions, self._newest = store, versions, newest
        self._incident = store.incident
        self._metadata = Metadata(store.incident)
        # Changed in place, since a message frees no replaced field until all of it goes.
        self._kept = {original.path: original for original in store.incident.originals}
        self._losses = {it.path: it.reason for it in store.incident.losses}
        self._leftovers = set(store.incident.leftovers)
        self._paths_of_calls: dict[bytes, bytes] = {}
        self._saved = time.monotonic()
        self._is_short_of_room = False

    def run(self, affected: Affected, progress: Progress) -> None:
        """Copies the originals, and saves the incident."""
        incident = self._incident
        self._leftovers |= affected.leftovers
        files = sorted(affected.files.values(), key=_place)
        self._paths_of_calls = {it.call.path: it.path for it in files if it.call}
        for done, file in enumerate(files):
            progress(done, len(files))
            try:
                self._extract(file, affected.ciphertext_size(file))
            except Unreadable as error:
                if not file.call or file.call.existed or file.finding:
                    self._losses[file.path] = str(error)
        self._keep_programs()
        for path in self._leftovers & self._losses.keys():
            # Polling may have missed the rename that gave a file this longer name.
            if any(path[:end] in self._kept for end in range(path.rfind(b"/") + 2, len(path))):
                del self._losses[path]
        del incident.losses[:], incident.leftovers[:]
        for path in sorted(self._losses.keys() - self._kept.keys()):
            incident.losses.add(path=path, reason=defused_lines(self._losses[path]))
        incident.leftovers.extend(
            it for it in sorted(self._leftovers) if it not in self._kept and it not in self._losses
        )
        incident.other_deletions = max(incident.other_deletions, affected.other_deletions)
        # What may work another time must not be given up, or the points would go.
        incident.extracted = not (self._is_short_of_room or self._versions.has_failed)
        self._save()

    def _extract(self, file: AffectedFile, ciphertext_size: int) -> None:
        finding, doubt = file.finding or FileFinding(), file.doubt
        if kept := self._kept.get(file.path):
            if kept.doubt in ("", Doubt.UNDAMAGED) and finding.state in DAMAGE:
                # A fresh version has the edit that the points lack.
                kept.doubt = (kept.as_of and doubt) or ""
            return
        if self._metadata.has_removed(file.path):
            return
        if finding.is_tree:
            return self._keep_tree(finding, doubt)
        is_new = bool(file.finding) and not finding.HasField("original")
        version = finding.original if finding.HasField("original") else None
        if version and self._was_only_renamed_ciphertext(finding):
            version = None
        elif not version:
            try:
                version = self._undamaged(file)
            except Unreadable:
                if not self._last_good(file, None, ciphertext_size).version:
                    raise
            if version and not (file.call and (file.call.existed or not is_new)):
                # It is whole beside its ciphertext, or the family has made it.
                self._leftovers.update([file.path] if file.call else [])
                return
            if version and not file.finding and (earlier := self._before_family(file, version)):
                version, doubt = earlier, Doubt.UNDAMAGED
        self._losses.pop(file.path, None)
        if version and finding.state not in DAMAGE and self._is_kept_as_earlier(file, version):
            return self._leftovers.add(file.path)
        stored = None if version and version.fresh else version
        last = self._last_good(file, stored, ciphertext_size)
        if any(it.mtime != finding.present.mtime for it in last.passed):
            doubt = Doubt.OUTDATED
        elif last.version and (doubt is not Doubt.OUTDATED or last.has(finding)):
            other = None if doubt is Doubt.OUTDATED else doubt
            doubt = Doubt.PARTLY_OUTDATED if last.is_mixed else other
        if last.version and last.version.fresh:
            original = Original(doubt=doubt, **{it: getattr(last.version, it) for it in _STATUS})
            self._keep(file, original, self._versions.chunks(last.version), stored)
        elif in_point := last.version or stored:
            self._keep_version(file, in_point, doubt)
        elif not file.call or file.call.existed:
            self._losses[file.path] = _NO_COPY
        elif is_new:
            self._leftovers.add(file.path)

    def _is_kept_as_earlier(self, file: AffectedFile, version: Version) -> bool:
        """Whether it is a file that the family has renamed, and is kept under its earlier name."""
        earlier = file.call and self._kept.get(self._paths_of_calls.get(file.call.moved_from, b""))
        return bool(earlier and earlier.inode == version.inode)

    def _was_only_renamed_ciphertext(self, finding: FileFinding) -> bool:
        """A point can first meet a new file when it has been encrypted, and not yet renamed."""
        is_renamed = finding.state == FileFinding.STATE_UNSETTLED and finding.replacement
        if not is_renamed or finding.is_doubtful or finding.original.fresh:
            return False
        if self._versions.describe(finding.path, finding.original) != "ciphertext":
            return False
        points = list(self._versions.points)
        earlier = points[: points.index(finding.original.point)][-1:]
        before = (self._versions.find(it, finding.path) for it in earlier)
        return any(not it or it.mtime != finding.original.mtime or not it.size for it in before)

    def _undamaged(self, file: AffectedFile) -> Version | None:
        """What the newest point has at a path, if the damage has not reached it."""
        tree = self._versions.tree(self._newest)
        if file.call and self._incident.case.mounts:
            entry = self._family_tree(self._newest).find(file.call.path)
        else:
            entry = tree.find(file.path)
        if not entry or entry is PLACEHOLDER:
            return None
        version = version_of(self._versions.points[self._newest], entry)
        is_new = file.finding and stat.S_ISREG(entry.mode)
        return (
            None if is_new and self._versions.describe(file.path, version) != "plain" else version
        )

    def _family_tree(self, point: str) -> FileTree:
        reader, outer = self._versions.tree(point).reader, self._versions.points[point].mounts
        return FileTree(0, reader, self._incident.case.mounts, outer)

    def _before_family(self, file: AffectedFile, newest: Version) -> Version | None:
        """A slow family's first changes that could not be judged have been forgotten by now."""
        start = began(self._incident)
        before = [it for it in self._versions.points.values() if it.clock <= start]
        if not before or self._versions.points[self._newest].clock - start < SETTLED_AFTER:
            return None
        with suppress(Unreadable):
            if (old := self._versions.find(before[-1].id, file.path)) and stat.S_ISREG(old.mode):
                return old if stamp(entry_of(old)) != stamp(entry_of(newest)) else None
        return None

    def _keep_tree(self, finding: FileFinding, doubt: Doubt | None) -> None:
        """A volume may be of any size, so its files stay in their point."""
        if not any(it.path == finding.path for it in self._incident.trees):
            facts = {"point": finding.original.point, "reason": defused_lines(finding.reason)}
            self._incident.trees.add(path=finding.path, doubt=doubt, **facts)

    def _last_good(
        self, file: AffectedFile, stored: Version | None, ciphertext_size: int
    ) -> fresh_versions.LastGood:
        """What the family wrote is no original, even if it cannot be told from an edit."""
        if stored and not stat.S_ISREG(stored.mode):
            return fresh_versions.LastGood(None, [])
        written_at = file.call.written_at if file.call else 0
        family_began = self._incident.case.began

        def is_wanted(it: FreshVersion) -> bool:
            return not (0 < written_at < it.time or (it.is_suspect and 0 < family_began < it.time))

        paths = {file.path, file.finding.path if file.finding else file.path}
        return fresh_versions.last_good(self._versions, paths, stored, is_wanted, ciphertext_size)

    def _keep_version(self, file: AffectedFile, version: Version, doubt: Doubt | None) -> None:
        tree, entry = self._versions.tree(version.point), entry_of(version)
        point = self._versions.points[version.point]
        if stat.S_ISDIR(entry.mode):
            return self._metadata.add_folder(file.path, file.how, tree)
        if stat.S_IFMT(entry.mode) not in (stat.S_IFREG, stat.S_IFLNK):
            return
        if entry.size > tree.reader.volumes()[entry.volume].size:
            raise Unreadable("it is a sparse file larger than its file system: take it with --at")
        if file.call and file.call.size and not entry.size:
            raise Unreadable("its data had not reached the disk")
        if stat.S_ISREG(entry.mode) and self._may_be_unwritten(file.path, version):
            doubt = Doubt.UNWRITTEN
        elif not doubt and file.finding and self._may_be_cut_short(file.finding):
            doubt = Doubt.CUT_SHORT
        elif stat.S_ISREG(entry.mode) and not doubt:
            is_sure = self._versions.neighbours.confirm(point, (file.finding or file).path, entry)
            doubt = None if is_sure else Doubt.UNCONFIRMED
        original = Original(as_of=point.time, **{it: getattr(entry, it) for it in _STATUS})
        original.doubt = doubt or point.doubt
        self._keep(file, original, self._versions.chunks(version), version)

    def _may_be_cut_short(self, finding: FileFinding) -> bool:
        point = finding.original.point
        return finding.may_be_cut_short and not self._versions.was_clean(point, finding.path)

    def _may_be_unwritten(self, path: bytes, version: Version) -> bool:
        """A guest's first points have no earlier version to show a file's padding up."""
        is_late = self._versions.points[version.point].clock > SETTLED_AFTER
        if is_late or self._versions.had_clean_pages(version.point, path):
            return False
        ends_in_nul = version.size and self._versions.read(version, version.size - 1, 1) == b"\0"
        return bool(ends_in_nul) and self._versions.describe(path, version) == "unwritten"

    def _keep(
        self,
        file: AffectedFile,
        original: Original,
        chunks: Iterator[bytes | bytearray],
        stored: Version | None,
    ) -> None:
        original.path, original.how = file.path, file.how
        try:
            self._store.add_original(original, self._within_room(chunks))
        except OSError as error:
            self._is_short_of_room = True
            self._losses[original.path] = f"the vault could not take it ({error.strerror})"
            return
        with suppress(Unreadable):
            tree = self._versions.tree(stored.point if stored else self._newest)
            self._metadata.add(original, tree, entry_of(stored) if stored else None)
        self._kept[file.path] = kept = self._incident.originals.add()
        kept.CopyFrom(original)
        if time.monotonic() - self._saved > _CHECKPOINT_SECONDS:
            self._incident.extracted = False
            self._save()

    def _within_room(self, chunks: Iterator[bytes | bytearray]) -> Iterator[bytes | bytearray]:
        """Leaves room for the index, without which the rest would be of no use."""
        for chunk in chunks:
            if shutil.disk_usage(self._store.folder).free < _RESERVE + len(chunk):
                raise OSError(errno.ENOSPC, "its disk is full")
            yield chunk

    def _save(self) -> None:
        self._incident.originals.sort(key=lambda it: it.path)
        self._store.save()
        self._saved = time.monotonic()

    def _keep_programs(self) -> None:
        """Those that the engine did not find whole in the guest's memory."""
        case = self._incident.case
        programs = [it for it in case.processes if it.executable]
        done = {it.executable for it in programs if self._store.has_artifact(f"program-{it.pid}")}
        for point in dict.fromkeys([self._newest, self._incident.point]):
            for process in (it for it in programs if it.executable not in done):
                with suppress(Unreadable, OSError):
                    tree = self._family_tree(point)
                    entry = tree.find(process.executable.removesuffix(b" (deleted)"))
                    if entry and entry.size:
                        if stat.S_ISREG(entry.mode) and entry.size <= self._room_for_programs():
                            chunks = self._within_room(tree.reader.chunks(entry))
                            self._store.add_artifact(f"program-{process.pid}", chunks)
                        done.add(process.executable)

    def _room_for_programs(self) -> int:
        artifacts = self._incident.artifacts
        return _PROGRAMS - sum(it.size for it in artifacts if it.name.startswith("program-"))


def _place(file: AffectedFile) -> tuple[bool, str, int]:
    """In this order each point is opened once, and its disk is read roughly in one direction.

    The targets of renames come last, since one may be kept already under its earlier name.
    """
    original = (file.finding or FileFinding()).original
    return bool(file.call and file.call.moved_from), original.point, original.inode
