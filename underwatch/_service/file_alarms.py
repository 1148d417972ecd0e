"""What a session does about the alarms of the detector of files."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress

from underwatch._config.schema import Settings
from underwatch._detectors.findings import is_in
from underwatch._errors import Error
from underwatch._hypervisor.machine import Machine
from underwatch._proto.events_pb2 import ACTION_PAUSE, Alarm
from underwatch._proto.findings_pb2 import FileFinding
from underwatch._recovery.files import is_within
from underwatch._recovery.investigator import Response
from underwatch._service.attachment import Attachment


def response(
    machine: Machine,
    attachment: Attachment,
    settings: Callable[[], Settings],
    publish: Callable[[Alarm], None],
) -> Response:
    """The engine acts on a process that it finds. With none, a guest can only be paused."""

    def blame(alarm: str, damaged: Sequence[bytes], made: Sequence[bytes]) -> Alarm | None:
        with suppress(Error):
            if (calls := attachment.detector) and (
                encoded := calls.watch.blame(alarm, damaged, made)
            ):
                return Alarm.FromString(encoded)
        return None

    def allowed() -> Callable[[FileFinding], bool]:
        named = [os.fsencode(it.folder) for it in settings().allow if it.folder]
        used = set(calls.watch.allowed_folders() if (calls := attachment.detector) else ())
        return lambda found: is_in(found, used) or any(is_within(found.path, it) for it in named)

    def announce(alarm: Alarm) -> None:
        is_open = alarm.kind == Alarm.KIND_ENCRYPTED and not alarm.HasField("pid")
        if is_open and settings().on_alarm == "pause":
            with suppress(Error):
                machine.core.pause()
                alarm.action = ACTION_PAUSE
        publish(alarm)

    def release(is_damaged: bool) -> None:
        if calls := attachment.detector:
            calls.watch.release(is_damaged)

    return Response(announce, blame, allowed, release)
