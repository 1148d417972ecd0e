"""How a command that has something to put away takes the signals that end it."""

import signal
import sys
from collections.abc import Callable
from types import FrameType


def on_ending(handler: Callable[[int, FrameType | None], object]) -> None:
    """A hangup counts too, unless nohup has it ignored."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handler)


def unwind() -> None:
    """Exits with the status that the signal would give, but removes what is half written."""
    on_ending(lambda number, _: sys.exit(128 + number))
