"""`underwatch protect`"""

from pathlib import Path

import click

from underwatch import _core, _jobs
from underwatch._classifier import SHIPPED_MODEL
from underwatch._cli import options, watching


@click.command()
@options.target(dumps=False)
@click.option(
    "--on-alarm",
    type=click.Choice(["log", "pause"]),
    default="log",
    show_default=True,
    help="What to do besides printing the alarm.",
)
@click.option(
    "--escalate",
    type=click.Choice(["auto", "trap", "poll"]),
    default="auto",
    show_default=True,
    help="How a suspicious process is watched. auto traps under emulation and polls under KVM.",
)
@click.option("--model", type=options.PATH, metavar="FILE", help="Use this model.")
@options.as_json
def command(
    target: _core.Target, on_alarm: str, escalate: str, model: Path | None, as_json: bool
) -> None:
    """Watch a guest for ransomware."""
    watching.run(
        lambda: _jobs.protect(target, model or SHIPPED_MODEL, escalate, on_alarm),
        as_json,
        essential=True,
    )
