"""Tunes the thresholds with Optuna, for F1, overhead and delay at once.

Five-fold cross-validation first picks the forests' size. A fold holds whole attack patterns and
whole programs, so each run is judged by a model that never saw its group.

The shipped forests' size and the thresholds of stages 0 and 1 come from 100 trials on 143
recordings. Those of stages 2 to 4 were chosen outside the search, on training data, so that a
process spends nine files under traps before its alarm and a database is not trapped.
"""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace

import optuna
from optuna.trial import TrialState

from underwatch._classifier.design import ForestSize, Parameters, Thresholds
from underwatch._classifier.measures import HALF_DROPPED, Measures
from underwatch._classifier.runs import AS_RECORDED
from underwatch._classifier.training import Trainer
from underwatch._classifier.validation import best_forest_size, cross_validate, folds
from underwatch._errors import InputError

Progress = Callable[[str], None]


@dataclass(frozen=True)
class Trial:
    """One set of parameters that the search tried, and how it scored."""

    parameters: Parameters
    f1: float
    overhead: float
    delay: float


def search(
    trainer: Trainer, parameters: Parameters, trials: int, storage: str | None, progress: Progress
) -> Parameters:
    """Picks the size of the forests, then the best thresholds."""
    study = _study(trainer, parameters, storage)
    if "growth" not in study.user_attrs:
        progress("cross-validating the size of the forests")
        study.set_user_attr("growth", asdict(best_forest_size(trainer, parameters)))
    parameters = replace(parameters, growth=ForestSize(**study.user_attrs["growth"]))
    return best(_run(study, trainer, parameters, trials, progress))


def try_thresholds(
    trainer: Trainer, parameters: Parameters, trials: int, progress: Progress
) -> list[Trial]:
    """Searches thresholds alone. The forests keep their size, so that designs can be compared."""
    return _run(_study(trainer, parameters, None), trainer, parameters, trials, progress)


def best(trials: Sequence[Trial]) -> Parameters:
    """The parameters with the highest F1, and then the least overhead and delay."""
    return max(trials, key=lambda it: (it.f1, -it.overhead - it.delay)).parameters


def _run(
    study: optuna.Study, trainer: Trainer, parameters: Parameters, trials: int, progress: Progress
) -> list[Trial]:
    """Goes on until the study has `trials` finished trials, whoever ran them."""
    splits = folds(trainer.runs, parameters.seed)
    if not study.trials:
        study.enqueue_trial(_trial_values(Parameters.untuned(parameters.design)))

    while (done := len(study.get_trials(False, [TrialState.COMPLETE]))) < trials:
        trial = study.ask()
        # Seeded by the trial's number: a resumed search goes the same way, and no two machines do.
        seed = (parameters.seed * 1_000_003 + trial.number) % 2**32
        study.sampler = optuna.samplers.TPESampler(seed=seed)
        candidate = _suggest(trial, parameters)
        results = cross_validate(trainer, candidate, splits, [AS_RECORDED, HALF_DROPPED])
        both = Measures(outcome for result in results for outcome in result.outcomes)
        values = [both.f1, results[0].overhead(parameters.design), both.delay]
        study.tell(trial, values)
        figures = "F1 {:.3f}, overhead {:.4f}, delay {:.3f}".format(*values)
        progress(f"trial {done + 1} of {trials}: {figures}")

    return [
        Trial(_suggest(optuna.trial.FixedTrial(it.params), parameters), *it.values)
        for it in study.get_trials(False, [TrialState.COMPLETE])
    ]


def _study(trainer: Trainer, parameters: Parameters, storage: str | None) -> optuna.Study:
    """Named after all that its results depend on, so that other searches can share the storage."""
    runs = sorted((run.name, run.attack, run.recording.operations) for run in trainer.runs)
    name = f"{parameters.design}/{parameters.seed}/{zlib.crc32(repr(runs).encode()):08x}"
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    url = storage if storage is None or "://" in storage else f"sqlite:///{storage}"
    try:
        return optuna.create_study(
            storage=url,
            study_name=name,
            directions=["maximize", "minimize", "minimize"],
            load_if_exists=True,
        )
    # Each database driver has errors of its own.
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"cannot open the search's storage: {cause}; give --storage a file in a writable "
            "folder, or a database URL whose driver is installed"
        ) from None


def _suggest(trial: optuna.trial.BaseTrial, parameters: Parameters) -> Parameters:
    stages = len(parameters.thresholds)
    thresholds = []
    for stage, spec in enumerate(parameters.design.stages):
        # F1 sees no margin, and left to itself sets the alarm just above the score of an unseen
        # `shred`. So an alarm needs about two thirds of the trees behind it.
        lowest = 13 if stage == stages - 1 else 2
        up = trial.suggest_int(f"up{stage}", lowest, 19) / 20
        down = round(up * trial.suggest_int(f"down{stage}", 1, 9) / 10, 3)
        # Traps take milliseconds to set, and are there to be heard before the alarm.
        windows = trial.suggest_int(f"windows{stage}", *((2, 6) if spec.trapped else (1, 2)))
        thresholds.append(Thresholds(up, down, windows))
    return replace(parameters, thresholds=tuple(thresholds))


def _trial_values(parameters: Parameters) -> dict[str, int]:
    values = {}
    for stage, it in enumerate(parameters.thresholds):
        values[f"up{stage}"] = round(it.up * 20)
        values[f"down{stage}"] = round(it.down / it.up * 10)
        values[f"windows{stage}"] = it.min_windows
    return values
