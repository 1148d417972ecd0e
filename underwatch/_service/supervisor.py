"""Keeps one guest protected for as long as its QEMU runs."""

import dataclasses
import hashlib
import os
import threading
import time
import traceback
from collections.abc import Callable

from underwatch._config.schema import Settings
from underwatch._errors import Error, NoKernel, NotRunning, Unwatchable
from underwatch._events import Event
from underwatch._hypervisor.discovery import FoundGuest
from underwatch._hypervisor.eligibility import Moving
from underwatch._outputs import GuestState, GuestStatus
from underwatch._proto.events_pb2 import GuestChange, Ready
from underwatch._service import memory
from underwatch._service.lift import Leases
from underwatch._service.session import Session
from underwatch._text import defused
from underwatch._vault import storage

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.25, 60.0
_PAUSE_WHILE_MOVING = 0.5
# A session that lasted this long has worked.
_LASTING_SECONDS = 10


class Supervisor:
    """Runs one session after another, on a thread where all that can fail or hang happens.

    With `ended` there is only one session, and `ended` is then given its error, if it had one.
    `before` is the guest's last supervisor, which may still have its folder in the vault.
    """

    def __init__(
        self,
        guest: FoundGuest,
        settings: Settings,
        publish: Callable[[str | None, Event], None],
        leases: Leases,
        before: "Supervisor | None" = None,
        ended: Callable[[BaseException | None], None] | None = None,
    ) -> None:
        self.guest, self._settings, self._publish = guest, settings, publish
        self._before, self._leases, self._ended = before, leases, ended
        self._status = GuestStatus(guest.name, GuestState.LOST, "attaching")
        self._session: Session | None = None
        self._lock, self._wake = threading.Lock(), threading.Event()
        self._is_stopping = False
        self._published: tuple[GuestState, object] | None = None
        self.thread = threading.Thread(target=self._run, name="supervisor", daemon=True)
        self.thread.start()

    @property
    def name(self) -> str:
        """The name under which the guest is listed and lifted."""
        return session.name if (session := self._session) and self._ended else self.guest.name

    def _run(self) -> None:
        if self._before:
            self._before.thread.join()
            self._before = None
        if self._ended:
            return self._ended(self._protect()[1])
        failing_since = time.monotonic()
        while not self._is_stopping:
            self._wake.clear()
            began = time.monotonic()
            has_attached, error = self._protect()
            pause = self._explain(error) if error else None
            now = time.monotonic()
            if isinstance(error, Moving) or (has_attached and now - began > _LASTING_SECONDS):
                failing_since = now
            # Its traceback holds the session, which maps the guest's RAM.
            del error
            if has_attached:
                memory.release()
            # A guest that boots is soon found, and one without Linux is seldom searched.
            backoff = max((now - failing_since) / 20, 0 if has_attached else (now - began) * 3)
            if not self._is_stopping:
                self._wake.wait(pause or min(max(_SHORTEST_PAUSE, backoff), _LONGEST_PAUSE))
        self._become(GuestState.STOPPED, "it is no longer watched")

    def _explain(self, error: BaseException) -> float | None:
        """Says why there is no session. Returns the pause that this cause asks for, if any."""
        match error:
            case Unwatchable():
                self._become(GuestState.SKIPPED, str(error))
                return _LONGEST_PAUSE
            case NotRunning():
                self._become(GuestState.STOPPED, "its QEMU is not running")
            case Error() | OSError():
                # A guest that boots gives new details at every try.
                cause = NoKernel if isinstance(error, NoKernel) else str(error)
                self._become(GuestState.LOST, str(error), cause)
            case _:
                where = traceback.extract_tb(error.__traceback__)[-1]
                fault = f"{error!r} in {where.name}, line {where.lineno}"
                self._become(GuestState.LOST, f"internal error, please report it: {fault}", fault)
        return _PAUSE_WHILE_MOVING if isinstance(error, Moving) else None

    def _protect(self) -> tuple[bool, BaseException | None]:
        """Runs one session. Returns whether it attached, and the error that ended it, if any."""
        try:
            self._attach(self._settings).run()
        except BaseException as error:
            return self._forget_session(), error
        return self._forget_session(), None

    def _attach(self, settings: Settings) -> Session:
        if not settings.watch:
            raise Unwatchable("the configuration says watch = false")
        target, name = self.guest.target, self.guest.name
        target = dataclasses.replace(target, profile=settings.profile or target.profile)
        folder = name if self._ended else vault_name(name)
        session = Session(target, folder, settings, self._leases, self._pass_on, not self._ended)
        with self._lock:
            self._session = session
            self._apply(session, settings)
        return session

    def _forget_session(self) -> bool:
        with self._lock:
            session, self._session = self._session, None
        if session:
            self._status = dataclasses.replace(
                self._status, state=GuestState.LOST, since=time.time()
            )
        return session is not None

    def _pass_on(self, event: Event) -> None:
        self._publish(self.guest.name, event)
        if isinstance(event, Ready) and (session := self._session):
            status = session.status()
            self._become(status.state, status.reason)
            memory.release()

    def _become(self, state: GuestState, reason: str, cause: object = None) -> None:
        """Sets the status, and publishes it if its state or its `cause` is new."""
        since = self._status.since if state == self._status.state else time.time()
        self._status = dataclasses.replace(self._status, state=state, reason=reason, since=since)
        if (state, cause) != self._published and not self._ended:
            self._published = state, cause
            change = GuestChange(state=state, reason=defused(reason))
            self._publish(self.guest.name, change)

    def _apply(self, session: Session, before: Settings) -> None:
        if self._is_stopping or self._settings.needs_attaching(before):
            session.stop()
        elif self._settings != before:
            session.configure(self._settings)

    def configure(self, settings: Settings) -> None:
        """Applies new settings, by attaching again if they need that."""
        with self._lock:
            before, self._settings = self._settings, settings
            if self._session:
                self._apply(self._session, before)
        self._wake.set()

    def stop(self) -> None:
        """Begins to detach. `thread` ends once that is done."""
        self._is_stopping = True
        self.configure(self._settings)

    def lift(self, holder: str, seconds: float) -> None:
        """Keeps the restore points out of QEMU for a while, if there are any just now."""
        if session := self._session:
            session.lift(holder, seconds)

    def status(self) -> GuestStatus:
        """How the guest is doing just now."""
        if session := self._session:
            return dataclasses.replace(session.status(), name=self.name)
        return dataclasses.replace(self._status, action=self._settings.on_alarm)


def vault_name(name: str) -> str:
    """Names that differ only in what a folder's cannot hold must not share one."""
    if (safe := storage.safe_name(name)) == name:
        return name
    return f"{safe[:90]}-{hashlib.sha256(os.fsencode(name)).hexdigest()[:8]}"
