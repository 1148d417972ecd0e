"""Compares a guest's new points, raises the alarms that they call for, and fills the incidents."""

import math
import posixpath
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from underwatch._detectors import evidence
from underwatch._detectors.findings import FindingTable
from underwatch._detectors.page_cache import DirtyFiles
from underwatch._errors import Error
from underwatch._proto.events_pb2 import Alarm
from underwatch._proto.findings_pb2 import FileFinding
from underwatch._recovery.fresh_keeper import FreshKeeper
from underwatch._recovery.incident_queue import FOR_GOOD, IncidentQueue, Moment

Blame = Callable[[str, Sequence[bytes], Sequence[bytes]], Alarm | None]
"""Acts on the process behind an alarm's damaged and new files, and tells of it if it finds one."""

_MOST_BLAMED = 2000
_COMPARING_BURST, _COMPARING_SHARE = 3, 0.01
"""Suspect files are compared for this many seconds in a row, then for this share of the time."""


@dataclass(frozen=True)
class Response:
    """What is done about damage. `announce` takes the action, files the alarm and publishes it."""

    announce: Callable[[Alarm], None]
    blame: Blame = lambda *_: None
    allowed: Callable[[], Callable[[FileFinding], bool]] = lambda: lambda _: False
    """Gives a test for the paths that allow rules cover just now."""
    release: Callable[[bool], None] = lambda _: None
    """Lets a guest run on that the engine has held for a comparison, given if that found damage."""


