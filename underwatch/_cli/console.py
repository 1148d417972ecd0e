"""Lines of results on standard output, and of warnings, errors and progress on standard error."""

from contextlib import suppress
from syslog import LOG_INFO

import click

from underwatch._cli import journal
from underwatch._text import defused_lines


def echo(text: str, priority: int = LOG_INFO, is_json: bool = False) -> None:
    """Prints a result, which has this syslog priority if it goes to the journal."""
    click.echo(journal.with_priority(text, priority, 1, is_json))


def warn(text: str, priority: int = LOG_INFO) -> None:
    """Prints a line. It may quote a path or another program's output, and nobody may be reading."""
    line = f"underwatch: {defused_lines(text)}"
    with suppress(OSError):
        click.echo(journal.with_priority(line, priority, 2), err=True)
