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
# The summaries stand here so that `--help` need not import every command.
_TASKS = {
    "Protect guests": {
        "doctor": "Check a host and a guest, and say how to fix what is wrong.",
        "protect": "Watch one guest, or all of this host's, for ransomware.",
        "status": "Show which guests are protected, and why others are not.",
        "top": "Show guests and their suspicious processes, live.",
        "fleet": "Show the guests and incidents of many hosts.",
    },
    "Answer an alarm": {
        "incidents": "List, dismiss or delete incidents.",
        "kill": "Kill the processes behind an alarm, and resume the guest.",
        "resume": "Resume a paused guest, and leave its processes alone.",
        "allow": "Dismiss an alarm as false, and resume the guest.",
    },
    "Recover files and look after restore points": {
        "recover": "Get back damaged files, or any file or disk as it once was.",
        "changes": "List the files that differ between two restore points.",
        "verify": "Check restore points and incidents against their checksums.",
        "lift": "Take no restore points of a guest for a while.",
    },
    "Look into a running guest": {
        "ps": "List processes, what they have open, and what hides.",
        "trace": "Show system calls, as strace would from inside.",
        "dump": "Save a process's program or memory, or the guest's RAM.",
        "profile": "Export a kernel profile for Volatility 3 or LibVMI.",
    },
    "Analyse an unknown program": {
        "sandbox": "Run a program in a throwaway guest, and report what it does.",
        "report": "Write that report for a trace, an strace log or an incident.",
        "worker": "Run the samples that `fleet sandbox` has queued.",
    },
    "Experiment with the detector": {
        "lab": "Start a throwaway guest to protect or trace.",
        "replay": "Run the detector over a recorded trace or an strace log.",
        "train": "Train a model, or teach it that a program is harmless.",
        "eval": "Measure what polling and traps cost, and what they see.",
    },
}
_SUMMARIES = {name: summary for task in _TASKS.values() for name, summary in task.items()}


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
        command.short_help = _SUMMARIES.get(cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _SUMMARIES))
        for task, summaries in _TASKS.items():
            with formatter.section(task):
                formatter.write_dl([(name.ljust(width), it) for name, it in summaries.items()])

    def format_help(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Says what the product is for before how it is used."""
        formatter.write_text(self.help or "")
        formatter.write_paragraph()
        self.format_usage(ctx, formatter)
        self.format_options(ctx, formatter)
        formatter.write_paragraph()
        formatter.write_text(self.epilog or "")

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


@click.group(
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Start with `underwatch doctor`. `underwatch COMMAND --help` says more.",
)
@click.version_option(package_name="underwatch")
def _underwatch() -> None:
    """underwatch protects virtual machines from ransomware, from their host."""


def main() -> None:
    """Runs the command line, and exits with its status."""
    try:
        _underwatch(prog_name="underwatch")
    except (Error, OSError) as error:
        warn(str(error), LOG_ERR)
        _give_up_output()
        sys.exit(exit_status(error))
