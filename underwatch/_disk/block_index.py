"""An index of one file system, which says whose bytes a range holds, and where an inode is named.

It is an SQLite file that can always be made again. One transaction takes it from one version of the
file system to the next, so it is of one of the two whenever its process dies.
"""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path

from underwatch._disk.diff import EntryPair, Hints
from underwatch._disk.ranges import Range
from underwatch._disk.reader.client import Footprint, is_folder

_FORMAT = 1
_MAX_HINTS = 100_000
_MAX_PAGES = (2 << 30) // 4096
_PENDING_ROWS = 4096
_WAIT = 5
"""Seconds for which a writer waits for a `copy` to end."""
# A range of level n is shorter than 16 ** n, so a search need look back only that far.
_LEVELS = range(2, 17)
# `turn` counts the commits. Each row records the turn that wrote it, and only rows of earlier turns
# are deleted, so the order in which one update adds and removes them does not matter.
_SCHEMA = f"""
    CREATE TABLE state (format, version, turn);
    INSERT INTO state VALUES ({_FORMAT}, '', 0);
    CREATE TABLE names (inode, parent, name, turn, PRIMARY KEY (inode, parent, name)) WITHOUT ROWID;
    CREATE TABLE ranges (level, start, length, inode, turn,
        PRIMARY KEY (level, start, length, inode)) WITHOUT ROWID
"""
_OWNERS = """
    SELECT inode FROM ranges WHERE level = ?1 AND start > ?2 AND start < ?4 AND start + length > ?3
"""
_REMOVE_NAME = "DELETE FROM names WHERE (inode, parent, name) = (?, ?, ?) AND turn < ?"
_REMOVE_RANGE = """
    DELETE FROM ranges WHERE (level, start, length, inode) = (?1, ?2, ?3, ?4) AND turn < ?5
    AND NOT EXISTS (SELECT 1 FROM names WHERE inode = ?4 AND turn < ?5)
"""
_ADD_NAME = "REPLACE INTO names VALUES (?, ?, ?, ?)"
_ADD_RANGE = "REPLACE INTO ranges VALUES (?, ?, ?, ?, ?)"

ERRORS = sqlite3.Error, OSError, OverflowError, TypeError, ValueError
"""What an index raises if it is damaged, full or locked by another process."""


def remove(path: Path) -> None:
    """Deletes an index, if that can be done."""
    with suppress(OSError):
        path.with_name(f"{path.name}-journal").unlink(missing_ok=True)
        path.unlink(missing_ok=True)


def copy(source: Path, target: Path) -> str:
    """Copies an index that another process may be using, and returns its version."""
    target.touch(0o600)
    address = f"{source.absolute().as_uri()}?mode=ro"
    with (
        closing(sqlite3.connect(address, timeout=1, isolation_level=None, uri=True)) as base,
        closing(sqlite3.connect(target)) as other,
    ):
        # This takes the lock, for which `backup` would wait without end.
        base.execute("BEGIN")
        [version] = base.execute("SELECT version FROM state").fetchone()
        other.execute("PRAGMA synchronous = OFF")
        base.backup(other)
    return str(version)


