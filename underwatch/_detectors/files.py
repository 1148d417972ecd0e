"""The detector that compares each restore point's files with those of the one before."""

import itertools
import stat
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path

from underwatch._detectors import evidence, windows
from underwatch._detectors.findings import (
    DAMAGE,
    KEEPS_ORIGINAL,
    Change,
    FindingTable,
    common_folder,
)
from underwatch._detectors.page_cache import DirtyFiles, PageCache
from underwatch._detectors.versions import Versions, version_of
from underwatch._disk.reader.client import Entry, Unreadable, is_folder
from underwatch._disk.tree import MAX_PATH
from underwatch._errors import Error, InputError, TooNew
from underwatch._hypervisor.machine import Qmp
from underwatch._proto.findings_pb2 import FileFinding, Findings, Pin, Present
from underwatch._proto.history_pb2 import Point
from underwatch._proto.vault_pb2 import PointCounts
from underwatch._text import defused, escaped
from underwatch._vault import comparison, history, reading, storage
from underwatch._vault.comparison import BrokenVolume, ChangedFile, Uncompared
from underwatch._vault.copies import Cancelled
from underwatch._vault.fresh import FreshStore
from underwatch._vault.history import History
from underwatch._vault.logging import Logger
from underwatch._vault.retention import SECOND

_BATCH = 50_000
_ATTEMPTS = 12
_TIMELINE = 500
_FRESH_FOR = 300 * SECOND
# A reader keeps a base's snapshot in QEMU, where it is in an operator's way.
_BASE_HEAD_START = 10 * SECOND
_PIN_INTERVAL, _MOST_PINS = 600 * SECOND, 100
_NOT_CIPHERTEXT = (
    *(comparison.MISSING, "empty", "swap", "RAID"),
    *("ext4", "XFS", "Btrfs", "NTFS", "FAT", "exFAT", "F2FS", "ReFS", "UFS", "ZFS"),
)
"""A volume that has become one of these was removed, formatted or zeroed, not encrypted."""


def load(guest: Path) -> Findings:
    """What has been found in a guest's points, which is nothing at first."""
    try:
        return storage.load(guest / "findings/index", Findings)
    except FileNotFoundError:
        return Findings()


def suspects(guest: Path) -> list[FileFinding]:
    """The damaged files that are in no incident, since they are too few for an alarm."""
    stored = load(guest)
    found = evidence.unreported(stored.files, *DAMAGE)
    return [it for it in found if evidence.is_confirmed(it, stored.clock) or it.present.size]


