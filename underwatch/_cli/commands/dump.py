"""`underwatch dump`"""

import dataclasses
import json
import sys
from pathlib import Path

import click

from underwatch._api import saving
from underwatch._cli import options, signals
from underwatch._cli.console import warn
from underwatch._hypervisor.machine import open_guest
from underwatch._hypervisor.target import Target
from underwatch._text import shown

_WHERE_THE_REST_IS = {
    "executable": "the guest has not read them from its disk, where `recover --path` finds them",
    "core": "they are swapped out, or in mapped files that the guest has not read from its disk",
    "ram": "the hypervisor did not let us read them",
}


@click.command()
@options.target(dumps=True)
@click.option("-p", "--pid", type=int, metavar="N", help="The process to save.")
@click.option("--exe", "executable", is_flag=True, help="Save its program, even a deleted one.")
@click.option("--core", is_flag=True, help="Save its memory for gdb. The default with --pid.")
@click.option("--ram", is_flag=True, help="Save all RAM for Volatility. The default without --pid.")
@click.option(
    "-o", "--output", type=options.PATH, required=True, metavar="FILE", help="The file to make."
)
@options.as_json
def command(target: Target, pid: int | None, output: Path, as_json: bool, **kinds: bool) -> None:
    """Save a process's program or memory, or a guest's RAM.

    The guest runs on meanwhile, so pause it first for a copy of one moment. Exits 4 if part of what
    was asked for is not in the guest's RAM.
    """
    if sum(kinds.values()) > 1:
        raise click.UsageError("one file holds one thing: give one of --exe, --core and --ram")
    if pid is None and (kinds["executable"] or kinds["core"]):
        raise click.UsageError("name the process with --pid")
    if pid is not None and kinds["ram"]:
        raise click.UsageError("--ram saves the whole guest: leave out --pid")
    if output == Path("-"):
        raise click.UsageError("a dump is a sparse file: give -o a file's name")
    content: saving.Content = (
        "ram" if pid is None else "executable" if kinds["executable"] else "core"
    )
    signals.unwind()
    saved = saving.save(open_guest(target), content, pid, output)
    if as_json:
        fields = {"type": "dump", "content": content, "pid": pid, "path": shown(output)}
        click.echo(json.dumps({**fields, **dataclasses.asdict(saved)}))
    else:
        click.echo(f"{shown(output)}: {saved.size:,} bytes")
    if saved.missing:
        warn(f"{saved.missing:,} bytes are missing: {_WHERE_THE_REST_IS[content]}")
    elif not saved.complete:
        warn("some mappings are missing: they kept changing, or are too large for one core file")
    sys.exit(0 if saved.complete else 4)
