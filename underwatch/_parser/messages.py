"""What the parser's jobs have in common."""

from collections.abc import Callable
from typing import IO

Send = Callable[[dict[str, object] | bytes], None]
CHUNK = 1 << 20
WRONG_PASSWORD = "the password is wrong: give it with --password"


def send_member(name: str, content: IO[bytes], send: Send) -> None:
    """Sends one file of an archive. Its name is empty if the format has none."""
    send({"name": name})
    while chunk := content.read(CHUNK):
        send(chunk)
