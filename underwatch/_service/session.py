"""One guest under `protect`, from attaching to the end of its QEMU."""

import dataclasses
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from typing import Any

from underwatch import _control, _events
from underwatch._config.schema import Settings
from underwatch._errors import Error, GuestError, InputError, NoKernel, NotRunning, Unwatchable
from underwatch._events import Event
from underwatch._hypervisor import eligibility, mounts
from underwatch._hypervisor.machine import Machine
from underwatch._hypervisor.relay import Relay
from underwatch._hypervisor.target import Target
from underwatch._outputs import GuestState, GuestStatus, PointsState
from underwatch._proto.events_pb2 import MODE_DISK, Alarm, Coverage, Decision, Hint, Ready, Stage
from underwatch._proto.guest_pb2 import Facts
from underwatch._proto.vault_pb2 import Mount
from underwatch._recovery.guest_vault import GuestVault
from underwatch._service import file_alarms, memory
from underwatch._service.attachment import Attachment
from underwatch._service.decisions import CHOICES, Decisions
from underwatch._service.lift import Leases, Lift
from underwatch._service.snapshots import ForgottenSnapshots
from underwatch._service.status import CounterReader
from underwatch._sharing import open_relay
from underwatch._vault import identity, storage
from underwatch._vault.identity import RunningGuest

# A slow vault must not keep an alarm from the outputs for longer than this.
_FILING_SECONDS = 2
_SHEDDING_SECONDS = 60
_MEASURING_SECONDS = 15


