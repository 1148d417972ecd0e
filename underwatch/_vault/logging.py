"""The notices that the vault publishes while a guest is protected."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from underwatch import _events as events
from underwatch._errors import GuestError, Refused, cause_of


class Logger:
    """Publishes notices, and failures as notices."""

    def __init__(self, publish: Callable[[events.Event], None]) -> None:
        self.publish, self._last_failure = publish, ""

    def notice(self, message: str) -> None:
        """Publishes a notice."""
        self.publish(events.notice(message))

    @contextmanager
    def catching(self, what: str) -> Iterator[list[str]]:
        """Publishes a failure of the block as a notice, so that protection goes on.

        A repeat of the last failure is not published, nor is the loss of the guest, which the
        session reports. The list that it gives has the failure afterwards, if there was one.
        """
        failure: list[str] = []
        try:
            yield failure
        except Exception as error:
            message = f"cannot {what}: {cause_of(error)}"
            failure.append(message)
            is_lost = isinstance(error, GuestError) and not isinstance(error, Refused)
            if not is_lost and message != self._last_failure:
                self._last_failure = message
                self.notice(message)
