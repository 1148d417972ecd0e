"""The options that several commands share."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from underwatch import _core

_Command = Callable[..., None]

PATH = click.Path(path_type=Path, readable=False)

as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")


def target(*, dumps: bool, required: bool = True) -> Callable[[_Command], _Command]:
    """Adds the ways to name a guest, and passes it on as `target`."""
    ways = "--qmp SOCKET or --dump FILE" if dumps else "--qmp SOCKET"

    def decorate(command: _Command) -> _Command:
        @click.option("--qmp", type=PATH, metavar="SOCKET", help="The guest's QMP socket.")
        @click.option(
            "--dump", type=PATH, metavar="FILE", hidden=not dumps, help="Raw RAM or an ELF dump."
        )
        @click.option(
            "--profile",
            type=PATH,
            metavar="FILE",
            help="A Volatility 3 profile, for a kernel without BTF.",
        )
        @functools.wraps(command)
        def named(qmp: Path | None, dump: Path | None, profile: Path | None, **rest: Any) -> None:
            if qmp or dump:
                command(target=_core.Target(qmp=qmp, dump=dump, profile=profile), **rest)
            elif required or profile:
                raise click.UsageError(f"name the guest with {ways}")
            else:
                command(target=None, **rest)

        return named

    return decorate
