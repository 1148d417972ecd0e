"""`underwatch protect`"""

import math
import re
from pathlib import Path

import click

from underwatch import _core, _jobs
from underwatch._classifier import SHIPPED_MODEL
from underwatch._cli import options, watching
from underwatch._response import Keeping, Response
from underwatch._vault import images, retention, storage
from underwatch._vault.chain import Limits

_LEAST_SPACE = 16 << 20


def _size(_context: click.Context, _option: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?([KMGT]?)(?:I?B)?", text.strip().upper())
    size = int(float(match[1]) * 1024 ** " KMGT".index(match[2] or " ")) if match else 0
    if size < _LEAST_SPACE:
        raise click.BadParameter("give a size of at least 16M, such as 500M or 50G")
    return size


def _percent(_context: click.Context, _option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    match, (least, most) = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?%?", text.strip()), _jobs.CPU_BUDGETS
    if not (match and least <= float(match[1]) <= most):
        raise click.BadParameter(
            f"give a percentage of one core from {least} to {most}, such as 25"
        )
    return float(match[1])


@click.command()
@options.target(dumps=False)
@click.option(
    "--on-alarm",
    type=click.Choice(["log", "pause", "kill"]),
    default="log",
    show_default=True,
    help="What to do besides printing the alarm.",
)
@click.option(
    "--escalate",
    type=click.Choice(["auto", "trap", "poll"]),
    default="auto",
    show_default=True,
    help="How a suspicious process is watched. auto traps, except under stock KVM.",
)
@click.option(
    "--polling",
    type=click.Choice(["adaptive", "constant"]),
    default="adaptive",
    show_default=True,
    help="adaptive sleeps while no file changes, and backs off from harmless work.",
)
@click.option(
    "--cpu-budget",
    callback=_percent,
    metavar="PERCENT",
    help="How much of one core polling may take, for all guests together.  [default: 100]",
)
@click.option("--model", type=options.PATH, metavar="FILE", help="Use this model.")
@click.option(
    "--vault",
    type=options.PATH,
    metavar="DIR",
    help="Keep restore points, incidents and the originals of damaged files here.",
)
@click.option(
    "--name", help="The guest's name in the vault.  [default: QEMU's -name, or the socket's name]"
)
@click.option(
    "--keep-days",
    type=click.FloatRange(0, retention.MAX_DAYS, min_open=True),
    metavar="DAYS",
    help="How long restore points are kept.  [default: 2]",
)
@click.option(
    "--keep-space",
    callback=_size,
    metavar="SIZE",
    help="How much restore points may take, such as 50G.  [default: half of what is free]",
)
@options.as_json
def command(
    target: _core.Target,
    on_alarm: str,
    escalate: str,
    polling: str,
    cpu_budget: float | None,
    model: Path | None,
    vault: Path | None,
    name: str | None,
    keep_days: float | None,
    keep_space: int | None,
    as_json: bool,
) -> None:
    """Watch a guest for ransomware."""
    keeping, socket = None, click.get_current_context().params["qmp"]
    if keep_days and math.isnan(keep_days):
        raise click.UsageError("--keep-days takes a number")
    if vault and socket:
        age = int(keep_days * retention.DAY) if keep_days else Limits.age
        keeping = Keeping(vault, name, Limits(age, keep_space))
        images.command("qemu-nbd")
        storage.prepare(vault)
    elif not vault and (name or keep_days or keep_space):
        raise click.UsageError("--name, --keep-days and --keep-space need --vault")
    if cpu_budget:
        _core.set_cpu_budget(cpu_budget)
    watching.run(
        lambda: _jobs.protect(
            target,
            model or SHIPPED_MODEL,
            escalate,
            on_alarm,
            bool(keeping),
            constant=polling == "constant",
        ),
        as_json,
        lambda watch: Response(watch, socket, keeping),
    )
