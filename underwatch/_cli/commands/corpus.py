"""`underwatch corpus`: list, record and run the workloads that the detector learns from."""

import json
import random
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TypeVar

import click

from underwatch import _core
from underwatch._classifier.corpus import catalogue, guests, index, live, record
from underwatch._classifier.corpus.catalogue import Workload
from underwatch._classifier.corpus.run import WorkloadError
from underwatch._cli import options
from underwatch._cli.console import warn
from underwatch._errors import InputError
from underwatch._lab import LabGuest

_T = TypeVar("_T")
_SEED = click.IntRange(1, 2**31 - 1)
_names = click.argument("names", metavar="[NAME]...", nargs=-1)
_kind = click.option("--kind", type=click.Choice(["attack", "benign"]), help="Only this kind.")


@click.group("corpus", hidden=True)
def command() -> None:
    """List, record and run the workloads that the detector learns from.

    Unsupported: this command is for developing underwatch, and may change or go. `record` and
    `live` need what `lab` needs, and musl-tools. Their first run downloads four guests' packages.
    """


@command.command("list")
@_kind
@options.as_json
def _list(kind: str | None, as_json: bool) -> None:
    """Show the workloads, their groups, their side of the split and their recorded runs."""
    runs = Counter(recording.workload for recording in index.recordings(index.FOLDER))
    if not as_json:
        click.echo(f"{'NAME':22}{'KIND':8}{'GROUP':18}{'SET':10}RUNS  WHAT IT DOES")
    for workload in _chosen((), kind):
        name, group, about = workload.name, workload.group, workload.about
        if as_json:
            flags = {"attack": workload.attack, "frozen": workload.frozen, "hard": workload.hard}
            _emit("workload", name=name, group=group, about=about, runs=runs[name], **flags)
        else:
            label = "attack" if workload.attack else "benign"
            side = "frozen" if workload.frozen else "training"
            click.echo(f"{name:22}{label:8}{group:18}{side:10}{runs[name]:4}  {about}")


@command.command("record")
@_names
@_kind
@click.option(
    "--seed",
    "seeds",
    type=_SEED,
    multiple=True,
    default=(1, 2),
    help="May be repeated. Odd seeds boot Linux 6.1, even ones 6.12.  [default: 1 and 2]",
)
@click.option(
    "--to",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    default=index.FOLDER,
    help="Where the recordings go.  [default: the corpus that `train` reads]",
)
def _record(names: Sequence[str], kind: str | None, seeds: Sequence[int], folder: Path) -> None:
    """Record the named workloads, or all of them, in lab guests."""
    chosen = _chosen(names, kind)
    folder.mkdir(parents=True, exist_ok=True)
    # A damaged index is better found before the first boot.
    index.entries(folder)
    for entry in _each(chosen, seeds, lambda guest, x: record.record(guest, x, folder)):
        size = index.trace_path(folder, entry.workload, entry.seed).stat().st_size
        click.echo(
            f"{entry.workload:22}seed {entry.seed}: {entry.seen} calls seen, "
            f"{entry.missed} missed, {size / 1000:.0f} kB"
        )


