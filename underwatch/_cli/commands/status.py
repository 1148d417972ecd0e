"""`underwatch status`"""

import dataclasses
import json
import time

import click

from underwatch._cli import options
from underwatch._cli.console import warn
from underwatch._cli.render import columns, disks
from underwatch._cli.render.units import span, table
from underwatch._errors import GuestError
from underwatch._outputs import GuestStatus
from underwatch._service import status


@click.command()
@options.as_json
def command(as_json: bool) -> None:
    """Say which guests of this host are being watched, and why the others are not.

    WATCH is poll, with +channel or +trap where suspects are trapped, or disk. POINTS is the
    guest's share of the vault, or off or lifted. Each disk is listed with its oldest and newest
    restore point. An idle guest takes none, so an old one is no fault. DURABLE says whether the
    newest would survive the loss of the disk and of QEMU.

    With --json, each guest is an object of the type status, with name, state, reason, since,
    monitor (a PID), kernel, driver, mode, action, seen, missed, dropped, trapped, cpu_seconds,
    stages (the number of processes at each), suspects, alarms, waiting (the incidents that keep it
    paused), points, vault_bytes and disks. A disk has name, oldest, newest, durable, copied (from
    0 to 1 while all of it is being copied) and problem. A degraded guest keeps its state, and its
    points are degraded. Counts start again with each QEMU.

    It exits 3 if no `protect` is running.
    """
    monitors = list(status.monitors())
    if not monitors:
        raise GuestError(columns.NOBODY)
    if as_json:
        for monitor, guests in monitors:
            for guest in guests:
                fields = dataclasses.asdict(guest)
                click.echo(json.dumps({"type": "status", "monitor": monitor, **fields}))
        return
    guests = sorted((it for _, found in monitors for it in found), key=lambda it: it.name)
    click.echo(table("GUEST,STATE,FOR,ACTION,WATCH,POINTS,ALARMS,NOTE", list(map(_row, guests))))
    if rows := [(columns.name(it), *disks.row(disk)) for it in guests for disk in it.disks]:
        click.echo("\n" + table(f"GUEST,{disks.HEADS}", rows))
    if not guests:
        warn("the service runs, and no guest matches its file")


def _row(guest: GuestStatus) -> tuple[object, ...]:
    age = span(time.time() - guest.since)
    how = guest.action or "-", columns.watch(guest), columns.points(guest)
    return columns.name(guest), columns.state(guest), age, *how, guest.alarms, columns.note(guest)
