"""`trace` or `protect` run as a user would run it: its events, and what it costs the host."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from underwatch._errors import GuestError
from underwatch._lab import tools

_TIMEOUT = 120
# Guest RAM is shared memory, which the first two leave out. The tables that map it are ours.
_OWN_MEMORY = ("RssAnon:", "RssFile:", "VmPTE:")


class Monitor:
    """A running command. Its output goes to a file, so that no reader competes for a core."""

    def __init__(self, process: "subprocess.Popen[bytes]", name: object, output: Path) -> None:
        self._process, self._pid, self._name, self._output = process, process.pid, name, output

    def until(self, done: Callable[[], object], timeout: float) -> None:
        """Waits for `done`, and raises if the command ends or the time runs out first."""
        deadline = time.monotonic() + timeout
        while not done():
            if (status := self._process.poll()) is not None:
                raise GuestError(f"`underwatch {self._name}` ended early, with status {status}")
            if time.monotonic() > deadline:
                raise GuestError(f"gave up after {timeout:g} s of `underwatch {self._name}`")
            time.sleep(0.02)

    def events(self, kind: str) -> list[dict[str, Any]]:
        """The events of one type that it has printed so far."""
        with self._output.open("rb") as lines:
            whole = (line for line in lines if kind.encode() in line and line.endswith(b"\n"))
            return [event for event in map(json.loads, whole) if event["type"] == kind]

    def count(self, field: str) -> int:
        """How many of the events so far have this field. It is much quicker than `events`."""
        with self._output.open("rb") as lines:
            return sum(f'"{field}":'.encode() in line for line in lines)

    @property
    def summary(self) -> dict[str, Any]:
        """The last event, which is there once the block has ended."""
        return self.events("summary")[-1]

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """Stops the command with SIGSTOP for the block. Use it only while no trap is set."""
        os.kill(self._pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self._pid, signal.SIGCONT)

    def cpu_seconds(self) -> float:
        """The CPU time of all its threads and child processes."""
        # What clock_getcpuclockid returns, which Python lacks.
        return sum(time.clock_gettime(~pid << 3 | 2) for pid in _process_tree(self._pid))

    def memory_bytes(self) -> int:
        """The memory resident in it and its child processes, guest RAM aside."""
        reports = (Path(f"/proc/{pid}/status").read_text() for pid in _process_tree(self._pid))
        lines = (line for report in reports for line in report.splitlines())
        return sum(int(line.split()[1]) << 10 for line in lines if line.startswith(_OWN_MEMORY))


def _process_tree(pid: int) -> Iterator[int]:
    yield pid
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in listing.read_text().split():
            yield from _process_tree(int(child))


@contextmanager
def monitoring(
    *arguments: object,
    guests: int = 1,
    environment: Mapping[str, str] | None = None,
    module: str = "underwatch",
) -> Iterator[Monitor]:
    """Runs `underwatch ARGUMENTS --json` for the block, which begins once `guests` are ready."""
    command = [tools.find("setpriv"), "--pdeathsig", "KILL", sys.executable, "-m", module]
    command += [*map(str, arguments), "--json"]
    folder = Path(tempfile.mkdtemp())
    # A runtime folder of its own keeps it off the control socket of the host's own service.
    env = {**os.environ, "UNDERWATCH_RUNTIME": str(folder), **(environment or {})}
    with (folder / "output").open("wb") as output:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, env=env)
    monitor = Monitor(process, arguments[0], folder / "output")
    weakref.finalize(monitor, shutil.rmtree, folder)
    try:
        monitor.until(lambda: len(monitor.events("ready")) >= guests, _TIMEOUT)
        yield monitor
    finally:
        process.send_signal(signal.SIGINT)
        try:
            process.wait(_TIMEOUT)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
    if process.returncode:
        raise GuestError(f"`underwatch {arguments[0]}` ended with status {process.returncode}")
