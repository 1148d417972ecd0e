"""The command `underwatch recover`."""

import json
import stat
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import click

from underwatch._cli import options, signals, vaults
from underwatch._cli.console import warn
from underwatch._cli.render import entries, inventory
from underwatch._cli.render.entries import Item
from underwatch._detectors.files import suspects
from underwatch._disk.reader.client import Unreadable, is_folder
from underwatch._errors import Error, InputError
from underwatch._proto.history_pb2 import Point
from underwatch._proto.vault_pb2 import Original
from underwatch._recovery import (
    access,
    containers,
    disks,
    history,
    incident_files,
    paths,
    point_files,
)
from underwatch._recovery.files import File, Lost, Omission
from underwatch._recovery.selection import is_outdated
from underwatch._recovery.write import write_all
from underwatch._text import escaped, local_time
from underwatch._vault import incidents, reading
from underwatch._vault.incidents import IncidentStore
from underwatch._vault.reading import PointReader

_Show = Callable[[Item], None]
_INCOMPLETE = 4
_OVERLAY = (
    "an overlay reads the vault's files, so it works only until that point is thinned out: "
    "to keep it, run `qemu-img rebase -b '' FILE`, or a `blockpull` in a guest that runs on it"
)
_CONFLICTS = {
    "--point": ("--incident", "--list", "--at", "--path"),
    "--at": ("--incident",),
}


@click.command()
@vaults.vault
@vaults.guest
@click.option(
    "--to",
    "out",
    metavar="OUT",
    help="Write each file at OUT/<its path in the guest>, into a tar if OUT ends in .tar, or with "
    "- as a tar on standard output, to unpack in the guest.",
)
@click.option(
    "--at",
    metavar="WHEN",
    help="Take the files from the point that was the newest then: 2026-03-01T14:30 (local time, if "
    "it has no offset), 14:30, 2h, latest or a point's ID.",
)
@click.option(
    "--path", "typed", metavar="PATH", multiple=True, help="Only this file or folder. Repeatable."
)
@click.option("--incident", metavar="ID", help="Only this one. By default, all but the allowed.")
@click.option(
    "--list",
    "listing",
    is_flag=True,
    help="Show the incidents and restore points, a file's versions or a folder's entries.",
)
@click.option("--point", metavar="WHEN", help="Write whole disks to OUT, as raw or .qcow2 images.")
@click.option("--disk", metavar="NAME", help="With --point, only this disk.")
@click.option(
    "--overlay", is_flag=True, help="With --point, a qcow2 overlay on the vault in place of a copy."
)
@options.as_json
def command(
    vault: Path | None,
    guest: str | None,
    out: str | None,
    at: str | None,
    typed: tuple[str, ...],
    incident: str | None,
    listing: bool,
    point: str | None,
    disk: str | None,
    overlay: bool,
    as_json: bool,
) -> None:
    """Bring back damaged files, or any file or disk as it was at a restore point.

    Exits 4 if a file that was asked for is lost or not the latest, or there is nothing to recover.
    """
    _check_usage(click.get_current_context())
    to = None if listing or out == "-" else Path(out or "")
    if not (listing or to) and sys.stdout.isatty():
        raise InputError("--to - writes a tar: pipe it into `ssh GUEST tar`, or into a file")

    def show(item: Item) -> None:
        text = json.dumps(item) if as_json else inventory.text(item)
        click.echo(text, err=not (listing or to))

    signals.unwind()
    folders = vaults.folders(vault, guest, several=listing and not (at or typed))
    if to:
        vaults.check_outside(to, folders)
    if listing and not (at or typed):
        _list_vault(folders, incident, show, as_json)
    elif not (listing or at or point):
        sys.exit(_write_incidents(folders[0], incident, typed, to, show))
    else:
        with reading.opened(folders[0]) as points:
            chosen, named = disks.choose(points.points, point or at or "latest", warn)
            if chosen.doubt:
                warn(f"check what comes from the restore point {chosen.id}: {chosen.doubt}")
            if listing:
                found = [_list_path(points, chosen, it, not at, show) for it in typed or ["/"]]
                sys.exit(0 if all(found) else _INCOMPLETE)
            if not (point and to):
                sys.exit(_write_point(points, chosen, typed or ["/"], to, show))
            if disk and named and disk != named and point != chosen.id:
                raise InputError(f"--point names the disk {named}, and --disk another")
            for name, path in disks.write(points, chosen, disk or named, to, overlay):
                show(inventory.image(chosen, name, path, overlay))
            if overlay:
                warn(_OVERLAY)


