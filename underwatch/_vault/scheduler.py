"""Takes a running guest's restore points when they are due, and reports how that goes."""

import re
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

from underwatch._hypervisor.machine import Qmp
from underwatch._proto import events_pb2 as events
from underwatch._proto.history_pb2 import Layer
from underwatch._proto.vault_pb2 import Mount
from underwatch._text import defused
from underwatch._vault import health, history
from underwatch._vault.disks import GuestDisks
from underwatch._vault.history import History
from underwatch._vault.logging import Logger
from underwatch._vault.points import PointTaker
from underwatch._vault.qemu.drives import Busy, Drive
from underwatch._vault.schedule import Schedule
from underwatch._vault.space import Space
from underwatch._vault.status import DiskStatus

MountTable = Callable[[Mapping[str, str]], Sequence[Mount]]
"""Gives the guest's mounts, or none, from the addresses of its disks."""

Bracket = Callable[[], AbstractContextManager[object]]
"""Gives a context in which each point is taken."""

# A migration fails if it reaches its end before we have noticed it and given way.
_WATCHING_SECONDS = 0.2
# An operator's snapshot, commit or resize is often followed by another, which a copy would block.
_AFTER_CHANGE_SECONDS = 20
# A QEMU that exits fails our commands a moment before its session ends.
_LASTING_FAULT_SECONDS = 5
_LONGEST_JOB_SECONDS = 600
_FINISHING_SECONDS = 60
_FIRST_PROGRESS_SECONDS, _PROGRESS_SECONDS = 5, 60