class Investigator:
    """The work on one guest's incidents. Whoever else changes them holds `lock`.

    `damage_age` says for how long evidence adds up, `look` takes a point of the present, and
    `keeper` has the files of the guest's memory that may be damage.
    """

    def __init__(
        self,
        incidents: IncidentQueue,
        response: Response,
        damage_age: Callable[[], int],
        look: Callable[[], Moment],
        keeper: FreshKeeper | None = None,
    ) -> None:
        self._incidents, self._detector, self._look = incidents, incidents.detector, look
        self._response, self._damage_age, self._keeper = response, damage_age, keeper
        self._suspects_compared = 0
        self._held_for: set[bytes] | None = None
        """While the guest is held, the folders in which files were last seen to be deleted."""
        self._paid_until = self._comparison_due = 0.0
        self.lock, self._turn = threading.RLock(), threading.RLock()
        self.announcing = threading.Lock()
        """Is held from the decision that an alarm is a new incident until that is filed."""

    def step(self, proceed: Callable[[], None]) -> None:
        """Does what is due. `proceed` is called often while points are compared, and may raise."""

        def between_reads() -> None:
            proceed()
            self._serve_hold()

        with self._turn:
            self._serve_hold()
            self._compare_suspects_if_due()
            with self.lock:
                is_due = self._incidents.has_due() or (
                    not self._incidents.active() and self._detector.awaits_confirmation()
                )
            moment = self._look() if is_due else None
            self._catch_up(moment, between_reads)
            if moment:
                with self.lock:
                    self._incidents.extract_due(moment)

    def until_comparison(self) -> float:
        """Seconds until suspect files that had to wait can be compared."""
        return max(0, self._comparison_due - time.monotonic()) if self._comparison_due else math.inf

    def note_hold(self, deleted: Iterable[bytes]) -> None:
        """Says, from any thread, that the guest is held until its suspect files are compared."""
        self._held_for = set(map(posixpath.dirname, deleted))

    def _serve_hold(self) -> None:
        if (folders := self._held_for) is not None and self._keeper:
            self._held_for, is_damaged = None, False
            try:
                suspects = self._keeper.suspects(looks_anew=True) if self._is_wanted() else None
                is_damaged = bool(suspects and self._compare_suspects(suspects, folders))
            finally:
                self._response.release(is_damaged)

    def _is_wanted(self) -> bool:
        """Whether more damage could raise an alarm, or show the process behind one."""
        return self._is_new(Alarm.KIND_ENCRYPTED) or bool(self._incidents.without_process())

    def _compare_suspects_if_due(self) -> None:
        keeper, began, self._comparison_due = self._keeper, time.monotonic(), 0
        if not keeper or (found := keeper.suspects_found) == self._suspects_compared:
            return
        if not (suspects := keeper.suspects() if self._is_wanted() else None):
            self._suspects_compared = found
            return
        # A few harmless files, such as those of an encrypted backup, leave time for many.
        is_many = evidence.may_be_enough(size for _, size, _ in suspects.by_path.values())
        credit = _COMPARING_BURST / _COMPARING_SHARE * (1 if is_many else 0.5)
        if began < self._paid_until - credit:
            self._comparison_due = self._paid_until - credit
            return
        self._suspects_compared = found
        self._compare_suspects(suspects)
        spent = time.monotonic() - began
        self._paid_until = max(self._paid_until, began) + spent / _COMPARING_SHARE

    def _compare_suspects(self, suspects: DirtyFiles, folders: Iterable[bytes] = ()) -> bool:
        """Compares them with their last versions, and says whether some hold ciphertext."""
        # If this fails, the comparison of the next point has these files too.
        with suppress(Error, OSError):
            findings = self._detector.with_suspects(suspects, folders)
            self._raise(Alarm.KIND_ENCRYPTED, findings, Moment(0))
            self._seek_process(findings)
            return any(
                it.state == FileFinding.STATE_ENCRYPTED and not it.is_excused
                for it in findings
                if (it.replacement or it.path) in suspects.by_path
            )
        return False

    def settle(self) -> None:
        """Compares every point, and brings every incident up to date with the present."""
        with self._turn:
            moment = self._look() if self._incidents.unsettled() else None
            self._catch_up(moment, lambda: None, is_urgent=True)
            if not moment and (self._incidents.unsettled() or self._detector.is_wiped(FOR_GOOD)):
                self._catch_up(moment := self._look(), lambda: None)
            with self.lock:
                self._incidents.settle(moment or Moment(0))

    def _catch_up(
        self, moment: Moment | None, proceed: Callable[[], None], is_urgent: bool = False
    ) -> None:
        has_compared = False
        self._detector.release([it.id for it in self._incidents.unsettled()])
        while self._detector.compare_next(self._damage_age(), is_urgent or bool(moment), proceed):
            has_compared = True
            self._review(Moment(0))
        if moment:
            # Files that an earlier point found empty may have been written back since.
            self._review(moment if self._detector.clock >= moment.shown_at else Moment(0))
        if has_compared and not self._incidents.unsettled():
            self._detector.prune_fresh_versions()
        if has_compared or moment:
            self._seek_process(self._detector.findings)

    def _review(self, moment: Moment) -> None:
        for kind in evidence.STATES:
            if self._incidents.unsettled() and self._damage(kind, self._detector.findings, moment):
                # A family that had gone quiet may have begun again.
                with self.lock:
                    self._incidents.extract_due(moment, is_early=True)
            self._raise(kind, self._detector.findings, moment)
        with self.lock:
            if not self._incidents.active():
                self._detector.notice_deletions()

    def _raise(self, kind: Alarm.Kind, findings: FindingTable, moment: Moment) -> None:
        if damage := self._damage(kind, findings, moment):
            alarm = evidence.alarm(kind, damage)
            is_blamed = kind == Alarm.KIND_ENCRYPTED and self._blame(alarm, damage)
            # The search may have come upon a process that a rule allows.
            with self.announcing:
                if is_blamed or self._damage(kind, findings, moment):
                    if kind == Alarm.KIND_ENCRYPTED:
                        self._incidents.note_encrypted(alarm.id, [it.path for it in damage])
                    self._response.announce(alarm)

    def _is_new(self, kind: Alarm.Kind) -> bool:
        """An attack that goes on takes new damage as its own, but a wiping takes no worse kind."""
        active = self._incidents.active()
        return not any(kind == Alarm.KIND_WIPED or it.kind != "wiped" for it in active)

    def _damage(
        self, kind: Alarm.Kind, findings: FindingTable, moment: Moment
    ) -> list[FileFinding]:
        """The damage that calls for an alarm now, if any does."""
        if not self._is_new(kind):
            return []
        with self.lock:
            self._incidents.dismissals.excuse(findings)
            is_allowed = self._response.allowed()
            for finding in evidence.excusable(findings):
                if is_allowed(finding):
                    findings.amend(finding, is_excused=True)
            found = evidence.unreported(findings, evidence.STATES[kind])
        found = [it for it in found if evidence.is_confirmed(it, moment.clock)]
        sizes = moment.dirty.sizes if moment.dirty else lambda _: {}
        found = evidence.without_refilled(found, moment.clock, sizes)
        return found if evidence.is_enough(found) else []

    def _blame(self, alarm: Alarm, damage: Sequence[FileFinding]) -> bool:
        """Adds the process and the action to an alarm, if the process is found."""
        latest = sorted(damage, key=lambda it: it.last_clock)[-_MOST_BLAMED:]
        made = sorted({it.replacement for it in latest} - {b""})
        if blamed := self._response.blame(alarm.id, [it.path for it in latest], made):
            alarm.pid, alarm.comm = blamed.pid, blamed.comm
            alarm.scope, alarm.action = blamed.scope, blamed.action
            alarm.reasons.extend(blamed.reasons)
        return bool(blamed)

    def _seek_process(self, findings: FindingTable) -> None:
        """Tells of an incident again once the process behind it has shown itself."""
        if incident := self._incidents.without_process():
            with self.lock:
                found = [it for it in findings if it.incident in ("", incident)]
            if damage := [it for it in found if it.state == FileFinding.STATE_ENCRYPTED]:
                alarm = evidence.alarm(Alarm.KIND_ENCRYPTED, damage)
                alarm.id = incident
                if self._blame(alarm, damage):
                    self._response.announce(alarm)
