"""Processes that hold one of everything, and the output of `ps` on them."""

from contextlib import contextmanager
from pathlib import Path

from underwatch._lab import program

HOLDER = program(Path(__file__).parents[1] / "programs/holder.c")
FILES = {"/usr/local/bin/holder": HOLDER}


@contextmanager
def holding(guest, line="exec holder hold"):
    """Runs a line that prints "ready", and then waits for its input to end."""
    job = guest.start(line, stdin=None)
    job.expect("ready")
    try:
        yield job
    finally:
        guest.operator("cont")
        job.close_input()
        job.wait()


def ps(underwatch, guest, *arguments):
    command = underwatch("ps", "--qmp", guest.qmp, *arguments)
    assert (command.wait(), command.stderr) == (0, "")
    return command
