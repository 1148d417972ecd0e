"""Folders whose names are listed all at once, since no part of them can be read by its place."""

import abc
import codecs
import functools
import itertools
import stat
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from underwatch._disk.ranges import Range
from underwatch._disk.reader.filesystem import (
    PAGE_ENTRIES,
    PARSE_ERRORS,
    FileSystem,
    Inode,
    Record,
    Unsupported,
    require,
)

_MAX_NAMES = 2_000_000
_CACHED_FOLDERS, _CACHED_NAMES = 64, 200_000

DAMAGE = b"", 0, False
Name = tuple[bytes, int, bool]
"""A name, its inode's number, and whether it is only an alias such as PROGRA~1."""


def from_utf16(name: bytes | bytearray) -> bytes:
    """A name in UTF-8, in which half a surrogate pair is encoded like any other character."""
    # By the codec's name it would have to be imported, which the confined reader cannot do.
    return codecs.utf_16_le_decode(name, "surrogatepass", True)[0].encode("utf-8", "surrogatepass")


class _Folder(NamedTuple):
    records: list[Record]
    aliases: list[Record]
    numbers: dict[bytes | str, int]
    """Filled by the first lookup: each name as bytes, and in upper case as text."""


class ListedFolders(FileSystem):
    """A file system, such as NTFS, Btrfs or FAT, whose folders are listed whole.

    Such a folder has no runs. Its footprint is everything that was read to list it.
    """

    def __init__(self) -> None:
        self._folders: dict[int, _Folder] = {}
        # A large folder is asked for once for each part of its names.
        self._compared = functools.lru_cache(1)(self._all_records)

    @abc.abstractmethod
    def _names(self, folder: Inode) -> Iterator[Name]:
        """A folder's names, with `DAMAGE` or a parse error for those that cannot be read."""

    @abc.abstractmethod
    def _note_folder(self, folder: Inode) -> None:
        """Adds to the footprint all that a folder's names depend on."""

    def _shown(self, name: bytes, number: int) -> Iterable[Record]:
        """The entries that one of those names stands for."""
        return ((name, number),)

    def _upper(self, name: str) -> str:
        return name.upper()

    def _is_mapped(self, inode: Inode) -> bool:
        if stat.S_ISDIR(inode.mode):
            self._note_folder(inode)
            return False
        return super()._is_mapped(inode)

    def _folder(self, folder: Inode) -> _Folder:
        require(stat.S_ISDIR(folder.mode), "a folder")
        if found := self._folders.get(folder.number):
            return found
        found = _Folder([], [], {})
        try:
            for name, number, is_alias in itertools.islice(self._names(folder), 2 * _MAX_NAMES):
                (found.aliases if is_alias else found.records).append((name, number))
        except PARSE_ERRORS:
            found.records.append((b"", 0))
        if max(len(found.records), len(found.aliases)) >= _MAX_NAMES:
            raise Unsupported(f"its folder has {_MAX_NAMES:,} names or more")
        # Inodes that are close in number are close on the disk.
        found.records.sort(key=lambda record: record[1])
        cached = sum(len(it.records) + len(it.aliases) for it in self._folders.values())
        if len(self._folders) == _CACHED_FOLDERS or cached > _CACHED_NAMES:
            self._folders.clear()
        self._folders[folder.number] = found
        return found

    def listing(
        self, folder: Inode, start: int, enough: int = PAGE_ENTRIES
    ) -> tuple[list[tuple[bytes, Inode]], int]:
        records, entries = self._folder(folder).records, list[tuple[bytes, Inode]]()
        for at in range(start, len(records)):
            if len(entries) >= enough:
                return entries, at
            for name, number in self._shown(*records[at]):
                entries.append(self._entry(name, number))
        return entries, 0

    def records(self, folder: Inode, ranges: Iterable[Range]) -> Iterable[Record]:
        return self._compared(folder)

    def _all_records(self, folder: Inode) -> list[Record]:
        return [it for record in self._folder(folder).records for it in self._shown(*record)]

    def lookup(self, folder: Inode, name: bytes) -> Inode | None:
        number = self._number(folder, name)
        return None if number is None else self.inode(number)

    def _number(self, folder: Inode, name: bytes) -> int | None:
        """The inode number of a name or an alias, or else of one that differs only in case."""
        records, aliases, numbers = self._folder(folder)
        if not numbers:
            for other, number in itertools.chain(aliases, reversed(records)):
                numbers[other] = numbers[self._folded(other)] = number
        if (number_found := numbers.get(name) or numbers.get(self._folded(name))) is None:
            require(b"" not in numbers, "its entry in its folder")
        return number_found

    def _folded(self, name: bytes) -> bytes | str:
        try:
            return self._upper(name.decode("utf-8", "surrogatepass"))
        except UnicodeDecodeError:
            return name
