"""Starting and ending a watch. The engine reads these classes' attributes by name."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from underwatch import _core
from underwatch._errors import InputError

MAX_PID = 2**22
MAX_STRING = 2**17
CPU_BUDGETS = (2, 6400)
"""The least and the most, in percent of one core."""


def outliving(module: str, call: str) -> list[str]:
    """The command of a process that cleans up after our death.

    Isolated, so that it runs this very package whatever the working folder holds.
    """
    script = f"import sys; sys.path.append(sys.argv[1]); import {module}; {module}.{call}"
    return [sys.executable, "-IS", "-c", script, str(Path(__file__).parent.parent)]


_WARDEN = outliving("underwatch._core", "stand_by()")


@dataclass(frozen=True, kw_only=True)
class Tracing:
    pids: Sequence[int] = ()
    comms: Sequence[bytes] = ()
    follow: bool = False
    mode: str = "poll"
    expressions: Sequence[str] = ()
    string_limit: int = 32
    paths: bool = False
    file_operations: bool = False
    origin: str | None = None
    """The last of the origin checks to apply: address, number or caller."""
    record: Path | None = None
    baseline: bool = False
    exhibits: Path | None = None
    """A folder for the memory and the new files of what is traced in trap mode."""

    def __post_init__(self) -> None:
        for pid in self.pids:
            if not 1 <= pid <= MAX_PID:
                raise InputError(f"{pid} is not a PID: they run from 1 to {MAX_PID}")
        if self.baseline and self.mode == "poll":
            raise InputError("--baseline is a kind of trap: add --mode trap")
        if b"" in self.comms:
            raise InputError("a process name cannot be empty")
        if not 0 <= self.string_limit <= MAX_STRING:
            raise InputError(f"the string limit runs from 0 to {MAX_STRING} bytes")


@dataclass(frozen=True, kw_only=True)
class Showing:
    format: Literal["text", "json", "silent"]
    tally: bool = False
    clock: int = 0
    """How many times strace's -t was given."""
    zone: int = 0
    durations: bool = False
    only: int | None = None
    """Lines of this thread need no id while they are the only ones."""


def trace(target: _core.Target, how: Tracing, showing: Showing) -> tuple[_core.Watch, _core.Feed]:
    watch = _core.Watch.trace(target, how, _WARDEN)
    return watch, _core.Feed.of_trace(watch, how, showing)


def protect(
    target: _core.Target,
    model: Path,
    escalation: str,
    orders: _core.Orders,
    gathers: bool = False,
    *,
    constant: bool = False,
) -> tuple[_core.Watch, _core.Feed]:
    watch = _core.Watch.protect(target, model, escalation, orders, gathers, _WARDEN)
    watch.set_constant(constant)
    return watch, _core.Feed.of_reports(watch)


def finish(feed: _core.Feed) -> tuple[dict[str, int], BaseException | None]:
    """Detaches. Returns the summary's counts, and the error that ended the feed early, if any."""
    counts, error = feed.finish()
    return dict(zip(("seen", "missed", "dropped", "trapped"), counts, strict=True)), error
