"""Which findings, and which of a family's calls, make up an incident."""

import bisect
import enum
import itertools
import posixpath
import stat
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from underwatch._detectors import evidence
from underwatch._detectors.findings import DAMAGE, SETTLED_AFTER, FindingTable, common_folder
from underwatch._detectors.versions import Versions, version_of
from underwatch._disk.reader.client import Unreadable
from underwatch._proto.findings_pb2 import FileFinding, Present
from underwatch._proto.vault_pb2 import FileChange, Incident
from underwatch._recovery.doubts import Doubt
from underwatch._recovery.files import is_within, parents

_HOW = {FileFinding.STATE_ENCRYPTED: "encrypted", FileFinding.STATE_WIPED: "wiped"}
_SAMPLES = 20


class Reach(enum.Enum):
    """What an incident takes, besides the files that its family was seen to change."""

    NOTHING = enum.auto()
    """Its attack has gone quiet, so new damage must raise an alarm of its own."""
    OWN_FOLDER = enum.auto()
    """The last files of a slow attack, which are too few for another alarm."""
    ALL = enum.auto()


@dataclass(frozen=True, slots=True)
class AffectedFile:
    """A path whose original is wanted. Either of its sources may be missing."""

    path: bytes
    finding: FileFinding | None = None
    call: FileChange | None = None
    doubt: Doubt | None = None

    @property
    def how(self) -> str:
        """What was done to it, in a word."""
        if self.call or not (it := self.finding):
            return self.call.how if self.call else "encrypted"
        if it.state in _HOW or it.HasField("present"):
            return _HOW.get(it.state, "overwritten")
        return "renamed" if it.replacement else "deleted"


@dataclass
class Affected:
    """An incident's files, what its attack left behind, and how many others were deleted."""

    files: dict[bytes, AffectedFile] = field(default_factory=dict)
    leftovers: set[bytes] = field(default_factory=set)
    other_deletions: int = 0
    findings: FindingTable = field(default_factory=FindingTable)
    suffixed_sizes: dict[bytes, int] = field(default_factory=dict)
    """For a file that seems deleted, the size of the one that has its name and the suffix."""

    def renamed(self, rename: Callable[[bytes], bytes]) -> "Affected":
        """The same files under other paths."""
        paths = ((rename(path), it) for path, it in self.files.items())
        files = (it if path == it.path else replace(it, path=path) for path, it in paths)
        leftovers = set(map(rename, self.leftovers))
        return replace(self, files={it.path: it for it in files}, leftovers=leftovers)

    def ciphertext_size(self, file: AffectedFile) -> int:
        """Of what has taken an encrypted file's place, or 0."""
        if file.finding and file.finding.path in self.suffixed_sizes:
            return self.suffixed_sizes[file.finding.path]
        if not file.finding or file.finding.state != FileFinding.STATE_ENCRYPTED:
            return 0
        return self.findings.by_path.get(file.finding.replacement, file.finding).present.size


def select(
    incident: Incident,
    findings: FindingTable,
    calls: Mapping[bytes, FileChange],
    others: Collection[bytes],
    reach: Reach,
    is_ciphertext: Callable[[FileFinding], bool],
    clock: int,
) -> Affected:
    """`others` are the paths that other incidents' families have changed."""
    free = {
        path: it
        for path, it in findings.by_path.items()
        if it.incident in ("", incident.id) and (path in calls or path not in others)
    }
    found = Affected(findings=findings)
    for path, call in calls.items():
        if path in free or path not in findings.by_path:
            found.files[path] = _seen(incident, path, free.get(path), call)
    for it in _alike(list(_certain(incident, free.values(), reach, clock)), findings):
        found.files.setdefault(it.path, AffectedFile(it.path, it))
    suffixed = set(_with_its_suffix(incident, free.values()) if reach is Reach.ALL else ())
    for path in suffixed:
        found.files.setdefault(path, AffectedFile(path, free[path]))
    certain = [it.finding for it in found.files.values() if it.finding]
    is_damaged = {it.path for it in certain if it.state in DAMAGE} | suffixed
    certain = [it for it in certain if it.path in is_damaged or it.path in calls]
    found.leftovers = set(_made(certain, findings))
    damaged = [it for it in certain if it.path in is_damaged and not it.is_tree] or certain
    if damaged and reach is Reach.ALL:
        since = min(incident.clock, *(it.first_clock for it in damaged))
        recent = [it for it in free.values() if it.last_clock >= since]
        _add_uncertain(
            found, findings, [it for it in recent if it.path not in found.files], damaged
        )
        _add_new_files(found, findings, recent, damaged, is_ciphertext)
        _add_mass_wiping(found, recent, clock)
    _mark_lost_edits(found, damaged)
    return found


