"""Zip archives, with the old encryption or with AES."""

import stat
from typing import IO

import Cryptodome.Cipher._mode_ctr  # noqa: F401 (it would be imported only once confined)
import pyzipper  # type: ignore[import-untyped]

from underwatch._parser.messages import WRONG_PASSWORD, Send, send_member


def parse(file: IO[bytes], password: str, send: Send) -> None:
    """Sends each regular file."""
    with pyzipper.AESZipFile(file) as archive:
        for member in archive.infolist():
            if member.filename.endswith("/") or stat.S_ISLNK(member.external_attr >> 16):
                continue
            try:
                content = archive.open(member, pwd=password.encode(errors="surrogateescape"))
            except RuntimeError as error:
                if "password" not in str(error):
                    raise
                raise ValueError(WRONG_PASSWORD) from None
            send_member(member.filename, content, send)
