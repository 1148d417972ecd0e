"""The host's end of the command agent (guest-profiles/lab/agent.c)."""

import itertools
import os
import queue
import signal
import socket
import struct
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum

from underwatch._errors import GuestError, InputError

_HEADER = struct.Struct("<HHII")
_MAGIC = 0xA71B
_MAX_PAYLOAD = 120 * 1024
_MAX_OUTPUT = 1 << 30
_HEALTH_INTERVAL = 0.25

OutputCallback = Callable[[bytes], object]


class _Kind(IntEnum):
    RUN = 0
    RUN_ON_TERMINAL = 1
    INPUT = 2
    SIGNAL = 3
    RESIZE = 4
    HELLO = 5
    STARTED = 6
    OUTPUT = 7
    ERRORS = 8
    TAKEN = 9
    EXITED = 10


class CommandError(GuestError):
    """A command in the guest did not succeed."""


class CommandTimeout(CommandError, TimeoutError):
    """A command in the guest is still running, or the guest is paused."""


@dataclass(frozen=True)
class Result:
    """The status and output of a command that has ended."""

    status: int
    """As a shell gives it: 128 plus the number of a fatal signal."""
    stdout: bytes
    stderr: bytes

    @property
    def output(self) -> str:
        """Standard output as text."""
        return self.stdout.decode(errors="replace")

    @property
    def errors(self) -> str:
        """Standard error as text."""
        return self.stderr.decode(errors="replace")


class Job:
    """A command in the guest, in a session of its own."""

    def __init__(
        self,
        agent: "Agent",
        number: int,
        command: str,
        stdout: OutputCallback | None,
        stderr: OutputCallback | None,
    ) -> None:
        self.command = command
        self._agent, self._number = agent, number
        self._stdout, self._stderr = bytearray(), bytearray()
        self._sinks = {
            _Kind.OUTPUT: stdout or self._stdout.extend,
            _Kind.ERRORS: stderr or self._stderr.extend,
        }
        self._pid: int | None = None
        self._status: int | None = None
        self._lost: str | None = None
        self._input: deque[memoryview] = deque()
        self._input_in_flight = False

    @property
    def pid(self) -> int:
        """Its pid in the guest, once it has started."""
        self._until(lambda: self._pid is not None, 60, "start")
        assert self._pid is not None
        return self._pid

    @property
    def output(self) -> str:
        """Standard output so far."""
        return self._stdout.decode(errors="replace")

    def poll(self) -> Result | None:
        """Its result, or None while it runs."""
        if self._status is not None:
            return Result(self._status, bytes(self._stdout), bytes(self._stderr))
        if self._lost:
            raise CommandError(f"`{self.command}` was lost: {self._lost}")
        return None

    def wait(self, timeout: float | None = 60, *, check: bool = False) -> Result:
        """Waits for the result. On a timeout the job runs on, and can be waited for again."""
        self._until(lambda: self._status is not None, timeout, "end")
        result = self.poll()
        assert result is not None
        if check and result.status:
            printed = (result.errors or result.output).strip()[-2000:]
            raise CommandError(f"`{self.command}` ended with status {result.status}: {printed}")
        return result

    def expect(self, text: str, timeout: float | None = 60) -> None:
        """Waits until standard output holds `text`."""
        wanted = text.encode()
        self._until(lambda: wanted in self._stdout or self._status is not None, timeout, "answer")
        if wanted not in self._stdout:
            raise CommandError(f"`{self.command}` ended without printing {text!r}: {self.poll()}")

    def send(self, data: bytes) -> None:
        """Queues standard input, for a job that was started with `stdin=None`."""
        view = memoryview(data)
        self._queue(*(view[at : at + _MAX_PAYLOAD] for at in range(0, len(view), _MAX_PAYLOAD)))

    def flush(self) -> None:
        """Waits until the job has taken all queued input, or has ended."""
        self._until(lambda: not self._input_in_flight or self._status is not None, None, "read")

    def close_input(self) -> None:
        """Ends its standard input."""
        self._queue(memoryview(b""))

    def kill(self, number: int = signal.SIGKILL) -> None:
        """Signals the job's process group."""
        self._agent.send(_Kind.SIGNAL, self._number, bytes([number]))

    def resize(self, columns: int, rows: int) -> None:
        """Sets the size of its terminal."""
        self._agent.send(_Kind.RESIZE, self._number, struct.pack("<4H", rows, columns, 0, 0))

    def _until(self, done: Callable[[], bool], timeout: float | None, verb: str) -> None:
        if not self._agent.until(lambda: done() or self._lost is not None, timeout):
            raise CommandTimeout(f"`{self.command}` did not {verb} within {timeout:g} s")
        if not done():
            self.poll()

    def _queue(self, *pieces: memoryview) -> None:
        with self._agent.changed:
            self._input.extend(pieces)
            if self._input and not self._input_in_flight:
                self._input_in_flight = True
                self._agent.send(_Kind.INPUT, self._number, bytes(self._input.popleft()))

    def _receive(self, kind: int, payload: bytes) -> None:
        number = int.from_bytes(payload[:4], "little", signed=True)
        if kind in (_Kind.OUTPUT, _Kind.ERRORS):
            if len(self._stdout) + len(self._stderr) < _MAX_OUTPUT:
                self._sinks[_Kind(kind)](payload)
            elif not self._lost:
                self._lost = "it printed more than 1 GiB"
                self.kill()
        elif kind == _Kind.TAKEN:
            self._input_in_flight = False
            self._queue()
        elif kind == _Kind.STARTED and number < 0:
            self._lost = f"the guest could not start it ({os.strerror(-number % 256)})"
        elif kind == _Kind.STARTED:
            self._pid = number
        elif kind == _Kind.EXITED and not self._lost:
            self._status = number


