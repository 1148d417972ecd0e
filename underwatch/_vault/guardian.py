"""The vault's side of `protect`: rolls restore points, and files and salvages each incident."""

import json
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from underwatch import _core
from underwatch import _qmp as qmp
from underwatch._errors import Error, GuestError, InputError
from underwatch._vault import cases, filters, incidents, retention, views
from underwatch._vault.chain import Chain, Limits
from underwatch._vault.incidents import Dossier
from underwatch._vault.retention import SECOND
from underwatch._vault.salvage import salvage
from underwatch._vault.schema import Incident
from underwatch._vault.versions import WRITEBACK, Cached

_SUSPICION_PIN = 3600 * SECOND
_BETWEEN_PINS = 2 * SECOND
_WAITING_EXHIBITS = 512 << 20
_REVISIT = 20 * SECOND
_IDLE_SECONDS = 60
_FILING_SECONDS = 10
# A file that was deleted while open leaves no trace until ext4 next commits its journal.
_COMMIT = 6 * SECOND
_STAYING = (
    "the restore points stay in QEMU, since some originals are still only there: "
    "put right what was reported, then run `underwatch recover`. They go when `protect` next stops"
)


@dataclass
class _Open:
    dossier: Dossier
    exhibits: list[tuple[str, bytes]] = field(default_factory=list)
    due: int = 0
    told: tuple[int, int] | None = None
    writes: list[int] | None = None
    """Of each disk, when the originals were last copied after the family's end."""


