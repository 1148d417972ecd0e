"""When to take a restore point, and which to give up."""

from collections import deque
from collections.abc import Sequence

from underwatch._vault.filters import Drive
from underwatch._vault.schema import Link

_QUICK_TICK, _BUSY_TICK, _IDLE_TICK = 0.25, 1.0, 5.0
SECOND = 10**9
DAY = 86_400 * SECOND
MAX_DAYS = 20
MAX_LINKS = 96
_BUSY_INTERVAL = 60 * SECOND
_QUIET_ROLLS_A_MINUTE = 6
_NEWEST_KEPT = 8
_STIR = 2 * SECOND


class Pace:
    """A point is due when a burst of writes has ended, and once a minute while one goes on."""

    def __init__(self, now: int) -> None:
        self._rolls = deque([now], _QUIET_ROLLS_A_MINUTE)
        self._writes, self._stirred = -1, now

    def stir(self, now: int) -> None:
        """The guest has changed a file, which may reach the disk in a moment."""
        self._stirred = now

    def tick(self, now: int) -> float:
        """Seconds until the next question. The end of a burst matters only if a point is spare."""
        if now - self._stirred > _STIR:
            return _IDLE_TICK
        return _QUICK_TICK if self._has_spare(now) else _BUSY_TICK

    def _has_spare(self, now: int) -> bool:
        return len(self._rolls) < _QUIET_ROLLS_A_MINUTE or now - self._rolls[0] > 60 * SECOND

    def is_due(self, now: int, drives: Sequence[Drive], unsaved: Sequence[Drive]) -> bool:
        """Ask after each `tick`. Counts a yes as a point taken."""
        writes = sum(drive.writes for drive in drives)
        quiet, self._writes = writes == self._writes, writes
        if not quiet:
            self.stir(now)
        is_overdue = now - self._rolls[-1] > _BUSY_INTERVAL
        due = bool(unsaved) and ((quiet and self._has_spare(now)) or is_overdue)
        if due:
            self._rolls.append(now)
        return due


def is_too_old(links: Sequence[Link], now: int, age: int) -> bool:
    """The oldest point shows the disk as it was until a moment before the next one."""
    return len(links) > 1 and now - links[1].time > age


def spare(links: Sequence[Link], now: int) -> int | None:
    """A point that can go without leaving a gap of more than a quarter of its age."""
    inner = range(1, len(links) - _NEWEST_KEPT)

    def gap(at: int) -> float:
        return (links[at + 1].time - links[at - 1].time) / max(1, now - links[at + 1].time)

    best = min(inner, key=lambda at: (links[at].pinned_until > now, gap(at)), default=None)
    if best is None or len(links) > MAX_LINKS:
        return best
    return best if links[best].pinned_until <= now and gap(best) <= 0.25 else None