def add_rest_of_folders(
    found: Affected, incident: Incident, versions: Versions, point: str
) -> None:
    """Adds the other files of the folders that an attack was at work in when its guest went off.

    No point shows what it did last, and polling may have missed some of that.
    """
    findings, since = found.findings, began(incident)
    suspects = (it for it in versions.fresh.latest() if it.status.is_suspect and it.clock >= since)
    stamped = (it for it in findings if it.state == FileFinding.STATE_UNSETTLED)
    reached = [it.path for it in found.files.values() if it.call]
    if reached := [it for it in reached if it.startswith(b"/")]:
        top = common_folder(reached)
        others = [*(it.status.path for it in suspects), *(it.path for it in stamped)]
        reached += [it for it in others if is_within(it, top)]
    for folder in set(map(posixpath.dirname, reached)):
        with suppress(Unreadable):
            for name, entry in versions.tree(point).listing(folder).items():
                path = posixpath.join(folder, name)
                finding = findings.by_path.get(path, FileFinding())
                if finding.state == FileFinding.STATE_HARMLESS:
                    version = version_of(versions.points[point], entry)
                    finding = FileFinding(
                        path=path, original=version, present=Present(size=entry.size)
                    )
                if stat.S_ISREG(finding.original.mode) and finding.incident in ("", incident.id):
                    found.files.setdefault(path, AffectedFile(path, finding, None, Doubt.CUT_OFF))


def _made(replaced: Iterable[FileFinding], findings: FindingTable) -> Iterator[bytes]:
    """The new files that have taken the place of these. A sound copy is not the attack's."""
    for old in replaced:
        new = findings.by_path.get(old.replacement)
        if new and not new.HasField("original"):
            is_copy = old.state not in DAMAGE and new.present.inode != old.original.inode
            yield from () if is_copy else [new.path]


def began(incident: Incident) -> int:
    """When an incident's family was first seen to change a file, on the vault's clock."""
    return incident.clock - max(0, incident.time - (incident.case.began or incident.time))


def _seen(
    incident: Incident, path: bytes, it: FileFinding | None, call: FileChange
) -> AffectedFile:
    """A change that looks like an edit is the family's only if it came after the family began."""
    if it and it.state == FileFinding.STATE_HARMLESS and it.HasField("present"):
        if it.last_clock < began(incident) or not it.HasField("original"):
            return AffectedFile(path, None, call)
        return AffectedFile(path, it, call, Doubt.UNDAMAGED)
    return AffectedFile(path, it, call)


def _certain(
    incident: Incident, free: Iterable[FileFinding], reach: Reach, clock: int
) -> Iterator[FileFinding]:
    state = FileFinding.STATE_WIPED if incident.kind == "wiped" else FileFinding.STATE_ENCRYPTED
    paths = [it.path for it in incident.originals] if reach is Reach.OWN_FOLDER else []
    folder = common_folder(paths) if paths else None
    for it in free:
        is_near = reach is Reach.ALL or (folder and is_within(it.path, folder))
        # An allow rule spares a folder the alarm, but not the recovery from another's attack.
        is_wanted = not it.is_excused or it.last_clock > incident.clock - SETTLED_AFTER
        if it.incident or (
            it.state == state and is_near and is_wanted and evidence.is_confirmed(it, clock)
        ):
            yield it


def _with_its_suffix(incident: Incident, free: Collection[FileFinding]) -> Iterator[bytes]:
    """The files that gave way to one with the attack's suffix, whose data a crash may have lost."""
    encrypted = (it.replacement for it in free if it.state == FileFinding.STATE_ENCRYPTED)
    names = [*incident.leftovers[:_SAMPLES], *itertools.islice(encrypted, _SAMPLES)]
    for it in free:
        is_open = it.state in (FileFinding.STATE_WIPED, FileFinding.STATE_UNSETTLED)
        if is_open and it.replacement.startswith(it.path):
            suffix = it.replacement.removeprefix(it.path)
            yield from [it.path] if any(name.endswith(suffix) for name in names) else ()


def _alike(damaged: list[FileFinding], findings: FindingTable) -> list[FileFinding]:
    """An attack treats its files alike. Where most keep their names or gain a suffix, a file in
    another folder that was paired with an unrelated name was only deleted by someone else."""

    def is_named(it: FileFinding) -> bool:
        new = findings.by_path.get(it.replacement)
        if new and new.present.inode == it.original.inode:
            # An inode's number is soon given to another file, but hardly to one of the same size.
            is_moved = new.present.size == it.original.size
            return is_moved or posixpath.basename(new.path).startswith(posixpath.basename(it.path))
        return not it.replacement or it.replacement.startswith(it.path)

    named = list(filter(is_named, damaged))
    if len(named) <= len(damaged) / 2:
        return damaged
    folders = {posixpath.dirname(it.path) for it in named}
    return [it for it in damaged if it.incident or posixpath.dirname(it.path) in folders]


def _mark_lost_edits(found: Affected, damaged: Sequence[FileFinding]) -> None:
    """A file that a point caught half damaged has two stamps too, but both are the attack's."""
    once = [it for it in damaged if it.first_mtime and not it.has_lost_edit]
    first = min(((it.first_clock, it.first_mtime) for it in once), default=None)
    for path, file in found.files.items():
        if (it := file.finding) and it.has_lost_edit:
            is_edit = not first or (it.first_clock, it.first_mtime) < first
            found.files[path] = replace(file, doubt=Doubt.OUTDATED) if is_edit else file


