"""The control socket, through which other commands reach the process that owns a guest."""

import errno
import hashlib
import json
import os
import secrets
import socket
import stat
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from underwatch._errors import Error, GuestError, InputError

Message = Mapping[str, Any]
_LONGEST = 1 << 16
_TIMEOUT = 5
_PASSING = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ECONNABORTED)


def folder() -> Path:
    """This user's folder of sockets and locks, which a service, a login and sudo all find."""
    user = os.geteuid()
    usual = "/run/underwatch" if not user and os.access("/run", os.W_OK) else None
    path = Path(os.environ.get("UNDERWATCH_RUNTIME") or usual or f"/tmp/underwatch-{user}")
    path.mkdir(0o700, exist_ok=True)
    facts = path.lstat()
    if not stat.S_ISDIR(facts.st_mode) or facts.st_uid != user or facts.st_mode & 0o077:
        raise InputError(
            f"{path} is not a folder of this user's alone: remove it, or set UNDERWATCH_RUNTIME"
        )
    return path


def file_of(guest: Path, kind: str) -> Path:
    """A file in `folder` for one guest, however its socket's path is spelt."""
    digest = hashlib.sha256(os.fsencode(os.path.realpath(guest))).hexdigest()
    return folder() / f"{digest[:16]}.{kind}"


class ControlServer:
    """A listening socket, each of whose clients is served on a thread of its own."""

    def __init__(self, path: Path, serve: Callable[[socket.socket], None]) -> None:
        self._path, self._serve = path, serve
        # A socket that does not listen yet would be taken for a dead process's, and removed.
        draft = path.with_name(f"{secrets.token_hex(8)}.new")
        self._listener = socket.create_server(str(draft), family=socket.AF_UNIX)
        draft.rename(path)
        threading.Thread(target=self._accept, name="control", daemon=True).start()

    def _accept(self) -> None:
        with self._listener:
            while True:
                try:
                    client = self._listener.accept()[0]
                    threading.Thread(target=self._serve, args=(client,), daemon=True).start()
                except OSError as error:
                    if error.errno not in _PASSING:
                        return
                    time.sleep(0.1)

    def close(self) -> None:
        """Removes the socket. Clients that are being served go on."""
        self._path.unlink(missing_ok=True)
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)


def _answer(client: socket.socket, handle: Callable[[Message], Message | None]) -> None:
    with client, client.makefile("rb") as lines, suppress(OSError):
        client.settimeout(_TIMEOUT)
        try:
            request = json.loads(lines.readline(_LONGEST))
            client.sendall(b"\n")
            answer = handle(request)
        except (Error, OSError) as error:
            answer = {"error": str(error), "guest": isinstance(error, GuestError)}
        except (ValueError, LookupError, TypeError, RecursionError):
            answer = {"error": "the request is not understood: use the same underwatch for both"}
        client.sendall(json.dumps(answer).encode() + b"\n")


def serve(handle: Callable[[Message], Message | None], topic: str = "sock") -> ControlServer:
    """Answers the requests of one topic. `handle` returns None for another process's guest."""
    path = folder() / f"{os.getpid()}-{secrets.token_hex(4)}.{topic}"
    return ControlServer(path, lambda client: _answer(client, handle))


def server_pids(topic: str = "sock") -> list[int]:
    """The processes that have a socket for a topic. One that was killed may still be listed."""
    names = (path.name.partition("-")[0] for path in folder().glob(f"*-*.{topic}"))
    return sorted({int(name) for name in names if name.isdecimal()})


def ask(request: Message, topic: str = "sock") -> Message | None:
    """The answer of the one process that the request concerns, if any does."""
    return next(answers(request, topic), None)


def answers(request: Message, topic: str) -> Iterator[Message]:
    """The answer of each process that has one."""
    for path in sorted(folder().glob(f"*.{topic}")):
        with socket.socket(socket.AF_UNIX) as client, client.makefile("rb") as lines:
            client.settimeout(_TIMEOUT)
            try:
                client.connect(str(path))
                client.sendall(json.dumps(request).encode() + b"\n")
                # A stopped process is passed over; one that has begun may take its time.
                lines.readline()
                client.settimeout(None)
                answer: Message | None = json.loads(lines.readline())
            except ConnectionRefusedError:
                path.unlink(missing_ok=True)
                continue
            except (OSError, ValueError):
                continue
        if answer and "error" in answer:
            raise (GuestError if answer.get("guest") else InputError)(answer["error"])
        if answer is not None:
            yield answer
