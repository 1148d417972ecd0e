"""`underwatch status`"""

import dataclasses
import json
import time

import click

from underwatch._cli import columns, options
from underwatch._errors import GuestError
from underwatch._host import status


@click.command()
@options.as_json
def command(as_json: bool) -> None:
    """Say which guests of this host are being watched, and why the others are not."""
    monitors = list(status.monitors())
    if not monitors:
        raise GuestError(columns.NOBODY)
    if as_json:
        for monitor, guests in monitors:
            for guest in guests:
                fields = dataclasses.asdict(guest)
                click.echo(json.dumps({"type": "status", "monitor": monitor, **fields}))
        return
    rows = [("GUEST", "STATE", "FOR", "ACTION", "WATCH", "POINTS", "ALARMS", "NOTE")]
    for guest in sorted((it for _, guests in monitors for it in guests), key=lambda it: it.name):
        age = columns.duration(time.time() - guest.since)
        how = guest.action or "-", columns.watch(guest), columns.points(guest)
        rows.append(
            (columns.name(guest), guest.state, age, *how, str(guest.alarms), columns.note(guest))
        )
    widths = [max(len(row[at]) for row in rows) for at in range(len(rows[0]))]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())
    if len(rows) == 1:
        click.echo("underwatch: the service runs, and no guest matches its file", err=True)
