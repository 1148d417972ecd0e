"""The spool's format: one SQLite table, with a row for each event that an output still lacks."""

import sqlite3
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from underwatch._errors import InputError

VERSION = 1
_APPLICATION = int.from_bytes(b"UWSP")
_SCHEMA = f"""
BEGIN;
CREATE TABLE waiting (
    number INTEGER PRIMARY KEY,
    output TEXT NOT NULL,
    guest TEXT NOT NULL,
    vital INTEGER NOT NULL,
    record BLOB NOT NULL
);
CREATE INDEX in_order ON waiting (output, number);
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {VERSION};
COMMIT;
"""


class SpoolRow(NamedTuple):
    """One record that waits for one output."""

    number: int
    output: str
    guest: str
    vital: bool
    """It is part of an incident, so it is synced to the disk, and is the last to be dropped."""
    record: bytes


class Store:
    """The table, in a file or, without a path, in memory. It is for one thread at a time."""

    def __init__(self, path: Path | None) -> None:
        self.rows: Counter[str] = Counter()
        self._bytes: Counter[str] = Counter()
        self._db = sqlite3.connect(path or ":memory:", timeout=0, check_same_thread=False)
        try:
            self._prepare(path)
            self._recount()
            self.last: int = self._one("SELECT coalesce(max(number), 0) FROM waiting")
        except BaseException:
            self._db.close()
            raise

    def _prepare(self, path: Path | None) -> None:
        self._db.execute("PRAGMA locking_mode = EXCLUSIVE")
        if (version := self._one("PRAGMA user_version")) > VERSION:
            raise InputError(
                f"the spool {path} has format {version}, from a newer underwatch: "
                "upgrade this one, or move the file away"
            )
        if not version:
            self._db.execute("PRAGMA auto_vacuum = FULL")
        for pragma in ("journal_mode = WAL", "wal_autocheckpoint = 256", "cache_size = -256"):
            self._db.execute(f"PRAGMA {pragma}")
        self._db.execute(f"PRAGMA journal_size_limit = {1 << 20}")
        if not version:
            self._db.executescript(_SCHEMA)

    def _one(self, query: str) -> int:
        return int(self._db.execute(query).fetchone()[0])

    def _recount(self) -> None:
        query = "SELECT output, count(*), sum(length(record)) FROM waiting GROUP BY output"
        totals = self._db.execute(query).fetchall()
        self.rows = Counter({output: rows for output, rows, _ in totals})
        self._bytes = Counter({output: size for output, _, size in totals})

    def add(self, rows: Sequence[SpoolRow]) -> None:
        """Inserts rows, and syncs them if one is vital."""
        synced = "FULL" if any(row.vital for row in rows) else "NORMAL"
        self._db.execute(f"PRAGMA synchronous = {synced}")
        with self._db:
            self._db.executemany("INSERT INTO waiting VALUES (?, ?, ?, ?, ?)", rows)
        for row in rows:
            self.rows[row.output] += 1
            self._bytes[row.output] += len(row.record)

    def after(self, output: str, number: int, most: int) -> list[SpoolRow]:
        """An output's oldest rows after row `number`."""
        query = "SELECT * FROM waiting WHERE output = ? AND number > ? ORDER BY number LIMIT ?"
        return [SpoolRow(*row) for row in self._db.execute(query, (output, number, most))]

    def remove(self, rows: Sequence[SpoolRow]) -> None:
        """Deletes rows without syncing: a removal that a power cut undoes costs only a repeat."""
        self._db.execute("PRAGMA synchronous = NORMAL")
        query = "DELETE FROM waiting WHERE number = ?"
        with self._db:
            gone = [row for row in rows if self._db.execute(query, (row.number,)).rowcount]
        for row in gone:
            self.rows[row.output] -= 1
            self._bytes[row.output] -= len(row.record)

    def evict(self, output: str, bound: int) -> int:
        """Drops rows if the output is over its bound, and returns how many.

        What is not vital goes first. The guest that takes the most room loses its oldest, so
        that a flood from one guest cannot push out another's alarm.
        """
        if self._bytes[output] <= bound:
            return 0
        # A row's rank is how much of its guest's would be left if all newer ones were kept.
        query = """
            SELECT number, length(record) FROM waiting WHERE output = ? ORDER BY vital,
            sum(length(record)) OVER (PARTITION BY guest, vital ORDER BY number DESC) DESC
        """
        excess, evicted = self._bytes[output] - bound * 9 // 10, []
        for number, size in self._db.execute(query, (output,)).fetchall():
            if excess <= 0:
                break
            excess -= size
            evicted.append((number,))
        with self._db:
            self._db.executemany("DELETE FROM waiting WHERE number = ?", evicted)
        self._recount()
        return len(evicted)

    def close(self) -> None:
        """Closes the database."""
        self._db.close()
