"""What an experiment measures with: guests, and rounds that are kept as soon as they end."""

import random
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from underwatch._eval.framework.guests import Guests
from underwatch._eval.framework.progress import Progress
from underwatch._eval.framework.settings import EvalSettings
from underwatch._eval.framework.store import ExperimentData, Sample
from underwatch._eval.paired import LEAST_ROUNDS
from underwatch._eval.workloads import TimedWorkload
from underwatch._lab import LabGuest, Spec

_T = TypeVar("_T")
Way = Callable[[], Sample]


class NotRun(Exception):
    """This host cannot run the experiment at all. The message says why, and what would help."""


class Harness:
    """Gives an experiment its guests, and stores its rounds."""

    def __init__(
        self, settings: EvalSettings, data: ExperimentData, guests: Guests, progress: Progress
    ) -> None:
        self.settings = settings
        self.quick = settings.quick
        self.say = progress.say
        self._data, self._guests, self._progress = data, guests, progress

    def pick(self, full: _T, quick: _T) -> _T:
        """Chooses between the value for a full run and that for --quick."""
        return quick if self.quick else full

    def guest(
        self,
        workloads: Sequence[TimedWorkload] = (),
        spec: Spec | None = None,
        *,
        shared: bool = False,
    ) -> AbstractContextManager[LabGuest]:
        """A guest, always shared if there is no `spec`. Leave a shared one idle, and as it was."""
        if spec and not shared:
            return self._guests.own(workloads, spec)
        return self._guests.shared(workloads, spec or Spec())

    def workloads(self, usual: Sequence[TimedWorkload]) -> Sequence[TimedWorkload]:
        """The user's own workload if there is one, or else the usual ones."""
        own = self.settings.workload
        return [own] if own else usual

    def omit(self, what: str, reason: str) -> None:
        """Notes for the report that a way or a part was not run."""
        self._data.add_omission(what, reason)
        self.say(f"not run: {what}: {reason}")

    def once(self, name: str, work: Callable[[], object]) -> Any:
        """Keeps what `work` returns, as JSON, and does not call it again after an interruption."""
        if name not in self._data.notes():
            self.say(name)
            self._data.add_note(name, work())
        return self._data.notes()[name]

    def interleave(
        self,
        series: str,
        ways: Mapping[str, Way],
        *,
        rounds: int | None = None,
        seconds: float = 0,
        share: float = 1,
        quick: int = 1,
    ) -> None:
        """Runs every way once a round, in a shuffled order.

        The first way is the baseline. It runs twice a round, which gives the noise floor. A time
        must come from the host's clock, since a trap may stop the guest's.

        There are `rounds`, or else as many as fit in `seconds`. If the user gave --seconds, there
        are as many as fit in `share` of those, and with --quick there are `quick`.
        """
        if self.quick:
            rounds = quick
        elif self.settings.seconds is not None:
            rounds, seconds = None, self.settings.seconds * share
        turns = [(way, False) for way in ways]
        if len(ways) > 1 and not self.quick:
            turns.append((turns[0][0], True))
        took = self._data.durations(series)
        while _rounds_left(took, rounds, seconds):
            began = time.monotonic()
            order = random.Random(f"{series} {len(took)}").sample(turns, len(turns))
            samples = {turn: ways[turn[0]]() for turn in order}
            runs = [(order.index(turn), *turn, samples[turn]) for turn in turns]
            took.append(time.monotonic() - began)
            self._data.add_round(series, len(took) - 1, took[-1], runs)
            left = _rounds_left(took, rounds, seconds) * sum(took) / len(took)
            self._progress.advance(series, len(took), left)

    def repeat(
        self,
        series: str,
        work: Way,
        rounds: int | None = None,
        seconds: float = 0,
        share: float = 1,
    ) -> None:
        """As `interleave`, for what is compared with nothing."""
        self.interleave(series, {series: work}, rounds=rounds, seconds=seconds, share=share)


def _rounds_left(took: Sequence[float], rounds: int | None, seconds: float) -> int:
    if rounds is None:
        rounds = max(LEAST_ROUNDS, int(seconds * len(took) / sum(took)) if took else 0)
    return max(0, rounds - len(took))
