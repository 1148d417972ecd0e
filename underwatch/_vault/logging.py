"""The notices that the vault publishes while a guest is protected."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from underwatch import _events as events
from underwatch._errors import GuestError, Refused, cause_of

_REPEAT_SECONDS = 3600


class Logger:
    """Publishes notices, and failures as notices."""

    def __init__(self, publish: Callable[[events.Event], None]) -> None:
        self.publish = publish
        self._published_at: dict[str, float] = {}

    def notice(self, message: str) -> None:
        """Publishes a notice."""
        self.publish(events.notice(message))

    @contextmanager
    def catching(self, what: str) -> Iterator[list[str]]:
        """Publishes a failure of the block as a notice, so that protection goes on.

        The same failure is published once an hour at most, and the loss of the guest never, since
        the session reports that. The list that it gives has the failure afterwards, if any.
        """
        failure: list[str] = []
        try:
            yield failure
        except Exception as error:
            message = f"cannot {what}: {cause_of(error)}"
            failure.append(message)
            is_lost = isinstance(error, GuestError) and not isinstance(error, Refused)
            if not is_lost:
                self._notice_unless_recent(message)

    def _notice_unless_recent(self, message: str) -> None:
        now, earlier = time.monotonic(), list(self._published_at.items())
        self._published_at = {it: at for it, at in earlier if now - at < _REPEAT_SECONDS}
        if message not in self._published_at:
            self._published_at[message] = now
            self.notice(message)
