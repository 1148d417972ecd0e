"""A guest's open incidents: each is filed at its alarm, and extracted until its attack is over."""

import shutil
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from underwatch import _core
from underwatch._detectors import fresh_versions
from underwatch._detectors.files import FileDetector
from underwatch._detectors.findings import DAMAGE, Change, FindingTable
from underwatch._detectors.page_cache import DirtyFiles, PageCache
from underwatch._detectors.versions import Versions
from underwatch._events import word
from underwatch._hypervisor import mounts
from underwatch._hypervisor.machine import Qmp
from underwatch._proto.events_pb2 import Alarm, VaultReport
from underwatch._proto.findings_pb2 import FileFinding
from underwatch._proto.history_pb2 import Index
from underwatch._proto.vault_pb2 import Case, Incident
from underwatch._recovery import affected, containers
from underwatch._recovery.affected import Affected, Reach
from underwatch._recovery.dismissals import Dismissals
from underwatch._recovery.extract import Extraction
from underwatch._recovery.family_view import FamilyView
from underwatch._vault import incidents, reading, storage
from underwatch._vault.history import History
from underwatch._vault.incidents import IncidentStore
from underwatch._vault.logging import Logger
from underwatch._vault.retention import SECOND

_WAITING_ARTIFACTS = 512 << 20
_REVISIT = 20 * SECOND
QUIET = 50 * SECOND
"""After this long, all that an attack did is on the disk. Linux writes it back within 35 s."""
_POINTS_BEFORE = 20


class EvidenceSource(Protocol):
    """What a detector knows of its alarms, by their ids. Messages are encoded."""

    def case(self, id: str, /) -> bytes | None:
        """The `Case` as it stands now."""

    def artifacts(self, id: str, /) -> list[tuple[str, bytes]]:
        """Hands over the names and contents of the files to keep with the incident."""

    def close(self, id: str, /) -> None:
        """Forgets the alarm, and gathers no more for it."""


FOR_GOOD = 2**62
"""The clock of a `Moment` after which the guest writes nothing more."""


@dataclass(frozen=True)
class Moment:
    """What is known of a guest once a point of it has been compared."""

    clock: int
    """The disks were as in that point until then. It is 0 if that is not known."""
    dirty: DirtyFiles | None = None
    is_running: bool = False
    """False if its QEMU is gone or cannot be reached."""
    is_paused: bool = False
    shown_at: int = 0
    """Only a point of this clock or a later one has the disks as they were then."""


@dataclass
class _Entry:
    store: IncidentStore
    case: str = ""
    """The id under which the engine has the family, if it has one."""
    artifacts: list[tuple[str, bytes]] = field(default_factory=list)
    due: int = 0
    reported: tuple[int, int] | None = None


