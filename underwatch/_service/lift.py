"""Takes restore points out of QEMU for a while, for what they would hinder, such as `loadvm`."""

import threading
import time
from collections.abc import Callable

from underwatch._errors import Error
from underwatch._recovery.guest_vault import GuestVault

_RETRY_SECONDS = 5


class Leases:
    """Who wants a guest's points out, and until when. It outlasts the guest's QEMU."""

    def __init__(self) -> None:
        self._deadlines: dict[str, float] = {}
        self._lock = threading.Lock()

    def set(self, holder: str, seconds: float) -> None:
        """Makes a holder's lease end that long from now."""
        with self._lock:
            now = time.monotonic()
            running = {name: until for name, until in self._deadlines.items() if until > now}
            self._deadlines = running | {holder: now + seconds}

    def left(self) -> float:
        """The seconds until the last lease ends."""
        return max(0, max(self._deadlines.values(), default=0) - time.monotonic())


class Lift:
    """Keeps a guest's points out while any lease runs.

    They come back by themselves, so that nobody can forget them.
    """

    def __init__(self, leases: Leases, vault: GuestVault, notice: Callable[[str], None]) -> None:
        self._leases, self._vault, self._notice = leases, vault, notice
        self._lock = threading.RLock()
        self._timer: threading.Timer | None = None
        self.is_lifted = self._is_closed = False

    def hold(self, holder: str, seconds: float) -> None:
        """Takes, renews or, with 0 seconds, ends a lease."""
        with self._lock:
            try:
                if seconds > 0:
                    self.lift_now()
                # Only now, since copying the originals may have taken longer than the lease.
                self._leases.set(holder, seconds)
            finally:
                self.review()

    def lift_now(self) -> None:
        """Takes the points out, unless they are out already."""
        with self._lock:
            if not (self.is_lifted or self._is_closed):
                self.is_lifted = True
                self._vault.lift()
                self._notice("restore points are lifted")

    def review(self) -> None:
        """Puts the points back if it is time, and otherwise looks again later."""
        with self._lock:
            if self._timer:
                self._timer.cancel()
            if (
                self.is_lifted
                and not self._is_closed
                and (wait := self._leases.left() or self._put_back())
            ):
                self._timer = threading.Timer(wait, self.review)
                self._timer.daemon = True
                self._timer.start()

    def _put_back(self) -> float:
        """Returns how long to wait before the next try, or 0."""
        try:
            self._vault.lower()
        except (Error, OSError):
            return _RETRY_SECONDS
        self.is_lifted = False
        self._notice("restore points are on again")
        return 0

    def close(self) -> None:
        """Stops looking. The points stay as they are."""
        with self._lock:
            self._is_closed = True
            self.review()
