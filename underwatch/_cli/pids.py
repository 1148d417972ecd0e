"""The option that names processes."""

from collections.abc import Callable

import click

_Command = Callable[..., None]


def _parse(_context: click.Context, _option: object, values: tuple[str, ...]) -> list[int]:
    try:
        return [int(word) for value in values for word in value.replace(",", " ").split() or [""]]
    except ValueError:
        raise click.BadParameter(
            "a PID is a number: `ps` lists them, and `trace` takes a name with --comm"
        ) from None


def pid_option(*names: str, help: str) -> Callable[[_Command], _Command]:
    """Takes what `pgrep` and `pidof` print, as strace does, and passes it on as `pids`."""
    return click.option(*names, "pids", multiple=True, callback=_parse, metavar="N", help=help)
