"""Runs the detector of calls on a guest from the moment that its memory can be used."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from underwatch import _core, _events
from underwatch._config.schema import Settings
from underwatch._detectors.calls import CallDetector
from underwatch._errors import Error, GuestError, NoKernel, NotRunning, Unwatchable
from underwatch._events import Event
from underwatch._hypervisor import eligibility
from underwatch._hypervisor.machine import Machine
from underwatch._proto.events_pb2 import MODE_DISK, Counters, Coverage, Hint, Ready, Summary

_CHECKING_SECONDS = 0.5
_SHORTEST_PAUSE, _LONGEST_PAUSE, _LONGEST_REST = 0.25, 60.0, 600.0
_EXITED = "QEMU has exited"


class Attachment:
    """One guest's detector of calls, or the reason why it has none.

    Without one, a guest that has a vault is protected by its disks, and `events` keeps trying.
    """

    def __init__(self, machine: Machine, settings: Settings, publish: Callable[[Event], None]):
        self._machine, self._settings, self._publish = machine, settings, publish
        self.evidence = _core.EvidenceStore() if settings.vault and machine.address else None
        self.detector: CallDetector | None = None
        self.absence = ""
        """Why there is no detector."""
        self._cause: object = None
        self._copier: _core.FreshCopier | None = None
        self._lock, self._stopped = threading.Lock(), threading.Event()
        self._since, self._searched, self._due = time.monotonic(), 0.0, 0.0
        self._error: Error | None = None

    def attach(self) -> None:
        """Starts the detector, or raises and notes why."""
        began, settings, may_change = time.monotonic(), self._settings, False
        try:
            if settings.disk_only:
                raise Unwatchable("disk-only protection was asked for")
            # Windows may give way to Linux at the next boot, but the processor stays what it is.
            may_change = True
            eligibility.check_memory(self._machine)
            may_change = False
            detector = CallDetector(self._machine, settings, self._publish, self.evidence)
        except (Error, OSError) as error:
            self._note_failure(error, time.monotonic() - began)
            if isinstance(error, Unwatchable):
                self._due = time.monotonic() + _LONGEST_PAUSE if may_change else math.inf
            raise
        with self._lock:
            self._copier = _core.FreshCopier(detector.watch) if self.evidence else None
            self.detector, self.absence = detector, ""
            if self._settings != settings:
                detector.configure(self._settings)
            if self._stopped.is_set():
                detector.watch.stop()

    def _note_failure(self, error: Exception, seconds: float) -> None:
        """A guest that boots is soon found, and one without Linux is searched ever more seldom."""
        now, self._searched = time.monotonic(), self._searched + seconds
        pause = max(_SHORTEST_PAUSE, min((now - self._since) / 20, _LONGEST_PAUSE), self._searched)
        self._due = now + min(pause, _LONGEST_REST)
        # A guest that boots gives new details at every try.
        self.absence = str(error)
        self._cause = NoKernel if isinstance(error, NoKernel) else self.absence

    def events(self) -> Iterator[Event | Hint | None]:
        """Each event until the guest or the watch has ended, and None between them now and then."""
        if not self.detector:
            yield from self._until_attached()
        if self.detector:
            yield from self.detector.events()

    def _until_attached(self) -> Iterator[Event | None]:
        process, told = self._machine.core.process_id(), None
        vcpus = len(self._machine.execute("query-cpus-fast"))
        yield Ready(vcpus=vcpus, driver="qemu", mode=MODE_DISK)
        while not self.detector:
            if told != (news := (self._cause, self._settings.on_alarm == "kill")):
                told, consequence = news, "; `kill` needs its memory, so alarms are only logged"
                yield _events.notice(f"no calls are watched: {self.absence}{consequence * news[1]}")
            if self._stopped.wait(min(_CHECKING_SECONDS, max(0, self._due - time.monotonic()))):
                return
            if self._has_exited(process):
                self._error = GuestError(f"the guest was lost: {_EXITED}")
                yield Coverage(state=Coverage.STATE_LOST, reason=_EXITED)
                return
            if time.monotonic() >= self._due:
                with suppress(Error, OSError):
                    self.attach()
            yield None

    def _has_exited(self, process: int | None) -> bool:
        """A QEMU goes on while libvirt is down, and its restore points must not be given up."""
        try:
            return self._machine.core.process_id() != process
        except GuestError as error:
            return isinstance(error, NotRunning)

    def guest(self) -> _core.Guest | None:
        """The kernel that runs now, if it is known."""
        guest = self.detector and self.detector.watch.guest()
        return guest if guest and guest.is_current() else None

    def fresh_versions(self, seconds: float) -> tuple[Sequence[tuple[bytes, bytes, int]], int]:
        """As `_core.FreshCopier.next`."""
        if self._copier:
            return self._copier.next(seconds)
        time.sleep(seconds)
        return (), 0

    def counters(self) -> Counters:
        """What the detector has counted so far."""
        return self.detector.counters() if self.detector else Counters()

    def configure(self, settings: Settings) -> None:
        """Applies the settings that can change without attaching again."""
        with self._lock:
            self._settings = settings
            if self.detector:
                self.detector.configure(settings)

    def stop(self) -> None:
        """Brings about the end of `events`, from any thread."""
        with self._lock:
            self._stopped.set()
            if self.detector:
                self.detector.watch.stop()

    def finish(self) -> tuple[Summary, BaseException | None]:
        """Detaches. Returns the counts, and the error that ended `events` if one did."""
        return self.detector.finish() if self.detector else (Summary(), self._error)
