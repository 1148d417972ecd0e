"""Processes that hold one of everything, and the output of `ps` on them."""

from contextlib import contextmanager
from pathlib import Path

from underwatch._lab import program

_SOURCE = Path(__file__).parents[1] / "programs/holder.c"
PROGRAMS = {"holder": program(_SOURCE), "holder32": program(_SOURCE, ["-m32"])}
HOLDER = PROGRAMS["holder"]
FILES = {f"/usr/local/bin/{name}": path for name, path in PROGRAMS.items()}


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
