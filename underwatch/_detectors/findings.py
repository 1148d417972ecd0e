"""What has become of each changed file's last good version.

A restore point shows a disk as a power cut would leave it. A file's name, its size and its data
reach the disk up to half a minute apart, and so in different points. A file is therefore compared
with its last good version, which is that of the point before unless a finding names an older one.
"""

import heapq
import posixpath
import stat
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import NamedTuple

from underwatch import _core
from underwatch._detectors.evidence import LONGEST_EMPTY, WRITEBACK
from underwatch._detectors.versions import Data, ReadPath, Versions
from underwatch._proto.findings_pb2 import FileFinding, Findings, Present, Range, Version
from underwatch._vault.retention import SECOND

DAMAGE = (FileFinding.STATE_ENCRYPTED, FileFinding.STATE_WIPED)
KEEPS_ORIGINAL = (*DAMAGE, FileFinding.STATE_UNSETTLED, FileFinding.STATE_DELETED)
_STATES = {
    "encrypted": FileFinding.STATE_ENCRYPTED,
    "wiped": FileFinding.STATE_WIPED,
    "deleted": FileFinding.STATE_DELETED,
    "added": FileFinding.STATE_ADDED,
    "unwritten": FileFinding.STATE_UNSETTLED,
    "unreadable": FileFinding.STATE_UNSETTLED,
}
SETTLED_AFTER = 120 * SECOND
"""How long a change is remembered. Linux writes it back within 35 s, and a point follows."""
_DELETED_FOR, _ADDED_FOR = 600 * SECOND, 3600 * SECOND
# A guest chooses how many files it changes, and findings are held in memory.
_MOST_UNDAMAGED, _MOST_DAMAGED, _MOST_RANGES = 50_000, 100_000, 1000
_END = 16
"""If so many last bytes of a file are as they were, an edit did not reach its end."""
_TOO_MANY = "more files were damaged there than can be listed"


_Status = tuple[int, int] | None
_Judged = tuple[bytes, _Status, _Status, Sequence[tuple[int, int]] | None, bool]
_Verdict = tuple[str, str, int | None, bool]
_UNPAIRED: _Verdict = "deleted", "It was deleted, and nothing took its place.", None, False


class Change(NamedTuple):
    """A path that differs from the point before. `written` is None if it is not known where."""

    path: bytes
    old: Version | None
    new: Present | None
    written: Sequence[tuple[int, int]] | None = None


def common_folder(paths: Iterable[bytes]) -> bytes:
    """The deepest folder that holds all these paths."""
    return posixpath.commonpath({posixpath.dirname(it) for it in paths})


def is_in(finding: FileFinding, folders: Container[bytes]) -> bool:
    """Whether it lies right in one of these folders. A volume that is mounted there does not."""
    return not finding.is_tree and posixpath.dirname(finding.path) in folders


def _is_judged(finding: FileFinding) -> bool:
    """Folders, links and nodes have no content to judge."""
    if finding.HasField("original"):
        return stat.S_ISREG(finding.original.mode) and not finding.is_tree
    return finding.HasField("present")


