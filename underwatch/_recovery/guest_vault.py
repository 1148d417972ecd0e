"""A running guest's part of a vault: its restore points, its incidents, and their pruning."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent import futures
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

from underwatch import _core
from underwatch._errors import Error
from underwatch._events import Event
from underwatch._hypervisor.machine import Qmp
from underwatch._hypervisor.target import Target
from underwatch._proto.events_pb2 import Alarm, Point
from underwatch._recovery.fresh_keeper import FreshKeeper, FreshSource
from underwatch._recovery.incident_queue import FOR_GOOD, EvidenceSource, IncidentQueue, Moment
from underwatch._recovery.investigator import Investigator, Response
from underwatch._vault import comparison, pruning, reading, storage, version1
from underwatch._vault.copies import Cancelled
from underwatch._vault.history import History
from underwatch._vault.identity import RunningGuest
from underwatch._vault.logging import Logger
from underwatch._vault.retention import Limits
from underwatch._vault.scheduler import MountTable, PointScheduler
from underwatch._vault.space import Space

_PRUNING_SECONDS, _COMPARING_SECONDS = 30, 5


class GuestVault:
    """Keeps a folder that the owner has claimed, for the QEMU at `address`.

    Points are taken, alarms filed, files compared and layers merged on threads of their own, so
    that none of them waits for another. `memory` gives the guest's kernel, while that is known,
    and `fresh` the versions that are copied from it.
    """

    def __init__(
        self,
        folder: Path,
        qmp: Qmp,
        address: Path,
        limits: Limits,
        publish: Callable[[Event], None],
        evidence: EvidenceSource | None = None,
        mounts: MountTable = lambda _: (),
        memory: Callable[[], _core.Guest | None] = lambda: None,
        response: Response | None = None,
        fresh: FreshSource | None = None,
    ) -> None:
        self.folder, self._qmp, self._address = folder, qmp, address.absolute()
        self._limits, self._publish = limits, publish
        self._wake_work, self._wake_pruning = threading.Event(), threading.Event()
        self._log = Logger(self._published)
        index = version1.load_upgraded(folder, qmp, lambda void: self._log.notice(str(void)))
        self._history = History(folder, index)
        self._space = Space(folder, limits.space)
        parts = self._history, qmp, self._space, self._log, memory
        self._keeper = FreshKeeper(*parts, self._addresses, self._wake_work.set)
        how = self._log, mounts, self._has_extracted_all, self._keeper.recorder.recording
        self.points = PointScheduler(qmp, self._history, self._space, limits.rate, *how)
        self._incidents = IncidentQueue(self._history, qmp, self._log, evidence, self._addresses)
        response = response or Response(self._announce)
        self._investigator = Investigator(
            self._incidents, response, self._damage_age, self._look, self._keeper
        )
        # A bitmap hinders only `loadvm`, which libvirt never sends to a running QEMU.
        self._keeps_bitmaps = Target.at(self._address).domain is not None
        self._work = self._investigator.lock
        self._is_closing = self._has_exited = False
        self.closed_volumes: str | None = None
        """Those whose files cannot be read, as of this run's first durable point."""
        self._has_point = False
        self._noted_disks: tuple[float, list[str]] | None = None
        self._take_point: Callable[[], None] = self.points.show_present
        self._filer = futures.ThreadPoolExecutor(1, "vault-filing")
        self._filing: futures.Future[None] | None = None
        self._threads = [
            threading.Thread(target=self._investigate, name="vault-incidents"),
            threading.Thread(target=self._prune, name="vault-pruning"),
        ]
        if fresh:
            work = partial(self._keeper.run, fresh, lambda: self._is_closing)
            self._threads.append(threading.Thread(target=work, name="vault-fresh"))

    def start(self, is_lifted: bool = False) -> None:
        """Returns once each disk is protected, though its base may still be being copied."""
        self._note_guest()
        self.points.is_lifted = is_lifted
        self.points.start()
        for thread in self._threads:
            thread.start()

    def _note_guest(self) -> None:
        """Records the guest's images, which change with each external snapshot."""
        disks = self.points.disks
        if self._noted_disks == (seen := (disks.changed_at, list(disks.refusals))):
            return
        identity = RunningGuest.of(self._qmp).identity
        address, known = os.fsencode(self._address), self._history.index
        if (known.identity, known.address) != (identity, address):
            with self._history.changing(is_optional=True) as index:
                index.identity.CopyFrom(identity)
                index.address = address
        self._noted_disks = seen

    def _addresses(self) -> Mapping[str, str]:
        return self.points.disks.addresses

    def _has_extracted_all(self) -> bool:
        return all(it.extracted for it in self._incidents.unsettled())

    def _damage_age(self) -> int:
        return self._limits.age

    def _published(self, event: Event) -> None:
        if isinstance(event, Point):
            self._has_point = True
            self._wake_work.set()
        self._publish(event)

    def _announce(self, alarm: Alarm) -> None:
        self.file(alarm, 0)
        self.await_filing()
        self._publish(alarm)

    @contextmanager
    def joining(self, wait: float) -> Iterator[str | None]:
        """Gives the id of an attack that is going on, which an alarm with a process belongs to.

        The detector of files opens no incident meanwhile, unless it is stuck for `wait` seconds.
        """
        is_held = self._investigator.announcing.acquire(timeout=wait)
        try:
            yield self._incidents.without_process()
        finally:
            if is_held:
                self._investigator.announcing.release()

    def file(self, alarm: Alarm, wait: float, case: str | None = None) -> None:
        """Files an incident, and waits at most `wait` seconds for it to be on disk.

        It does not wait behind an earlier alarm, or a vault that hangs would delay each in turn.
        `case` is the engine's id for the alarm, if that is another.
        """

        def file() -> None:
            lock = self._work if self._incidents.has(alarm.id) else nullcontext()
            with self._log.catching("file an incident"), lock:
                self._incidents.file(alarm, case or alarm.id)
            self._wake_work.set()

        earlier, self._filing = self._filing, self._filer.submit(file)
        if not earlier or earlier.done():
            futures.wait([self._filing], wait)

    def await_filing(self) -> None:
        """Waits until every alarm that has been handed in is filed, which is done in order."""
        if filing := self._filing:
            futures.wait([filing])

    def _investigate(self) -> None:
        def proceed() -> None:
            if self._is_closing:
                raise Cancelled

        while not self._is_closing:
            self.await_filing()
            with self._log.catching("look for damaged files"), suppress(Cancelled):
                self._investigator.step(proceed)
            with self._work, self._log.catching("delete an expired incident"):
                self._incidents.expire(self._limits.incident_age)
            wait = 1 if self._incidents.unsettled() else _COMPARING_SECONDS
            self._wake_work.wait(min(wait, self._investigator.until_comparison()))
            self._wake_work.clear()

    def note_hold(self, deleted: Iterable[bytes]) -> None:
        """Has the suspect files compared at once, since the engine holds the guest for that."""
        self._investigator.note_hold(deleted)
        self._wake_work.set()

    def _look(self) -> Moment:
        """Lists the dirty files and then takes a point, so that one of them has every change."""
        if self._has_exited:
            return Moment(FOR_GOOD)
        clock = self._history.clock()
        dirty, is_paused = self._keeper.dirty_files(), self.is_paused()
        if self.points.is_lifted:
            clock = self._newest_clock()
        self._take_point()
        shown_at = clock if self.points.is_behind else self._newest_clock()
        return Moment(clock, dirty, is_running=True, is_paused=is_paused, shown_at=shown_at)

    def _newest_clock(self) -> int:
        return next((it.clock for it in self._history.index.points[-1:]), 0)

    def is_paused(self) -> bool:
        """Whether QEMU says that the guest is not running, and so writes nothing."""
        with suppress(Error):
            return not self._qmp("query-status")["running"]
        return False

    def _prune(self) -> None:
        def step() -> None:
            if self._is_closing or self.points.is_lifted:
                raise Cancelled

        while not self._is_closing:
            with self._log.catching("prune the restore points"), suppress(Cancelled):
                step()
                is_short = self.points.is_out_of_space or self._space.is_short()
                age, pinned = self._limits.age, self._incidents.pinned
                pruning.prune(self._history, self._space, age, pinned, is_short, step)
                self._note_guest()
                if self.closed_volumes is None and self._has_point:
                    self._note_closed_volumes()
            self._wake_pruning.wait(_PRUNING_SECONDS)
            self._wake_pruning.clear()

    def _note_closed_volumes(self) -> None:
        self.closed_volumes = ""
        with suppress(Error, OSError), reading.opened(self.folder, self._qmp) as points:
            volumes = (it for last in points.points[-1:] for it in points.reader(last).volumes())
            closed = [f"{it.name} ({it.kind})" for it in volumes if comparison.is_closed(it)]
            self.closed_volumes = ", ".join(closed[:8])

    def settle(self) -> None:
        """Compares every point, and extracts what is new in every incident."""
        self.await_filing()
        self._investigator.settle()

    def has_incident(self, incident: str) -> bool:
        """Whether an incident of this id is filed here."""
        self.await_filing()
        return self._incidents.has(incident)

    def decided(self, incident: str, decision: str) -> None:
        """Records a person's decision: `resume`, `kill` or `allow`."""
        self.await_filing()
        with self._work, self._log.catching("note the decision"):
            self._incidents.decided(incident, decision)

    def delete(self, incident: str) -> None:
        """Deletes an incident with its originals."""
        self.await_filing()
        with self._work:
            self._incidents.delete(incident)

    def limit(self, limits: Limits) -> None:
        """Applies new limits."""
        self._limits, self._space.quota = limits, limits.space
        self.points.configure(limits.rate)
        self._wake_pruning.set()
        self._wake_work.set()

    def used_bytes(self) -> int:
        """The space that the guest's folder takes."""
        return storage.used(self.folder.rglob("*"))

    def lift(self) -> None:
        """Takes our objects out of QEMU, and leaves the points' files alone, until `lower`."""
        self.points.finish()
        self._settle_open_incidents()
        self.points.release(keeps_bitmaps=False, keeps_bases=False)

    def lower(self) -> None:
        """Takes points again after `lift`."""
        self.points.is_lifted = False
        self.points.take()

    def _settle_open_incidents(self) -> None:
        """With none, the comparison of the last points can wait for the next start or `recover`."""
        with self._log.catching("copy the originals of open incidents"):
            self.await_filing()
            if self._incidents.unsettled():
                self.settle()

    def _take_last_point(self) -> None:
        with self._log.catching("take the last restore point"):
            self.points.finish()

    def close(self, qemu_has_exited: bool) -> None:
        """Takes a last point and copies what is still wanted, and leaves QEMU as it was found."""
        self._is_closing, self._has_exited = True, qemu_has_exited
        self._wake_work.set()
        self._wake_pruning.set()
        self.points.stop(qemu_has_exited)
        for thread in self._threads:
            if thread.is_alive():
                thread.join()
        self._take_point = self._take_last_point
        self._settle_open_incidents()
        if not (qemu_has_exited or self.points.is_lifted):
            self._take_last_point()
        self._filer.shutdown()
        try:
            with self._log.catching("take the restore points out of QEMU"):
                if not qemu_has_exited:
                    self.points.release(self._keeps_bitmaps, keeps_bases=True)
        finally:
            # QEMU may have exited just now.
            self.points.stop_copies()
        with self._history.changing(is_optional=True):
            pass
