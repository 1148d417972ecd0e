"""Standard output for a command that watches a guest: it may stall, fill up or close."""

import errno
import os
import select
import time

_GRACE = 2.0


class Outlet:
    """Counts the lines that could not be written, and never raises."""

    def __init__(self) -> None:
        self.lost_lines = 0
        self.failure: OSError | None = None
        self._hurried = False

    def hurry(self) -> None:
        """From now on, a reader that takes nothing for two seconds is given up."""
        self._hurried = True

    @property
    def is_closed(self) -> bool:
        return self.failure is not None and self.failure.errno in (errno.EPIPE, errno.ETIMEDOUT)

    def write(self, lines: bytes) -> bool:
        """False if any of it was lost."""
        rest = memoryview(lines)
        try:
            while rest and not self.is_closed:
                self._await_room()
                # A pipe that has room takes this much without blocking.
                rest = rest[os.write(1, rest[: select.PIPE_BUF]) :]
        except OSError as error:
            self.failure = error
        self.lost_lines += rest.tobytes().count(b"\n")
        return not rest

    def _await_room(self) -> None:
        since = time.monotonic()
        while not select.select([], [1], [], 0.1)[1]:
            if self._hurried and time.monotonic() - since > _GRACE:
                raise OSError(errno.ETIMEDOUT, "its reader has stalled")
