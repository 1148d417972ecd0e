"""Moves the guest's clock on from outside, which ends a sleep of any kind as if it had passed."""

import struct
import time
from contextlib import suppress

from underwatch import _core
from underwatch._errors import Error, GuestError
from underwatch._report.evidence import SandboxRun
from underwatch._sandbox.vm import SandboxVm

IDLE_BEFORE_SKIP = 1.0
"""For how many seconds a sample sleeps before the clock is moved."""
MAX_SLEEP = 7 * 24 * 3600
MAX_SKIPPED = 365 * 24 * 3600
# Up to Linux 6.12, `struct timekeeper` has the seconds since 1970 here, and then those since boot.
_SECONDS_AT = 112
_SECONDS = struct.Struct("<QQ")
_TIMEOUT = 30
_YEAR_2001, _YEAR_2286 = 10**9, 10**10


class GuestClock:
    """The kernel's count of seconds. All its clocks but the raw one derive from it."""

    def __init__(self, vm: SandboxVm, guest: _core.Guest) -> None:
        self._vm, self._guest = vm, guest
        # The kernel updates this copy at each tick, and then publishes it.
        self._timekeeper = guest.symbol("shadow_timekeeper")
        self._due = 0

    def move_to_present(self, seconds: int) -> None:
        """Makes up for a clock that started in the past, which gives the guest an uptime."""
        deadline, is_moved = time.monotonic() + _TIMEOUT, False
        while time.monotonic() < deadline:
            is_moved = is_moved or self.advance(seconds)
            # A move of nothing succeeds once the kernel has taken up the last one.
            if is_moved and self.advance(0):
                return
            time.sleep(0.005)
        raise GuestError("the guest's clock could not be set")

    def advance(self, seconds: int) -> bool:
        """False if this kernel keeps its time elsewhere, or has yet to take up the last move."""
        if self._timekeeper is None:
            return False
        with suppress(Error):
            address = self._timekeeper + _SECONDS_AT
            old = self._guest.read(None, address, _SECONDS.size)
            date, uptime = _SECONDS.unpack(old)
            if uptime < self._due or not uptime < _YEAR_2001 < date < _YEAR_2286:
                return False
            if self._vm.replace_word(address, old[:8], (date + seconds).to_bytes(8, "little")):
                self._due = uptime + seconds
                self._vm.wake()
                return True
        return False


class SleepSkipper:
    """Follows what a sample does between its calls, and moves the clock while it only sleeps.

    Nothing says when a sleep is due to end, so each step is a quarter of what has been skipped.
    """

    def __init__(self, vm: SandboxVm, clock: GuestClock, run: SandboxRun) -> None:
        self._vm, self._clock, self._run = vm, clock, run
        self._began = self._looked = time.monotonic()
        self._calls, self._idle, self._skipped = 0, 0.0, 0

    def look(self, calls: int, awaits_network: bool) -> None:
        """Takes the number of calls that have ended, several times a second."""
        run, now = self._run, time.monotonic()
        passed, self._looked = now - self._looked, now
        is_idle = self._vm.is_idle()
        run.busy = round(run.busy + passed * (not is_idle), 3)
        if calls != self._calls:
            if self._skipped:
                run.sleeps.append({"time": round(now - self._began, 3), "seconds": self._skipped})
            self._calls, self._idle, self._skipped = calls, 0, 0
        elif is_idle and not awaits_network:
            self._idle += passed
            step = max(1, self._skipped // 4)
            has_room = self._skipped < MAX_SLEEP and run.skipped < MAX_SKIPPED
            if self._idle >= IDLE_BEFORE_SKIP and has_room and self._clock.advance(step):
                self._skipped += step
                run.skipped += step
