"""Keeps events until their outputs have them: on disk, or in memory while the disk refuses."""

import itertools
import json
import sqlite3
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from underwatch._errors import InputError
from underwatch._outputs.records import Record
from underwatch._outputs.store import SpoolRow, Store

_MEMORY_BOUND = 4 << 20
_DAMAGED = (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT)


class Spool:
    """The records that wait for each output, within a bound in bytes. Any thread may use it."""

    def __init__(self, folder: Path, bound: int, notice: Callable[[str], None]) -> None:
        self.folder, self.bound = folder, bound
        self.dropped: Counter[str] = Counter()
        self.delivered: Counter[str] = Counter()
        self._at_close: Counter[str] = Counter()
        self.durable = True
        self._notice, self._lock = notice, threading.Lock()
        self._overflowing: set[str] = set()
        self._memory = Store(None)
        self._disk = self._open()
        self._numbers = itertools.count(self._disk.last + 1 if self._disk else 1)

    def _open(self) -> Store | None:
        path = self.folder / "spool.db"
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            if not path.exists():
                path.touch(0o600)
            try:
                return Store(path)
            except sqlite3.DatabaseError as error:
                if error.sqlite_errorcode & 0xFF not in _DAMAGED:
                    raise
                moved = path.replace(path.with_suffix(".damaged"))
                self._notice(f"the spool is damaged ({error}): moved to {moved}, and begun anew")
                path.touch(0o600)
                return Store(path)
        except (OSError, sqlite3.Error) as error:
            if getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_BUSY:
                raise InputError(
                    f"another underwatch uses the spool {self.folder}: "
                    "stop it, or set outputs.spool to another folder"
                ) from None
            # Guests are better protected with a spool in memory than not at all.
            self._fall_back(error, "until a restart with a usable outputs.spool")
            return None

    def _fall_back(self, error: Exception, until: str) -> None:
        if self.durable:
            self._notice(
                f"cannot use the spool {self.folder} ({error}): events wait in memory {until}"
            )
        self.durable = False

    def _stores(self) -> list[Store]:
        return [self._disk, self._memory] if self._disk else [self._memory]

    def waiting(self, output: str) -> int:
        """How many records wait. It takes no lock, so a hung disk does not hang the metrics."""
        return sum(store.rows[output] for store in self._stores())

    def outputs(self) -> Counter[str]:
        """How many events wait for each, or waited when the spool was closed."""
        return sum((store.rows.copy() for store in self._stores()), self._at_close)

    def add(self, entries: Iterable[tuple[str, Record, bool]]) -> None:
        """Stores records, each given with its output and whether it is vital."""
        with self._lock:
            rows = [
                SpoolRow(
                    next(self._numbers),
                    output,
                    record["guest"] or "",
                    vital,
                    json.dumps(record, separators=(",", ":")).encode(),
                )
                for output, record, vital in entries
            ]
            if not self._write(rows):
                self._memory.add(rows)
            for output in {row.output for row in rows}:
                self._evict(output)

    def _write(self, rows: Sequence[SpoolRow]) -> bool:
        """Also moves to the disk what has waited in memory."""
        if not self._disk:
            return False
        written = False
        try:
            self._disk.add(rows)
            written = True
            for output, count in (+self._memory.rows).items():
                self._disk.add(pending := self._memory.after(output, 0, count))
                self._memory.remove(pending)
            self.durable = True
        except sqlite3.Error as error:
            self._fall_back(error, "until it has room")
        return written

    def _evict(self, output: str) -> None:
        count = self._memory.evict(output, min(self.bound, _MEMORY_BOUND))
        with suppress(sqlite3.Error):
            count += self._disk.evict(output, self.bound) if self._disk else 0
        self.dropped[output] += count
        if count and output not in self._overflowing:
            self._overflowing.add(output)
            self._notice(f"the spool of the {output} output is full: old events are being dropped")

    def after(self, output: str, number: int, most: int) -> list[SpoolRow]:
        """An output's oldest rows after row `number`."""
        rows = []
        with self._lock:
            for store in self._stores():
                try:
                    rows += store.after(output, number, most)
                except sqlite3.Error as error:
                    self._abandon_disk(error)
        return sorted(rows)[:most]

    def _abandon_disk(self, error: sqlite3.Error) -> None:
        """New alarms must not queue up behind rows that cannot be read."""
        if self._disk:
            self._fall_back(error, "until a restart")
            self._disk.close()
            self._disk = None

    def remove(self, rows: Sequence[SpoolRow]) -> None:
        """Forgets rows that have been delivered."""
        with self._lock:
            output = rows[0].output
            self.delivered[output] += len(rows)
            for store in self._stores():
                with suppress(sqlite3.Error):
                    store.remove(rows)
            if not self.waiting(output):
                self._overflowing.discard(output)

    def close(self) -> None:
        """Moves what is in memory to the disk if it can, and closes the file."""
        if self._lock.acquire(timeout=1):
            try:
                self._write(())
                if self._disk:
                    self._disk.close()
                    self._at_close, self._disk = self._disk.rows, None
            finally:
                self._lock.release()
