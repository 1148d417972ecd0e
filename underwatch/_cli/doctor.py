"""`underwatch doctor`"""

import dataclasses
import json
import sys

import click

from underwatch import _checks, _core
from underwatch._cli import options
from underwatch._errors import Error, GuestError
from underwatch._vault.checks import of_disks


@click.command()
@options.target(dumps=True, required=False)
@options.as_json
def command(target: _core.Target | None, as_json: bool) -> None:
    """Say what works on this host and guest, and how to fix what does not."""

    def show(check: _checks.Check) -> None:
        if as_json:
            click.echo(json.dumps({"type": "check", **dataclasses.asdict(check)}))
            return
        click.echo(f"{check.state:<8}{check.name}: {check.finding}")
        if check.fix:
            click.echo(f"{'':<8}fix: {check.fix}")

    for check in _checks.of_host():
        show(check)
    if not target:
        return
    try:
        guest = target.open()
    except Error as error:
        show(_checks.Check("guest", "failed", str(error)))
        sys.exit(3 if isinstance(error, GuestError) else 2)
    for check in _checks.of_guest(json.loads(guest.facts())):
        show(check)
    if socket := click.get_current_context().params["qmp"]:
        for check in of_disks(socket):
            show(check)