class FileDetector:
    """One guest's findings. It serves one thread at a time, and `pinned` is safe at any time.

    `first` is the point to begin with if none has been compared yet.
    """

    def __init__(self, points: History, qmp: Qmp | None, log: Logger, first: str) -> None:
        self._history, self._qmp, self._log = points, qmp, log
        self._folder = points.guest / "findings"
        try:
            stored = load(points.guest)
        except TooNew:
            raise
        except InputError as error:
            log.notice(f"{error}, so earlier damage no longer counts towards an alarm")
            stored = Findings()
        self.point, self.clock = stored.point or first, stored.clock
        """The last point that was compared, and its clock."""
        self.findings, self.timeline = FindingTable(stored.files), list(stored.timeline)
        self._pins, self._failures = list(stored.pins), 0
        self.pinned = self._needed()
        """The points that must not be pruned."""

    def _needed(self) -> frozenset[str]:
        originals = (it.original.point for it in self.findings if it.state)
        return frozenset({self.point, *originals, *(it.point for it in self._pins)})

    def save(self) -> None:
        """Stores the findings. On a full disk they last until the next start, which finds them."""
        head = Findings(point=self.point, clock=self.clock, timeline=self.timeline, pins=self._pins)
        if self.findings.held() > 2 * len(self.findings.by_path):
            self.findings = FindingTable(Findings.FromString(b"".join(self._encoded())).files)
        needed = self._needed()
        self.pinned |= needed
        with suppress(OSError):
            self._folder.mkdir(0o700, exist_ok=True)
            parts = itertools.chain([head.SerializeToString()], self._encoded())
            storage.save_encoded(self._folder / "index", parts)
        self.pinned = needed

    def _encoded(self) -> Iterator[bytes]:
        return storage.encoded_list(Findings, "files", self.findings)

    def _remaining(self) -> Sequence[Point]:
        """The last point that was compared, or what stands for it, and all that came later."""
        points = self._history.index.points
        known = [at for at, it in enumerate(points) if it.id == self.point]
        earlier = [at for at, it in enumerate(points) if it.clock <= self.clock]
        return points[max(known or earlier, default=0) :]

    def compare_next(self, damage_age: int, is_urgent: bool, step: Callable[[], None]) -> bool:
        """Compares one more point, if one can be read. `step` is called often, and may raise."""
        remaining, index = self._remaining(), self._history.index
        if remaining and remaining[0].id != self.point:
            self._advance(remaining[0], 0, 0)
        if len(remaining) < 2:
            return False
        old, new = remaining[:2]
        is_young = not is_urgent and self._history.clock() - new.clock < _BASE_HEAD_START
        if new not in history.readable(index) or (
            is_young and new.id not in history.durable(index)
        ):
            return False
        findings = FindingTable(self.findings)
        findings.expire(new.clock, damage_age, only_doubtful=True)
        try:
            counts = (0, 0) if old.layers == new.layers else self._compare(old, new, findings, step)
        except Cancelled:
            raise
        except (Error, OSError) as error:
            if (failures := self._failures + 1) < _ATTEMPTS:
                self._failures = failures
                return False
            self._give_up(old, new, str(error))
            findings, counts = self.findings, (0, 0)
        findings.expire(new.clock, damage_age)
        self.findings, self._failures = findings, 0
        self._pins = [it for it in self._pins if new.clock - it.clock < damage_age]
        self._advance(new, *counts)
        return True

    def _give_up(self, old: Point, new: Point, why: str) -> None:
        """Damage may have gone unnoticed, so the point from before is kept."""
        if len(self._pins) < _MOST_PINS:
            self._pins.append(Pin(point=old.id, clock=new.clock))
        self._log.notice(f"not all of the restore point {new.id} was searched for damage: {why}")

    def _advance(self, point: Point, changed: int, damaged: int) -> None:
        self.point, self.clock = point.id, point.clock
        counts = PointCounts(point=point.id, time=point.time, changed=changed, damaged=damaged)
        self.timeline.append(counts)
        if len(self.timeline) > _TIMELINE:
            needed = self._needed()
            spare = (it for it in self.timeline if not it.damaged and it.point not in needed)
            self.timeline.remove(next(spare, self.timeline[0]))
        self.save()

    def _compare(
        self, old: Point, new: Point, findings: FindingTable, step: Callable[[], None]
    ) -> tuple[int, int]:
        """Returns how many files have changed, and how many of them are damaged."""
        changed = damaged = 0
        with reading.opened(self._history.guest, self._qmp) as points:
            versions = Versions(points, (old.id, new.id), step)
            differences = comparison.between(
                points, old, new, comparison.cache_of(self._history.guest), step
            )
            tree, changes = versions.tree(old.id), self._files(differences, findings, old, new)
            files = (it for it in changes if not windows.is_own_file(tree, it.path))
            entries: dict[bytes, Entry] = {}
            read = versions.reading(new.id, entries)

            def batch(first: ChangedFile) -> Iterator[Change]:
                nonlocal changed
                entries.clear()
                for it in itertools.chain([first], itertools.islice(files, _BATCH)):
                    changed += not is_folder(it.new or it.old)
                    entries.update([(it.path, it.new)] if it.new else [])
                    yield _change(it, old)

            for first in files:
                damaged += findings.update(batch(first), versions, read, new.clock)
            if versions.has_failed:
                raise Unreadable(next(iter(points.failures), "the reader failed"))
        return changed, damaged

    def _files(
        self,
        differences: Iterable[ChangedFile | BrokenVolume | Uncompared],
        findings: FindingTable,
        old: Point,
        new: Point,
    ) -> Iterator[ChangedFile]:
        """The differences in content, and the removals. Whole trees become findings at once."""
        for it in differences:
            if isinstance(it, ChangedFile):
                is_wanted = _is_file(it.old) or _is_file(it.new) or (it.old and not it.new)
                if is_wanted and len(it.path) <= MAX_PATH:
                    yield it
            elif isinstance(it, BrokenVolume):
                state = (
                    FileFinding.STATE_WIPED
                    if it.now in _NOT_CIPHERTEXT
                    else FileFinding.STATE_ENCRYPTED
                )
                reason = defused(f"the {it.was} volume on {it.name} no longer opens: {it.now}")
                findings.add_tree(it.path or b"/", old.id, state, reason, new.clock)
            elif it.path == b"/":
                self._give_up(old, new, it.reason)
            else:
                findings.add_tree(
                    it.path or b"/", old.id, FileFinding.STATE_UNSETTLED, it.reason, new.clock
                )

    def with_suspects(self, suspects: DirtyFiles, folders: Iterable[bytes]) -> FindingTable:
        """The findings as they would be if these files of the guest's memory were on its disks.

        Files that are gone from their folders count too, and those that are gone from `folders`.
        """
        findings = FindingTable(self.findings)
        with reading.opened(self._history.guest, self._qmp) as points:
            if self.point in (versions := Versions(points, [self.point])).points:
                cache = PageCache(suspects, versions, self.point)
                findings.update(cache.changes(folders), versions, cache.read, self._history.clock())
        return findings

    def prune_fresh_versions(self) -> None:
        """Deletes those that a point has had for a while, unless a finding may need them."""
        with closing(FreshStore(self._history.guest)) as store:
            needed = {it.path for it in self.findings if it.state in KEEPS_ORIGINAL}
            points, dirty = {it.id for it in self._history.index.points}, store.dirty(self.point)
            store.prune(
                self.clock - _FRESH_FOR, lambda it: it in needed or it in (dirty or ()), points
            )

    def claim(self, paths: Iterable[bytes], incident: str) -> None:
        """Notes that an incident has the originals of these paths."""
        found = filter(None, map(self.findings.by_path.get, paths))
        if free := [it for it in found if it.state in KEEPS_ORIGINAL and not it.incident]:
            for finding in free:
                finding.incident = incident
            self.save()

    def release(self, open_incidents: Collection[str]) -> None:
        """Forgets the findings of every other incident."""
        kept = {"", *open_incidents}
        if claimed := [it for it in self.findings if it.incident not in kept]:
            for path in (path for it in claimed for path in (it.path, it.replacement)):
                self.findings.by_path.pop(path, None)
            self.save()

    def unreported(self) -> list[FileFinding]:
        """The encrypted files that are in no incident."""
        return evidence.unreported(self.findings, FileFinding.STATE_ENCRYPTED)

    def is_wiped(self, clock: int) -> bool:
        """Whether enough files are wiped, if the disks stay as they are until this clock."""
        wiped = evidence.unreported(self.findings, FileFinding.STATE_WIPED)
        return evidence.is_enough(it for it in wiped if evidence.is_confirmed(it, clock))

    def awaits_confirmation(self) -> bool:
        """Whether a point of this moment would show that enough files have stayed wiped."""
        return self.is_wiped(self._history.clock())

    def notice_deletions(self) -> None:
        """Pins the point from before a mass deletion, and says so."""
        is_due = not self._pins or self.clock - self._pins[-1].clock > _PIN_INTERVAL
        if not (deleted := evidence.mass_deletion(self.findings)):
            return
        for finding in deleted:
            self.findings.amend(finding, is_excused=True)
        if is_due and len(self._pins) < _MOST_PINS:
            point = min(deleted, key=lambda it: it.last_clock).original.point
            folder = escaped(common_folder(it.path for it in deleted))
            self._pins.append(Pin(point=point, clock=self.clock))
            self._log.notice(
                f"{len(deleted)} files were deleted in {folder}, and the restore point {point} "
                f"from before is kept: `underwatch recover --at {point} --path PATH` has them"
            )
        self.save()


def _is_file(entry: Entry | None) -> bool:
    return bool(entry and stat.S_ISREG(entry.mode))


def _change(file: ChangedFile, old: Point) -> Change:
    """A file that takes the place of a folder or a link is new."""
    version = present = None
    if file.old and (_is_file(file.old) or not _is_file(file.new)):
        version = version_of(old, file.old)
    if file.new and _is_file(file.new):
        present = Present(size=file.new.size, inode=file.new.inode, mtime=file.new.mtime)
    return Change(file.path, version, present, file.written)
