"""`underwatch eval`: runs the experiments and writes their report."""

import signal
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from underwatch import _extras
from underwatch._cli import options, signals
from underwatch._errors import GuestError, InputError
from underwatch._eval import registry
from underwatch._eval.framework import environment, publishing, running, sections, store, text
from underwatch._eval.framework.guests import Guests
from underwatch._eval.framework.own_workload import OwnWorkload
from underwatch._eval.framework.pinning import Pinning
from underwatch._eval.framework.settings import EvalSettings
from underwatch._lab import Spec, apt, progress
from underwatch._text import defused_lines


@click.command(epilog=f"NAME is one of: {', '.join(registry.NAMES)}.")
@click.argument("names", nargs=-1, type=click.Choice(registry.NAMES), metavar="[NAME]...")
@click.option(
    "--quick", is_flag=True, help="Only show that the experiments work. No timing is judged."
)
@click.option(
    "--report",
    "folder",
    type=options.PATH,
    default="eval-report",
    show_default=True,
    metavar="DIR",
    help="Where the samples and the report go.",
)
@click.option("--afresh", is_flag=True, help="Drop the samples that DIR has of these experiments.")
@click.option(
    "--seconds",
    type=click.IntRange(0, 86400),
    metavar="S",
    help="Measure each experiment for about this long, in place of its usual number of runs. "
    "It makes at least six rounds, and boots come on top.",
)
@click.option(
    "--workload",
    metavar="CMD",
    help="Measure this command, run by bash in the guest. If it begins with a path of this host "
    "outside the system's bin folders, that program is copied in.",
)
@options.guest_contents
@click.option(
    "--pin",
    metavar="CORES:CORES",
    help="Host cores for the guest and for underwatch, such as 0:1 or 0-1:2,3. Give underwatch two "
    "if you can, since its poller fills one.",
)
@click.option(
    "--windows",
    type=options.PATH,
    metavar="FILE",
    help="Write the detector's windows and features as CSV: the corpus's, or the workload's. "
    "Then only the experiments that are named run.",
)
@options.as_json
def command(
    names: Sequence[str],
    folder: Path,
    afresh: bool,
    windows: Path | None,
    as_json: bool,
    **fields: Any,
) -> None:
    """Measure what watching a guest costs and what it buys.

    Runs the named experiments, or all, on lab guests, and writes DIR/report.html. After an
    interruption, the same command goes on from the last finished round.
    """
    _extras.require("eval")
    settings = _settings(**fields)
    wanted = _wanted(names, settings)
    progress.show()
    signals.on_ending(signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        if windows:
            click.echo(f"{windows} has {_export(windows, settings):,} windows", err=True)
        if names or not windows:
            with store.writing(folder, [publishing.PAGE, *wanted]) as kept:
                setup = environment.builds() | settings.described()
                stale = _published(kept, wanted, folder) if afresh else []
                running.prepare_store(kept, wanted, environment.host(), setup, afresh)
                for path in stale:
                    path.unlink(missing_ok=True)
                _evaluate(kept, wanted, settings, folder, as_json)


def _export(into: Path, settings: EvalSettings) -> int:
    # Its imports take a second, which --help should not.
    from underwatch._eval.windows import export

    if not settings.workload:
        return export(into)
    with tempfile.TemporaryDirectory() as scratch, Guests(settings) as guests:
        trace = Path(scratch, "workload")
        with guests.own([settings.workload], Spec()) as guest:
            settings.workload.record(guest, trace)
        return export(into, [trace])


def _settings(
    pin: str | None, workload: str | None, files: dict[str, Path], **fields: Any
) -> EvalSettings:
    own = None if workload is None else OwnWorkload.of(workload)
    if not own and (files or fields["packages"]):
        raise click.UsageError("--file and --package are for a program of yours: add --workload")
    if fields["quick"] and fields["seconds"] is not None:
        raise click.UsageError("--quick makes the fewest runs: leave out --seconds")
    files = (own.program() if own else {}) | files
    apt.check_names(Spec(files=files, packages=fields["packages"]).packages)
    pinning = None if pin is None else Pinning.parse(pin)
    return EvalSettings(pinning=pinning, workload=own, files=files, **fields)


def _wanted(names: Sequence[str], settings: EvalSettings) -> list[str]:
    possible = registry.TAKING_A_WORKLOAD if settings.workload else registry.NAMES
    if unfit := [name for name in names if name not in possible]:
        raise click.UsageError(f"{unfit[0]} takes no --workload: name {' or '.join(possible)}")
    # In the registry's order, since `stages` reports with what `levels` has measured.
    return [name for name in possible if name in names or not names]


def _published(kept: store.SampleStore, names: Sequence[str], folder: Path) -> list[Path]:
    """By name, since the user may keep files of their own beside them."""
    stored = [name for name in names if name in kept.experiments()]
    earlier = (sections.Section(registry.load(name), kept.data(name)) for name in stored)
    return [path for section in earlier for path in publishing.files(folder, section)]


def _evaluate(
    kept: store.SampleStore,
    names: Sequence[str],
    settings: EvalSettings,
    folder: Path,
    as_json: bool,
) -> None:
    def section(name: str) -> sections.Section:
        return sections.Section(registry.load(name), kept.data(name))

    if settings.pinning:
        settings.pinning.pin_this_process()
    written, failures = {}, {}
    try:
        for name, failure in running.run(kept, {it: registry.load(it) for it in names}, settings):
            written[name] = it = section(name)
            if failure or it.report_error:
                failures[name] = failure
            click.echo("\n".join(text.objects(it) if as_json else text.lines(it)))
    except KeyboardInterrupt:
        click.echo("\nInterrupted. The same command, without --afresh, goes on.", err=True)
        failures.clear()
    finally:
        stored = [name for name in registry.NAMES if name in kept.experiments()]
        publishing.publish(folder, kept, [written.get(it) or section(it) for it in stored])
        click.echo(f"The report is {folder / publishing.PAGE}", err=True)
    if failures:
        causes = (
            f"{it}: {written[it].status.reason or written[it].report_error}" for it in failures
        )
        is_input = all(isinstance(it, InputError) for it in failures.values())
        raise (InputError if is_input else GuestError)(
            defused_lines("\n".join((*causes, "The same command tries again what failed.")))
        )
