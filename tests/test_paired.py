"""The statistics behind every benchmark."""

import random

import pytest

from underwatch._eval.paired import LEAST_ROUNDS, Estimate, Rounds, interleave


def noisy(effect, noise, count=40, seed=1):
    rng = random.Random(seed)

    def runs(factor):
        return [factor * rng.lognormvariate(0, noise) for _ in range(count)]

    return Rounds({"off": runs(1), "on": runs(1 + effect)}, "off", runs(1))


@pytest.mark.parametrize("count", [LEAST_ROUNDS, 10, 30])
def test_an_interval_holds_the_truth_19_times_in_20(count):
    rng = random.Random(count)
    estimates = [Estimate.of(rng.gauss(3, 1) for _ in range(count)) for _ in range(1000)]
    assert 935 <= sum(it.low <= 3 <= it.high for it in estimates) <= 985


def test_one_stalled_run_does_not_move_the_estimate():
    assert Estimate.of([1.0] * 11 + [500.0]) == Estimate(1, 1, 1)


def test_a_slowdown_above_the_noise_is_found():
    slowdown = noisy(0.10, 0.01).slowdown("on")
    assert slowdown.estimate.value == pytest.approx(0.10, abs=0.01)
    assert "unresolved" not in f"{slowdown:+.1%}"
    assert (slowdown.at_most(0.05), slowdown.at_most(0.15)) == (False, True)


def test_noise_alone_is_unresolved_and_settles_no_target_19_times_in_20():
    slowdowns = [noisy(0, 0.1, seed=seed).slowdown("on") for seed in range(300)]
    assert sum(f"{it:+.1%}".endswith("unresolved") for it in slowdowns) >= 285
    assert sum(it.at_most(0) is None for it in slowdowns) >= 275


def test_each_round_runs_every_way_once_and_the_baseline_twice_in_changing_order():
    log = []
    rounds = interleave({name: lambda name=name: log.append(name) or 1.0 for name in "abc"}, 0)
    orders = ["".join(log[at : at + 4]) for at in range(0, len(log), 4)]
    assert len(rounds) == len(orders) == LEAST_ROUNDS
    assert {"".join(sorted(order)) for order in orders} == {"aabc"}
    assert len(set(orders)) > 1
