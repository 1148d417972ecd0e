"""The `underwatch` command: finds the subcommand, and turns errors into exit codes."""

import importlib
import os
import pkgutil
import signal
import sys
from syslog import LOG_ERR
from typing import Any

import click

from underwatch._cli import commands
from underwatch._cli.console import warn
from underwatch._errors import Error, exit_status

_DECISIONS = ("allow", "kill", "resume")
_MODULES = {module.name for module in pkgutil.iter_modules(commands.__path__)}
_COMMANDS = _MODULES - {"decide"} | {*_DECISIONS}


class _LazyGroup(click.Group):
    """Imports only the command that runs, since training's imports alone take a second."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module, name = ("decide", cmd_name) if cmd_name in _DECISIONS else (cmd_name, "command")
        command: click.Command = getattr(
            importlib.import_module(f"underwatch._cli.commands.{module}"), name
        )
        # Left to itself, click cuts the sentence off where it could wrap it.
        command.short_help = (command.help or "").partition(".")[0] + "."
        return command

    def invoke(self, ctx: click.Context) -> Any:
        """click would exit 1 for either of these, which stands for an alarm."""
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            sys.exit(128 + signal.SIGINT)
        except BrokenPipeError:
            _give_up_output()
            sys.exit(128 + signal.SIGPIPE)


def _give_up_output() -> None:
    """Standard output may be what failed, and Python would try it again on the way out."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="underwatch")
def _underwatch() -> None:
    """Protect and trace unmodified Linux guests from the virtualisation host."""


def main() -> None:
    """Runs the command line, and exits with its status."""
    try:
        _underwatch(prog_name="underwatch")
    except (Error, OSError) as error:
        warn(str(error), LOG_ERR)
        _give_up_output()
        sys.exit(exit_status(error))