class BlockIndex:
    """An open index, whose changes are lost unless `commit` comes before `close`."""

    def __init__(self, path: Path, is_new: bool) -> None:
        if is_new:
            remove(path)
            for folder in path.parent.parent, path.parent:
                folder.mkdir(0o700, exist_ok=True)
        os.close(os.open(path, os.O_RDWR | os.O_NOFOLLOW | os.O_CREAT * is_new, 0o600))
        self._is_new = is_new
        self._base = sqlite3.connect(
            path, timeout=_WAIT, isolation_level=None, check_same_thread=False
        )
        try:
            for setting in ("cache_size = -2048", "cell_size_check = 1"):
                self._base.execute(f"PRAGMA {setting}")
            self._base.execute(f"PRAGMA max_page_count = {_MAX_PAGES}")
            self._base.execute("BEGIN IMMEDIATE")
            for statement in _SCHEMA.split(";") if is_new else ():
                self._base.execute(statement)
            found, version, turn = self._base.execute("SELECT * FROM state").fetchone()
            self.version: str = version if found == _FORMAT else ""
            """What `commit` was last given."""
            self._turn: int = turn + 1
            query = "SELECT 1 FROM ranges WHERE level = ?"
            self._levels = [it for it in _LEVELS if self._base.execute(query, [it]).fetchone()]
        except BaseException:
            self.close()
            raise
        self._pending: dict[str, list[tuple[object, ...]]] = {
            it: [] for it in (_REMOVE_NAME, _REMOVE_RANGE, _ADD_NAME, _ADD_RANGE)
        }
        self._named_folders: list[int] = []

    def close(self) -> None:
        """Closes the file."""
        self._base.close()

    def owners(self, start: int, end: int) -> Iterator[int]:
        """The inodes whose footprints overlap a range. One may come more than once."""
        for level in self._levels:
            back = max(-1, start - 16**level)
            for (inode,) in self._base.execute(_OWNERS, (level, back, start, end)):
                yield inode

    def hints(self, changed: Iterable[Range]) -> Hints | None:
        """The names that lead to the owners of some ranges, or None if they are too many."""
        hints: dict[int, dict[bytes, int]] = {}
        seen, count = {0}, 0
        for start, end in changed:
            for owner in self.owners(start, end):
                waiting = [owner]
                while waiting:
                    if (inode := waiting.pop()) in seen:
                        continue
                    seen.add(inode)
                    query = "SELECT parent, name FROM names WHERE inode = ?"
                    for parent, name in self._base.execute(query, [inode]):
                        if (count := count + 1) > _MAX_HINTS:
                            return None
                        if not (isinstance(name, bytes) and isinstance(parent, int)):
                            raise TypeError(name)
                        hints.setdefault(parent, {})[name] = inode
                        waiting.append(parent)
        return hints

    def note(self, pair: EntryPair) -> None:
        """Replaces the name and the ranges of a pair's old side with those of its new side."""
        old, new = None if self._is_new else pair.old, pair.new
        is_same_name = old and new and (old.inode, pair.parents[0]) == (new.inode, pair.parents[1])
        if old and new and is_same_name and old[2:] == new[2:]:
            return
        if old:
            self._pending[_REMOVE_NAME].append((old.inode, pair.parents[0], pair.name, self._turn))
            self._pending[_REMOVE_RANGE] += self._rows(old)
        if new:
            self._pending[_ADD_NAME].append((new.inode, pair.parents[1], pair.name, self._turn))
            self._pending[_ADD_RANGE] += self._rows(new)
            if is_folder(new.entry) and not self._is_new:
                self._named_folders.append(new.inode)
        if sum(map(len, self._pending.values())) > _PENDING_ROWS:
            self._flush()

    def _rows(self, footprint: Footprint) -> list[tuple[object, ...]]:
        inode, turn = footprint.inode, self._turn
        return [
            (max(2, ((end - start).bit_length() + 3) // 4), start, end - start, inode, turn)
            for start, end in footprint.ranges()
        ]

    def _flush(self) -> None:
        for statement, rows in self._pending.items():
            self._base.executemany(statement, rows)
            rows.clear()

    def commit(self, version: str) -> None:
        """Keeps what was noted, as the index of a version."""
        self._flush()
        for folder in self._named_folders:
            query = "SELECT count(*) FROM names WHERE inode = ?"
            if self._base.execute(query, [folder]).fetchone()[0] > 1:
                # The loss of one of its names would take its content out of the index.
                raise sqlite3.IntegrityError("a folder has two names")
        self._base.execute("UPDATE state SET version = ?, turn = ?", (version, self._turn))
        self._base.execute("COMMIT")
