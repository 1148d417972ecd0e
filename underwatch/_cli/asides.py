"""Warnings and errors, on standard error."""

from contextlib import suppress

import click

from underwatch._text import defused_lines


def aside(text: str) -> None:
    """It may quote a path or another program's output, and nobody may be reading."""
    with suppress(OSError):
        click.echo(f"underwatch: {defused_lines(text)}", err=True)
