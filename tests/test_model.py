"""The shipped model, on the recorded corpus."""

import json
from pathlib import Path

import numpy as np
import pytest

from underwatch import _core
from underwatch._classifier import SHIPPED_MODEL, corpus, runs
from underwatch._classifier.design import SHIPPED_PARAMETERS, Design, Parameters
from underwatch._classifier.measures import HALF_DROPPED, Measures, play
from underwatch._classifier.training import Trainer
from underwatch._classifier.validation import cross_validate, folds

PARAMETERS = Parameters.load(SHIPPED_PARAMETERS)
SAMPLES = Path(__file__).parents[1] / "vmi-core/detect/tests/samples"
# Polling missed half of these recordings, and what is left ends before the alarm.
UNSEEN = {"large-heads.2", "start-rewritten.2"}


@pytest.fixture(scope="module")
def trainer() -> Trainer:
    return Trainer(runs.from_corpus(run for run in corpus.recordings() if not run.frozen))


@pytest.fixture(scope="module")
def shipped() -> _core.Model:
    return _core.Model(SHIPPED_MODEL)


@pytest.mark.parametrize("design", [PARAMETERS.design, Design("paper", "N3", "second")], ids=str)
def test_rust_gives_the_probabilities_of_scikit_learn(trainer: Trainer, design: Design) -> None:
    parameters = PARAMETERS.redesigned(**vars(design))
    model, rng = trainer.model(parameters), np.random.default_rng(1)
    for stage, spec in enumerate(design.stages):
        real = rng.permutation(trainer.sampler(parameters).examples(trainer.runs, spec).features)[
            :1000
        ]
        # Windows on a threshold and just past it are where rounding would show.
        trees = json.loads(model.to_json())["stages"][stage]["forest"]["trees"]
        nodes = [node for it in trees for node in zip(*it.values(), strict=True) if node[0]]
        on, past = real.copy(), real.copy()
        for row, (_, feature, value) in enumerate(nodes[: len(real)]):
            on[row, feature] = value
            past[row, feature] = np.nextafter(np.float32(value), np.float32(np.inf))
        windows = np.vstack([real, on, past])
        expected = trainer.grow(parameters, spec, frozenset()).scores(windows)
        assert np.ptp(expected) > 0.3
        assert np.abs(model.scores(stage, windows.tolist()) - expected).max() <= 1e-6


def test_it_is_small_and_rebuilding_it_gives_the_same_verdicts(
    trainer: Trainer, shipped: _core.Model
) -> None:
    assert SHIPPED_MODEL.stat().st_size <= 5_000_000
    rebuilt = trainer.model(PARAMETERS)
    assert (
        json.loads(rebuilt.to_json())["description"] == json.loads(shipped.to_json())["description"]
    )
    assert all(play(rebuilt, run).alarm == play(shipped, run).alarm for run in trainer.runs)


@pytest.mark.xfail(strict=True, reason="a missed target: two recordings show too little")
def test_it_catches_every_known_attack(trainer: Trainer, shipped: _core.Model) -> None:
    assert Measures(play(shipped, run) for run in trainer.runs).wrong == []


def test_it_misjudges_only_the_runs_that_polling_saw_too_little_of(
    trainer: Trainer, shipped: _core.Model
) -> None:
    measures = Measures(play(shipped, run) for run in trainer.runs)
    assert set(measures.wrong) <= UNSEEN
    assert measures.untrapped >= 0.985
    assert measures.files[0] <= 30
    assert measures.files[1] <= 60


@pytest.mark.parametrize("speed", [50, 0.01])
def test_speed_changes_nothing(trainer: Trainer, shipped: _core.Model, speed: float) -> None:
    for run in trainer.runs:
        assert play(shipped, run, runs.Variation(speed=speed)) == play(shipped, run)


@pytest.mark.xfail(
    strict=True, reason="a missed target: short or partial attacks end before the alarm"
)
def test_dropping_half_the_calls_changes_no_verdict(trainer: Trainer, shipped: _core.Model) -> None:
    assert Measures(play(shipped, run, HALF_DROPPED) for run in trainer.runs).wrong == []


def test_dropping_half_the_calls_loses_only_short_or_partial_attacks(
    trainer: Trainer, shipped: _core.Model
) -> None:
    wrong = Measures(play(shipped, run, HALF_DROPPED) for run in trainer.runs).wrong
    short = {"age-xargs.2", "slow.1", "slow.2", "large-heads.1", "7z-move-fast.1"}
    partial = {"ecb-tables.2", "fine-stripes.2", "plain-header.2", "7z-move.2"}
    assert set(wrong) <= UNSEEN | short | partial | {"false-signature.1", "false-signature.2"}


def test_patterns_and_programs_that_training_never_saw_are_judged_well(trainer: Trainer) -> None:
    [unseen] = cross_validate(trainer, PARAMETERS, folds(trainer.runs, seed=7), [runs.AS_RECORDED])
    assert unseen.caught >= 0.9 * len(unseen.attacks)
    assert unseen.false_alarms <= 0.02 * len(unseen.benign)


def test_attacks_are_caught_among_eight_times_as_much_gzip(
    trainer: Trainer, shipped: _core.Model
) -> None:
    gzip = next(run for run in trainer.runs if run.name == "gzip-tree.1")
    diluted = runs.Variation(1, filler=gzip.recording, dilution=8)
    wrong = Measures(play(shipped, run, diluted) for run in trainer.runs if run.attack).wrong
    assert set(wrong) <= UNSEEN | {"false-signature.1", "zip-move.1", "zip-move.2"}


@pytest.fixture(scope="module")
def frozen(shipped: _core.Model) -> Measures:
    recorded = runs.from_corpus(run for run in corpus.recordings() if run.frozen)
    return Measures(play(shipped, run) for run in recorded)


def test_the_frozen_attacks_are_caught_and_the_frozen_programs_raise_no_alarm(
    frozen: Measures,
) -> None:
    assert frozen.caught >= 0.9 * len(frozen.attacks) > 0
    assert frozen.false_alarms == 0


@pytest.mark.xfail(strict=True, reason="a missed target: 98.1% of their calls are never trapped")
def test_the_frozen_programs_are_seldom_trapped(frozen: Measures) -> None:
    assert frozen.untrapped >= 0.985


def test_overwriting_in_place_is_caught_with_no_example_of_it(trainer: Trainer) -> None:
    """These patterns are near twins, so leaving one out at a time flatters each."""
    twins = ("in-place", "head-only", "footer", "mmap", "fsync", "slow", "disk-image", "late")
    held_out = frozenset({*twins, "same-name", "base64", "process-per-file"})
    [unseen] = cross_validate(trainer, PARAMETERS, [held_out], [runs.AS_RECORDED])
    assert unseen.caught >= 0.9 * len(unseen.attacks) > 0


def test_the_first_shipped_model_still_judges_the_corpus_of_its_time_rightly() -> None:
    model = _core.Model(SAMPLES / "first-shipped.uwm")
    later = {"ecb", "false-header", "fine-stripes", "large-heads", "start-kept"}
    known = (run for run in corpus.recordings() if not run.frozen and run.group not in later)
    measures = Measures(play(model, run) for run in runs.from_corpus(known))
    assert measures.wrong == []
    assert measures.files == (14, 24)