class IncidentQueue:
    """A guest's incidents. Filing and `pinned` are safe at any time. The rest needs a lock."""

    def __init__(
        self,
        history: History,
        qmp: Qmp | None,
        log: Logger,
        evidence: EvidenceSource | None = None,
        disks: Callable[[], Mapping[str, str]] = dict,
    ) -> None:
        self._folder, self._history, self._qmp, self._log = history.guest, history, qmp, log
        self._evidence, self._disks = evidence, disks
        self._open: dict[str, _Entry] = {}
        self._filed: dict[str, Incident] = {}
        """The clock, kind and points of every incident. One that is allowed has only its clock."""
        self._alarmed: dict[str, Collection[bytes]] = {}
        stores, problems = incidents.load_all(self._folder)
        for problem in problems:
            log.notice(problem)
        for store in stores:
            self._note(store.incident)
            history.catch_up(store.incident.clock)
            if not incidents.is_settled(store.incident):
                self._open[store.incident.id] = _Entry(store)
        self.detector = FileDetector(history, qmp, log, self._first_point())
        self.dismissals = Dismissals(history.clock, self._changed_by, self._close)

    def _first_point(self) -> str:
        """The newest, unless an incident of format 1 still needs what came before it."""
        points = self._history.index.points
        began = min((it.case.began or it.time for it in self.unsettled()), default=2**63)
        before = [it for it in points if it.time < began]
        return next((it.id for it in before[-1:] or points[:1]), "")

    def unsettled(self) -> list[Incident]:
        """The incidents that are open, oldest first."""
        return [entry.store.incident for entry in list(self._open.values())]

    def active(self) -> list[Incident]:
        """Those whose attack has shown itself lately, so that new damage is part of it."""
        return [it for it in self.unsettled() if it.is_active]

    def without_process(self) -> str | None:
        """The id of an attack that is going on, and whose process has not been found."""
        return next((it.id for it in self.active() if not it.pid and it.kind != "wiped"), None)

    def has(self, incident: str) -> bool:
        """Whether an incident of this id is filed."""
        return incident in self._filed

    def pinned(self, _: Index) -> set[str]:
        """The ids of the points that incidents and findings need."""
        filed = list(self._filed.values())
        trees = (tree.point for it in filed for tree in it.trees)
        return {*(it.point for it in filed), *trees, *self.detector.pinned}

    def _note(self, it: Incident) -> None:
        facts = Incident(
            clock=it.clock, point=it.point, trees=it.trees, kind=it.kind or "encrypted"
        )
        self._filed[it.id] = Incident(clock=it.clock) if it.action == "allow" else facts

    def note_encrypted(self, incident: str, paths: Collection[bytes]) -> None:
        """Names the files behind the newest alarm, whose ciphertext may be only in guest memory."""
        self._alarmed = {incident: paths}

    def file(self, alarm: Alarm, case: str) -> None:
        """Writes an alarm's incident to disk. One that has its id gains the alarm's process."""
        fresh = IncidentStore.of_alarm(self._folder, alarm)
        entry = self._entry(alarm.id) if self.has(alarm.id) else _Entry(fresh)
        incident, entry.due = entry.store.incident, 0
        incident.active_at, incident.is_active = self._history.clock(), True
        if entry.store is fresh:
            incident.clock, incident.point = incident.active_at, self.detector.point
        else:
            incident.pid, incident.comm = alarm.pid, alarm.comm
            incident.action = word(alarm, "action")
            incident.reasons.extend(it for it in alarm.reasons if it not in incident.reasons)
        if self._evidence and alarm.HasField("pid"):
            entry.case, artifacts = case, self._evidence.artifacts(case)
            waiting = (data for it in list(self._open.values()) for _, data in it.artifacts)
            if sum(map(len, waiting)) > _WAITING_ARTIFACTS:
                self._log.notice(
                    f"too much evidence is waiting to be written: {alarm.id} keeps none"
                )
            else:
                entry.artifacts = artifacts
        try:
            self._refresh(entry)
            entry.store.save()
        finally:
            self._note(incident)
            self._open[alarm.id] = entry

    def _entry(self, incident: str) -> _Entry:
        return self._open.get(incident) or _Entry(incidents.load(self._folder, incident))

    def _case(self, id: str) -> Case | None:
        if not (encoded := self._evidence and id and self._evidence.case(id)):
            return None
        case = Case.FromString(encoded)
        mounts.name_disks(case.mounts, self._disks())
        return case

    def _refresh(self, entry: _Entry) -> bool:
        """Fetches the newest case, and says whether its family is still alive."""
        if not (case := self._case(entry.case)):
            return False
        incident = entry.store.incident
        if case.ended and not incident.case.ended:
            incident.active_at = self._history.clock()
        incident.case.CopyFrom(case)
        return not case.ended

    def has_due(self) -> bool:
        """Whether `extract_due` has anything to do."""
        return any(it.due <= self._history.clock() for it in list(self._open.values()))

    def extract_due(self, moment: Moment, is_early: bool = False) -> None:
        """Extracts the originals of each incident whose turn has come, or of all if `is_early`."""
        for entry in reversed(list(self._open.values())):
            if is_early or entry.due <= self._history.clock():
                with self._log.catching(f"look into incident {entry.store.incident.id}"):
                    self._extract(entry, moment, Reach.NOTHING)

    def settle(self, moment: Moment) -> None:
        """Brings every open incident up to date, and gives the newest what no alarm has claimed."""
        for entry in reversed(list(self._open.values())):
            self._extract(entry, moment, Reach.OWN_FOLDER)
        filed = [name for name, it in self._filed.items() if it.kind == "encrypted"]
        if filed and filed[-1] not in self._open and self.detector.unreported():
            self._extract(self._entry(filed[-1]), moment, Reach.OWN_FOLDER)

    def _extract(self, entry: _Entry, moment: Moment, least: Reach) -> None:
        entry.store.incident = storage.compacted(entry.store.incident)
        incident, is_alive = entry.store.incident, self._refresh(entry)
        entry.due = self._history.clock() + _REVISIT
        if moment.is_paused:
            incident.active_at = max(incident.active_at, moment.clock)
        # The last pass takes all that has reached the disk since the one before.
        reach = Reach.ALL if incident.is_active or not incident.extracted else least
        # The evidence is nowhere else, but must not take the room that the originals need.
        if shutil.disk_usage(self._folder).free > 10 * sum(len(it[1]) for it in entry.artifacts):
            self._keep_artifacts(entry)
        with self._log.catching(f"copy the originals of incident {incident.id}"):
            count, incident.extracted = len(incident.originals), False
            self._copy_originals(entry, moment, reach)
            is_open = incident.id in self._open
            if is_open and len(incident.originals) > count and not incident.case.ended:
                incident.active_at = self._history.clock()
                incident.is_active = True
            incident.is_active &= moment.clock - incident.active_at < QUIET
            is_known = bool(moment.dirty and moment.dirty.is_whole) or not moment.is_running
            incident.is_partial = incident.is_active and not is_known
            entry.store.save()
            counts = len(incident.originals), len(incident.losses)
            if counts != entry.reported:
                entry.reported = counts
                self._log.publish(VaultReport(id=incident.id, kept=counts[0], lost=counts[1]))
        self._note(incident)
        self._keep_artifacts(entry)
        if incident.is_active:
            ends = incident.active_at + QUIET
            entry.due = min(entry.due, ends) if ends > self._history.clock() else entry.due
        elif incident.extracted and not is_alive:
            self._open.pop(incident.id, None)
            self._close(entry.case)

    def _copy_originals(self, entry: _Entry, moment: Moment, reach: Reach) -> None:
        incident, detector, shown = entry.store.incident, self.detector, time.monotonic()

        def progress(done: int, total: int) -> None:
            nonlocal shown
            if time.monotonic() - shown > 5:
                shown = time.monotonic()
                self._log.notice(f"incident {incident.id}: looked at {done} of {total} files")

        with reading.opened(self._folder, self._qmp) as points:
            versions = Versions(points, [detector.point])
            others = [it.case for it in self.unsettled() if it.id != incident.id]
            alarmed = self._alarmed.get(incident.id, ())
            found = _affected(incident, alarmed, others, detector, versions, moment, reach)
            if incident.id not in self._open:
                # Such a file has been damaged anew, and its newer original must not be dropped.
                for original in incident.originals:
                    found.files.pop(original.path, None)
            self._place(incident, found)
            Extraction(entry.store, versions, detector.point).run(found, progress)
            around = (versions.points.get(it) for it in (detector.point, incident.point))
            containers.note(incident, filter(None, around))
        detector.claim((it.finding.path for it in found.files.values() if it.finding), incident.id)

    def _place(self, incident: Incident, found: Affected) -> None:
        """Finds the last clean point, and the counts of the points around it."""
        findings = (it.finding for it in found.files.values() if it.finding)
        needed = {incident.point, *(it.original.point for it in findings if it.state in DAMAGE)}
        points = self._history.index.points
        incident.point = next((it.id for it in points if it.id in needed), incident.point)
        timeline = self.detector.timeline
        at = next((at for at, it in enumerate(timeline) if it.point == incident.point), 0)
        if incident.is_active or not incident.timeline:
            del incident.timeline[:]
            incident.timeline.extend(timeline[max(0, at - _POINTS_BEFORE) :])
        self._note(incident)

    def _keep_artifacts(self, entry: _Entry) -> None:
        with self._log.catching(f"keep the evidence of incident {entry.store.incident.id}"):
            while entry.artifacts:
                name, data = entry.artifacts[-1]
                entry.store.add_artifact(name, [data])
                entry.artifacts.pop()
                entry.store.save()

    def _close(self, case: str) -> None:
        if self._evidence and case:
            self._evidence.close(case)

    def decided(self, incident: str, decision: str) -> None:
        """Records a person's decision. Nothing more is gathered for a family that is allowed."""
        if not self.has(incident):
            return
        entry = self._entry(incident)
        filed, entry.due = entry.store.incident, 0
        filed.action = decision
        if decision == "allow":
            self._keep_artifacts(entry)
            self._forgive(filed)
            filed.extracted, filed.is_active, filed.is_partial = True, False, False
        elif incident in self._open:
            filed.active_at, filed.is_active = self._history.clock(), True
        entry.store.save()
        self._note(filed)

    def _forgive(self, incident: Incident) -> None:
        """Closes an incident whose work may go on, and must not raise the next alarm."""
        if entry := self._open.pop(incident.id, None):
            self.dismissals.add([it.path for it in incident.originals], entry.case)

    def _changed_by(self, case: str) -> Collection[bytes]:
        newest = self._history.index.points[-1:]
        seen = self._case(case)
        return FamilyView(seen, newest[0].mounts if newest else ()).calls if seen else ()

    def delete(self, incident: str) -> None:
        """Deletes an incident, and gathers no more for it."""
        if entry := self._open.get(incident):
            self._forgive(entry.store.incident)
        incidents.delete(self._folder, incident)
        self._filed.pop(incident, None)

    def expire(self, age: int) -> None:
        """Deletes the incidents older than this. Those of format 1 age from the upgrade."""
        for incident, filed in list(self._filed.items()):
            if self._history.clock() - filed.clock > age and incident not in self._open:
                self.delete(incident)
                self._log.notice(f"the incident {incident} has expired, and is deleted")