class FindingTable:
    """The findings by path. Copies of a table share them, so a judgement replaces one whole."""

    def __init__(self, findings: Iterable[FileFinding] = ()) -> None:
        self.by_path = {it.path: it for it in findings}
        # A message of its own takes five times the memory of one that is part of another.
        self._made = Findings().files
        self._inherited = (
            findings.held() if isinstance(findings, FindingTable) else len(self.by_path)
        )

    def held(self) -> int:
        """How many findings are in memory. One that was replaced is freed only with the rest."""
        return self._inherited + len(self._made)

    def _copy(self, finding: FileFinding) -> FileFinding:
        copy = self._made.add()
        copy.CopyFrom(finding)
        return copy

    def __iter__(self) -> Iterator[FileFinding]:
        return iter(self.by_path.values())

    def amend(self, finding: FileFinding, **fields: object) -> None:
        """Replaces a finding with one that has other values in these fields."""
        self.by_path[finding.path] = amended = self._copy(finding)
        for name, value in fields.items():
            setattr(amended, name, value)

    def update(
        self, changes: Iterable[Change], versions: Versions, read_new: ReadPath, clock: int
    ) -> int:
        """Judges changes together with what may pair with them. Returns how many are new damage."""
        replaced = Counter(it.replacement for it in self if it.state in KEEPS_ORIGINAL)
        paired = {it.replacement for it in self if _may_be_replaced(it)}
        fresh = {it.path: self._carried(it, versions, it.path in paired, clock) for it in changes}
        for finding in self:
            if finding.replacement in fresh and finding.state in KEEPS_ORIGINAL:
                fresh.setdefault(finding.path, self._copy(finding))
        for path in [it.replacement for it in fresh.values() if it.replacement in self.by_path]:
            fresh.setdefault(path, self._copy(self.by_path[path]))
        judged = [*filter(_is_judged, fresh.values())]
        judged += self._candidates(judged, fresh, replaced)
        # Reading the originals of one point after another opens each point once.
        judged.sort(key=lambda it: it.original.point)

        def read(index: int, is_new: bool, offset: int, length: int) -> Data:
            if is_new:
                return read_new(judged[index].path, offset, length)
            return versions.read(judged[index].original, offset, length)

        verdicts = _core.judge((_for_judge(it, it.path in fresh) for it in judged), read)
        verdicts = _with_guesses_decided(judged, verdicts)
        for finding, (outcome, reason, partner, is_doubtful) in zip(judged, verdicts, strict=True):
            if finding.path in fresh or (partner is not None and finding.HasField("original")):
                finding = fresh.setdefault(finding.path, finding)
                other = None if partner is None else judged[partner]
                _conclude(finding, outcome, reason, other, is_doubtful, clock)
                if finding.state == FileFinding.STATE_HARMLESS:
                    finding.may_be_cut_short = _may_be_cut_short(finding, versions, read_new)
        return self._store(fresh)

    def _carried(
        self, change: Change, versions: Versions, is_paired: bool, clock: int
    ) -> FileFinding:
        """The finding of a changed path, with the version that it is to be compared with."""
        path, old, earlier = change.path, change.old, self.by_path.get(change.path)
        written = change.written
        if earlier and _goes_on(earlier, change, versions, is_paired):
            finding = self._copy(earlier)
            if change.new and _may_be_passing(earlier, clock):
                finding.state = FileFinding.STATE_UNSETTLED
            before = [(it.offset, it.length) for it in earlier.written]
            written = [*before, *written] if before and written is not None else None
        else:
            finding = self._made.add(path=path, original=old, first_clock=clock)
            if earlier and clock - earlier.last_clock < LONGEST_EMPTY:
                finding.may_be_cut_short = earlier.may_be_cut_short
        finding.last_clock = clock
        finding.ClearField("present")
        finding.ClearField("written")
        if change.new:
            finding.present.MergeFrom(change.new)
            finding.present.SetInParent()
        if written is not None and len(ranges := set(written)) < _MOST_RANGES:
            # An empty range stands for no data at all, since no ranges mean that they are unknown.
            finding.written.extend(Range(offset=at, length=n) for at, n in ranges or [(0, 0)])
        return finding

    def _candidates(
        self,
        judged: Sequence[FileFinding],
        fresh: dict[bytes, FileFinding],
        replaced: Counter[bytes],
    ) -> list[FileFinding]:
        """The files of earlier points that may pair with these. An archive replaces many."""
        wanted = {
            FileFinding.STATE_ADDED: any(not it.HasField("present") for it in judged),
            FileFinding.STATE_DELETED: any(not it.HasField("original") for it in judged),
        }
        return [
            self._copy(it)
            for it in self
            if wanted.get(it.state) and it.path not in fresh and replaced[it.path] != 1
            if _is_judged(it)
        ]

    def _store(self, fresh: dict[bytes, FileFinding]) -> int:
        harmless = {
            it.replacement for it in fresh.values() if it.state == FileFinding.STATE_HARMLESS
        }
        harmless -= {it.replacement for it in fresh.values() if it.state in KEEPS_ORIGINAL}
        damaged = 0
        for path, finding in fresh.items():
            earlier = self.by_path.pop(path, None)
            if finding.state == FileFinding.STATE_ADDED and path in harmless:
                finding.state = FileFinding.STATE_HARMLESS
            elif finding.HasField("original") and not (_is_judged(finding) or finding.is_tree):
                finding.state = FileFinding.STATE_DELETED
            if finding.HasField("original") or finding.HasField("present"):
                self.by_path[path] = finding
                damaged += finding.state in DAMAGE and not (earlier and earlier.state in DAMAGE)
        self._bound()
        return damaged

    def _bound(self) -> None:
        undamaged = [it for it in self if it.state not in DAMAGE]
        if (surplus := len(undamaged) - _MOST_UNDAMAGED) > 0:
            needed = {it.replacement for it in self if it.state in DAMAGE}
            spare = [it for it in undamaged if it.path not in needed]
            surplus -= len(undamaged) - len(spare)
            for it in heapq.nsmallest(surplus, spare, lambda it: (bool(it.state), it.last_clock)):
                del self.by_path[it.path]
        damaged = [it for it in self if it.state in DAMAGE and not it.is_tree]
        if len(damaged) > _MOST_DAMAGED:
            # The earlier half stay, since their originals may be in other points than the rest's.
            late = sorted(damaged, key=lambda it: it.first_clock)[_MOST_DAMAGED // 2 :]
            for it in late:
                self.by_path.pop(it.path, None)
                self.by_path.pop(it.replacement, None)
            folder, first = common_folder(it.path for it in late), late[0]
            [(state, _)] = Counter(it.state for it in late).most_common(1)
            self.add_tree(folder, first.original.point, state, _TOO_MANY, first.first_clock)

    def add_tree(
        self, path: bytes, point: str, state: FileFinding.State, reason: str, clock: int
    ) -> None:
        """Notes damage to all that a point has at and below a path, unless it is known already."""
        earlier = self.by_path.get(path, FileFinding())
        if not earlier.is_tree or (state in DAMAGE and earlier.state not in DAMAGE):
            point = earlier.original.point if earlier.is_tree else point
            self.by_path[path] = FileFinding(
                path=path,
                state=state,
                reason=reason,
                original=Version(point=point, mode=stat.S_IFDIR),
                first_clock=clock,
                last_clock=clock,
                is_doubtful=state not in DAMAGE,
                is_tree=True,
            )

    def expire(self, clock: int, damage_age: int, only_doubtful: bool = False) -> None:
        """Forgets what is too old, unless an incident has it or it replaces a damaged file."""
        needed = {it.replacement for it in self if it.state in DAMAGE}
        for finding in list(self):
            if finding.state in DAMAGE and not finding.is_excused:
                age = damage_age
            elif finding.state == FileFinding.STATE_ADDED:
                age = _ADDED_FOR
            else:
                age = _DELETED_FOR if finding.state == FileFinding.STATE_DELETED else SETTLED_AFTER
            is_due = clock - finding.first_clock > age and (
                not only_doubtful or (finding.is_doubtful and finding.state not in DAMAGE)
            )
            if is_due and not finding.incident and finding.path not in needed:
                del self.by_path[finding.path]


def _with_guesses_decided(
    judged: Sequence[FileFinding], verdicts: list[_Verdict]
) -> list[_Verdict]:
    """Keeps a guessed ciphertext only if most of its files went while it was being written.

    A server cleans one folder and writes an encrypted backup in another, and by chance their sizes
    fit. An attack does both at once, though either can reach the disk before the other.
    """
    guessed = defaultdict[int, list[int]](list)
    for index, (outcome, _, partner, is_doubtful) in enumerate(verdicts):
        if outcome == "encrypted" and is_doubtful and partner is not None:
            guessed[partner].append(index)
    decided = list(verdicts)
    for partner, indexes in guessed.items():
        new, files = judged[partner], [judged[it] for it in indexes]
        start, end = new.first_clock - WRITEBACK, new.last_clock + WRITEBACK
        meanwhile = sum(it.original.size for it in files if start <= it.last_clock <= end)
        is_related = 2 * meanwhile > sum(it.original.size for it in files)
        for index in indexes:
            outcome, reason, _, _ = verdicts[index]
            decided[index] = (outcome, reason, partner, False) if is_related else _UNPAIRED
    return decided


def _may_be_replaced(finding: FileFinding) -> bool:
    """A file that was edited and moved has a good version of its own under its new name."""
    is_suffixed = finding.replacement.startswith(finding.path)
    return finding.state in DAMAGE or (
        finding.state in KEEPS_ORIGINAL and (is_suffixed or finding.is_doubtful)
    )


def _may_be_passing(finding: FileFinding, clock: int) -> bool:
    """A file that is being rewritten looks wiped at first, so what it holds soon after decides."""
    is_recent = clock - finding.last_clock < SETTLED_AFTER
    return finding.state == FileFinding.STATE_WIPED and is_recent and not finding.incident


def _may_be_cut_short(finding: FileFinding, versions: Versions, read_new: ReadPath) -> bool:
    """An edit that runs past a file's end can reach the disk before the file's new size does."""
    old, new = finding.original, finding.present
    if not old.size or (old.inode, old.size) != (new.inode, new.size):
        return False
    end = max(0, old.size - _END), min(old.size, _END)
    return finding.may_be_cut_short or versions.read(old, *end) != read_new(finding.path, *end)


def _goes_on(earlier: FileFinding, change: Change, versions: Versions, is_paired: bool) -> bool:
    """Whether the version that a change replaces is no good one, so that its finding stays."""
    if earlier.state in KEEPS_ORIGINAL:
        return _is_judged(earlier) or not change.new
    if earlier.state != FileFinding.STATE_ADDED:
        return False
    if is_paired or not change.old:
        return True
    # A new file's data may not have arrived, and ciphertext may still be growing.
    good = ("plain",) if change.new else ("plain", "ciphertext")
    return versions.describe(change.path, change.old) not in good


def _for_judge(finding: FileFinding, is_fresh: bool) -> _Judged:
    old, new = finding.original, finding.present
    written = sorted((it.offset, it.length) for it in finding.written if it.length)
    return (
        finding.path,
        (old.size, old.inode) if finding.HasField("original") else None,
        (new.size, new.inode) if finding.HasField("present") else None,
        written if finding.written else None,
        is_fresh,
    )


def _conclude(
    finding: FileFinding,
    outcome: str,
    reason: str,
    other: FileFinding | None,
    doubtful: bool,
    clock: int,
) -> None:
    """Turns a verdict into a finding's state. `other` is the file that has its content now."""
    if not finding.HasField("original"):
        finding.state = FileFinding.STATE_ADDED
        return
    now = (finding if finding.HasField("present") else other or finding).present
    _note_lost_edit(finding, now.mtime, outcome == "unwritten", clock)
    is_doubtful = doubtful or outcome == "unreadable"
    # A new mtime, size or suffix reaches the disk before the data that is written in place.
    is_stamped = outcome == "same" and now.mtime not in (0, finding.original.mtime)
    is_moved = other and now.inode == finding.original.inode
    is_changing = other and is_moved and (outcome != "same" or other.path.startswith(finding.path))
    state = _STATES.get(outcome, FileFinding.STATE_HARMLESS)
    if is_doubtful or (state == FileFinding.STATE_HARMLESS and (is_stamped or is_changing)):
        state = FileFinding.STATE_UNSETTLED
    if finding.state in DAMAGE and is_doubtful:
        return
    if state != finding.state:
        finding.incident, finding.is_excused = "", False
    finding.state, finding.reason, finding.is_doubtful = state, reason, is_doubtful
    finding.replacement, finding.last_clock = other.path if other else b"", clock


def _note_lost_edit(finding: FileFinding, mtime: int, is_padded: bool, clock: int) -> None:
    """Two stamps mean two changes, and one stamp means one. Their order is not used."""
    if not finding.first_mtime:
        finding.first_mtime = 0 if mtime == finding.original.mtime else mtime
    elif mtime and finding.state != FileFinding.STATE_ENCRYPTED:
        is_recent = clock - finding.first_clock < SETTLED_AFTER
        if mtime != finding.first_mtime:
            finding.has_lost_edit |= is_recent
        elif not finding.HasField("present"):
            # Data can overtake its stamp, but a new name cannot.
            finding.has_lost_edit = False
    finding.has_lost_edit |= is_padded
