"""7z archives."""

import os
from typing import IO, BinaryIO, cast

import Cryptodome.Cipher._mode_cbc  # noqa: F401 (it would be imported only once confined)
import py7zr
import py7zr.io
import py7zr.py7zr

from underwatch._parser.messages import CHUNK, WRONG_PASSWORD, Send


class _Member(py7zr.io.NullIO):
    def __init__(self, send: Send) -> None:
        self._send = send

    def write(self, data: bytes | bytearray) -> int:
        for at in range(0, len(data), CHUNK):
            self._send(bytes(data[at : at + CHUNK]))
        return len(data)


class _Members(py7zr.io.WriterFactory):
    def __init__(self, send: Send) -> None:
        self._send = send

    def create(self, filename: str) -> _Member:
        self._send({"name": filename})
        return _Member(self._send)


def parse(file: IO[bytes], password: str, send: Send) -> None:
    """Sends each regular file."""
    # py7zr would ask the kernel for these, which this process may not do.
    vars(py7zr.py7zr)["get_memory_limit"] = lambda: 16 * CHUNK
    os.getcwd = lambda: "/"
    try:
        with py7zr.SevenZipFile(cast(BinaryIO, file), password=password) as archive:
            names = [it.filename for it in archive.list() if it.is_file]
            archive.extract(targets=names, factory=_Members(send))
    except MemoryError:
        raise
    # The format has no check of the password, so a wrong one shows only as noise.
    except Exception as error:
        raise ValueError(f"it is damaged ({type(error).__name__}), or {WRONG_PASSWORD}") from None
