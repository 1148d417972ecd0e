"""The tables of `train --report`, in Markdown. docs/model-card.md quotes their figures."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from underwatch import _core
from underwatch._classifier.design import COMPARED, Design, Parameters
from underwatch._classifier.measures import HALF_DROPPED, Measures, play
from underwatch._classifier.runs import AS_RECORDED, Run, Variation
from underwatch._classifier.search import Progress, best, try_thresholds
from underwatch._classifier.training import Trainer
from underwatch._classifier.validation import cross_validate, folds

_VARIATIONS = {
    "as recorded": AS_RECORDED,
    "50 times faster": Variation(speed=50),
    "100 times slower": Variation(speed=0.01),
    "half dropped": HALF_DROPPED,
}
_COLUMNS = ("attacks caught", "false alarms", "benign calls untrapped", "files: median, worst")
_DESIGNS = (*COMPARED, Design("combined", "N5", "files"), Design("paper", "N5", "second"))


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _heading(*names: str) -> list[str]:
    return [_row(*names), _row(*["---"] * len(names))]


def _cells(it: Measures) -> tuple[str, ...]:
    return (
        f"{it.caught} of {len(it.attacks)}",
        f"{it.false_alarms} of {len(it.benign)}",
        f"{it.untrapped:.2%}",
        "{:g}, {}".format(*it.files),
    )


def _table(title: str, results: Sequence[Measures]) -> Iterator[str]:
    yield from (f"### {title}", "", *_heading("runs", *_COLUMNS, "wrong"))
    for name, result in zip(_VARIATIONS, results, strict=True):
        yield _row(name, *_cells(result), ", ".join(result.wrong) or "none")
    yield ""


def _played(model: _core.Model, runs: Sequence[Run]) -> list[Measures]:
    return [Measures(play(model, run, it) for run in runs) for it in _VARIATIONS.values()]


def validation(trainer: Trainer, parameters: Parameters, progress: Progress) -> Iterator[str]:
    """The tables for the known runs, and for leaving each group out."""
    yield from _table("Known runs", _played(trainer.model(parameters), trainer.runs))

    def each_group() -> Iterator[frozenset[str]]:
        for group in sorted({run.group for run in trainer.runs}):
            progress(f"leaving out {group}")
            yield frozenset([group])

    results = cross_validate(trainer, parameters, each_group(), list(_VARIATIONS.values()))
    yield from _table("Leaving one pattern or program out", results)


def frozen(trainer: Trainer, parameters: Parameters, runs: Sequence[Run]) -> Iterator[str]:
    """The table for the frozen test set."""
    yield from _table("The frozen test set", _played(trainer.model(parameters), runs))


def comparison(trainer: Trainer, seed: int, trials: int, progress: Progress) -> Iterator[str]:
    """Every design, cross-validated with forests of one size, after the same number of trials."""
    yield from _heading("features/architecture/windows", "F1", *_COLUMNS, "F1, half dropped")
    for design in _DESIGNS:
        progress(f"comparing {design}")
        parameters = replace(Parameters.untuned(design), seed=seed)
        if trials:
            parameters = best(try_thresholds(trainer, parameters, trials, progress))
        splits = folds(trainer.runs, seed)
        whole, half = cross_validate(trainer, parameters, splits, [AS_RECORDED, HALF_DROPPED])
        yield _row(str(design), f"{whole.f1:.3f}", *_cells(whole), f"{half.f1:.3f}")
