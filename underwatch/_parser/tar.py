"""Tar archives."""

import tarfile
from typing import IO

from underwatch._parser.messages import Send, send_member


def parse(file: IO[bytes], _password: str, send: Send) -> None:
    """Sends each regular file."""
    with tarfile.open(fileobj=file, mode="r:", encoding="utf-8") as archive:
        for member in archive:
            if member.isreg() and (content := archive.extractfile(member)):
                send_member(member.name, content, send)
