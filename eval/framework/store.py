"""The raw samples, in SQLite. The format's version is its `user_version`.

`host` has the hardware and the versions, and `settings` each experiment's options and builds. They
keep unlike samples apart. In `experiments`, `began` is in seconds since 1970. In `samples`, `turn`
is a run's place in its round, and `again` is 1 for the baseline's second run. `notes` has what is
measured once, and `omissions` what was not run. The names of series, ways and figures belong to
each experiment, and may change with it.
"""

import fcntl
import json
import os
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from underwatch._errors import InputError, TooNew

FILE = "samples.sqlite"
_APPLICATION = int.from_bytes(b"UWev")
_VERSION = 1
_SCHEMA = f"""
begin;
pragma application_id = {_APPLICATION};
pragma user_version = {_VERSION};
create table host (name text primary key, value text not null);
create table experiments (
    experiment text primary key, began real not null, seconds real not null,
    state text not null, reason text not null
);
create table settings (
    experiment text not null, name text not null, value text not null,
    primary key (experiment, name)
);
create table rounds (
    experiment text not null, series text not null, round integer not null, seconds real not null,
    primary key (experiment, series, round)
);
create table samples (
    experiment text not null, series text not null, round integer not null, turn integer not null,
    way text not null, again integer not null, name text not null, value real
);
create index samples_of_a_series on samples (experiment, series);
create table notes (
    experiment text not null, name text not null, json text not null, primary key (experiment, name)
);
create table omissions (
    experiment text not null, name text not null, reason text not null,
    primary key (experiment, name)
);
commit;
"""
_PER_EXPERIMENT = ("experiments", "settings", "rounds", "samples", "notes", "omissions")
SAMPLE_COLUMNS = ("series", "round", "turn", "way", "again", "name", "value")

Sample = Mapping[str, float]
"""The named numbers of one run."""


Measurement = tuple[int, str, bool, Sample]
"""A run's turn in its round, its way, whether it is the baseline's second, and its sample."""


@dataclass(frozen=True)
class ExperimentStatus:
    """How far an experiment got, and how long it took."""

    state: str
    """unfinished, finished, failed or not run."""
    reason: str
    began: float
    seconds: float


