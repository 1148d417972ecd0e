"""A command in a lab guest, joined to this process's own standard streams."""

import os
import signal
import sys
import termios
import threading
import tty
from contextlib import ExitStack, suppress

from underwatch._errors import GuestError
from underwatch._lab.agent import Job, OutputCallback
from underwatch._lab.guest import LabGuest

# A paused guest answers no key, so one key must stay with the host.
LEAVE_KEY_NAME = "Ctrl-]"
_LEAVE_KEY = b"\x1d"


def has_terminal() -> bool:
    """Whether standard input and output are both a terminal."""
    return os.isatty(0) and os.isatty(1)


def run(guest: LabGuest, command: str) -> int:
    """Runs a command in the guest, and returns its status."""
    terminal = has_terminal()
    job = guest.start(command, stdin=None, stdout=_sink(1), stderr=_sink(2), terminal=terminal)
    with ExitStack() as cleanup:
        if terminal:
            sys.stdout.flush()
            cleanup.callback(termios.tcsetattr, 0, termios.TCSADRAIN, termios.tcgetattr(0))
            tty.setraw(0, termios.TCSANOW)
            job.resize(*os.get_terminal_size(1))
            before = signal.signal(signal.SIGWINCH, lambda *_: job.resize(*os.get_terminal_size(1)))
            cleanup.callback(signal.signal, signal.SIGWINCH, before)
        threading.Thread(target=_forward_input, args=(job, terminal), daemon=True).start()
        return job.wait(None).status


def _leave() -> None:
    os.kill(os.getpid(), signal.SIGTERM)


def _sink(descriptor: int) -> OutputCallback:
    gone = False

    def write(data: bytes) -> None:
        nonlocal gone
        try:
            while data and not gone:
                data = data[os.write(descriptor, data) :]
        except OSError:
            gone = True
            _leave()

    return write


def _forward_input(job: Job, terminal: bool) -> None:
    with suppress(OSError, GuestError):
        while data := os.read(0, 1 << 16):
            if terminal and _LEAVE_KEY in data:
                return _leave()
            job.send(data)
            if not terminal:
                job.flush()
    job.close_input()
