"""Makes a model from runs and parameters."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from functools import cache, partial

from underwatch import _core
from underwatch._classifier.design import WINDOWS, Parameters, StageSpec
from underwatch._classifier.examples import NAMES, ExampleSampler
from underwatch._classifier.forests import Forest, Message
from underwatch._classifier.runs import Run

_MEMORY = 4
_PATIENCE = 128
"""Calls: 31 ms of traps on stock QEMU."""
_MISSED_CALLS = 256


class Trainer:
    """Trains models. It keeps its forests, which thresholds and architectures do not change."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs = tuple(runs)
        self._samplers = cache(partial(ExampleSampler, self.runs))
        self._forests: dict[object, Message] = {}

    def sampler(self, parameters: Parameters) -> ExampleSampler:
        """The sampler for these parameters' windows and seed."""
        return self._samplers(parameters.design.windows, parameters.seed)

    def without(self, groups: frozenset[str]) -> list[Run]:
        """The runs outside these groups."""
        return [run for run in self.runs if run.group not in groups]

    def grow(self, parameters: Parameters, spec: StageSpec, held_out: frozenset[str]) -> Forest:
        """Grows one stage's forest from the runs that are not held out."""
        examples = self.sampler(parameters).examples(self.without(held_out), spec)
        return Forest(
            examples,
            parameters.design.features,
            spec.levels,
            parameters.growth,
            parameters.seed,
            unchanged_limit=spec.losses if spec.refers else None,
        )

    def model(self, parameters: Parameters, held_out: frozenset[str] = frozenset()) -> _core.Model:
        """A model trained on every run but those of the groups that are held out."""
        design = parameters.design
        ours = not design.follows_paper
        stages = [
            {
                "levels": spec.levels,
                "trapped": spec.trapped,
                **asdict(thresholds),
                "memory": _MEMORY if ours else 0,
                "forest": self._forest(parameters, spec, held_out),
            }
            for spec, thresholds in zip(design.stages, parameters.thresholds, strict=True)
        ]
        runs = self.without(held_out)
        attacks = sum(run.attack for run in runs)
        shape = zip(("stride", "calls", "milliseconds"), WINDOWS[design.windows], strict=True)
        model = {
            "description": f"{design}, seed {parameters.seed}, "
            f"trained on {attacks} attack and {len(runs) - attacks} benign runs",
            "features": NAMES,
            "windows": dict(shape),
            "stages": stages,
            "start": design.start,
            "step_up": design.step_up,
            "families": design.windows != "second",
            "hindsight": ours,
            "steady": ours,
            "patience": _PATIENCE if ours else 0,
            "missed_calls": _MISSED_CALLS if ours else 0,
            "suppressions": [],
        }
        return _core.Model.from_json(json.dumps(model))

    def _forest(self, parameters: Parameters, spec: StageSpec, held_out: frozenset[str]) -> Message:
        design = parameters.design
        key = (design.features, design.windows, parameters.growth, parameters.seed, spec, held_out)
        if key not in self._forests:
            self._forests[key] = self.grow(parameters, spec, held_out).message()
        return self._forests[key]