class PointScheduler:
    """A thread that takes one guest's points. Any thread may call its methods.

    `may_give_way` says whether points that are not durable may be given up for a migration.
    """

    def __init__(
        self,
        qmp: Qmp,
        points: History,
        space: Space,
        rate: int,
        log: Logger,
        mounts: MountTable,
        may_give_way: Callable[[], bool],
        bracket: Bracket = nullcontext,
    ) -> None:
        self.qmp, self._bracket = qmp, bracket
        self._points, self._space, self._log = points, space, log
        self._mounts, self._may_give_way = mounts, may_give_way
        self._lock, self._wake = threading.RLock(), threading.Event()
        self._taker = PointTaker(qmp, points, space, rate, self._wake.set)
        self.disks, self._schedule = GuestDisks(qmp), Schedule(time.monotonic())
        self._is_suspected = self._is_closing = self.is_lifted = False
        self._is_first = True
        self._busy: tuple[float, str] | None = None
        """Since when a point has had to wait, and for what."""
        self._is_disk_full = False
        self._fault, self._fault_since, self._begun = "", 0.0, 0
        self._announced = {it.id for it in points.index.points}
        self._widths: dict[str, int] = {}
        self._published: dict[str, str] = {}
        self._progress_due = time.monotonic() + _FIRST_PROGRESS_SECONDS
        self._thread = threading.Thread(target=self._run, name="vault-points")

    @property
    def is_out_of_space(self) -> bool:
        """Whether the last point did not fit."""
        return bool((failure := self._taker.failure) and failure.is_full)

    @property
    def is_behind(self) -> bool:
        """Whether the last point had to wait or failed, so that the disks have later changes."""
        return bool(self._busy or self._taker.failure)

    def idle_after(self) -> int | None:
        """How often a point has been begun, or None while QEMU holds more of ours than bitmaps."""
        return self._begun if self._taker.is_settled else None

    def start(self) -> None:
        """Returns once the moment of the first point has passed."""
        with self._lock, self._log.catching("take a restore point"):
            self._taker.adopt()
            self.take()
            if not self.disks.refusals and not self.is_lifted:
                self._log.notice("the guest has no writable disk, so there are no restore points")
        self._thread.start()

    def note_activity(self) -> None:
        """Has the disks checked more often for a while, since the guest has changed files."""
        self._schedule.note_activity(time.monotonic())
        self._wake.set()

    def note_suspicion(self) -> None:
        """Has a point taken at once."""
        self._is_suspected = True
        self._wake.set()

    def configure(self, rate: int) -> None:
        """Sets the rate of whole copies, and has what failed tried again under the new limits."""
        self._taker.throttle.rate = rate
        self._taker.retry_now()
        self._wake.set()

    def _run(self) -> None:
        checked = time.monotonic()
        while not self._is_closing:
            interval = self._schedule.interval(time.monotonic())
            wait = checked + interval - time.monotonic()
            is_watching = not self._taker.is_settled or self.disks.is_detaching
            self._wake.wait(max(0, min(wait, _WATCHING_SECONDS) if is_watching else wait))
            self._wake.clear()
            if is_checking := time.monotonic() - checked >= interval:
                checked = time.monotonic()
            with self._lock:
                with self._log.catching("take a restore point") as failure:
                    self._step(is_checking)
                if failure or is_checking:
                    self._fault_since = self._fault_since if self._fault else time.monotonic()
                    self._fault = "".join(failure)
                with self._log.catching("report on the restore points"):
                    self._report()

    def _step(self, is_checking: bool) -> None:
        is_suspected, self._is_suspected = self._is_suspected, False
        if self._is_closing or self.is_lifted:
            return
        if is_suspected or is_checking or self.disks.is_detaching or self._taker.needs_advance():
            disks, now = self.disks.refresh(), time.monotonic()
            has_changes = self._taker.has_changes(disks) or (self._is_first and bool(disks))
            failure, writes = self._taker.failure, sum(it.writes for it in disks)
            is_waiting = now < max(
                failure.retry_at if failure else 0, self.disks.changed_at + _AFTER_CHANGE_SECONDS
            )
            if (is_suspected and self._schedule.is_due_for_suspicion(now, has_changes)) or (
                is_checking and self._is_due(now, writes, has_changes and not is_waiting)
            ):
                self._take(disks)
            self._busy = self._busy if has_changes else None
            self._is_disk_full = self._space.free() < 0
            self._taker.advance(self._may_give_way())

    def _is_due(self, now: float, writes: int, may_take: bool) -> bool:
        """A point that had to wait is taken as soon as it can be."""
        return self._schedule.is_due(now, writes, may_take) or (may_take and bool(self._busy))

    def _take(self, disks: Sequence[Drive]) -> None:
        self._begun += 1
        try:
            with self._bracket():
                self._taker.take(disks, lambda: self._mounts(self.disks.addresses), self._is_first)
        except Busy as why:
            self._busy = self._busy[0] if self._busy else time.monotonic(), str(why)
        else:
            self._busy, self._is_first = None, self._is_first and bool(self._taker.failure)

    def take(self) -> None:
        """Takes a point now, if the disks have changed and QEMU allows it."""
        with self._lock:
            disks = [] if self.is_lifted else self.disks.refresh()
            if disks and (self._is_first or self._taker.has_changes(disks)):
                self._take(disks)
            self._report()
        self._wake.set()

    def show_present(self) -> None:
        """Takes a point, and waits until it can be read, or until a lift or the end begins."""
        with self._log.catching("take a restore point"):
            self.take()
            self._await_copies()
            if self._busy:
                self.take()
                self._await_copies()

    def _await_copies(self) -> None:
        awaited = {it.name for it in self._points.index.layers if it.state == Layer.STATE_COPYING}
        while not (self._is_closing or self.is_lifted) and awaited & {*self._taker.copies}:
            time.sleep(0.02)

    def health(self) -> list[DiskStatus]:
        """How each disk is doing. It waits for neither QEMU nor the vault's disk."""
        taker, index = self._taker, self._points.index
        shared = (
            self._fault if time.monotonic() - self._fault_since > _LASTING_FAULT_SECONDS else ""
        )
        if taker.failure:
            shared = f"no new restore point can be taken: {taker.failure.cause}"
        elif (busy := self._busy) and time.monotonic() - busy[0] > _LONGEST_JOB_SECONDS:
            shared = f"no new restore point can be taken: {busy[1]}"
        elif self._is_disk_full:
            shared = "the vault's disk is full, so no new restore point can be taken"
        problems = {name: why or shared for name, why in self.disks.refusals.items()}
        for layer in index.layers:
            if (stall := taker.stalled.get(layer.name)) and layer.disk in problems:
                problems[layer.disk] = shared or (
                    "it is not durable, and its restore points last only while this QEMU runs, "
                    f"since its base does not fit: {stall.cause}"
                )
        progress = {name: it.progress for name, it in list(taker.copies.items())}
        return health.of_disks(index, problems, progress)

    def _report(self) -> None:
        index, disks = self._points.index, self.health()
        fresh = [it for it in index.points if it.id not in self._announced]
        # A point that has lost a disk since it was taken is not complete.
        self._widths = {it.id: self._widths.get(it.id, len(it.layers)) for it in fresh}
        durable = history.durable(index) if fresh else set()
        for point in (it for it in fresh if it.id in durable):
            self._announced.add(point.id)
            if len(point.layers) == self._widths[point.id]:
                self._log.publish(events.Point(id=point.id, time=point.time / 1e9))
        self._announced &= {it.id for it in index.points}
        for disk in disks:
            # The same problem comes with other figures each time.
            if (gist := re.sub(r"\d", "", disk.problem)) != self._published.get(disk.name, ""):
                self._published[disk.name] = gist
                facts = {"disk": disk.name, "problem": defused(disk.problem)}
                self._log.publish(events.DiskChange(**facts, durable=disk.durable))
        copying = [it for it in disks if it.copied is not None and not it.problem]
        if not copying:
            self._progress_due = time.monotonic() + _FIRST_PROGRESS_SECONDS
        elif time.monotonic() > self._progress_due:
            self._progress_due = time.monotonic() + _PROGRESS_SECONDS
            parts = ", ".join(f"{it.name} {it.copied:.0%}" for it in copying)
            self._log.notice(f"reading whole disks into the vault, protected meanwhile: {parts}")

    def finish(self) -> None:
        """Takes a last point, gives the copies a minute, and then sets `is_lifted`."""
        with self._lock:
            self.take()
            self._taker.hurry(_FIRST_PROGRESS_SECONDS)
            if self._taker.copies:
                self._log.notice("waiting up to a minute for the disks' copies to end")
                self._taker.hurry(_FINISHING_SECONDS)
            if self._busy and not self._taker.copies:
                self.take()
                self._taker.hurry(_FINISHING_SECONDS)
            self.is_lifted = True
            self._report()

    def release(self, keeps_bitmaps: bool, keeps_bases: bool) -> None:
        """Takes our objects out of QEMU. No point is taken until `is_lifted` is cleared."""
        with self._lock:
            self.is_lifted = self._is_first = True
            given_up, kept = self._taker.release(keeps_bitmaps, keeps_bases)
        if given_up:
            self._log.notice(
                f"gave up the points of {', '.join(given_up)} that were not in the vault yet"
            )
        if kept:
            self._log.notice(
                f"the base of {', '.join(kept)} is not in the vault yet, so its points stay in "
                "QEMU for the next `protect`. `underwatch lift GUEST --vault DIR` gives them up"
            )

    def stop(self, qemu_has_exited: bool) -> None:
        """Ends the thread. `finish` and `release` may follow if QEMU is still there."""
        self._is_closing = True
        self._wake.set()
        if self._thread.is_alive():
            self._thread.join()
        if qemu_has_exited:
            with self._lock:
                self.is_lifted = True
                self._taker.note_exit()

    def stop_copies(self) -> None:
        """Ends whatever still writes to the vault."""
        with self._lock:
            self._taker.stop_copies()
