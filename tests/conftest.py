"""Lab guests and the `underwatch` command, for every test."""

import json
import os
import select
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from signal import SIGCONT, SIGINT, SIGKILL, SIGTERM, default_int_handler, signal
from typing import IO, Any

import pytest

from underwatch._lab import LabGuest, Spec, boot

os.environ["UNDERWATCH_ACCEL"] = "tcg"
# The tests start the command about a thousand times, and each start would compile it again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# These need a QEMU of their own, so they run only when named.
collect_ignore = ["kvm", "matrix", "xen"]

Event = dict[str, Any]

# A shell starts a background job with SIGINT ignored, which every command would inherit.
signal(SIGINT, default_int_handler)


class Command:
    """A running `underwatch`, whose output is read as it comes."""

    def __init__(self, *arguments: object, **options: Any) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-m", "underwatch", *map(str, arguments)],
            **{"stdin": subprocess.DEVNULL, **options},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        )
        self._lines: list[str] = []
        self._errors: list[str] = []
        self._open_streams = 2
        self._expected = 0
        self._changed = threading.Condition()
        for pair in ((self.process.stdout, self._lines), (self.process.stderr, self._errors)):
            threading.Thread(target=self._read, args=pair, daemon=True).start()

    def _read(self, stream: IO[str], lines: list[str]) -> None:
        with stream:
            for line in stream:
                with self._changed:
                    lines.append(line)
                    self._changed.notify_all()
        with self._changed:
            self._open_streams -= 1
            self._changed.notify_all()

    @property
    def stdout(self) -> str:
        return "".join(self._lines)

    @property
    def stderr(self) -> str:
        return "".join(self._errors)

    @property
    def status(self) -> int | None:
        return self.process.poll()

    def events(self, kind: str | None = None) -> list[Event]:
        """The `--json` lines so far, or those of one type."""
        return [event for event in map(json.loads, self._lines) if kind in (None, event["type"])]

    def expect(self, kind: str, /, timeout: float = 60, **fields: object) -> Event:
        """The next `--json` line, after the last one expected, with this type and these fields."""

        def arrived() -> bool:
            while self._expected < len(self._lines):
                self._expected += 1
                event = json.loads(self._lines[self._expected - 1])
                if event.items() >= {"type": kind, **fields}.items():
                    return True
            return False

        self._until(arrived, timeout, f"{kind} {fields}")
        return dict(json.loads(self._lines[self._expected - 1]))

    def expect_text(self, text: str, timeout: float = 60) -> None:
        """Waits for a whole line that holds `text`, on either stream."""
        self._until(lambda: text in self.stdout or text in self.stderr, timeout, repr(text))

    def _until(self, arrived: Callable[[], bool], timeout: float, what: str) -> None:
        with self._changed:
            outcome = self._changed.wait_for(
                lambda: "arrived" if arrived() else not self._open_streams, timeout
            )
        assert outcome == "arrived", f"no {what}:\n{self.stdout[-2000:]}\n{self.stderr}"

    def signal(self, number: int) -> None:
        self.process.send_signal(number)

    def wait(self, timeout: float = 60) -> int:
        """The exit status, once all of the output has been read."""
        if self.process.poll() is None:
            # With a timeout, Popen looks only every 50 ms.
            with os.fdopen(os.pidfd_open(self.process.pid), "rb") as end:
                ending = select.poll()
                ending.register(end, select.POLLIN)
                if not ending.poll(timeout * 1000):
                    raise subprocess.TimeoutExpired(self.process.args, timeout)
        status = self.process.wait()
        with self._changed:
            self._changed.wait_for(lambda: not self._open_streams, 10)
        return status

    def stop(self, number: int = SIGINT, timeout: float = 60) -> int:
        self.signal(number)
        return self.wait(timeout)

    def close(self) -> None:
        self.signal(SIGCONT)
        try:
            self.stop(SIGTERM, 10)
        except subprocess.TimeoutExpired:
            self.stop(SIGKILL)


@pytest.fixture
def underwatch() -> Iterator[Callable[..., Command]]:
    """Starts `underwatch ARGUMENTS`, and ends it with the test."""
    with ExitStack() as cleanup:

        def start(*arguments: object, **options: Any) -> Command:
            command = Command(*arguments, **options)
            cleanup.callback(command.close)
            return command

        yield start


@pytest.fixture(scope="session")
def _booted() -> Iterator[Callable[[Spec], LabGuest]]:
    guests: dict[str, LabGuest] = {}
    with ExitStack() as cleanup:

        def guest_for(spec: Spec) -> LabGuest:
            if repr(spec) not in guests:
                guests[repr(spec)] = cleanup.enter_context(boot(spec))
            return guests[repr(spec)]

        yield guest_for


@pytest.fixture
def shared_guest(_booted: Callable[[Spec], LabGuest]) -> Callable[..., LabGuest]:
    """Takes the fields of `Spec`. Equal requests share one guest, handed over running."""

    def guest_for(**fields: Any) -> LabGuest:
        guest = _booted(Spec(**fields))
        guest.operator("cont")
        return guest

    return guest_for


@pytest.fixture
def guest(shared_guest: Callable[..., LabGuest]) -> LabGuest:
    """The shared guest with Linux 6.1, one vCPU and 400 documents."""
    return shared_guest()


@pytest.fixture(params=["6.1", "6.12"])
def each_kernel(request: pytest.FixtureRequest, shared_guest: Callable[..., LabGuest]) -> LabGuest:
    """Runs the test on `guest`, and on its like with Linux 6.12."""
    return shared_guest(kernel=request.param)


@pytest.fixture
def libvirt(_libvirt, monkeypatch):
    """Points a test's commands at the libvirtd that its module starts as `_libvirt`."""
    monkeypatch.setenv("LIBVIRT_DEFAULT_URI", _libvirt.uri)
    monkeypatch.setenv("UNDERWATCH_RUNTIME", str(_libvirt.folder / "underwatch"))
    return _libvirt
