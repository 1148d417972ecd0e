"""Adds a suppression model for one false alarm, and proves that it costs no attack."""

import json
from collections.abc import Sequence
from operator import itemgetter

import numpy as np

from underwatch import _core
from underwatch._classifier.design import ForestSize
from underwatch._classifier.examples import NAMES, Examples, Rows, windows
from underwatch._classifier.forests import Forest, Message
from underwatch._classifier.measures import HALF_DROPPED, play
from underwatch._classifier.runs import AS_RECORDED, Run, Variation
from underwatch._errors import InputError

_VARIATIONS = (AS_RECORDED, Variation(1, 0.05), Variation(2, 0.15))
_THRESHOLDS = (0.9, 0.8, 0.7, 0.6, 0.5)
"""The narrowest suppression model that silences the alarm is the one kept."""
_SLACK = 10
"""How many more files a known attack may reach."""


def suppress(model: _core.Model, benign: Run, attacks: Sequence[Run], seed: int) -> _core.Model:
    """The model with one more suppression model. Its own forests stay as they are."""
    message = json.loads(model.to_json())
    if message["features"] != NAMES:
        raise InputError(
            "the model is from another version of underwatch; rebuild it with `underwatch train`"
        )
    forest = _train_forest(message, benign, attacks, seed)
    for threshold in _THRESHOLDS:
        suppressions = [*message["suppressions"], {"forest": forest, "threshold": threshold}]
        updated = _core.Model.from_json(json.dumps({**message, "suppressions": suppressions}))
        if not play(updated, benign).alarm:
            if lost := _lost(model, updated, attacks):
                raise InputError(_refusal(benign, f"it would let {', '.join(lost[:3])} go further"))
            return updated
    raise InputError(_refusal(benign, "its windows are those of the known attacks"))


def _refusal(benign: Run, why: str) -> str:
    return (
        f"{benign.name} cannot be taught as benign: {why}. No model was written. Have the job "
        "keep its originals, or delete them in a session of its own"
    )


def _train_forest(model: Message, benign: Run, attacks: Sequence[Run], seed: int) -> Message:
    shape = itemgetter("stride", "calls", "milliseconds")(model["windows"])
    levels = tuple(model["stages"][-1]["levels"])
    rng = np.random.default_rng(seed)

    def sample(run: Run, variations: Sequence[Variation], most: int) -> Rows:
        played = [windows(run, shape, levels, variation)[:, :-1] for variation in variations]
        parts = [(rows[: most // 2], rng.permutation(rows[most // 2 :])[:most]) for rows in played]
        return np.vstack([rows for part in parts for rows in part])

    own = sample(benign, _VARIATIONS, 1000)
    theirs = np.vstack([sample(run, (AS_RECORDED, HALF_DROPPED), 60) for run in attacks])
    positive = np.arange(len(own) + len(theirs)) < len(own)
    examples = Examples(
        np.vstack([own, theirs]), positive, np.where(positive, 1 / len(own), 1 / len(theirs))
    )
    growth = ForestSize(trees=32, depth=12, leaf=1)
    return Forest(examples, "combined", levels, growth, seed, monotonic=False).message()


def _lost(before: _core.Model, after: _core.Model, attacks: Sequence[Run]) -> list[str]:
    def worse(run: Run, variation: Variation) -> bool:
        old, new = play(before, run, variation), play(after, run, variation)
        return old.caught and (not new.caught or new.files > old.files + _SLACK)

    return [run.name for run in attacks if worse(run, AS_RECORDED) or worse(run, HALF_DROPPED)]
