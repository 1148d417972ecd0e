"""What the vault tells whoever runs `protect`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from underwatch._errors import Error, GuestError


class Voice:
    def __init__(self, tell: Callable[[Mapping[str, Any]], None]) -> None:
        self.tell, self._last_failure = tell, ""

    def say(self, message: str) -> None:
        self.tell({"type": "notice", "message": message})

    @contextmanager
    def surviving(self, what: str) -> Iterator[None]:
        """Protection goes on whatever happens to the vault. A lost guest is the watch's to tell."""
        try:
            yield
        except Exception as error:
            cause = str(error) if isinstance(error, Error | OSError) else repr(error)
            message = f"cannot {what}: {cause}"
            if type(error) is not GuestError and message != self._last_failure:
                self._last_failure = message
                self.say(message)