class Guardian:
    """One thread takes points, so that a pin never waits for a merge. Another does the rest."""

    def __init__(
        self,
        folder: Path,
        desk: _core.Desk,
        limits: Limits,
        tell: Callable[[Mapping[str, Any]], None],
    ) -> None:
        self.folder, self._desk, self._tell = folder, desk, tell
        self._qmp = qmp.through(desk)
        self._chain = Chain(folder, self._say, limits)
        self._open: dict[str, _Open] = {}
        self._filed: set[str] = set()
        self._expected: set[str] = set()
        self._filing = threading.Condition()
        self._work = threading.RLock()
        self._wake, self._stopping, self._gone = (threading.Event() for _ in range(3))
        self._threads = [threading.Thread(target=it) for it in (self._keep, self._labour)]
        self._last_failure, self._pinned = "", 0

    def _say(self, message: str) -> None:
        self._tell({"type": "notice", "message": message})

    @contextmanager
    def _surviving(self, what: str) -> Iterator[None]:
        """Protection goes on whatever happens to the vault. A lost guest is the watch's to tell."""
        try:
            yield
        except Exception as error:
            cause = str(error) if isinstance(error, Error | OSError) else repr(error)
            message = f"cannot {what}: {cause}"
            if type(error) is not GuestError and message != self._last_failure:
                self._last_failure = message
                self._say(message)

    def start(self, socket: Path, is_lifted: bool = False) -> None:
        """Returns once each disk has a restore point."""
        self._chain.is_lifted = is_lifted
        with self._surviving("take a restore point"):
            self._chain.adopt(self._qmp, socket)
            self._chain.roll(self._qmp)
            if not filters.drives(self._qmp):
                self._say("the guest has no writable disk, so there are no restore points")
        dossiers, problems = incidents.load_all(self.folder)
        for problem in problems:
            self._say(problem)
        for dossier in dossiers:
            if not dossier.incident.is_settled() and self._chain.oldest() < dossier.incident.time:
                dossier.incident.case.resume_blind()
                self._open[dossier.incident.id] = _Open(dossier)
        for thread in self._threads:
            thread.start()

    def _keep(self) -> None:
        pace, ticked = retention.Pace(time.time_ns()), time.monotonic()
        tidied = ticked
        while True:
            wait = 0 if self._stopping.is_set() else pace.tick(time.time_ns())
            duty = self._desk.duty(max(0, ticked + wait - time.monotonic()))
            event = json.loads(duty) if duty else {}
            if event.get("type") == "closed":
                self._gone.set()
                self._wake.set()
                return
            if not duty and self._stopping.is_set():
                return
            if event.get("type") == "activity":
                pace.stir(time.time_ns())
            with self._surviving("take a restore point"):
                self._carry_out(event)
                if time.monotonic() - ticked >= wait:
                    ticked, drives = time.monotonic(), filters.drives(self._qmp)
                    unsaved = self._chain.unsaved(drives)
                    if pace.is_due(time.time_ns(), drives, unsaved):
                        self._chain.roll(self._qmp)
                    if ticked - tidied > 1 and any(drive.link for drive in unsaved):
                        tidied = ticked
                        self._wake.set()

    def _carry_out(self, duty: Mapping[str, Any]) -> None:
        match duty.get("type"):
            case "suspicion" if time.time_ns() - self._pinned > _BETWEEN_PINS:
                self._pinned = time.time_ns()
                self._chain.roll(self._qmp, self._pinned + _SUSPICION_PIN)
            case "alarm":
                with self._surviving("file an incident"):
                    self._file(duty)
            case "rewound":
                with self._work:
                    self._chain.release(self._qmp)
                    self._chain.roll(self._qmp)

    def _file(self, alarm: Mapping[str, Any]) -> None:
        entry = _Open(Dossier.of_alarm(self.folder, alarm), self._desk.exhibits(alarm["id"]))
        waiting = (data for it in list(self._open.values()) for _, data in it.exhibits)
        if sum(map(len, waiting)) > _WAITING_EXHIBITS:
            self._say(f"too much evidence is waiting to be written: {alarm['id']} keeps none")
            entry.exhibits = []
        try:
            self._refresh(entry.dossier)
            self._chain.pin(entry.dossier.incident.case.began, time.time_ns() + self._chain.age)
            entry.dossier.save()
        finally:
            with self._filing:
                self._open[alarm["id"]] = entry
                self._filed.add(alarm["id"])
                self._filing.notify_all()
            self._wake.set()

    def expect(self, incident: str) -> None:
        """Its alarm has been told, perhaps before it is filed."""
        with self._filing:
            self._expected.add(incident)

    def await_filing(self, seconds: float = _FILING_SECONDS) -> None:
        with self._filing:
            self._filing.wait_for(lambda: self._expected <= self._filed, seconds)

    def _refresh(self, dossier: Dossier) -> bool:
        """False if the engine does not know the incident, which is then of an earlier run."""
        if facts := self._desk.case(dossier.incident.id):
            old, new = dossier.incident.case, cases.from_engine(json.loads(facts))
            # The guest's cache forgets, and all of it at a reboot.
            changed = [name for name in (*old.cached, *new.cached) if name.has_changed()]
            new.cached = list({name.path: name for name in (*new.cached, *changed)}.values())
            new.folders = sorted({*old.folders, *new.folders})
            dossier.incident.case, dossier.incident.salvaged = new, False
        return bool(facts)

    def _labour(self) -> None:
        while not (self._stopping.is_set() or self._gone.is_set()):
            with self._work:
                for entry in list(self._open.values()):
                    if entry.due <= time.time_ns():
                        with self._surviving(f"look into incident {entry.dossier.incident.id}"):
                            self._salvage(entry)
                with self._surviving("tidy the restore points"):
                    needs = [it.case.began for it in self._incidents() if not it.salvaged]
                    self._chain.tidy(self._qmp, min(needs, default=None))
            self._wake.wait(1 if self._open else _IDLE_SECONDS)
            self._wake.clear()

    def _salvage(self, entry: _Open) -> None:
        dossier, incident, started = entry.dossier, entry.dossier.incident, time.time_ns()
        entry.due = started + _REVISIT
        # Points from after a family's end show nothing of it, only other processes' work.
        if incident.salvaged and 0 < incident.case.ended < self._chain.oldest():
            self._keep_exhibits(entry)
            if not entry.exhibits:
                self._close(incident.id)
            return
        followed = self._refresh(dossier)

        def memory(path: bytes) -> Cached | None:
            found = self._desk.cached(incident.id, path)
            return Cached(*found[0], runs=found[1]) if found else None

        def progress(done: int, total: int) -> None:
            nonlocal started
            if time.time_ns() - started > 5 * SECOND:
                started = time.time_ns()
                self._say(f"incident {incident.id}: looked at {done} of {total} files")

        # The evidence is nowhere else, but must not take the room that the originals need.
        if shutil.disk_usage(self.folder).free > 10 * sum(len(it[1]) for it in entry.exhibits):
            self._keep_exhibits(entry)
        ended = incident.case.ended
        final = not followed or 0 < ended < started - WRITEBACK
        with self._surviving(f"copy the originals of incident {incident.id}"):
            live = None if self._gone.is_set() else self._qmp
            entry.writes, writes = None, self._writes()
            salvage(dossier, self._chain, live, memory, progress)
            entry.writes = writes if ended and incident.salvaged else None
            counts = len(incident.originals), len(incident.losses)
            if counts != entry.told:
                entry.told = counts
                self._tell(
                    {"type": "vault", "id": incident.id, "kept": counts[0], "lost": counts[1]}
                )
        self._keep_exhibits(entry)
        if final and incident.salvaged:
            self._close(incident.id)
        elif ended and incident.salvaged:
            entry.due = ended + WRITEBACK + SECOND

    def _keep_exhibits(self, entry: _Open) -> None:
        with self._surviving(f"keep the evidence of incident {entry.dossier.incident.id}"):
            while entry.exhibits:
                name, data = entry.exhibits[-1]
                entry.dossier.exhibit(name, [data])
                entry.exhibits.pop()
                entry.dossier.save()

    def _incidents(self) -> list[Incident]:
        return [entry.dossier.incident for entry in list(self._open.values())]

    def _close(self, incident: str) -> None:
        self._open.pop(incident, None)
        self._desk.close_case(incident)

    def settle(self) -> None:
        """Brings every open incident up to date."""
        with self._work:
            for entry in list(self._open.values()):
                if entry.exhibits or not entry.writes or entry.writes != self._writes():
                    self._salvage(entry)

    def _writes(self) -> list[int]:
        with suppress(GuestError):
            return [drive.writes for drive in filters.drives(self._qmp)]
        return []

    def export(self, point: str, target: Path, kind: str) -> str:
        with self._work:
            return views.export(self._chain, self._qmp, point, target, kind)

    def decided(self, incident: str, decision: str) -> None:
        """Nothing more is gathered for a family that is allowed."""
        self.await_filing()
        with self._work, self._surviving("note the decision"):
            filed = {it.incident.id: _Open(it) for it in incidents.load_all(self.folder)[0]}
            if not (entry := (filed | self._open).get(incident)):
                return
            this = entry.dossier.incident
            this.action, entry.due = decision, 0
            if decision == "allow":
                self._close(incident)
                this.salvaged = True
                others = [it.dossier.incident for key, it in filed.items() if key != incident]
                later = [it for it in others if it.time > this.case.began and it.action != "allow"]
                if not (self._open or later):
                    self._chain.pin(this.case.began, 0)
            entry.dossier.save()

    def limit(self, limits: Limits) -> None:
        self._chain.limit(limits)
        self._wake.set()

    def lift(self) -> None:
        """Copies what is still wanted, and takes our nodes out of QEMU until `lower`."""
        known = [incident.case for incident in self._incidents()]
        ends = [it.ended for it in known if any(touch.how == "deleted" for touch in it.touches)]
        time.sleep(max(0, min(_COMMIT, max(ends, default=0) + _COMMIT - time.time_ns())) / SECOND)
        with self._work:
            self.settle()
            if not all(it.salvaged for it in self._incidents()):
                raise InputError(_STAYING)
            self._chain.is_lifted = True
            self._chain.release(self._qmp)

    def lower(self) -> None:
        with self._work:
            self._chain.is_lifted = False
            self._chain.roll(self._qmp)

    def close(self) -> None:
        """Copies what is still wanted. Then takes our nodes out of QEMU, if it is still there."""
        self._stopping.set()
        self._wake.set()
        self._desk.rouse()
        for thread in self._threads:
            if thread.is_alive():
                thread.join()
        with self._work, self._surviving("put the restore points away"):
            if self._gone.is_set():
                self._chain.freeze()
                self.settle()
            else:
                self.lift()
