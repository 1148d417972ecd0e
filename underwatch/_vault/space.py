"""How much more a guest's restore points may take."""

import shutil
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from underwatch._errors import InputError
from underwatch._vault import fresh, history, storage

_CACHE_SECONDS, _OTHERS_CACHE_SECONDS = 1, 10


class VaultFull(InputError):
    """A layer does not fit."""


def share(budget: int, others: Sequence[int]) -> int:
    """What one guest may have of a budget, given what each of the others has.

    Half of the budget is set aside for the guests in equal parts. Any may use the rest.
    """
    assured = budget // (2 * (len(others) + 1))
    return max(assured, budget - sum(max(used, assured) for used in others))


def _used(guest: Path) -> int:
    files = [*history.points_folder(guest).glob("*"), fresh.database(guest)]
    return storage.used(it for it in files if it.suffix != f".{history.MERGING}")


class Space:
    """A guest's part of the vault: `quota` bytes, or else its `share` of the vault's budget.

    That budget is half of what the vault's disk would have free without any points.
    """

    def __init__(self, guest: Path, quota: int | None) -> None:
        self._guest, self.quota, self._lock = guest, quota, threading.Lock()
        self._others: list[int] = []
        self._room = self._limit = 0
        self._expires = self._others_expire = 0.0

    def free(self) -> int:
        """What the vault's disk has free, less a twentieth of it, up to 1 GiB, that stays so."""
        usage = shutil.disk_usage(self._guest)
        return usage.free - min(1 << 30, usage.total // 20)

    def _measure(self) -> None:
        now, used, free = time.monotonic(), _used(self._guest), self.free()
        if not self.quota and now > self._others_expire:
            others = (it for it in self._guest.parent.glob("*/") if it != self._guest)
            self._others = [_used(it) for it in others if history.points_folder(it).is_dir()]
            self._others_expire = now + _OTHERS_CACHE_SECONDS
        allowed = self.quota or share((free + used + sum(self._others)) // 2, self._others)
        self._limit = min(allowed, used + free)
        self._room, self._expires = self._limit - used, now + _CACHE_SECONDS

    def is_short(self) -> bool:
        """Whether less than the last tenth is left."""
        with self._lock:
            self._measure()
            return self._room < self._limit // 10

    def room(self) -> int:
        """How many more bytes fit, as of a second ago at most."""
        with self._lock:
            if time.monotonic() > self._expires:
                self._measure()
            return self._room

    def take(self, count: int, is_base: bool = False) -> None:
        """Accounts for bytes that are being written. A base leaves the last tenth to increments."""
        with self._lock:
            if count + is_base * self._limit // 10 > self._room or time.monotonic() > self._expires:
                self._measure()
                if count + is_base * self._limit // 10 > self._room:
                    # The half-written layer is about to be deleted.
                    self._expires = 0
                    cause = "keep_space" if self._limit == self.quota else "the guest's share"
                    limit = f"{max(0, self._limit) >> 20} MiB"
                    raise VaultFull(f"the vault is out of space ({cause} is {limit})")
            self._room -= count