def _check_usage(context: click.Context) -> None:
    values = {it.opts[0]: context.params.get(it.name or "") for it in context.command.params}
    given = {flag for flag, value in values.items() if value}
    for flag, value in values.items():
        if value == "" or (isinstance(value, tuple) and "" in value):
            raise click.UsageError(f"{flag} is empty")
    if not given & {"--to", "--list"}:
        raise click.UsageError("give --to OUT to write the files, or --list to see them")
    for flag, others in _CONFLICTS.items():
        if flag in given and (clashes := [it for it in others if it in given]):
            raise click.UsageError(f"{flag} does not go with {clashes[0]}")
    if given >= {"--list", "--path", "--incident"}:
        raise click.UsageError("--list --path shows restore points, and takes no --incident")
    if given & {"--disk", "--overlay"} and "--point" not in given:
        raise click.UsageError("--disk and --overlay need --point WHEN")
    if "--point" in given and values["--to"] == "-":
        raise click.UsageError("--point writes images: give --to a file or a folder")


def _list_vault(folders: Sequence[Path], incident: str | None, show: _Show, by_disk: bool) -> None:
    """A guest whose folder is damaged does not hide the others."""
    failures, has_incident = [], False
    for folder in folders:
        try:
            stores, problems = _incidents(folder, incident)
            has_incident |= bool(stores)
            failures += problems
            containers.rename([it.incident for it in stores], in_containers=True)
            if stores or not incident:
                for item in inventory.listing(folder.name, stores):
                    show(item)
                _show_suspects(folder, show)
                with reading.opened(folder) as points:
                    for item in inventory.points(folder.name, points, by_disk):
                        show(item)
        except InputError as error:
            failures.append(str(error))
    if incident and not has_incident:
        failures.append(f"the vault has no incident {incident!r}: `recover --list` shows them")
    if failures:
        raise InputError("\n".join(failures))


def _list_path(points: PointReader, point: Point, typed: str, over_time: bool, show: _Show) -> bool:
    """Shows a folder's entries, or else a file's versions or its entry. False if there are none."""
    state = _state(points, point, typed)
    if over_time and not is_folder(state.entry):
        every = points.points
        versions = history.versions(
            len(every), lambda at: state if every[at] == point else _state(points, every[at], typed)
        )
        is_found = False
        for first, last, found in versions:
            is_found |= bool(found.entry)
            if is_found or found.problem:
                show(entries.version(every[first], every[last], found))
        if not is_found:
            warn(f"no restore point has {escaped(state.path)}")
        return is_found
    if not state.entry:
        warn(f"{escaped(state.path)}: {state.problem or f'the restore point {point.id} lacks it'}")
        return False
    if not is_folder(state.entry):
        show(entries.entry(point, state.path, state.entry, state.target))
        return True
    tree = points.tree(point)
    try:
        listing = tree.listing(state.path)
        for name, entry in sorted(listing.items()):
            if name:
                target = paths.target(tree, entry) if stat.S_ISLNK(entry.mode) else b""
                show(entries.entry(point, state.path + b"/" + name, entry, target))
        if b"" in listing:
            raise Unreadable("some of its entries cannot be read")
    except Unreadable as error:
        show(entries.unreadable(Lost(state.path or b"/", str(error))))
        return False
    return True


def _state(points: PointReader, point: Point, typed: str) -> history.PathState:
    failures = len(points.failures)
    try:
        state = history.state(points.tree(point), typed)
    finally:
        points.release(point)
    if not state.entry and len(points.failures) > failures:
        return state._replace(problem=points.failures[-1])
    return state