class Agent:
    """The connection to a guest's agent. Two threads serve it, so a paused guest blocks nobody."""

    def __init__(self, port: socket.socket, check_health: Callable[[], None]) -> None:
        self.changed = threading.Condition()
        self.boots = 0
        self._port, self._check_health = port, check_health
        self._jobs: dict[int, Job] = {}
        self._numbers = itertools.count(1)
        self._outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        for work in (self._read, self._write):
            threading.Thread(target=work, daemon=True).start()

    def close(self) -> None:
        """Closes the connection."""
        self._outbox.put(b"")
        with suppress(OSError):
            self._port.shutdown(socket.SHUT_RDWR)
        self._port.close()

    def start(
        self,
        command: str,
        terminal: bool,
        stdout: OutputCallback | None,
        stderr: OutputCallback | None,
    ) -> Job:
        """Starts a command in the guest."""
        line = os.fsencode(command)
        if len(line) > _MAX_PAYLOAD or b"\0" in line:
            raise InputError(f"a command is at most {_MAX_PAYLOAD} bytes, none of them NUL")
        with self.changed:
            number = next(self._numbers)
            job = self._jobs[number] = Job(self, number, command, stdout, stderr)
        self.send(_Kind.RUN_ON_TERMINAL if terminal else _Kind.RUN, number, line)
        return job

    def send(self, kind: int, job: int, payload: bytes) -> None:
        """Queues one message for the agent."""
        self._outbox.put(_HEADER.pack(_MAGIC, kind, job, len(payload)) + payload)

    def until(self, done: Callable[[], bool], timeout: float | None) -> bool:
        """Waits for `done`, and returns False on a timeout. Raises if the guest dies first."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while True:
            left = deadline - time.monotonic()
            with self.changed:
                if self.changed.wait_for(done, min(left, _HEALTH_INTERVAL)):
                    return True
            self._check_health()
            if left <= 0:
                return False

    def abandon_jobs(self, reason: str) -> None:
        """Marks every running job as lost."""
        with self.changed:
            for job in self._jobs.values():
                job._lost = reason
            self._jobs.clear()
            self.changed.notify_all()

    def _write(self) -> None:
        with suppress(OSError):
            while frame := self._outbox.get():
                self._port.sendall(frame)

    def _read(self) -> None:
        pending = bytearray()
        with suppress(OSError):
            while data := self._port.recv(1 << 18):
                pending += data
                while len(pending) >= _HEADER.size:
                    magic, kind, job, size = _HEADER.unpack_from(pending)
                    if magic != _MAGIC or size > _MAX_PAYLOAD:
                        del pending[0]
                    elif len(pending) >= (end := _HEADER.size + size):
                        self._dispatch(kind, job, bytes(pending[_HEADER.size : end]))
                        del pending[:end]
                    else:
                        break

    def _dispatch(self, kind: int, number: int, payload: bytes) -> None:
        with self.changed:
            if kind == _Kind.HELLO:
                self.abandon_jobs("the guest restarted")
                self.boots += 1
            elif job := self._jobs.get(number):
                job._receive(kind, payload)
                if kind == _Kind.EXITED:
                    del self._jobs[number]
            self.changed.notify_all()
