"""How each guest is doing, and the socket on which `status`, `top` and `lift` ask."""

import dataclasses
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from underwatch import _control, _events
from underwatch._errors import Error, InputError
from underwatch._outputs import DiskStatus, GuestStatus
from underwatch._proto.guest_pb2 import Processes
from underwatch._service.attachment import Attachment

_TOPIC = "host"
_COUNTING_SECONDS = 5


class CounterReader:
    """Reads the fields of a status that the engine counts."""

    def __init__(self, attachment: Attachment) -> None:
        self._attachment, self._processes, self._due = attachment, 0, 0.0

    def fill(self, status: GuestStatus) -> GuestStatus:
        """A copy of `status` with those fields as they are now."""
        counters, highest = self._attachment.counters(), dict[int, int]()
        for it in counters.suspects:
            highest[it.pid] = max(it.stage, highest.get(it.pid, 0))
        stages = [0] * (max(highest.values(), default=0) + 1)
        for stage in highest.values():
            stages[stage] += 1
        stages[0] = max(0, self._count_processes() - len(highest))
        return dataclasses.replace(
            status,
            stages=stages,
            suspects=list(map(_events.fields, counters.suspects)),
            cpu_seconds=counters.cpu_seconds,
            **_events.fields(counters.calls),
        )

    def _count_processes(self) -> int:
        if not (guest := self._attachment.guest()):
            return 0
        if time.monotonic() >= self._due:
            self._due, self._processes = time.monotonic() + _COUNTING_SECONDS, 0
            with suppress(Error):
                listed = Processes.FromString(guest.processes())
                self._processes = sum(not it.kernel_thread for it in listed.processes)
        return self._processes


def serve(
    statuses: Callable[[], Sequence[GuestStatus]], lift: Callable[[str, str, float], bool]
) -> _control.ControlServer:
    """Answers `status`, `top` and `lift`. `lift` returns False for another process's guest."""

    def handle(request: _control.Message) -> _control.Message | None:
        if request["verb"] == "lift":
            is_ours = lift(request["guest"], request["holder"], float(request["seconds"]))
            return {} if is_ours else None
        return {"monitor": os.getpid(), "guests": [dataclasses.asdict(it) for it in statuses()]}

    return _control.serve(handle, _TOPIC)


def monitors() -> Iterator[tuple[int, list[GuestStatus]]]:
    """The PID and the guests of each `protect` of this user."""
    for answer in _control.answers({"verb": "status"}, _TOPIC):
        try:
            guests = [
                GuestStatus(**{**guest, "disks": [DiskStatus(**disk) for disk in guest["disks"]]})
                for guest in answer["guests"]
            ]
            yield answer["monitor"], guests
        except (TypeError, KeyError):
            raise InputError("a `protect` of another version is running: restart it") from None


def lift(guest: str, holder: str, seconds: float) -> bool:
    """Asks the `protect` of a guest for a lease. False if there is none."""
    request = {"verb": "lift", "guest": guest, "holder": holder, "seconds": seconds}
    return _control.ask(request, _TOPIC) is not None