def _write_point(
    points: PointReader, point: Point, typed: Sequence[str], to: Path | None, show: _Show
) -> int:
    warn(f"taking the files from the restore point {point.id} of {local_time(point.time)}")
    points.reader(point)
    for failure in points.failures:
        warn(failure)

    def review(file: File) -> bool:
        if file.doubt:
            show(inventory.doubtful(file))
        return False

    counts = _write(point_files.of_point(points, point, typed, warn), to, show, review)
    show(inventory.recovered(counts, to, point))
    return 0 if _is_whole(counts) and not (point.doubt or points.failures) else _INCOMPLETE


def _write_incidents(
    folder: Path, incident: str | None, typed: Sequence[str], to: Path | None, show: _Show
) -> int:
    stores, problems = _incidents(folder, incident, is_written=True)
    if problems and not stores:
        raise InputError("\n".join(problems))
    if incident and not stores:
        raise InputError(f"the vault has no incident {incident!r}: `recover --list` shows them")
    wanted = [it for it in stores if incident or it.incident.action != "allow"]
    if not wanted:
        allowed = " but those that were allowed" * bool(stores)
        warn(f"{folder.name} has no incident{allowed}: --at WHEN takes files from a restore point")
    for note in (*problems, *inventory.notes(wanted)):
        warn(note)
    # A stream is unpacked at the guest's root, where a container's /etc must not land.
    containers.rename([it.incident for it in wanted], in_containers=bool(to))
    selection = incident_files.chosen(folder, wanted, typed)

    def review(file: File) -> bool:
        store, original = selection.originals.get(file.path) or (None, Original())
        if store and original.doubt:
            show(inventory.file(store.incident.id, original))
        elif file.doubt:
            show(inventory.doubtful(file))
        return is_outdated(original)

    for store in wanted:
        for tree in store.incident.trees:
            show(inventory.tree(store.incident.id, tree))
    counts = _write(incident_files.files(folder, selection, warn), to, show, review)
    for path in selection.leftovers:
        show(inventory.leftover(path))
    if not (incident or typed):
        _show_suspects(folder, show)
    show(inventory.recovered(counts, to, None))
    return 0 if _is_whole(counts) and (incident or not problems) else _INCOMPLETE


def _show_suspects(folder: Path, show: _Show) -> None:
    try:
        for finding in suspects(folder):
            show(inventory.suspect(finding))
    except InputError as error:
        warn(str(error))


def _is_whole(counts: Counter[str]) -> bool:
    """An empty folder is something to recover, but one whose content was left out is not."""
    has_any = counts["files"] or (counts["folders"] and not counts["devices"])
    return bool(has_any) and not (counts["lost"] or counts["outdated"])


def _write(
    files: Iterable[File | Lost], to: Path | None, show: _Show, review: Callable[[File], bool]
) -> Counter[str]:
    """`review` sees each file that was written, and says whether it is outdated."""
    counts, omissions = Counter[str](), Counter[Omission]()
    printer = inventory.ProgressPrinter("wrote {} files and {} MiB")

    def progress(done: int) -> None:
        printer(counts["files"], done >> 20)

    for written in write_all(files, to or sys.stdout.buffer, omissions, progress):
        if isinstance(written, Lost):
            counts["lost"] += 1
            show(inventory.lost(written))
        elif stat.S_ISDIR(written.mode):
            counts["folders"] += 1
        elif written.is_asked_for:
            counts["files"] += 1
            counts["outdated"] += review(written)
    for note in inventory.omitted(omissions):
        warn(note)
    counts["devices"] = omissions[Omission.DEVICE]
    return counts


def _incidents(
    folder: Path, wanted: str | None, is_written: bool = False
) -> tuple[list[IncidentStore], list[str]]:
    """The incidents that were asked for, and what is wrong with those that cannot be read."""
    try:
        access.settle_whole(folder, warn, wanted) if is_written else access.settle(folder, warn)
    except (Error, OSError) as error:
        warn(f"some originals may not be in the vault yet: {error}")
    stores, problems = incidents.load_all(folder)
    return [it for it in stores if wanted in (None, it.incident.id)], problems
