"""`underwatch protect`"""

import json
import os
import re
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from syslog import LOG_WARNING
from typing import Any

import click

from underwatch._cli import options
from underwatch._cli.console import echo, warn
from underwatch._cli.event_stream import EventStream, QueuedEvents
from underwatch._config import load, schema
from underwatch._config.reload import ReloadServer
from underwatch._errors import InputError
from underwatch._events import Event
from underwatch._hypervisor.discovery import FoundGuest
from underwatch._hypervisor.target import Target
from underwatch._service.daemon import Daemon, OneGuest
from underwatch._vault import retention, storage


def _parsed(parse: Callable[[str], int]) -> Callable[..., int | None]:
    def callback(_context: click.Context, _option: click.Parameter, text: str | None) -> int | None:
        try:
            return None if text is None else parse(text)
        except InputError as error:
            raise click.BadParameter(str(error)) from None

    return callback


def _percent(_context: click.Context, _option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    least, most = schema.CPU_BUDGETS
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?%?", text.strip())
    if not (match and least <= float(match[1]) <= most):
        raise click.BadParameter(
            f"give a percentage of one core from {least} to {most}, such as 25"
        )
    return float(match[1])


@click.command()
@options.target(dumps=False, required=False)
@click.option(
    "--config",
    "config_file",
    type=options.PATH,
    metavar="FILE",
    help="Protect every guest that this TOML file names. SIGHUP reads it again.",
)
@click.option(
    "--check", is_flag=True, help="Only check the file of --config, and print what it means."
)
@click.option(
    "--on-alarm",
    type=click.Choice(schema.ACTIONS),
    help="log only prints the alarm. pause holds the guest until `kill`, `resume` or `allow`. "
    "kill ends the attacking processes.  [default: log]",
)
@click.option(
    "--escalate",
    type=click.Choice(schema.ESCALATIONS),
    help="How a suspicious process is watched. trap sees each of its calls, and holds it at the "
    "verdict. poll only samples them, but may still hold the guest to compare its files. auto "
    "traps, except on a stock QEMU under KVM or libvirt, or if the GDB stub is taken.  "
    "[default: auto]",
)
@click.option(
    "--polling",
    type=click.Choice(schema.POLLINGS),
    help="adaptive sleeps while no file changes, and backs off from harmless work.  "
    "[default: adaptive]",
)
@click.option(
    "--cpu-budget",
    callback=_percent,
    metavar="PERCENT",
    help="How much of one core polling may take, for all guests together.  [default: 100]",
)
@click.option(
    "--model",
    type=options.PATH,
    metavar="FILE",
    help="A model from `underwatch train`, in place of the shipped one.",
)
@click.option(
    "--vault",
    type=options.PATH,
    metavar="DIR",
    help="Keep restore points, incidents and the originals of damaged files here.",
)
@click.option(
    "--disk-only",
    is_flag=True,
    default=None,
    help="Read no guest memory, and protect the guest by the restore points of --vault alone. "
    "That is automatic where its memory cannot be used.",
)
@click.option(
    "--name", help="The guest's name in the vault.  [default: QEMU's -name, or the socket's name]"
)
@click.option(
    "--keep-days",
    type=options.Number(0, retention.MAX_DAYS, min_open=True),
    metavar="DAYS",
    help="How long restore points are kept.  [default: 2]",
)
@click.option(
    "--keep-space",
    callback=_parsed(schema.size),
    metavar="SIZE",
    help="How much restore points may take, such as 50G.  [default: its share of half of what "
    "is free]",
)
@click.option(
    "--keep-incident-days",
    type=options.Number(0, retention.MAX_DAYS, min_open=True),
    metavar="DAYS",
    help="How long incidents and their originals are kept.  [default: 90]",
)
@click.option(
    "--copy-rate",
    callback=_parsed(schema.rate),
    metavar="SIZE",
    help="How much of a whole disk is read in a second, or 0 for no limit.  [default: 200M]",
)
@options.as_json
def command(
    target: Target | None,
    config_file: Path | None,
    check: bool,
    name: str | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Watch a guest, or every guest of this host, for ransomware.

    Without --json, only a guest's first restore point is printed, and with --config no change of
    a process's stage.
    """
    given = {flag: value for flag, value in flags.items() if value is not None}
    if config_file and (target or name or given):
        raise click.UsageError("with --config, guests and their settings go in the file")
    if config_file and check:
        _show(load.load(config_file), as_json)
    elif config_file:
        _run(config_file, as_json)
    elif check:
        raise click.UsageError("--check needs --config")
    elif target:
        _run(_one_guest(target, name, given), as_json)
    else:
        raise click.UsageError(
            "name the guest with --qmp SOCKET or --domain NAME, or all of them with --config FILE"
        )


def _one_guest(target: Target, name: str | None, given: dict[str, Any]) -> OneGuest:
    cpu_budget = given.pop("cpu_budget", load.Config.cpu_budget)
    settings = schema.Settings(**given)
    if settings.vault and target.foreign:
        raise click.UsageError("only a guest of QEMU can have restore points: leave out --vault")
    if settings.vault:
        storage.prepare(settings.vault)
    elif settings.disk_only:
        raise click.UsageError("--disk-only compares restore points, and so needs --vault DIR")
    elif name or any(flag.startswith(("keep_", "copy_")) for flag in given):
        raise click.UsageError("--name, --copy-rate and the --keep options need --vault")
    return OneGuest(FoundGuest(name or "", target, run=0), settings, cpu_budget)


def _run(source: Path | OneGuest, as_json: bool) -> None:
    """Runs the daemon until a signal ends it, or its one guest does, and then exits."""
    stream = EventStream(as_json, is_service=isinstance(source, Path))
    reloads = ReloadServer(source) if isinstance(source, Path) else None
    with closing(QueuedEvents(stream)) as events, ExitStack() as cleanup:

        def show(guest: str | None, event: Event) -> None:
            events.show(guest, event)
            if reloads:
                reloads.note(event)

        daemon = Daemon(source, show)
        if reloads:
            cleanup.enter_context(closing(reloads.serve(daemon.reload)))
            signal.signal(signal.SIGHUP, lambda *_: daemon.reload())
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: daemon.stop())
        daemon.run()
    # A thread that still waits for libvirt would abort the process if it woke as Python shuts down.
    with suppress(OSError):
        sys.stderr.flush()
    os._exit(0)


def _show(loaded: load.Config, as_json: bool) -> None:
    for rule in (rule for override in loaded.overrides for rule in override.allow):
        if rule.executable and rule.user is None and rule.cgroup is None:
            risk = f"any user can run code as the {rule}: give its rule a user or a cgroup"
            warn(f"warning: {risk}", LOG_WARNING)
    for kind, fields in loaded.meaning():
        if as_json:
            echo(json.dumps({"type": kind, **fields}, default=str), is_json=True)
        else:
            pairs = (f"{key} = {json.dumps(value, default=str)}" for key, value in fields.items())
            echo(f"{kind}: {', '.join(pairs)}")