def _affected(
    incident: Incident,
    alarmed: Collection[bytes],
    others: Sequence[Case],
    detector: FileDetector,
    versions: Versions,
    moment: Moment,
    reach: Reach,
) -> Affected:
    """An incident's files, by the findings on the disks and in the guest's memory."""
    findings, newest = detector.findings, versions.points.get(detector.point)
    table, read = newest.mounts if newest else (), versions.reading(detector.point, {})
    view = FamilyView(incident.case, table)
    taken = {path for case in others for path in FamilyView(case, table).calls}
    if newest and (reach is Reach.ALL or view.calls):
        findings, unwritten = FindingTable(findings), list[Change]()
        if moment.dirty:
            cache = PageCache(moment.dirty, versions, newest.id)
            unwritten = cache.changes(map(view.usual_path, incident.case.visited))
            findings.update(unwritten, versions, read := cache.read, moment.clock)
        removed = {it.path for it in unwritten if not it.new}
        if fresh := list(fresh_versions.changes(versions, findings, newest.id, removed)):
            for change in fresh:
                findings.by_path.pop(change.path, None)
            findings.update(fresh, versions, read, moment.clock)
        # A crash loses the ciphertext that raised the alarm, and leaves the new names and sizes.
        for finding in filter(None, map(findings.by_path.get, alarmed)):
            if finding.state == FileFinding.STATE_UNSETTLED:
                findings.amend(finding, state=FileFinding.STATE_ENCRYPTED)

    def is_ciphertext(it: FileFinding) -> bool:
        return _core.describe(it.path, it.present.size, partial(read, it.path)) == "ciphertext"

    facts = view.calls, taken, reach, is_ciphertext, moment.clock
    found = affected.select(incident, findings, *facts)
    if moment.clock == FOR_GOOD and reach is Reach.ALL and incident.action in ("log", "resume"):
        affected.add_rest_of_folders(found, incident, versions, detector.point)
    return found.renamed(view.own_path)
