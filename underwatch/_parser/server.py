"""The confined process. Each message is a letter, a length and bytes."""

import encodings.cp437
import encodings.latin_1
import encodings.utf_16_le  # noqa: F401
import importlib
import io
import json
import os
import struct
import sys

from underwatch._disk.reader import confinement
from underwatch._parser.messages import CHUNK


class _File(io.RawIOBase):
    """A file that needs no call but `pread`."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._size, self._at = descriptor, os.fstat(descriptor).st_size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = max(0, offset + (0, self._at, self._size)[whence])
        return self._at

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = os.pread(self._descriptor, min(len(buffer), CHUNK), min(self._at, self._size))
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)


def _send(message: dict[str, object] | bytes, kind: bytes = b"D") -> None:
    if isinstance(message, dict):
        message, kind = json.dumps(message).encode(), b"J"
    sys.stdout.buffer.write(struct.pack("<cI", kind, len(message)) + message)
    sys.stdout.buffer.flush()


def main() -> None:
    """Runs the module that the job names. Nothing can be imported once it has begun."""
    job, descriptors, options = json.load(sys.stdin)
    module = importlib.import_module(f"underwatch._parser.{job}")
    files = [io.BufferedReader(_File(it)) for it in descriptors]
    confinement.enter()
    try:
        for file in files:
            module.parse(file, options, _send)
    except MemoryError:
        _send(b"it needs too much memory", b"!")
    # On a malformed file, each library raises whatever its parsing ran into.
    except Exception as error:
        _send((str(error) or type(error).__name__).encode(errors="replace"), b"!")
    else:
        _send(b"", b".")
    os._exit(0)
