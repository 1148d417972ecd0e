"""An experiment's samples, as its report reads them."""

import math
from collections import defaultdict
from typing import Any

from underwatch._eval.frame.store import Sample, Sheet
from underwatch._eval.paired import Rounds


class Missing(LookupError):
    """The experiment did not get this far. What it has reported until then stands."""


class Samples:
    def __init__(self, sheet: Sheet) -> None:
        self._sheet = sheet
        self.series = sheet.series()
        """The names of those that have a round, in the order in which they began."""
        self.notes = sheet.notes()
        self.quick = "--quick" in sheet.settings()

    def beside(self, experiment: str) -> "Samples":
        """Another experiment's, of which there may be none."""
        return Samples(self._sheet.beside(experiment))

    def rounds(self, series: str) -> Rounds[Sample]:
        """What `Bench.interleave` kept."""
        runs: dict[tuple[str, int], dict[int, dict[str, float]]] = defaultdict(dict)
        for _, number, _, way, again, name, value in self._sheet.samples(series):
            # SQLite keeps NaN as null.
            runs[way, again].setdefault(number, {})[name] = math.nan if value is None else value
        if not runs:
            raise Missing(series)
        ways = {way: list(it.values()) for (way, again), it in runs.items() if not again}
        baseline = next(iter(ways))
        return Rounds(ways, baseline, list(runs.get((baseline, 1), runs[baseline, 0]).values()))

    def repeated(self, series: str) -> list[Sample]:
        """What `Bench.repeat` kept."""
        rounds = self.rounds(series)
        return list(rounds.samples[rounds.baseline])

    def note(self, name: str) -> Any:
        """What `Bench.once` kept."""
        if name not in self.notes:
            raise Missing(name)
        return self.notes[name]
