"""The recordings: a trace file for each run, and one index of what is known about them."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from underwatch import _extras
from underwatch._classifier.corpus.catalogue import workloads
from underwatch._errors import InputError, TooNew

FOLDER = Path(__file__).resolve().with_name("recordings")
_VERSION = 1


@dataclass(frozen=True)
class IndexEntry:
    """What the index keeps of a run. Labels are not kept: they follow from the recipe."""

    workload: str
    seed: int
    kernel: str
    root_pid: int
    """The workload's first process, a session leader. All but its family is background."""
    documents: int
    """How many documents there were, under /home/user/documents."""
    attack_begins: int | None
    """For an attack that starts out benign, when it turns, on the trace's clock in nanoseconds."""
    seen: int
    missed: int

    def __post_init__(self) -> None:
        if not isinstance(self.workload, str):
            raise ValueError("a workload must be a name")
        for value, bits in ((self.root_pid, 31), (self.attack_begins or 0, 63)):
            if type(value) is not int or not 0 <= value < 1 << bits:
                raise ValueError(f"{value!r} is neither a PID nor a time")


@dataclass(frozen=True)
class RecordedRun(IndexEntry):
    """An entry of the index with its trace file and its labels."""

    path: Path
    attack: bool
    group: str
    """The I/O pattern of an attack, or the program of a benign run. No split parts a group."""
    frozen: bool
    """Whether it is in the frozen test set."""


def trace_path(folder: Path, workload: str, seed: int) -> Path:
    """Where a run's trace lies in a folder of recordings."""
    return folder / f"{workload}.{seed}.trace"


def entries(folder: Path) -> list[IndexEntry]:
    """Reads the index of a folder of recordings, which is empty if there is none."""
    path = folder / "index.jsonl"
    if not path.exists():
        return []
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
        header, *rows = map(json.loads, filter(str.strip, lines))
        if header["version"] > _VERSION:
            raise TooNew(path, header["version"])
        if header != {"version": _VERSION}:
            raise ValueError(f"it is not of version {_VERSION}")
        return [IndexEntry(**row) for row in rows]
    except (KeyError, RecursionError, TypeError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}; delete it and record again") from None


def add(folder: Path, entry: IndexEntry) -> None:
    """Enters a run in the index, in place of an earlier one of the same workload and seed."""
    runs = {(run.workload, run.seed): run for run in [*entries(folder), entry]}
    rows = [{"version": _VERSION}, *(asdict(runs[key]) for key in sorted(runs))]
    draft = folder / "index.jsonl.new"
    draft.write_text("".join(json.dumps(row) + "\n" for row in rows))
    draft.replace(folder / "index.jsonl")


def _shipped() -> Path:
    """The installed recordings, or else those of the clone that underwatch was installed from."""
    clone = _extras.origin().clone
    for folder in (FOLDER, clone and clone / _extras.RECORDINGS):
        if folder and (folder / "index.jsonl").exists():
            return folder
    raise _extras.missing_recordings()


def recordings(folder: Path | None = None) -> list[RecordedRun]:
    """The recorded runs of every workload, by default those that ship with underwatch."""
    folder = folder or _shipped()
    known = {workload.name: workload for workload in workloads()}
    return [
        RecordedRun(
            **asdict(entry),
            path=trace_path(folder, entry.workload, entry.seed),
            attack=workload.attack,
            group=workload.group,
            frozen=workload.frozen,
        )
        for entry in entries(folder)
        if (workload := known.get(entry.workload))
    ]
