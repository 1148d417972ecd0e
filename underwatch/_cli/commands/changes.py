"""The command `underwatch changes`."""

import json
import sys
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import click

from underwatch._cli import options, vaults
from underwatch._cli.console import warn
from underwatch._cli.render import entries
from underwatch._recovery import changes, disks
from underwatch._recovery.files import Lost
from underwatch._vault import comparison, reading


@click.command()
@vaults.vault
@vaults.guest
@click.option(
    "--from",
    "since",
    metavar="WHEN",
    help="A time, an age such as 2h or a point's ID.  [default: the point before --to]",
)
@click.option(
    "--to", "until", metavar="WHEN", default="latest", help="Likewise.  [default: latest]"
)
@options.as_json
def command(
    vault: Path | None, guest: str | None, since: str | None, until: str, as_json: bool
) -> None:
    """Show what differs between two restore points, file by file.

    It also finds data that changed under an unchanged time stamp. Exits 4 if something could not be
    compared.
    """

    def show(item: entries.Item) -> None:
        click.echo(json.dumps(item) if as_json else entries.text(item))

    [folder] = vaults.folders(vault, guest, several=False)
    with reading.opened(folder) as points, ExitStack() as cleanup:
        new, _ = disks.choose(points.points, until, warn)
        if since is not None:
            old, _ = disks.choose(points.points, since, warn)
        elif (old := points.points[max(0, points.points.index(new) - 1)]) is new:
            warn(f"no restore point is older than {new.id}")
        counts = Counter[str]()
        if old.layers != new.layers:
            points.reader(old)
            after = points.tree(new)
            problems = [*points.failures, *filter(None, (old.doubt, new.doubt))]
            problems += [
                f"only a whole image can show {it.name}, which is {it.kind}"
                for it in after.unreadable_volumes()
                if old.layers.get(it.disk) != new.layers.get(it.disk)
            ]
            for problem in problems:
                counts["unreadable"] += 1
                show(entries.unreadable(Lost(b"/", problem)))
            cache = cleanup.enter_context(comparison.borrowed_cache(points, folder, old))
            for found in changes.between(points, old, new, cache):
                item = (
                    entries.unreadable(found) if isinstance(found, Lost) else entries.change(found)
                )
                counts[item.get("change", "unreadable")] += 1
                show(item)
        show(entries.compared(old, new, counts))
    sys.exit(4 if counts["unreadable"] else 0)
