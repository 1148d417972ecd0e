"""Takes restore points out of QEMU for a while, so that an operator's own block jobs can run."""

import threading
from collections.abc import Callable, Mapping
from typing import Any

from underwatch._errors import Error
from underwatch._qmp import Qmp
from underwatch._response import Response

_RETRY_SECONDS = 5
_SETTLED = ("none", "completed", "failed", "cancelled")


class Lift:
    """They come back by themselves, so that nobody can forget them."""

    def __init__(
        self, response: Response, qmp: Qmp, tell: Callable[[Mapping[str, Any]], None]
    ) -> None:
        self._response, self._qmp, self._tell = response, qmp, tell
        self._lock = threading.RLock()
        self._timer: threading.Timer | None = None
        self.is_up = False

    def hold(self, seconds: float) -> None:
        with self._lock:
            if seconds <= 0:
                return self._lower()
            self._wait(seconds)
            if not self.is_up:
                self.is_up = True
                try:
                    self._response.lift()
                except (Error, OSError):
                    self._lower()
                    raise
                self._tell({"type": "notice", "message": "restore points are lifted"})

    def _wait(self, seconds: float) -> None:
        self.cancel()
        self._timer = threading.Timer(seconds, self._lower)
        self._timer.daemon = True
        self._timer.start()

    def _lower(self) -> None:
        with self._lock:
            if not self.is_up:
                return
            self.cancel()
            try:
                if self._is_busy():
                    return self._wait(_RETRY_SECONDS)
                self._response.lower()
            except (Error, OSError):
                return self._wait(_RETRY_SECONDS)
            self.is_up = False
            self._tell({"type": "notice", "message": "restore points are on again"})

    def _is_busy(self) -> bool:
        """`virsh backup-begin` and `blockcopy` return while their jobs still run."""
        return (
            bool(self._qmp("query-jobs"))
            or self._qmp("query-migrate").get("status", "none") not in _SETTLED
            or self._qmp("query-status")["status"] not in ("running", "paused")
        )

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()

    def close(self) -> None:
        with self._lock:
            self.cancel()
            self.is_up = False
