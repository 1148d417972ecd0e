"""`underwatch ps`"""

import json
import sys
from collections.abc import Iterable, Iterator
from itertools import chain, islice

import click

from underwatch._api import listings
from underwatch._cli import options
from underwatch._cli.console import warn
from underwatch._cli.pids import pid_option
from underwatch._cli.render import tables
from underwatch._hypervisor.machine import open_guest
from underwatch._hypervisor.target import Target

_LINES_A_WRITE = 1000
_TYPES: dict[listings.Subject, str] = {
    "processes": "process",
    "environments": "environment",
    "open_files": "open_file",
    "sockets": "socket",
    "mappings": "mapping",
    "modules": "module",
    "hidden": "hidden",
}


@click.command()
@options.target(dumps=True)
@pid_option("-p", "--pid", help="Only this process. Repeatable.")
@click.option("--tree", is_flag=True, help="Show each process beneath its parent.")
@click.option("-l", "--long", is_flag=True, help="Add each one's container, cgroup and executable.")
@click.option("--env", "environments", is_flag=True, help="List environments. They hold secrets.")
@click.option("--files", "open_files", is_flag=True, help="List open files.")
@click.option("--sockets", is_flag=True, help="List sockets, with their addresses and states.")
@click.option("--maps", "mappings", is_flag=True, help="List memory mappings.")
@click.option("--modules", is_flag=True, help="List kernel modules.")
@click.option("--hidden", is_flag=True, help="List what hides from the guest's own tools.")
@options.as_json
def command(
    target: Target, pids: list[int], tree: bool, long: bool, as_json: bool, **wanted: bool
) -> None:
    """List a guest's processes, what they have open, and what hides.

    Options can be combined. In a table, - is nothing and ? could not be read. Exits 4 if part of a
    listing could not be read. What --hidden finds does not change the exit code.
    """
    wanted["processes"] = tree or long or not any(wanted.values())
    guest, is_partial = open_guest(target), False
    for number, subject in enumerate(it for it in _TYPES if wanted[it]):
        rows, gaps = listings.read(guest, subject, pids)
        if as_json:
            lines = chain(_json(_TYPES[subject], rows), _json("gap", gaps))
        elif subject == "processes":
            lines = chain(tables.processes(list(rows), tree, long))
        else:
            lines = chain([""] * bool(number), tables.of(subject, rows, not (gaps or pids)))
        while batch := list(islice(lines, _LINES_A_WRITE)):
            click.echo("\n".join(batch))
        for gap in gaps:
            warn(gap["reason"])
        is_partial |= bool(gaps)
    sys.exit(4 if is_partial else 0)


def _json(kind: str, rows: Iterable[listings.Row]) -> Iterator[str]:
    return (json.dumps({"type": kind, **row}) for row in rows)