def _add_uncertain(
    found: Affected,
    findings: FindingTable,
    recent: Sequence[FileFinding],
    damaged: Sequence[FileFinding],
) -> None:
    """Adds what would be no evidence by itself, but happened where and when the damage did."""
    top = common_folder(it.path for it in damaged)
    folders = {posixpath.dirname(it.path) for it in damaged}
    paths = sorted(it.path for it in damaged)
    deleted = [it for it in recent if it.state == FileFinding.STATE_DELETED]
    emptied = {it.path for it in deleted if _holds_any(it.path + b"/", paths)}
    for it in deleted:
        if not emptied.isdisjoint((it.path, *parents(it.path))):
            found.files[it.path] = AffectedFile(it.path, it)
        else:
            found.other_deletions += stat.S_ISREG(it.original.mode) and not it.original.fresh
    for it in recent:
        is_suspect = it.state == FileFinding.STATE_WIPED or (
            it.state == FileFinding.STATE_UNSETTLED and (it.is_doubtful or it.replacement)
        )
        if is_suspect and (is_within(it.path, top) or (it.is_tree and is_within(top, it.path))):
            is_sure = posixpath.dirname(it.path) in folders and not it.is_tree
            found.files[it.path] = AffectedFile(
                it.path, it, None, None if is_sure else Doubt.UNDAMAGED
            )
            found.leftovers.update(_made([it], findings))


def _add_mass_wiping(found: Affected, recent: Iterable[FileFinding], clock: int) -> None:
    """Adds the wiped files, wherever they lie, that would raise an alarm if none were going on.

    A crash leaves zeros in the files that an attack was writing anew.
    """
    wiped = [it for it in recent if it.state == FileFinding.STATE_WIPED and not it.is_excused]
    if evidence.is_enough(wiped := [it for it in wiped if evidence.is_confirmed(it, clock)]):
        for it in wiped:
            found.files.setdefault(it.path, AffectedFile(it.path, it))


def _holds_any(prefix: bytes, paths: Sequence[bytes]) -> bool:
    at = bisect.bisect_left(paths, prefix)
    return any(it.startswith(prefix) for it in paths[at : at + 1])


def _add_new_files(
    found: Affected,
    findings: FindingTable,
    recent: Sequence[FileFinding],
    damaged: Sequence[FileFinding],
    is_ciphertext: Callable[[FileFinding], bool],
) -> None:
    """Adds the notes that an attack left, and the files that it reached before any point had them.

    A note has one name and size in several damaged folders. Ciphertext has the suffix that other
    ciphertext was given, or no new name where most of the rest has none.
    """
    folders = {posixpath.dirname(it.path) for it in damaged}
    top = common_folder(it.path for it in damaged)
    renamed = [it for it in damaged if it.replacement.startswith(it.path)]
    endings = Counter(it.replacement.removeprefix(it.path) for it in renamed).most_common(1)
    suffix = endings[0][0] if endings else None
    keeps_names = sum(not it.replacement for it in damaged) > len(damaged) / 2
    added = [it for it in recent if not it.HasField("original")]
    orphans: list[int] = []
    notes = Counter(_as_note(it) for it in added if posixpath.dirname(it.path) in folders)
    for it in (*added, *(it for it in damaged if it.HasField("present"))):
        if suffix and it.path.endswith(suffix) and is_within(it.path, top):
            found.leftovers.add(it.path)
            path = it.path.removesuffix(suffix)
            if (plain := findings.by_path.get(path)) and plain.HasField("present"):
                continue
            if plain and plain.state == FileFinding.STATE_DELETED:
                found.suffixed_sizes[path] = it.present.size
            if it.HasField("original"):
                # A point had its last version, but under the name that the attack had given it.
                found.files[path] = replace(found.files.pop(it.path), path=path)
            found.files.setdefault(path, AffectedFile(path, plain))
            orphans += [] if found.files[path].finding else [it.present.size]
        elif it.path not in found.files and posixpath.dirname(it.path) in folders:
            if notes[_as_note(it)] > 1:
                found.leftovers.add(it.path)
            elif keeps_names and is_ciphertext(it):
                found.files[it.path] = AffectedFile(it.path, it)
    _add_moved(found, [it for it in recent if is_within(it.path, top)], orphans)


def _add_moved(found: Affected, recent: Iterable[FileFinding], orphans: Iterable[int]) -> None:
    """Ciphertext of no known file may be that of one which was just moved, and seems deleted."""
    deleted = [it for it in recent if it.state == FileFinding.STATE_DELETED]
    deleted = [it for it in deleted if it.path not in found.files and it.original.size]
    deleted.sort(key=lambda it: it.original.size)
    for size in orphans:
        end = bisect.bisect_right(deleted, size, key=lambda it: it.original.size)
        for it in deleted[max(0, end - 2) : end]:
            if stat.S_ISREG(it.original.mode) and size < 2 * it.original.size:
                found.files[it.path] = AffectedFile(it.path, it, None, Doubt.UNDAMAGED)


def _as_note(finding: FileFinding) -> tuple[bytes, int]:
    return posixpath.basename(finding.path), finding.present.size
