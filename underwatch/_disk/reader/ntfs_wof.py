"""Files that the Windows Overlay Filter (WOF) keeps in Xpress or LZX, which libfsntfs decodes."""

import functools
import os
from typing import Any

import pyfsntfs

from underwatch._disk.reader.blocks import Blocks


class _VolumeFile:
    """A volume as the file object that the library reads."""

    def __init__(self, blocks: Blocks) -> None:
        self._blocks, self._offset = blocks, 0

    def get_size(self) -> int:
        return self._blocks.size

    def tell(self) -> int:
        return self._offset

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._offset = offset + (0, self._offset, self._blocks.size)[whence]
        return self._offset

    def read(self, length: int) -> bytes:
        data = self._blocks.at(self._offset, length)
        self._offset += len(data)
        return data


class WofFiles:
    """Reads the WOF files of one volume.

    The library opens the volume on first use, so a failure of it affects only these files.
    """

    def __init__(self, blocks: Blocks) -> None:
        self._blocks = blocks
        self._file = functools.lru_cache(4)(lambda record: self._volume.get_file_entry(record))

    @functools.cached_property
    def _volume(self) -> Any:
        volume = pyfsntfs.volume()
        volume.open_file_object(_VolumeFile(self._blocks))
        return volume

    def read(self, record: int, offset: int, length: int) -> bytes:
        """Part of a file."""
        try:
            data: bytes = self._file(record).read_buffer_at_offset(length, offset)
        except (OSError, MemoryError) as error:
            raise ValueError("a compressed file cannot be decoded") from error
        if len(data) != length:
            raise ValueError("a compressed file ends early")
        return data
