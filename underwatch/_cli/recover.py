"""`underwatch recover`"""

import functools
import json
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from underwatch._cli import inventory, options
from underwatch._errors import Error, InputError
from underwatch._text import escaped
from underwatch._vault import access, incidents, restore, storage
from underwatch._vault.chain import Chain
from underwatch._vault.incidents import Corrupt, Dossier
from underwatch._vault.schema import EARLIER, Original

_STRAYS_NAMED = 10


@click.command()
@click.option("--vault", type=options.PATH, metavar="DIR", required=True, help="The vault.")
@click.option(
    "--to",
    type=options.PATH,
    metavar="OUT",
    help="Write each original at OUT/<its path in the guest>, or into OUT if it ends in .tar.",
)
@click.option("--guest", metavar="NAME", help="Needed when the vault has several.")
@click.option("--incident", metavar="ID", help="Only this one. By default, all but the allowed.")
@click.option("--list", "listing", is_flag=True, help="Show what there is, and write nothing.")
@click.option(
    "--point", metavar="ID", help="Write this restore point to OUT, as a raw or .qcow2 disk image."
)
@click.option(
    "--earlier",
    is_flag=True,
    help="Also undo what a guilty shell's other programs changed before the attack.",
)
@options.as_json
def command(
    vault: Path,
    to: Path | None,
    guest: str | None,
    incident: str | None,
    listing: bool,
    point: str | None,
    earlier: bool,
    as_json: bool,
) -> None:
    """Bring back the files that were damaged."""
    if not (to or listing):
        raise click.UsageError("give --to OUT to write the originals, or --list to see them")
    if point and (incident or listing):
        raise click.UsageError("--point goes with neither --incident nor --list")
    if to and not listing and to.resolve().is_relative_to(vault.resolve()):
        raise InputError(f"{to} is inside the vault: choose another place")

    def show(event: Mapping[str, Any]) -> None:
        click.echo(json.dumps(event) if as_json else inventory.wording(event))

    folders = _guests(vault, guest, several=listing)
    if to and point:
        if doubt := access.export(folders[0], point, to, _say):
            _say(f"check the image: {doubt}")
        return
    chosen = {folder: _incidents(folder, incident) for folder in folders}
    if incident and not any(chosen.values()):
        raise InputError(f"the vault has no incident {incident!r}: `recover --list` shows them")
    for folder, dossiers in chosen.items():
        if listing:
            for event in inventory.events(folder.name, dossiers, Chain(folder, _say).points):
                show(event)
        elif to:
            wanted = [it for it in dossiers if incident or it.incident.action != "allow"]
            for event in _restore(wanted, to, earlier):
                show(event)


def _say(text: str) -> None:
    click.echo(f"underwatch: {text}", err=True)


class _Meter:
    """A line a second on a terminal, and one every five elsewhere."""

    def __init__(self, wording: str) -> None:
        self._wording, self._shown = wording, time.monotonic()

    def __call__(self, done: int, total: int) -> None:
        if time.monotonic() - self._shown > (1 if sys.stderr.isatty() else 5):
            self._shown = time.monotonic()
            _say(self._wording.format(done, total))


def _guests(vault: Path, name: str | None, several: bool) -> list[Path]:
    names = storage.guests(vault)
    if not names:
        raise InputError(f"the vault {vault} is empty: `protect --vault` fills it")
    if name is not None and storage.safe_name(name) not in names:
        raise InputError(f"the vault has no guest {name!r}: it has {', '.join(names)}")
    if name is None and len(names) > 1 and not several:
        raise InputError(
            f"the vault has several guests: name one of {', '.join(names)} with --guest"
        )
    return [vault / it for it in ([storage.safe_name(name)] if name else names)]


def _incidents(folder: Path, wanted: str | None) -> list[Dossier]:
    try:
        access.settle(folder, _say, _Meter("looked at {} of {} files in the restore points"))
    except (Error, OSError) as error:
        _say(f"some originals may not be in the vault yet: {error}")
    dossiers, problems = incidents.load_all(folder)
    for problem in problems:
        _say(problem)
    if problems and not dossiers:
        raise InputError("no incident in the vault can be read")
    return [it for it in dossiers if wanted in (None, it.incident.id)]


def _restore(
    dossiers: Sequence[Dossier], to: Path, undo_earlier: bool
) -> Iterator[Mapping[str, Any]]:
    """Of a file that several incidents damaged, the first has the original."""
    kept = [(d, it) for d in reversed(dossiers) for it in d.incident.originals]
    originals = {it.path: (d, it) for d, it in kept if undo_earlier or it.how != EARLIER}
    if left := len({it.path for _, it in kept} - originals.keys()):
        _say(
            f"left out {inventory.count(left, 'file')} that other programs of a guilty shell "
            "changed before the attack: --list names them, and --earlier writes them"
        )
    if strays := sorted({path for d in dossiers for path in d.incident.strays} - originals.keys()):
        names = ", ".join(map(escaped, strays[:_STRAYS_NAMED]))
        rest = ", and more that --list names" if len(strays) > _STRAYS_NAMED else ""
        _say(
            f"no restore point has {inventory.count(len(strays), 'file')} that the family may "
            f"have made itself: {names}{rest}"
        )
    for dossier, it in kept:
        first = originals.get(it.path, (dossier, it))[1]
        if first.sha256 != it.sha256 and it.how != EARLIER and not first.doubt:
            first.doubt = f"--incident {dossier.incident.id} has a later version"
    losses = {it.path: it.reason for d in dossiers for it in d.incident.losses}
    for path in losses.keys() & originals.keys():
        dossier, original = originals[path]
        earlier = dossiers[: dossiers.index(dossier)]
        if any(loss.path == path for it in earlier for loss in it.incident.losses):
            original.doubt = "an earlier incident had damaged it already"
        del losses[path]
    total, done, files = sum(it.size for _, it in originals.values()), 0, 0
    meter = _Meter("wrote {} of {} MiB")

    def metered(dossier: Dossier, original: Original) -> Iterator[bytes]:
        nonlocal done
        for chunk in dossier.read(original):
            done += len(chunk)
            meter(done >> 20, total >> 20)
            yield chunk

    with restore.writer(to) as write:
        for path, (dossier, original) in sorted(originals.items(), key=lambda item: item[0]):
            try:
                write(original, functools.partial(metered, dossier, original))
            except (Corrupt, restore.Unwritable) as error:
                losses[path] = str(error)
                continue
            files += 1
            if original.doubt:
                yield inventory.file(dossier.incident.id, original)
    for path, reason in sorted(losses.items()):
        yield {"type": "lost", "path": escaped(path), "reason": reason}
    yield {"type": "recovered", "files": files, "lost": len(losses), "to": str(to)}
