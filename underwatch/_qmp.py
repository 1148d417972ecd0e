"""QMP from Python: through the watch that owns the socket, or directly when none does."""

import json
import socket
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from underwatch import _core
from underwatch._errors import GuestError

_GREETING = 3
_PATIENCE = 30


class Refused(GuestError):
    """QEMU answered a command with an error."""


class Qmp(Protocol):
    def __call__(self, command: str, arguments: object = None, fds: Sequence[int] = ()) -> Any: ...


def _result(command: str, answer: Any) -> Any:
    if "error" in answer:
        raise Refused(f"QEMU refused {command}: {answer['error']['desc']}")
    return answer["return"]


def through(desk: _core.Desk) -> Qmp:
    def execute(command: str, arguments: object = None, fds: Sequence[int] = ()) -> Any:
        answer = desk.execute(command, json.dumps(arguments or {}), fds)
        return _result(command, json.loads(answer))

    return execute


@contextmanager
def direct(path: Path, patience: float | None = None) -> Iterator[Qmp]:
    """`patience` is how many seconds any answer may take.

    While traps fire, what was meant for the last client can arrive amid the greeting. The qemu.qmp
    package takes that for a protocol error.
    """
    with socket.socket(socket.AF_UNIX) as wire, wire.makefile("rb") as lines:

        def execute(command: str, arguments: object = None, fds: Sequence[int] = ()) -> Any:
            mark = uuid.uuid4().hex
            request = json.dumps({"execute": command, "arguments": arguments or {}, "id": mark})
            try:
                socket.send_fds(wire, [request.encode()], fds)
                for line in lines:
                    if mark.encode() in line:
                        return _result(command, json.loads(line))
            except OSError as error:
                raise GuestError(f"QEMU did not answer on {path}: {error}") from error
            raise GuestError("QEMU closed the connection")

        wire.settimeout(patience or _GREETING)
        try:
            wire.connect(str(path))
            while b'{"QMP"' not in (line := lines.readline()):
                if not line:
                    raise GuestError("QEMU closed the connection")
        except OSError as error:
            raise GuestError(f"cannot connect to {path}: {error}") from error
        execute("qmp_capabilities")
        wire.settimeout(patience or _PATIENCE)
        yield execute
