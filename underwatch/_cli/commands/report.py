"""The command `underwatch report`."""

import os
import sys
from pathlib import Path

import click

from underwatch import _report
from underwatch._cli import options, signals, vaults
from underwatch._cli.console import warn
from underwatch._cli.render import reports
from underwatch._errors import InputError
from underwatch._report import output, sources
from underwatch._vault import incidents


@click.command()
@click.argument("file", type=options.PATH, required=False)
@vaults.vault
@vaults.guest
@click.option("--incident", metavar="ID", help="Report only on this incident.")
@options.report
@reports.rules_option
def command(
    file: Path | None,
    vault: Path | None,
    guest: str | None,
    incident: str | None,
    folder: Path | None,
    rules: tuple[Path, ...],
    behaviour_rules: tuple[Path, ...],
    model: Path,
    as_json: bool,
) -> None:
    """Write the sandbox's report for a recorded trace, an strace log, or a vault's incidents.

    Exits 1 if there was an alarm, 5 if FILE is suspicious, and 4 if it holds too little for a
    verdict.
    """
    if file and (vault or guest or incident):
        raise click.UsageError("give either FILE, or --vault, --guest or --incident")
    signals.unwind()
    criteria = output.Criteria.load(model, rules, behaviour_rules)
    if file:
        evidence = sources.of_trace(Path("/dev/stdin") if file == Path("-") else file)
        folder = folder or reports.default_folder(file.name)
        summary = _report.write(evidence, folder, criteria)
        reports.show(summary, as_json)
        sys.exit(_report.exit_status([summary]))
    if not (vault or guest or incident or os.path.lexists(vaults.SERVICE_CONFIG)):
        raise click.UsageError("give either FILE, or --vault DIR")
    guests = vaults.folders(vault, guest, several=True)
    found = _incidents(guests, incident)
    folder = folder or reports.default_folder(incident or guests[0].parent.resolve().name)
    vaults.check_outside(folder, guests)
    summaries = []
    for name, store in found:
        place = folder / f"{name}-{store.folder.name}" if len(found) > 1 else folder
        summaries.append(_report.write(sources.of_incident(name, store), place, criteria))
        reports.show(summaries[-1], as_json)
    if len(found) > 1:
        reports.write_index(folder, summaries, as_json)
    sys.exit(_report.exit_status(summaries))


def _incidents(guests: list[Path], wanted: str | None) -> list[tuple[str, incidents.IncidentStore]]:
    found = []
    for guest in guests:
        stores, problems = incidents.load_all(guest)
        for problem in problems:
            warn(problem)
        found += [(guest.name, it) for it in stores if wanted in (None, it.incident.id)]
    if not found:
        which = f" {wanted!r}" if wanted else ""
        raise InputError(f"the vault has no incident{which}: `recover --list` shows what it has")
    return found
