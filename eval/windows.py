"""The detector's windows with their features, as CSV. Each row is one window.

- `run` is the recording, `label` is `attack` or `benign`, `group` its pattern or program, and
  `split` is `training` or `test`. A run's background processes carry its label too. The rows of
  `--workload` are from one trapped run, and have no labels.
- `windows` is `files` for those that end at each lost original, or `calls` for those that end every
  10 operations.
- `pid` and `scope` say whose the window is: a `process`'s, or its `family`'s.
- The features follow, with everything monitored. A mean over nothing is -1.
- `destroyed` counts the documents that it had been seen to destroy. It is empty for a process that
  only started the workload.
"""

import csv
from collections.abc import Iterator, Sequence
from pathlib import Path

from underwatch._classifier import corpus, runs
from underwatch._classifier.design import EVERYTHING, WINDOWS
from underwatch._classifier.examples import NAMES, attributed_windows
from underwatch._errors import InputError

_COLUMNS = ("run", "label", "group", "split", "windows", "pid", "scope", *NAMES, "destroyed")


def _rows(run: runs.Run, is_labelled: bool) -> Iterator[list[str]]:
    labels = ["attack" if run.attack else "benign", run.group, "test" if run.frozen else "training"]
    known = [run.name, *(labels if is_labelled else [""] * len(labels))]
    for windows in ("files", "calls"):
        rows = attributed_windows(run, WINDOWS[windows], EVERYTHING, runs.AS_RECORDED)
        for pid, is_family, *features, destroyed in rows.tolist():
            subject = [f"{pid:.0f}", "family" if is_family else "process"]
            # Nine digits give back the very 32-bit float that a forest compares.
            values = [f"{feature:.9g}" for feature in features]
            yield [*known, windows, *subject, *values, "" if destroyed < 0 else f"{destroyed:.0f}"]


def export(into: Path, traces: Sequence[Path] = ()) -> int:
    """Writes the windows of `traces`, or else of the corpus with labels, and counts them."""
    own = [runs.from_file(path, attack=False) for path in traces]
    count = 0
    try:
        with into.open("w", encoding="utf-8", errors="replace", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(_COLUMNS)
            for run in own or runs.from_corpus(corpus.recordings()):
                rows = list(_rows(run, not own))
                writer.writerows(rows)
                count += len(rows)
    except OSError as error:
        raise InputError(f"cannot write {into} ({error.strerror}): name another file") from error
    return count
