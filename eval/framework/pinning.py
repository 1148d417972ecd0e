"""Keeping a guest's threads and underwatch's on host cores of their own."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Self

from underwatch._errors import InputError
from underwatch._lab import LabGuest


@dataclass(frozen=True)
class Pinning:
    """The host cores of --pin."""

    guest: tuple[int, ...]
    monitor: tuple[int, ...]

    @classmethod
    def parse(cls, text: str) -> Self:
        """Two lists as taskset writes them, such as `0-1:2,3`."""
        lists = "".join(text.split()).split(":")
        if len(lists) != 2:
            raise InputError("--pin takes the guest's cores, a colon and underwatch's, such as 0:1")
        return cls(_cores(lists[0]), _cores(lists[1]))

    def __str__(self) -> str:
        return ":".join(",".join(map(str, cores)) for cores in (self.guest, self.monitor))

    def pin_this_process(self) -> None:
        """Pins this process, and so every `underwatch` that it starts."""
        os.sched_setaffinity(0, self.monitor)

    def pin_guest(self, guest: LabGuest) -> None:
        """Each vCPU gets one core, and QEMU's other threads may use all of the guest's."""
        for thread in Path(f"/proc/{guest.pid}/task").iterdir():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), self.guest)
        for vcpu, core in zip(guest.operator("query-cpus-fast"), cycle(self.guest)):
            os.sched_setaffinity(vcpu["thread-id"], [core])


def _cores(text: str) -> tuple[int, ...]:
    cores: set[int] = set()
    for part in text.split(","):
        found = re.fullmatch(r"([0-9]{1,4})(?:-([0-9]{1,4}))?", part)
        if not found or not (span := range(int(found[1]), int(found[2] or found[1]) + 1)):
            raise InputError(f"--pin: {part!r} is no core or range of cores, such as 2 or 0-3")
        cores.update(span)
    allowed = os.sched_getaffinity(0)
    if lacking := cores - allowed:
        usable = ",".join(map(str, sorted(allowed)))
        raise InputError(f"--pin: core {min(lacking)} cannot be used here: choose from {usable}")
    return tuple(sorted(cores))
