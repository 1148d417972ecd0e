"""A trace of a guest's calls, for `trace`, the API and the sandbox."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from underwatch import _core, _events
from underwatch._errors import Error, GuestError, InputError
from underwatch._events import Event
from underwatch._hypervisor.machine import Machine
from underwatch._hypervisor.target import Target
from underwatch._proto.events_pb2 import Hint, Summary
from underwatch._sharing import open_relay

MAX_PID = 2**22
MAX_STRING = 2**17
_log = logging.getLogger("underwatch")


def check_pid(pid: int) -> int:
    """Gives the number back, if a process could have it."""
    if not 1 <= pid <= MAX_PID:
        raise InputError(f"{pid} is not a PID: they run from 1 to {MAX_PID}")
    return pid


@dataclass(frozen=True, kw_only=True)
class TraceOptions:
    """What to trace. The engine reads the attributes by name."""

    pids: Sequence[int] = ()
    comms: Sequence[bytes] = ()
    follow: bool = False
    mode: str = "poll"
    expressions: Sequence[str] = ()
    string_limit: int = 32
    paths: bool = False
    details: bool = False
    """With `paths`, show the addresses of sockets and the numbers of devices."""
    wanted_paths: Sequence[bytes] = ()
    """If there are any, only calls on one of them are passed on."""
    file_operations: bool = False
    origin: str | None = None
    """The last of the origin checks to apply: address, number or caller."""
    record: Path | None = None
    baseline: bool = False
    artifacts: Path | None = None
    """A folder for the memory and the new files of what is traced in trap mode."""

    def __post_init__(self) -> None:
        for pid in self.pids:
            check_pid(pid)
        if self.baseline and self.mode == "poll":
            raise InputError("--baseline is a kind of trap: add --mode trap")
        if b"" in self.comms:
            raise InputError("a process name cannot be empty")
        if not 0 <= self.string_limit <= MAX_STRING:
            raise InputError(f"the string limit runs from 0 to {MAX_STRING} bytes")


@dataclass(frozen=True, kw_only=True)
class PrintOptions:
    """How to print it. The engine reads the attributes by name."""

    format: Literal["text", "json", "silent"]
    tally: bool = False
    clock: int = 0
    """How many times strace's -t was given."""
    zone: int = 0
    durations: bool = False
    relative: bool = False
    addresses: bool = False
    hex: int = 0
    """How many times strace's -x was given."""
    only: int | None = None
    """Lines of this thread need no id while they are the only ones."""


class Trace:
    """A running trace. It holds the guest's connection until `finish`.

    With `is_shared`, other commands can read the guest meanwhile.
    """

    def __init__(
        self,
        target: Target,
        options: TraceOptions,
        printing: PrintOptions,
        *,
        is_shared: bool = False,
    ) -> None:
        self._sharing = ExitStack()
        with ExitStack() as undo:
            self._machine = Machine(target)
            undo.callback(self._machine.close)
            if self._machine.relay and options.mode != "poll":
                raise GuestError(
                    "`protect` or another `trace` holds this guest and its traps: use --mode poll"
                )
            self.watch = _core.Watch.trace(self._machine.core, target.profile, options)
            undo.callback(self.watch.finish)
            self.feed = _core.Feed.of_watch(self.watch, options, printing)
            if is_shared and target.qmp and not self._machine.relay:
                self._share(target.qmp)
            undo.pop_all()

    def _share(self, qmp: Path) -> None:
        try:
            self._sharing.callback(open_relay(self._machine, qmp).close)
        except (Error, OSError) as error:
            _log.warning("`ps` and `dump` cannot share this guest: %s", error)

    def finish(self) -> tuple[Summary, BaseException | None]:
        """Detaches. Returns the counts, and the error that ended the trace early if one did."""
        self._sharing.close()
        summary, error = self.feed.finish(self.watch)
        self._machine.close()
        return Summary.FromString(summary), error


def chunks(feed: _core.Feed) -> Iterator[tuple[bytes, Event | None]]:
    """Whole lines, each time with the event that follows them. Either may be missing."""
    while (chunk := feed.read()) is not None:
        event = _events.decode(chunk[1]) if chunk[1] else None
        yield chunk[0], None if isinstance(event, Hint) else event
