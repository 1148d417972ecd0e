"""Lets other commands read a guest whose one QMP socket `protect` or `trace` holds."""

import json
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from underwatch import _control
from underwatch._errors import Error, GuestError

CHECK_POINTS = "x-underwatch-check-points"
"""A command of the relay's own. Trying restore points changes QEMU, so the holder must do it."""
_READING = ("query-", "qom-get", "qom-list")
_READING_FOR_HUMANS = ("info ", "gpa2hva ", "x /")
_GREETING_SECONDS = 1
_LONGEST = 1 << 20


class Relay:
    """A QMP socket that passes on the commands that only read, for any number of clients."""

    def __init__(
        self,
        qmp: Path,
        execute: Callable[[str, Any], Any],
        process: int | None,
        check_points: Callable[[], object],
    ) -> None:
        self._execute, self._check_points = execute, check_points
        self._greeting = {"QMP": {"version": execute("query-version", {})}, "bridge-to": process}
        self._clients: dict[socket.socket, threading.Lock] = {}
        self._server = _control.ControlServer(_control.file_of(qmp, "relay"), self._serve)

    def _serve(self, client: socket.socket) -> None:
        self._clients[client] = sending = threading.Lock()
        message: object = self._greeting
        with client, client.makefile("rb") as lines, suppress(OSError):
            while message:
                with sending:
                    client.sendall(json.dumps(message).encode() + b"\r\n")
                line = lines.readline(_LONGEST)
                message = line.endswith(b"\n") and self._reply(line)
        del self._clients[client]

    def _reply(self, line: bytes) -> object:
        mark = None
        try:
            request = json.loads(line)
            mark = request.get("id")
            return {"return": self._run(request["execute"], request.get("arguments")), "id": mark}
        except Error as error:
            problem = str(error)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            problem = "the request is not QMP"
        return {"error": {"class": "GenericError", "desc": problem}, "id": mark}

    def _run(self, command: str, arguments: Any) -> Any:
        if command == "qmp_capabilities":
            return {}
        if command == CHECK_POINTS:
            return self._check_points()
        line = arguments["command-line"] if command == "human-monitor-command" else ""
        if not (command.startswith(_READING) or line.startswith(_READING_FOR_HUMANS)):
            raise GuestError("`protect` or `trace` holds this guest, so others may only read it")
        return self._execute(command, arguments)

    def announce_reset(self) -> None:
        """Tells each client that can be told at once. The rest learn it from the guest's memory."""
        for client, sending in list(self._clients.items()):
            if sending.acquire(timeout=0.05):
                with suppress(OSError):
                    client.send(b'{"event": "RESET"}\r\n', socket.MSG_DONTWAIT)
                sending.release()

    def close(self) -> None:
        """Removes the socket, and hangs up on every client."""
        self._server.close()
        for client in list(self._clients):
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)


def find(qmp: Path) -> Path | None:
    """The relay of the command that holds this socket, if one does and is not stalled."""
    with suppress(Error, OSError), socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(_GREETING_SECONDS)
        probe.connect(str(path := _control.file_of(qmp, "relay")))
        if probe.recv(1):
            return path
    return None