class Session:
    """Ties a guest's machine, its detector and its vault together.

    Making one begins to protect, or raises. `run` must then be called, and `stop` brings about its
    end. `name` is the guest's name in the vault, and by default the hypervisor's own for it.
    `is_service` says that the caller tries again, so a guest that is being moved is refused, and
    that nobody is at hand to mend a setting, so a guest with a wrong one keeps its restore points.
    """

    def __init__(
        self,
        target: Target,
        name: str | None,
        settings: Settings,
        leases: Leases,
        publish: Callable[[Event], None],
        is_service: bool,
    ) -> None:
        self._settings, self._publish, self._lock = settings, publish, threading.Lock()
        self._deferred: list[Event] | None = []
        self._vault: GuestVault | None = None
        self._lift: Lift | None = None
        self._relay: Relay | None = None
        self._shed_at = self._measure_at = 0.0
        self._copies: int | None = 0
        self._cases: dict[str, str] = {}
        """The engine's id for each alarm that has joined an incident, by the incident's."""
        with ExitStack() as cleanup:
            self._machine = machine = cleanup.enter_context(closing(Machine(target)))
            machine.claim()
            self._snapshots = ForgottenSnapshots(machine)
            self._attachment = Attachment(machine, settings, self._report)
            cleanup.callback(self._attachment.finish)
            self._attach(is_service)
            self._counters = CounterReader(self._attachment)
            if machine.address and not name:
                name = machine.execute("query-name").get("name") or machine.address.stem
            self.name = name or machine.name
            state = GuestState.WATCHED if self._attachment.detector else GuestState.DISK_ONLY
            self._status = GuestStatus(self.name, state)
            self._decisions = Decisions(machine, self._kill, self._decided)
            if waiting := self._decisions.waiting():
                self._notice(f"the guest is still paused for the alarm {', '.join(waiting)}")
            self._open_vault(leases, cleanup)
            self._serve(cleanup)
            self._cleanup = cleanup.pop_all()

    def _attach(self, is_service: bool) -> None:
        """A guest that has a vault goes on without its memory."""
        machine, has_vault = self._machine, bool(self._settings.vault and self._machine.address)
        try:
            if machine.domain and not has_vault:
                eligibility.check_definition(machine.domain.xml())
            if machine.address and is_service:
                eligibility.check_running(machine.execute)
            try:
                self._attachment.attach()
            except Error as error:
                if not (has_vault and (is_service or self._is_about_memory(error))):
                    raise
        except Unwatchable as error:
            raise Unwatchable(f"{error}; {eligibility.NEEDS_VAULT}") from None

    def _is_about_memory(self, error: Error) -> bool:
        """It is not if the user has asked for what cannot be had, such as traps."""
        if isinstance(error, InputError | NotRunning | NoKernel | Unwatchable):
            return isinstance(error, NoKernel | Unwatchable)
        with suppress(GuestError):
            self._machine.guest()
            return False
        return True

    def _open_vault(self, leases: Leases, cleanup: ExitStack) -> None:
        qmp, settings = self._machine.execute_when_free, self._settings
        if not (settings.vault and self._machine.address):
            return
        storage.prepare(settings.vault)
        cleanup.enter_context(identity.claim_qemu(self._machine.core.process_id()))
        claim = identity.claim_folder(settings.vault, self.name, RunningGuest.of(qmp), self._notice)
        attachment, folder = self._attachment, cleanup.enter_context(claim)
        how = settings.limits, self._report, attachment.evidence, self._mounts, attachment.guest
        response = file_alarms.response(
            self._machine, attachment, lambda: self._settings, self._on_file_alarm
        )
        fresh = None if settings.disk_only else attachment.fresh_versions
        vault = GuestVault(folder, qmp, self._machine.address, *how, response, fresh)
        cleanup.callback(lambda: vault.close(self._has_exited()))
        self._vault = vault
        vault.start(is_lifted := leases.left() > 0)
        self._lift = Lift(leases, vault, self._notice)
        cleanup.callback(self._lift.close)
        if is_lifted or leases.left():
            with suppress(Error, OSError):
                self._lift.lift_now()
            self._lift.review()

    def _mounts(self, disks: Mapping[str, str]) -> list[Mount]:
        with suppress(Error):
            if guest := self._attachment.guest():
                return mounts.table(guest, disks)
        return []

    def _serve(self, cleanup: ExitStack) -> None:
        """Opens the sockets on which other commands reach this guest."""
        try:
            cleanup.enter_context(closing(_control.serve(self._handle)))
        except (Error, OSError) as error:
            self._notice(f"`resume`, `kill` and `allow` cannot reach this process: {error}")
        if socket := self._machine.target.qmp:
            try:
                self._relay = cleanup.enter_context(closing(open_relay(self._machine, socket)))
            except (Error, OSError) as error:
                self._notice(f"`ps` and `trace` cannot share this guest: {error}")

    def _has_exited(self) -> bool:
        with suppress(GuestError):
            self._machine.core.process_id()
            return False
        return True

    def run(self) -> None:
        """Publishes every event, the summary last, and then raises if the guest was lost."""
        with self._cleanup:
            for event in self._attachment.events():
                if event is None:
                    self._do_periodic_work()
                elif isinstance(event, Hint):
                    self._on_hint(event)
                else:
                    with self._deferring():
                        self._on_event(event)
                        self._publish(event)
            summary, error = self._attachment.finish()
        with self._lock:
            # What a thread still reports from now on is held back for good.
            self._deferred = []
        self._publish(summary)
        if error:
            raise error

    def _on_hint(self, hint: Hint) -> None:
        if self._vault and hint.kind == Hint.KIND_FILES_CHANGED:
            self._vault.points.note_activity()
        elif self._vault and hint.kind == Hint.KIND_HELD:
            self._vault.note_hold(hint.deleted)

    def _on_event(self, event: Event) -> None:
        """Does what must come before an event is published."""
        match event:
            case Ready():
                mode = _events.word(event, "mode")
                self._update(kernel=event.kernel, driver=event.driver, mode=mode)
                self._become(
                    GuestState.DISK_ONLY if event.mode == MODE_DISK else GuestState.WATCHED
                )
            case Stage() if self._vault and event.to_stage > event.from_stage:
                self._vault.points.note_suspicion()
            case Alarm():
                case, vault = event.id, self._vault
                with vault.joining(_FILING_SECONDS) if vault else nullcontext() as incident:
                    if incident:
                        self._cases[incident], event.id = case, incident
                    self._file(event, case)
            case Coverage(state=Coverage.STATE_LOST):
                self._become(GuestState.DISK_ONLY if self._vault else GuestState.LOST, event.reason)
                if self._relay:
                    self._relay.announce_reset()
            case Coverage():
                self._become(GuestState.WATCHED)
                if guest := self._attachment.guest():
                    self._update(kernel=Facts.FromString(guest.facts()).kernel)

    def _become(self, state: GuestState, reason: str = "") -> None:
        self._update(state=state, reason=reason, since=time.time())

    def _file(self, alarm: Alarm, case: str) -> None:
        """Whoever reads of an alarm can then act on it, and `recover` finds it."""
        self._decisions.add(alarm)
        if self._vault:
            self._vault.file(alarm, _FILING_SECONDS, case)
        self._update(alarms=self._status.alarms + 1)

    def _on_file_alarm(self, alarm: Alarm) -> None:
        """It runs on the vault's thread, which must find the incident filed when it goes on."""
        self._file(alarm, alarm.id)
        self._report(alarm)
        if self._vault:
            self._vault.await_filing()

    def _kill(self, incident: str) -> None:
        if not (detector := self._attachment.detector):
            raise InputError(f"no process can be killed: {self._attachment.absence}")
        detector.watch.kill(self._cases.get(incident, incident))

    def _do_periodic_work(self) -> None:
        """It runs here, so that a QEMU or a vault that hangs holds up no other guest's status."""
        with suppress(Error):
            self._decisions.notice_resumption()
        if self._vault and (copies := self._vault.points.idle_after()) not in (None, self._copies):
            self._copies = copies
            memory.trim()
            with suppress(Error):
                for message in self._snapshots.notices():
                    self._notice(message)
        now = time.monotonic()
        if now >= self._measure_at and self._vault:
            self._measure_at = now + _MEASURING_SECONDS
            with suppress(OSError):
                self._update(vault_bytes=self._vault.used_bytes())
        if now >= self._shed_at:
            self._shed_at = now + _SHEDDING_SECONDS
            # Not under suspicion, when the faults that follow could cost calls that matter.
            if not self._attachment.counters().suspects and (guest := self._attachment.guest()):
                guest.shed()

    @contextmanager
    def _deferring(self) -> Iterator[None]:
        """Holds back other threads' events, so that none comes before `ready` or its own alarm."""
        with self._lock:
            self._deferred = self._deferred or []
        try:
            yield
        finally:
            with self._lock:
                deferred, self._deferred = self._deferred, None
                for event in deferred:
                    self._publish(event)

    def _report(self, event: Event) -> None:
        """Publishes an event that is not the detector's, from any thread."""
        with self._lock:
            if self._deferred is None:
                self._publish(event)
            else:
                self._deferred.append(event)

    def _notice(self, message: str) -> None:
        self._report(_events.notice(message))

    def _update(self, **changes: Any) -> None:
        self._status = dataclasses.replace(self._status, **changes)

    def _handle(self, request: _control.Message) -> _control.Message | None:
        """A request that names a folder is for the guest that is kept there."""
        verb, vault = request["verb"], self._vault
        if "folder" in request and not (vault and request["folder"] == str(vault.folder.resolve())):
            return None
        if verb == "allow" and vault and vault.has_incident(request["incident"]):
            self._decisions.recall(request["incident"])
        if verb in CHOICES:
            return self._decisions.handle(request)
        if vault and verb == "delete":
            if request["incident"] in self._decisions.waiting():
                raise InputError(
                    "that alarm keeps the guest paused: `kill`, `resume` or `allow` it"
                )
            vault.delete(request["incident"])
        elif vault:
            vault.settle()
            return {"is_paused": vault.is_paused()}
        return {} if vault else None

    def _decided(self, decision: Decision) -> None:
        if self._vault:
            self._vault.decided(decision.id, _events.word(decision, "decision"))
        self._report(decision)

    def configure(self, settings: Settings) -> None:
        """Applies the settings that can change without attaching again."""
        before, self._settings = self._settings, settings
        self._attachment.configure(settings)
        if self._vault and settings.limits != before.limits:
            self._vault.limit(settings.limits)

    def lift(self, holder: str, seconds: float) -> None:
        """Keeps the restore points out of QEMU for a while, on this holder's account."""
        if self._lift:
            self._lift.hold(holder, seconds)

    def stop(self) -> None:
        """Begins to detach, from any thread."""
        self._attachment.stop()

    def status(self) -> GuestStatus:
        """How the guest is doing just now."""
        health = self._vault.points.health() if self._vault else []
        points = PointsState.DEGRADED if any(it.problem for it in health) else PointsState.ON
        points = PointsState.LIFTED if self._lift and self._lift.is_lifted else points
        status, action = self._counters.fill(self._status), self._settings.on_alarm
        if status.state == GuestState.DISK_ONLY:
            reason = status.reason or self._attachment.absence
            if self._vault and (closed := self._vault.closed_volumes):
                reason += f"; only whole images can be had of {closed}"
            is_covered = any(it.newest is not None or not it.problem for it in health)
            state = status.state if is_covered else GuestState.LOST
            status = dataclasses.replace(status, state=state, reason=reason, mode="disk")
            action = "log" if action == "kill" else action
        return dataclasses.replace(
            status,
            action=action,
            points=points if self._vault else PointsState.OFF,
            disks=health,
            waiting=self._decisions.waiting(),
        )
