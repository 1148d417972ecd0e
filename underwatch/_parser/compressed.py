"""One file under gzip, bzip2, xz or zstd."""

import bz2
import gzip
import lzma
from collections.abc import Callable
from typing import IO, Any

import zstandard

from underwatch._parser.messages import Send, send_member

_BY_FIRST_BYTE: dict[bytes, Callable[..., Any]] = {
    b"\x1f": gzip.open,
    b"B": bz2.open,
    b"\xfd": lzma.open,
    b"\x5d": lzma.open,
}


def parse(file: IO[bytes], _password: str, send: Send) -> None:
    """Sends what it holds."""
    opener: Callable[..., Any] = _BY_FIRST_BYTE.get(file.read(1), zstandard.open)
    file.seek(0)
    send_member("", opener(file), send)