@command.command("live")
@_names
@_kind
@click.option("--seed", type=_SEED, help="Repeat an earlier run.  [default: a new seed]")
@click.option("--escalate", type=click.Choice(["auto", "trap", "poll"]), help="As for `protect`.")
@click.option(
    "--model", type=click.Path(exists=True, dir_okay=False), help="In place of the shipped model."
)
@click.option("--vault", is_flag=True, help="Give each run a vault, which is deleted afterwards.")
@click.option("--dirty", is_flag=True, help="Start before the documents have reached the disk.")
@click.option(
    "--busy-host",
    is_flag=True,
    help="Share no RAM, and run a busy loop on each core in a scheduling group of its own.",
)
@options.as_json
def _live(
    names: Sequence[str],
    kind: str | None,
    seed: int | None,
    escalate: str | None,
    model: str | None,
    vault: bool,
    dirty: bool,
    busy_host: bool,
    as_json: bool,
) -> None:
    """Run workloads under `protect`, and exit 1 if a target is missed.

    The targets: every attack is caught, with a median of at most 15 and at worst 60 of 400
    documents damaged; no benign run raises an alarm; at most 1.5% of benign calls are trapped.
    A document is damaged when no file has its hash any more. Exits 3 if a workload fails to run.
    --json prints a `run` line for each workload, and then a `total` line with `missed_targets`.
    """
    chosen = _chosen(names, kind)
    if model:
        _core.Model(Path(model))
    seed = seed or random.randrange(1000, 1_000_000)
    given = {"--escalate": escalate, "--model": model}
    flags = [f"{flag}={value}" for flag, value in given.items() if value]
    click.echo(f"Seed {seed}", err=True)
    work = partial(live.protect, options=flags, conditions=live.Conditions(vault, dirty, busy_host))
    outcomes = []
    try:
        for outcome in _each(chosen, [seed], work, shared_ram=not busy_host):
            outcomes.append(outcome)
            if as_json:
                _emit("run", **asdict(outcome))
            else:
                click.echo(_describe(outcome))
    finally:
        totals = live.Totals(outcomes)
        if outcomes:
            _report(totals, as_json)
    sys.exit(1 if totals.missed_targets() else 0)


def _chosen(names: Sequence[str], kind: str | None) -> list[Workload]:
    chosen = [x for x in catalogue.select(names) if not kind or x.attack == (kind == "attack")]
    if not chosen:
        raise InputError(f"none of those workloads is of the kind {kind}: leave out --kind")
    return chosen


def _each(
    workloads: Sequence[Workload],
    seeds: Sequence[int],
    work: Callable[[LabGuest, Workload], _T],
    shared_ram: bool = True,
) -> Iterator[_T]:
    """A workload that fails does not keep the others from running, but fails the command."""
    failed = []
    for seed in dict.fromkeys(seeds):
        for packages, batch in guests.batches(workloads):
            click.echo(f"Booting the {packages} guest", err=True)
            with guests.guest_for(packages, seed, shared_ram) as guest:
                for workload in batch:
                    try:
                        yield work(guest, workload)
                    except WorkloadError as error:
                        warn(str(error))
                        failed.append(workload.name)
    if failed:
        raise WorkloadError(f"these workloads failed and were left out: {' '.join(failed)}")


def _emit(kind: str, **fields: object) -> None:
    click.echo(json.dumps({"type": kind, **fields}))


def _describe(outcome: live.LiveOutcome) -> str:
    verdict = "no alarm"
    if outcome.alarm and outcome.attack and outcome.pid is None:
        verdict = "found by its files, with no process"
    elif outcome.alarm:
        verdict = f"{'caught' if outcome.caught else 'FALSE ALARM'}: {outcome.comm!r} {outcome.pid}"
    elif outcome.attack:
        verdict = "MISSED"
    if outcome.attack:
        figure = f"{outcome.damaged} of {guests.DOCUMENT_COUNT} documents damaged"
    else:
        figure = f"{outcome.trapped} of {outcome.seen} calls trapped"
    return f"{outcome.workload:22}{verdict:38}{figure}"


def _report(totals: live.Totals, as_json: bool) -> None:
    if as_json:
        _emit("total", **vars(totals), missed_targets=totals.missed_targets())
        return
    if totals.attacks:
        click.echo(
            f"Attacks: {totals.caught} of {totals.attacks} caught; documents damaged: "
            f"median {totals.median_damaged:g}, worst {totals.worst_damaged}"
        )
    if totals.benign:
        click.echo(
            f"Benign: {totals.false_alarms} of {totals.benign} raised an alarm; "
            f"{totals.benign_trapped_share or 0:.2%} of calls trapped"
        )
    for target in totals.missed_targets():
        click.echo(f"Missed target: {target}")
