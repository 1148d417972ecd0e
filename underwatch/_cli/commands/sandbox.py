"""The command `underwatch sandbox`."""

import glob
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from underwatch import _extras
from underwatch._cli import options, signals
from underwatch._cli.console import warn
from underwatch._cli.render import reports
from underwatch._errors import Error, InputError
from underwatch._lab import progress
from underwatch._lab.recipe import KERNELS
from underwatch._report import ReportSummary, exit_status, output
from underwatch._sandbox import SandboxSettings, run_sample, samples_in
from underwatch._text import shown

_DEFAULT = SandboxSettings()
_ALIKE = 3
_UNFINISHED = 4


def _parse_served(_context: object, _option: object, values: tuple[str, ...]) -> dict[str, Path]:
    """A file without a pattern is served under its own name, as is each file of a folder."""
    served = {}
    for value in values:
        pattern, _, name = ("", "", value) if Path(value).exists() else value.rpartition("=")
        path = Path(name)
        if not (name and path.exists()):
            raise click.BadParameter(f"there is no file {shown(name)}")
        for file in sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]:
            below = str(file.relative_to(path)) if path.is_dir() else file.name
            own = f"{pattern.rstrip('/') or '*'}/{glob.escape(below)}"
            served[own if path.is_dir() or not pattern else pattern] = file
    return served


@click.command(context_settings={"show_default": True})
@click.argument("program", type=options.PATH)
@click.argument("arguments", nargs=-1, metavar="[-- ARGS]")
@options.report
@reports.rules_option
@click.option(
    "--timeout",
    type=float,
    default=_DEFAULT.timeout,
    metavar="S",
    help="Seconds that it may run, on the host's clock.",
)
@click.option(
    "--user",
    default=_DEFAULT.user,
    metavar="NAME",
    help="Run as this user of the guest, such as `user`, or as any UID.",
)
@options.guest_contents
@click.option(
    "--network",
    type=click.Choice(["none", "fake"]),
    default=_DEFAULT.network,
    help="A fake one answers DNS, HTTP and TLS, and reaches nothing.",
)
@click.option(
    "--serve",
    multiple=True,
    callback=_parse_served,
    metavar="[URL=]FILE",
    help="Have the fake network answer a download with this file. Without URL, it answers any URL "
    "that ends in its name, as does each file below a folder. URL matches with either scheme and "
    "any query, and may be a pattern such as '/gate/*' or '*'. Repeatable: the first that fits is "
    "taken.",
)
@click.option(
    "--password", default=_DEFAULT.password, metavar="TEXT", help="An archive's password."
)
@click.option(
    "--image",
    type=options.PATH,
    metavar="QCOW2",
    help="Boot this qcow2 or raw disk in place of the lab's. It is never modified.",
)
@click.option(
    "--kernel",
    type=click.Choice(list(KERNELS)),
    default=_DEFAULT.kernel,
    help="The Linux version of the lab guest.",
)
@click.option(
    "--memory", "memory_mib", default=_DEFAULT.memory_mib, metavar="MIB", help="The guest's RAM."
)
@click.option(
    "--max-disk",
    "disk_mib",
    default=_DEFAULT.disk_mib,
    metavar="MIB",
    help="End the run once this much has reached the disk. The guest's cache is then flushed, "
    "which can add as much as --memory.",
)
@click.option(
    "--max-trace",
    "trace_mib",
    default=_DEFAULT.trace_mib,
    metavar="MIB",
    help="End the run once its trace is this large.",
)
def command(program: Path, folder: Path | None, as_json: bool, **fields: Any) -> None:
    """Run a program in a throwaway guest, and report what it does.

    PROGRAM is an ELF file, a script, an archive, or a folder of them. It never runs on the host.
    Exits 0 only if it is clean: 1 if it damages many files, 5 if it is suspicious, and 4 if the run
    was inconclusive.

    In a folder, hidden files and links are passed over, and the third error that is alike ends the
    batch.
    """
    _extras.require("sandbox")
    settings, stop = SandboxSettings(**fields), threading.Event()
    settings.check_network()
    folder = folder or reports.default_folder(program.resolve().name)
    progress.show()

    def interrupt(*_signal: object) -> None:
        # A second signal does not wait for the report.
        if stop.is_set():
            sys.exit(130)
        stop.set()
        warn("ending the run; interrupt again to skip the report")

    signals.on_ending(interrupt)
    if program.is_dir():
        sys.exit(_batch(program, folder, settings, stop, as_json))
    if sys.stderr.isatty():
        click.echo(f"Running {shown(program)} for up to {settings.timeout:g} s", err=True)
    summary = run_sample(program, folder, settings, stop)
    reports.show(summary, as_json)
    sys.exit(exit_status([summary]))


def _batch(
    samples: Path, folder: Path, settings: SandboxSettings, stop: threading.Event, as_json: bool
) -> int:
    """Returns the exit status. A sample that cannot be run costs only its own report."""
    if folder.resolve() == samples.resolve():
        raise InputError("the reports would lie among the samples: give --report another folder")
    found, began = samples_in(samples, but=folder), time.monotonic()
    output.Criteria.load(settings.model, settings.rules, settings.behaviour_rules)
    output.prepare_index(folder)
    summaries: list[ReportSummary] = []
    failures: list[str] = []
    try:
        for done, (program, place) in enumerate(found):
            if stop.is_set():
                break
            name = shown(program.relative_to(samples))
            left = (time.monotonic() - began) / max(done, 1) * (len(found) - done)
            estimate = f", about {left / 60:.0f} min left" if left >= 60 else ""
            click.echo(f"[{done + 1}/{len(found)}{estimate}] {name}", err=True)
            try:
                summary = replace(run_sample(program, folder / place, settings, stop), name=name)
            except (Error, OSError) as error:
                summary = ReportSummary.of_error(name, str(error))
                failures.append(str(error))
                # What fails alike for several samples is the fault of none of them.
                if failures.count(str(error)) == _ALIKE:
                    raise
            summaries.append(summary)
            reports.show(summary, as_json)
    finally:
        reports.write_index(folder, summaries, as_json)
        if unrun := len(found) - len(summaries):
            warn(f"{unrun} of {len(found)} samples were not run")
    return exit_status(summaries) or _UNFINISHED * bool(unrun)
