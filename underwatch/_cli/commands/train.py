"""`underwatch train`: builds, tunes and evaluates models, and suppresses false alarms."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from underwatch import _core, _extras
from underwatch._classifier import SHIPPED_MODEL, corpus, runs
from underwatch._classifier.design import (
    ARCHITECTURES,
    FEATURE_SETS,
    SHIPPED_PARAMETERS,
    WINDOWS,
    Parameters,
)
from underwatch._cli.output_file import save
from underwatch._cli.render.events import shortfalls
from underwatch._errors import InputError

if TYPE_CHECKING:
    from underwatch._classifier.training import Trainer

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command("train")
@click.option(
    "-o", "--output", type=_FILE, default="model.uwm", show_default=True, help="The new model."
)
@click.option("--benign", type=_FILE, multiple=True, help="Also learn from this harmless run.")
@click.option(
    "--attack",
    type=_FILE,
    multiple=True,
    help="Also learn from this run, in which every lost file counts as damage.",
)
@click.option("--add-benign", type=_FILE, multiple=True, help="Suppress this false alarm.")
@click.option("--model", type=_FILE, help="The model to add that to, if not the shipped one.")
@click.option(
    "--corpus",
    "folder",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Recordings to use in place of the shipped ones. With an empty folder, only your own "
    "runs count.",
)
@click.option("--parameters", "stored", type=_FILE, help="What an earlier search wrote.")
@click.option(
    "--features",
    type=click.Choice(list(FEATURE_SETS)),
    help="What the forests see: what became of each file (extended), the mix of operations with "
    "their sizes, types and entropy (paper), or both.",
)
@click.option(
    "--architecture",
    type=click.Choice(ARCHITECTURES, case_sensitive=False),
    help="Five or three stages. A process starts in the lowest (N), there but climbing two at a "
    "time (RD), in the middle (IM) or at the top (SM). single is the last stage alone, always "
    "trapped, and single-no-entropy polls it without content. A new design has untuned thresholds.",
)
@click.option(
    "--windows",
    type=click.Choice(list(WINDOWS)),
    help="A window ends at each lost file (files), every 10 calls (calls), or every 20 and then "
    "covers the last second, with no families (second).",
)
@click.option("--seed", type=click.IntRange(0, 2**31), help="For the forests' random choices.")
@click.option(
    "--search",
    "trials",
    type=click.IntRange(1),
    metavar="TRIALS",
    help="Tune the thresholds first, and write them to NAME.parameters.json beside the model.",
)
@click.option(
    "--storage",
    help="A file or database URL in which the same command resumes or shares the search.",
)
@click.option(
    "--report",
    type=click.Choice(["validation", "designs", "frozen"]),
    hidden=True,
    help="Unsupported. Print tables of how well the model does, and write no model.",
)
def command(
    output: Path,
    benign: Sequence[Path],
    attack: Sequence[Path],
    add_benign: Sequence[Path],
    model: Path | None,
    folder: Path | None,
    stored: Path | None,
    seed: int | None,
    trials: int | None,
    storage: str | None,
    report: str | None,
    **design: str | None,
) -> None:
    """Train a model. With no options, rebuild the shipped one.

    Traces of `underwatch trace -o` and logs of `strace -f -y -s 4096` can be added to the corpus.
    --benign, --attack and --add-benign can be repeated.
    """
    _extras.require("train")
    changes = {name: value for name, value in design.items() if value}
    if add_benign and (benign or stored or changes or trials or report):
        raise click.UsageError("--add-benign grows no new stages; train first, then use it")
    if model and not add_benign:
        raise click.UsageError("--model names the model that --add-benign adds to; give both")
    if storage and (report or not trials):
        raise click.UsageError("--storage goes with --search, and not with --report")
    if not report and not os.access(output.parent, os.W_OK):
        raise InputError(f"cannot write {output}; give -o a file in a writable folder")

    if add_benign and not model and output.exists():
        raise InputError(
            f"{output} exists, and its suppression models would be lost; add --model {output} "
            "to keep them, or give -o another file"
        )

    parameters = Parameters.load(stored or SHIPPED_PARAMETERS).redesigned(**changes)
    parameters = replace(parameters, seed=parameters.seed if seed is None else seed)
    recorded = corpus.recordings(folder)
    own = [runs.from_file(path, attack=False) for path in benign]
    own += [runs.from_file(path, attack=True) for path in attack]
    if not recorded and not own:
        raise InputError("there are no recordings; give some with --benign and --attack")
    if add_benign:
        attacks = runs.from_corpus(run for run in recorded if run.attack) + own
        _write(output, _suppress(model or SHIPPED_MODEL, add_benign, attacks, parameters.seed))
        return

    # Imported late, so that --help and a mistyped option need not wait for scikit-learn.
    from underwatch._classifier.search import search
    from underwatch._classifier.training import Trainer

    trainer = Trainer(runs.from_corpus(run for run in recorded if not run.frozen) + own)
    _progress(f"learning from {len(trainer.runs)} runs")
    if trials and report != "designs":
        parameters = search(trainer, parameters, trials, storage, _progress)
    if report:
        _report(report, trainer, parameters, trials or 0, [run for run in recorded if run.frozen])
        return
    trained = trainer.model(parameters)
    for path in (*benign, *attack):
        _warn_of_shortfalls(path, trained)
    if trials:
        _write(output.with_suffix(".parameters.json"), parameters.dumps().encode())
    _write(output, trained.encode())


def _progress(line: str) -> None:
    click.echo(line, err=True)


def _warn_of_shortfalls(path: Path, model: _core.Model) -> None:
    replay = _core.Replay(path, model)
    for _ in replay:
        pass
    for line in shortfalls(replay.shortfalls()):
        _progress(f"{path} {line}")


def _suppress(base: Path, traces: Sequence[Path], attacks: Sequence[runs.Run], seed: int) -> bytes:
    from underwatch._classifier.measures import play
    from underwatch._classifier.suppression import suppress

    if not attacks:
        raise InputError("there are no attacks to check against; give some with --attack")
    model = _core.Model(base)
    for path in traces:
        run = runs.from_file(path, attack=False)
        if play(model, run).alarm:
            model = suppress(model, run, attacks, seed)
            _progress(f"{path} no longer raises an alarm; none of {len(attacks)} attacks was lost")
        else:
            _progress(f"{path} raises no alarm as it is")
            _warn_of_shortfalls(path, model)
    return model.encode()


def _report(
    name: str,
    trainer: "Trainer",
    parameters: Parameters,
    trials: int,
    frozen: Sequence[corpus.RecordedRun],
) -> None:
    from underwatch._classifier import report

    if name == "validation":
        lines = report.validation(trainer, parameters, _progress)
    elif name == "designs":
        lines = report.comparison(trainer, parameters.seed, trials, _progress)
    else:
        lines = report.frozen(trainer, parameters, runs.from_corpus(frozen))
    for line in lines:
        click.echo(line)


def _write(path: Path, data: bytes) -> None:
    save(path, data)
    if path.is_file():
        click.echo(f"wrote {path} ({len(data):,} bytes)")