class SampleStore:
    """The database of one report folder."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def host(self) -> dict[str, str]:
        """The stored facts about the host."""
        return dict(self._database.execute("select name, value from host order by rowid"))

    def set_host(self, facts: Mapping[str, str]) -> None:
        """Replaces the facts about the host."""
        with self._database as database:
            database.execute("delete from host")
            database.executemany("insert into host values (?, ?)", facts.items())

    def experiments(self) -> list[str]:
        """The names of the stored experiments."""
        return [name for (name,) in self._database.execute("select experiment from experiments")]

    def data(self, experiment: str) -> "ExperimentData":
        """What is stored of one experiment."""
        return ExperimentData(self._database, experiment)


class ExperimentData:
    """One experiment's part of the store. Each change is a transaction."""

    def __init__(self, database: sqlite3.Connection, experiment: str) -> None:
        self._database, self.experiment = database, experiment

    def _select(self, columns: str, table: str, series: str | None = None) -> list[Any]:
        query = f"select {columns} from {table} where experiment = ?"
        if series is None:
            return list(self._database.execute(f"{query} order by rowid", [self.experiment]))
        query += " and series = ? order by rowid"
        return list(self._database.execute(query, [self.experiment, series]))

    def _insert(self, table: str, *rows: Sequence[object]) -> None:
        for row in rows:
            query = f"insert or replace into {table} values (?{', ?' * len(row)})"
            self._database.execute(query, [self.experiment, *row])

    def beside(self, experiment: str) -> "ExperimentData":
        """Another experiment's data in the same store."""
        return ExperimentData(self._database, experiment)

    def begin(self, settings: Mapping[str, str]) -> None:
        """Begins the experiment, and drops whatever was there."""
        with self._database as database:
            for table in _PER_EXPERIMENT:
                database.execute(f"delete from {table} where experiment = ?", [self.experiment])
            self._insert("experiments", (time.time(), 0, "unfinished", ""))
            self._insert("settings", *settings.items())

    def end(self, state: str, reason: str, seconds: float) -> None:
        """Records how the experiment ended, and adds to its time."""
        with self._database as database:
            database.execute(
                "update experiments set state = ?, reason = ?, seconds = seconds + ? "
                "where experiment = ?",
                [state, reason, seconds, self.experiment],
            )

    def status(self) -> ExperimentStatus:
        """Its state, the reason, when it began and how long it took."""
        return ExperimentStatus(*self._select("state, reason, began, seconds", "experiments")[0])

    def settings(self) -> dict[str, str]:
        """The settings that it ran with."""
        return dict(self._select("name, value", "settings"))

    def is_empty(self) -> bool:
        """Whether it has neither rounds nor notes."""
        return not (self._select("1", "rounds") or self._select("1", "notes"))

    def add_round(
        self, series: str, number: int, seconds: float, runs: Sequence[Measurement]
    ) -> None:
        """Stores one round and its samples in one transaction."""
        rows = [
            (series, number, turn, way, is_again, name, float(value))
            for turn, way, is_again, sample in runs
            for name, value in sample.items()
        ]
        with self._database:
            self._insert("rounds", (series, number, seconds))
            self._insert("samples", *rows)

    def durations(self, series: str) -> list[float]:
        """The seconds that each round of a series took."""
        return [seconds for (seconds,) in self._select("seconds", "rounds", series)]

    def series(self) -> list[str]:
        """The names of the series that have rounds."""
        return list(dict.fromkeys(name for (name,) in self._select("series", "rounds")))

    def samples(self, series: str | None = None) -> list[Any]:
        """Rows of SAMPLE_COLUMNS."""
        return self._select(", ".join(SAMPLE_COLUMNS), "samples", series)

    def add_note(self, name: str, value: object) -> None:
        """Stores a value as JSON under a name."""
        with self._database:
            self._insert("notes", (name, json.dumps(value)))

    def notes(self) -> dict[str, Any]:
        """The stored notes, by name."""
        return {name: json.loads(text) for name, text in self._select("name, json", "notes")}

    def add_omission(self, name: str, reason: str) -> None:
        """Records a part that was left out, and why."""
        with self._database:
            self._insert("omissions", (name, reason))

    def omissions(self) -> dict[str, str]:
        """Why each omitted part was left out, by name."""
        return dict(self._select("name, reason", "omissions"))


@contextmanager
def writing(folder: Path, beside: Sequence[str] = ()) -> Iterator[SampleStore]:
    """Makes the store if there is none, and keeps other writers out.

    `beside` names what will be written with it, which without a store is someone else's.
    """
    taken = [name for name in beside if os.path.lexists(folder / name)]
    if taken and not (folder / FILE).exists():
        raise InputError(f"{folder / taken[0]} is in the way: give --report another folder")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / ".lock").open("w")
    except OSError as error:
        raise InputError(
            f"cannot write in {folder} ({error.strerror}): give --report another folder"
        ) from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"another `underwatch eval` is using {folder}: wait for it to end"
            ) from None
        with opened(folder, "rwc") as store:
            yield store


@contextmanager
def opened(folder: Path, mode: str = "ro") -> Iterator[SampleStore]:
    """Opens a folder's store in one of SQLite's modes, by default read-only."""
    path, fix = folder / FILE, "give --report another folder"
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode={mode}", uri=True)) as it:
            if mode != "ro" and not it.execute("select 1 from sqlite_master").fetchone():
                it.executescript(_SCHEMA)
            (version,) = it.execute("pragma user_version").fetchone()
            if it.execute("pragma application_id").fetchone()[0] != _APPLICATION or version < 1:
                raise InputError(f"{path} was not written by `underwatch eval`: {fix}")
            if version > _VERSION:
                raise TooNew(path, version)
            yield SampleStore(it)
    except sqlite3.Error as error:
        raise InputError(f"cannot use {path} ({error}): {fix}") from error
