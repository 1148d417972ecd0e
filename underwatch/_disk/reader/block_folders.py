"""Folders that are made of blocks, each of which can be read without the others."""

import abc
from collections.abc import Iterable, Iterator

from underwatch._disk.ranges import END, Range, joined
from underwatch._disk.reader.filesystem import (
    PAGE_ENTRIES,
    PARSE_ERRORS,
    FileSystem,
    Inode,
    Record,
    Unsupported,
    between,
    require,
)

_LARGEST_FOLDER = 2 << 30


class BlockFolders(FileSystem):
    """A file system, such as ext4 or XFS, whose folders lie in such blocks or in their inodes."""

    _folder_block: int

    @abc.abstractmethod
    def _inline_records(self, folder: Inode, data: bytes) -> Iterator[Record]:
        """The records of a folder that lies in its inode."""

    @abc.abstractmethod
    def _block_records(self, block: bytes) -> Iterator[Record]:
        """The records in one block of a folder."""

    @abc.abstractmethod
    def _indexed(self, folder: Inode, name: bytes) -> Iterable[int] | None:
        """The offsets of the blocks that may hold a name, or None if there is no index to ask."""

    def _offsets(self, folder: Inode, start: int, end: int = END) -> Iterator[int]:
        """The offsets of a folder's blocks, from `start` on and up to `end`."""
        if folder.size > _LARGEST_FOLDER:
            raise Unsupported(f"its folder is larger than {_LARGEST_FOLDER >> 30} GiB")
        for offset, length, _ in between(self._runs(folder, start), start, min(end, folder.size)):
            first = offset + -offset % self._folder_block
            yield from range(first, offset + length, self._folder_block)

    def _block(self, folder: Inode, offset: int) -> bytes:
        return self._gather(self._runs(folder, offset), offset, self._folder_block)

    def listing(
        self, folder: Inode, start: int, enough: int = PAGE_ENTRIES
    ) -> tuple[list[tuple[bytes, Inode]], int]:
        records: list[Record] = []
        following = 0
        if (data := self._inline(folder)) is not None:
            records += self._inline_records(folder, data)
        else:
            for offset in self._offsets(folder, start):
                if len(records) >= enough:
                    following = offset
                    break
                try:
                    records += self._block_records(self._block(folder, offset))
                except PARSE_ERRORS:
                    records.append((b"", 0))
        # Inodes that are close in number are close on the disk.
        records.sort(key=lambda record: record[1])
        return [self._entry(*it) for it in records if it[0] not in (b".", b"..")], following

    def records(self, folder: Inode, ranges: Iterable[Range]) -> Iterator[Record]:
        if (data := self._inline(folder)) is not None:
            yield from self._inline_records(folder, data)
            return
        size = self._folder_block
        for start, end in joined((at - at % size, end + -end % size) for at, end in ranges):
            for offset in self._offsets(folder, start, end):
                try:
                    yield from self._block_records(self._block(folder, offset))
                except PARSE_ERRORS:
                    yield b"", 0

    def lookup(self, folder: Inode, name: bytes) -> Inode | None:
        if (data := self._inline(folder)) is not None:
            number = dict(self._inline_records(folder, data)).get(name)
            return None if number is None else self.inode(number)
        try:
            if (offsets := self._indexed(folder, name)) is not None:
                return self._search(folder, name, offsets)
        except PARSE_ERRORS:
            pass  # The name may have outlived its index.
        return self._search(folder, name, self._offsets(folder, 0))

    def _search(self, folder: Inode, name: bytes, offsets: Iterable[int]) -> Inode | None:
        """Looks for a name in some blocks. Raises if it is not found and one of them is damaged."""
        is_sound = True
        for offset in offsets:
            try:
                for other, number in self._block_records(self._block(folder, offset)):
                    if other == name:
                        return self.inode(number)
            except PARSE_ERRORS:
                is_sound = False
        require(is_sound, "its entry in its folder")
        return None
