"""`underwatch report`"""

import json
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import click

from underwatch import _report
from underwatch._classifier import SHIPPED_MODEL
from underwatch._cli import options
from underwatch._errors import InputError
from underwatch._report import output, sources
from underwatch._vault import incidents, storage

_Command = Callable[..., None]


def report_options(command: _Command) -> _Command:
    """Those that `sandbox` has too."""
    for option in (
        options.as_json,
        click.option(
            "--model",
            type=options.PATH,
            default=SHIPPED_MODEL,
            show_default=False,
            metavar="FILE",
            help="A model from `underwatch train`, in place of the shipped one.",
        ),
        click.option(
            "--yara",
            "rules",
            type=options.PATH,
            multiple=True,
            metavar="RULES",
            help="Scan dropped files and memory with this file or folder of rules. Repeatable.",
        ),
        click.option(
            "--report",
            "folder",
            type=options.PATH,
            metavar="DIR",
            help="Where to write the report.  [default: NAME.report]",
        ),
    ):
        command = option(command)
    return command


def default_folder(name: str) -> Path:
    return Path(f"{storage.safe_name(name)}.report")


def tell(summary: _report.Summary, as_json: bool) -> None:
    if not as_json:
        click.echo(summary.describe())
        return
    for alarm in summary.alarms:
        click.echo(json.dumps(alarm))
    click.echo(json.dumps(summary.event()))


def index(folder: Path, summaries: Sequence[_report.Summary], as_json: bool) -> None:
    path = _report.write_index(folder, summaries)
    verdicts = [summary.verdict for summary in summaries]
    counts = {verdict: verdicts.count(verdict) for verdict in sorted(set(verdicts))}
    if as_json:
        click.echo(json.dumps({"type": "index", "verdicts": counts, "report": str(path)}))
    else:
        click.echo(f"{', '.join(f'{n} {word}' for word, n in counts.items()) or 'none'}: {path}")


@click.command()
@click.argument("file", type=options.PATH, required=False)
@click.option("--vault", type=options.PATH, metavar="DIR", help="Report this vault's incidents.")
@click.option("--guest", metavar="NAME", help="Only those of this guest.")
@click.option("--incident", metavar="ID", help="Only this one.")
@report_options
def command(
    file: Path | None,
    vault: Path | None,
    guest: str | None,
    incident: str | None,
    folder: Path | None,
    rules: tuple[Path, ...],
    model: Path,
    as_json: bool,
) -> None:
    """Write the sandbox's report for a recorded trace, an strace log, or a vault's incidents.

    Exits 1 if there was an alarm, and 4 if FILE holds too little for a verdict.
    """
    if bool(file) == bool(vault) or (file and (guest or incident)):
        raise click.UsageError("give either FILE, or --vault DIR with --guest or --incident")
    # Unwinding removes the half-written report.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    compiled = output.compiled(rules)
    if file:
        evidence = sources.of_trace(Path("/dev/stdin") if file == Path("-") else file)
        summary = _report.write(evidence, folder or default_folder(file.name), model, compiled)
        tell(summary, as_json)
        sys.exit(_report.exit_status([summary]))
    assert vault
    found = _incidents(vault, guest, incident)
    folder = folder or default_folder(incident or vault.resolve().name)
    if folder.resolve().is_relative_to(vault.resolve()):
        raise InputError(f"{folder} is inside the vault: give --report another folder")
    summaries = []
    for name, dossier in found:
        place = folder / f"{name}-{dossier.folder.name}" if len(found) > 1 else folder
        summaries.append(_report.write(sources.of_incident(name, dossier), place, model, compiled))
        tell(summaries[-1], as_json)
    if len(found) > 1:
        index(folder, summaries, as_json)
    sys.exit(_report.exit_status(summaries))


def _incidents(
    vault: Path, guest: str | None, wanted: str | None
) -> list[tuple[str, incidents.Dossier]]:
    names = storage.guests(vault)
    if guest is not None and storage.safe_name(guest) not in names:
        raise InputError(f"the vault has no guest {guest!r}: `recover --list` shows what it has")
    found = []
    for name in names if guest is None else [storage.safe_name(guest)]:
        dossiers, problems = incidents.load_all(vault / name)
        for problem in problems:
            click.echo(f"underwatch: {problem}", err=True)
        found += [(name, it) for it in dossiers if wanted in (None, it.incident.id)]
    if not found:
        which = f" {wanted!r}" if wanted else ""
        raise InputError(f"the vault has no incident{which}: `recover --list` shows what it has")
    return found
