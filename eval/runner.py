"""`load serve` in a guest, whose orders are timed on the host's clock."""

import queue
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from underwatch._errors import GuestError
from underwatch._lab import LabGuest

_TIMEOUT = 3600


@dataclass(frozen=True)
class Answer:
    """The runner's reply to one order."""

    seconds: float
    pid: int
    user: float
    """A program's user time, in seconds, as the guest counts them."""
    kernel: float
    peak_kib: int


class Runner:
    """The host's end of `load serve`.

    `send` reaches the program's input, and its output must be given to `receive`.

    `check` raises if no answer can come any more.
    """

    def __init__(self, send: Callable[[bytes], object], check: Callable[[], object]) -> None:
        self._send, self._check = send, check
        self._pending = b""
        self._answers: queue.SimpleQueue[tuple[float, list[bytes]]] = queue.SimpleQueue()

    def receive(self, data: bytes) -> None:
        """Takes the guest's output, and queues each answer with its time."""
        now = time.perf_counter()
        *lines, self._pending = (self._pending + data).split(b"\n")
        for line in lines:
            if line.startswith(b"answer "):
                self._answers.put((now, line.split()[1:]))

    def order(self, words: str) -> Answer:
        """Sends an order and waits for its answer."""
        began = time.perf_counter()
        self._send(f"{words}\n".encode())
        ended, (status, pid, user, kernel, peak) = self.await_answer(words)
        if int(status):
            raise GuestError(f"`{words}` ended with status {int(status)} in the guest")
        return Answer(ended - began, int(pid), float(user), float(kernel), int(peak))

    def await_answer(self, to: str) -> tuple[float, list[bytes]]:
        """Waits for an answer, and returns when it came and its words."""
        for _ in range(_TIMEOUT):
            with suppress(queue.Empty):
                return self._answers.get(timeout=1)
            self._check()
        raise GuestError(f"`{to}` did not end within {_TIMEOUT} s in the guest")

    def pid(self) -> int:
        """The pid that the guest reports for an empty order."""
        return self.order("getppid 0").pid

    def microseconds(self, call: str, count: int, first: int = 0) -> float:
        """The time of one of these calls, less what an order takes by itself."""
        idle = min(self.order(f"{call} 0").seconds for _ in range(2))
        seconds = self.order(f"{call} {count} {first}").seconds
        # A stall in both empty orders must not make the time negative.
        return (seconds - min(idle, seconds / 2)) / count * 1e6


@contextmanager
def serving(guest: LabGuest, under: str = "", folder: str = ".") -> Iterator[Runner]:
    """Starts a runner in the guest. `under` is a command that runs it, such as strace."""

    def check() -> None:
        guest.check()
        if result := job.poll():
            raise GuestError(f"`{job.command}` ended early: {result.errors.strip()[-500:]}")

    runner = Runner(lambda data: job.send(data), check)
    job = guest.start(f"cd {folder} && exec {under} load serve", stdin=None, stdout=runner.receive)
    runner.pid()
    yield runner
    job.close_input()
    job.wait(check=True)
