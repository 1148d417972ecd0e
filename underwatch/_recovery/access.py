"""Changes a guest's folder from outside `protect`, whether or not it or QEMU still runs."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache, partial
from pathlib import Path

from underwatch import _control
from underwatch._detectors import evidence, files
from underwatch._errors import GuestError, InputError
from underwatch._events import Event
from underwatch._hypervisor.machine import Machine
from underwatch._hypervisor.target import Target
from underwatch._proto.events_pb2 import Alarm, Notice
from underwatch._proto.findings_pb2 import FileFinding
from underwatch._recovery.guest_vault import GuestVault
from underwatch._recovery.incident_queue import FOR_GOOD, IncidentQueue, Moment
from underwatch._recovery.investigator import Investigator, Response
from underwatch._vault import history, identity, incidents, storage, version1
from underwatch._vault.history import History
from underwatch._vault.identity import RunningGuest
from underwatch._vault.incidents import IncidentStore
from underwatch._vault.logging import Logger
from underwatch._vault.retention import DAY, MAX_DAYS, SECOND, Limits

Notify = Callable[[str], None]
# The guest's own settings are not known here, so nothing expires.
_LIMITS = Limits(age=MAX_DAYS * DAY, incident_age=MAX_DAYS * DAY)


def _ask_owner(guest: Path, verb: str, **request: object) -> _control.Message | None:
    """Asks the `protect` that keeps a guest's folder, if there is one."""
    return _control.ask({"folder": str(guest.resolve()), "verb": verb, **request})


def _refuse(lost: version1.LostPoint) -> None:
    """A folder of format 1 is not converted if that would lose a point."""
    raise lost


def _publish(notify: Notify, event: Event) -> None:
    if isinstance(event, Notice):
        notify(event.message)
    elif isinstance(event, Alarm):
        notify(f"the last restore points show damage, which is filed as the incident {event.id}")


@contextmanager
def _orphaned(guest: Path, notify: Notify) -> Iterator[GuestVault | None]:
    """Runs a claimed folder's vault in the place of a `protect`, if the guest still runs."""

    index, vault = version1.load_upgraded(guest, None, _refuse), None
    with ExitStack() as cleanup:
        with suppress(GuestError, InputError):
            address = Path(os.fsdecode(index.address))
            machine = cleanup.enter_context(closing(Machine(Target.at(address))))
            if not machine.relay and RunningGuest.of(machine.execute).owns(index.identity, True):
                cleanup.enter_context(identity.claim_qemu(machine.core.process_id()))
                how = machine.execute_when_free, address, _LIMITS, partial(_publish, notify)
                vault = GuestVault(guest, *how, memory=cache(machine.guest))
        if vault:
            cleanup.callback(vault.close, qemu_has_exited=False)
        yield vault


def settle(guest: Path, notify: Notify) -> bool:
    """Compares the points that `protect` has not, and brings the incidents up to date.

    Returns whether the guest was found running, so that more damage may reach its disks.
    """
    if (answer := _ask_owner(guest, "settle")) is not None:
        return not answer.get("is_paused")
    filed = [it.incident for it in incidents.load_all(guest)[0]]
    findings = files.load(guest)
    is_wiped = evidence.is_enough(evidence.unreported(findings.files, FileFinding.STATE_WIPED))
    if is_wiped or not all(map(incidents.is_settled, filed)):
        with storage.claim(guest), _orphaned(guest, notify) as vault:
            vault.start() if vault else _settle_offline(guest, notify, FOR_GOOD)
            return bool(vault and not vault.is_paused())
    with suppress(storage.Older):
        points = history.load(guest).points
        is_behind = findings.point and points and findings.point != points[-1].id
        if is_behind or (
            filed and evidence.unreported(findings.files, FileFinding.STATE_ENCRYPTED)
        ):
            with storage.claim(guest):
                _settle_offline(guest, notify, 0)
    return False


def settle_whole(guest: Path, notify: Notify, incident: str | None) -> None:
    """The same, once damage in a memory that cannot be searched has had time to reach a disk."""
    is_running = settle(guest, notify)
    filed = (it.incident for it in incidents.load_all(guest)[0])
    if is_running and any(it.is_partial and incident in (None, it.id) for it in filed):
        seconds = evidence.WRITEBACK // SECOND
        notify(f"waiting {seconds} s for the guest to write the rest of the damage to its disks")
        time.sleep(seconds)
        settle(guest, notify)


def _settle_offline(guest: Path, notify: Notify, known_until: int) -> None:
    """Goes by the last point, which shows the disks until the clock `known_until`."""
    points, log = History(guest, history.load(guest)), Logger(partial(_publish, notify))
    queue = IncidentQueue(points, None, log)

    def announce(alarm: Alarm) -> None:
        queue.file(alarm, alarm.id)
        log.publish(alarm)

    moment = partial(Moment, known_until)
    Investigator(queue, Response(announce), lambda: _LIMITS.age, moment).settle()


def lift(guest: Path, notify: Notify) -> None:
    """Takes out of QEMU what a `protect` that has ended left there."""
    with storage.claim(guest), _orphaned(guest, notify) as vault:
        if vault:
            vault.start(is_lifted=True)
            vault.lift()
        else:
            notify("the guest's QEMU is not running or cannot be reached, so nothing was removed")


def dismiss(guest: Path, store: IncidentStore) -> None:
    """Marks an incident as a false alarm, as `allow` does."""
    if _ask_owner(guest, "allow", incident=store.incident.id) is None:
        with storage.claim(guest):
            store.incident.action, store.incident.extracted = "allow", True
            store.incident.is_active = store.incident.is_partial = False
            store.save()


def delete(guest: Path, incident: str) -> None:
    """Deletes an incident with its originals and artifacts."""
    if _ask_owner(guest, "delete", incident=incident) is None:
        with storage.claim(guest):
            incidents.delete(guest, incident)
