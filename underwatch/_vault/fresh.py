"""The versions of a guest's files that were copied from its memory, until a point has them.

They are in one SQLite database, together with the paths that were dirty at each point. It is not
flushed to the disk: each copy has a checksum, and one that fails it counts as not copied.
"""

import hashlib
import os
import sqlite3
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from underwatch._errors import InputError, TooNew
from underwatch._proto.vault_pb2 import FreshVersion
from underwatch._vault import storage

_VERSION = 1
_SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS versions (
    id INTEGER PRIMARY KEY AUTOINCREMENT, path BLOB, clock INTEGER, status BLOB,
    checksum INTEGER, data BLOB
);
CREATE INDEX IF NOT EXISTS by_path ON versions (path);
CREATE TABLE IF NOT EXISTS dirty (point TEXT PRIMARY KEY, paths BLOB);
PRAGMA user_version = {_VERSION};
COMMIT;
"""
_SETTINGS = "PRAGMA synchronous = OFF; PRAGMA secure_delete = OFF; PRAGMA cache_size = -256;"
_WAITING_SECONDS = 30
_PRUNED_AT_ONCE = 200
_DIGEST = 6
_FLUSHED = b"\0"
"""A prefix that marks a path of which only the inode was dirty. No real path has a NUL."""


class FreshRow(NamedTuple):
    """A stored version. `clock` is that of the vault when it was stored."""

    id: int
    clock: int
    status: FreshVersion


class DirtyPaths:
    """The paths that were dirty when a point was taken.

    Only their digests are stored, so that the vault does not reveal names on an encrypted volume.
    """

    def __init__(self, digests: bytes) -> None:
        self._digests = {digests[at : at + _DIGEST] for at in range(0, len(digests), _DIGEST)}

    def __contains__(self, path: bytes) -> bool:
        return _digest(path) in self._digests

    def has_dirty_pages(self, path: bytes) -> bool:
        """Whether a file's data was dirty, and not only its inode, as after a read set `atime`."""
        return path in self and _FLUSHED + path not in self


def _digest(path: bytes) -> bytes:
    return hashlib.blake2b(path, digest_size=_DIGEST).digest()


def database(guest: Path) -> Path:
    """The path of a guest's database of fresh versions."""
    return guest / "fresh/versions"


class FreshStore:
    """One thread's connection to the database. What is missing or damaged reads as nothing."""

    def __init__(self, guest: Path) -> None:
        self._path = database(guest)
        self._connection: sqlite3.Connection | None = None
        self._inode = 0
        self._last: tuple[int, tuple[FreshVersion, bytes] | None] = 0, None

    def close(self) -> None:
        """Ends the connection. The next use opens another."""
        if self._connection:
            self._connection.close()
        self._connection, self._last = None, (0, None)

    def _connect(self) -> sqlite3.Connection:
        # Another connection may have found the file damaged, and made a new one.
        if self._connection and self._inode != self._path.stat().st_ino:
            self.close()
        if not self._connection:
            self._inode = self._path.stat().st_ino
            connection = sqlite3.connect(self._path, _WAITING_SECONDS)
            [(version,)] = connection.execute("PRAGMA user_version")
            if version > _VERSION:
                raise TooNew(self._path, version)
            connection.executescript(_SETTINGS + ("" if version else _SCHEMA))
            self._connection = connection
        return self._connection

    def _select(self, query: str, *values: object) -> list[Any]:
        with suppress(sqlite3.DatabaseError, FileNotFoundError):
            return self._connect().execute(query, values).fetchall()
        return []

    @contextmanager
    def _changing(self) -> Iterator[sqlite3.Connection]:
        if not self._path.exists():
            self._path.parent.mkdir(0o700, exist_ok=True)
            os.close(storage.private(self._path, os.O_CREAT))
        try:
            with self._connect() as connection:
                yield connection
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorname in ("SQLITE_CORRUPT", "SQLITE_NOTADB"):
                self._path.unlink(missing_ok=True)
            raise InputError(f"cannot write to {self._path}: {error}") from error

    def size(self) -> int:
        """The bytes that it takes."""
        return storage.used([self._path])

    def add(self, versions: Iterable[tuple[FreshVersion, bytes]], clock: int) -> None:
        """Stores versions, each with the bytes of its runs."""
        encoded = ((it.path, it.SerializeToString(), data) for it, data in versions)
        rows = ((path, clock, it, _checksum(it, data), data) for path, it, data in encoded)
        with self._changing() as connection:
            connection.executemany("INSERT INTO versions VALUES (NULL, ?, ?, ?, ?, ?)", rows)

    def _rows(self, condition: str, *values: object) -> list[FreshRow]:
        query = f"SELECT id, clock, status FROM versions WHERE {condition} ORDER BY id"
        with suppress(DecodeError, TypeError):
            rows = self._select(query, *values)
            return [FreshRow(row, clock, FreshVersion.FromString(it)) for row, clock, it in rows]
        return []

    def of(self, path: bytes) -> list[FreshRow]:
        """The versions that a path has had, oldest first."""
        return self._rows("path = ?", path)

    def latest(self) -> list[FreshRow]:
        """The last version of each path, oldest first."""
        return self._rows("id IN (SELECT max(id) FROM versions GROUP BY path)")

    def copy(self, row: int) -> tuple[FreshVersion, bytes] | None:
        """A version with the bytes of its runs, if they are sound."""
        if self._last[0] != row:
            self._last = row, None
            query = "SELECT status, checksum, data FROM versions WHERE id = ?"
            for status, checksum, data in self._select(query, row):
                with suppress(TypeError):
                    if _checksum(status, data) == checksum:
                        self._last = row, (FreshVersion.FromString(status), data)
        return self._last[1]

    def note_dirty(self, point: str, paths: Iterable[bytes], flushed: Iterable[bytes] = ()) -> None:
        """Records all the files that the guest was still to write when a point was taken.

        `flushed` are those among them whose pages were all clean.
        """
        with self._changing() as connection:
            packed = b"".join(map(_digest, [*paths, *(_FLUSHED + it for it in flushed)]))
            connection.execute("INSERT OR REPLACE INTO dirty VALUES (?, ?)", (point, packed))

    def dirty(self, point: str) -> DirtyPaths | None:
        """The files that `note_dirty` recorded for a point, or None if it was not called."""
        rows = self._select("SELECT CAST(paths AS BLOB) FROM dirty WHERE point = ?", point)
        return DirtyPaths(rows[0][0] or b"") if rows else None

    def prune(
        self, clock: int, is_needed: Callable[[bytes], bool], points: Collection[str]
    ) -> None:
        """Deletes the versions from before `clock`, except those whose path `is_needed`.

        It also deletes the dirty paths of every point that is not among `points`.
        """
        old = self._select("SELECT id, path FROM versions WHERE clock < ?", clock)
        rows = [(row,) for row, path in old if not is_needed(path)]
        # The thread that stores new versions must not wait for long.
        for start in range(0, len(rows), _PRUNED_AT_ONCE):
            with self._changing() as connection:
                batch = rows[start : start + _PRUNED_AT_ONCE]
                connection.executemany("DELETE FROM versions WHERE id = ?", batch)
        if gone := [it for it in self._select("SELECT point FROM dirty") if it[0] not in points]:
            with self._changing() as connection:
                connection.executemany("DELETE FROM dirty WHERE point = ?", gone)


def _checksum(status: bytes, data: bytes) -> int:
    return zlib.crc32(data, zlib.crc32(status))
