"""When to take a restore point. Times are seconds on the monotonic clock."""

from collections import deque

# Each check asks QEMU two things, which through libvirt is the main cost of an idle guest.
_QUICK_CHECK, _BUSY_CHECK, _IDLE_CHECK = 0.25, 1.0, 10.0
# Damage takes up to 35 s to reach the disk, and its alarm is to come within 75 s.
_BUSY_INTERVAL = 30
_POINTS_A_MINUTE = 6
_ACTIVE_FOR = 2


class _RateLimit:
    def __init__(self) -> None:
        self._times = deque([float("-inf")] * _POINTS_A_MINUTE, _POINTS_A_MINUTE)

    def allows(self, now: float) -> bool:
        return now - self._times[0] > 60

    def count(self, now: float) -> None:
        self._times.append(now)


class Schedule:
    """Makes a point due at a suspicion, after a burst of writes, and twice a minute in a long one.

    Suspicions and bursts each bring six a minute at most, which bounds the number of layers.
    """

    def __init__(self, now: float) -> None:
        self._bursts, self._suspicions = _RateLimit(), _RateLimit()
        self._taken_at = self._active_at = now
        self._writes, self._suspected_at = -1, float("-inf")

    def note_activity(self, now: float) -> None:
        """Notes that the guest has changed a file, which may reach the disk in a moment."""
        self._active_at = now

    def interval(self, now: float) -> float:
        """Seconds until the next check. The end of a burst matters only if a point may follow."""
        if now - self._active_at > _ACTIVE_FOR:
            return _IDLE_CHECK
        return _QUICK_CHECK if self._bursts.allows(now) else _BUSY_CHECK

    def is_due(self, now: float, writes: int, has_changes: bool) -> bool:
        """Whether to take a point now. Ask after each `interval`: a yes counts as one taken."""
        is_quiet, self._writes = writes == self._writes, writes
        if not is_quiet:
            self.note_activity(now)
        is_overdue = now - self._taken_at > _BUSY_INTERVAL
        if is_due := has_changes and (is_overdue or (is_quiet and self._bursts.allows(now))):
            self._taken_at = now
            self._bursts.count(now)
        return is_due

    def is_due_for_suspicion(self, now: float, has_changes: bool) -> bool:
        """The same, for a process that has turned suspicious. One climbs several stages at once."""
        is_new = now - self._suspected_at > _ACTIVE_FOR
        if is_new:
            self._suspected_at = now
        if is_due := is_new and has_changes and self._suspicions.allows(now):
            self._taken_at = now
            self._suspicions.count(now)
        return is_due
