"""The command `underwatch incidents`."""

import json
from pathlib import Path

import click

from underwatch._cli import options, vaults
from underwatch._cli.console import warn
from underwatch._cli.render.units import table
from underwatch._errors import InputError
from underwatch._recovery import access
from underwatch._text import defused, local_time
from underwatch._vault import incidents, storage


@click.command()
@vaults.vault
@vaults.guest
@click.option("--dismiss", metavar="ID", multiple=True, help="Mark it as a false alarm.")
@click.option("--delete", metavar="ID", multiple=True, help="Delete it, with its originals.")
@options.as_json
def command(
    vault: Path | None,
    guest: str | None,
    dismiss: tuple[str, ...],
    delete: tuple[str, ...],
    as_json: bool,
) -> None:
    """List, dismiss or delete the incidents in a vault."""
    folders = vaults.folders(vault, guest, several=True)
    if not (dismiss or delete):
        return _list(folders, as_json)
    # Every id is looked up first, so that a mistyped one changes nothing.
    steps = [("dismissed", *incidents.find(folders, it)) for it in dismiss]
    steps += [("deleted", *incidents.find(folders, it)) for it in delete]
    for done, folder, incident in steps:
        if done == "dismissed":
            access.dismiss(folder, incidents.load(folder, incident))
        else:
            access.delete(folder, incident)
        facts = {"type": done, "id": incident, "guest": folder.name}
        click.echo(json.dumps(facts) if as_json else f"{done} the incident {incident}")


def _list(folders: list[Path], as_json: bool) -> None:
    rows, damaged = [], []
    for folder in folders:
        stores, problems = incidents.load_all(folder)
        damaged += problems
        for store in stores:
            it, size = store.incident, storage.used(store.folder.iterdir())
            counts = {"files": len(it.originals), "lost": len(it.losses)}
            if as_json:
                facts = {"guest": folder.name, **incidents.facts(it), **counts, "bytes": size}
                click.echo(json.dumps({"type": "incident", **facts}))
            who = f"{defused(it.comm)} ({it.pid})" if it.pid else "-"
            when, action = local_time(it.time), "dismissed" if it.action == "allow" else it.action
            names = defused(it.id), defused(folder.name)
            rows.append((*names, when, who, defused(action), *counts.values(), -(-size // 2**20)))
    if rows and not as_json:
        click.echo(table("ID,GUEST,TIME,PROCESS,ACTION,KEPT,LOST,MIB", rows))
    if damaged:
        raise InputError("\n".join(damaged))
    if not rows:
        warn("the vault has no incident")
