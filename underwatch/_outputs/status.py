"""The status of guests and outputs, which `status`, metrics and heartbeats show."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from underwatch._vault.status import DiskStatus


class GuestState(StrEnum):
    """Whether a guest is being protected. It is lost whenever it should be watched and is not."""

    WATCHED = "watched"
    DISK_ONLY = "disk-only"
    """Its memory is not read, and its restore points alone protect it."""
    LOST = "lost"
    SKIPPED = "skipped"
    STOPPED = "stopped"


PROTECTED = (GuestState.WATCHED, GuestState.DISK_ONLY)


class PointsState(StrEnum):
    """Whether a guest's restore points are being taken."""

    ON = "on"
    OFF = "off"
    LIFTED = "lifted"
    DEGRADED = "degraded"
    """At least one disk has a problem."""


@dataclass(frozen=True)
class GuestStatus:
    """One guest's state and counters, as the service reports them."""

    name: str
    state: GuestState
    reason: str = ""
    driver: str = ""
    kernel: str = ""
    action: str = ""
    seen: int = 0
    missed: int = 0
    dropped: int = 0
    trapped: int = 0
    cpu_seconds: float = 0.0
    stages: Sequence[int] = ()
    """How many processes are at stage 0, 1 and so on."""
    vault_bytes: int | None = None
    waiting: Sequence[str] = ()
    """The incidents that have paused the guest, and await a decision."""
    points: PointsState = PointsState.OFF
    since: float = field(default_factory=time.time)
    """When `state` began."""
    mode: str = ""
    alarms: int = 0
    suspects: Sequence[Mapping[str, Any]] = ()
    """The processes above the first stage."""
    disks: Sequence[DiskStatus] = ()


@dataclass(frozen=True)
class OutputStatus:
    """One output's health, and its counts of events."""

    name: str
    working: bool
    waiting: int
    delivered: int
    dropped: int


@dataclass
class EventCounts:
    """What one guest's events add up to."""

    alarms: int = 0
    last_alarm: float = 0.0
    blind_spots: int = 0
    last_loss: float = 0.0
    """When an original last could not be kept."""
    updated: float = 0.0


@dataclass(frozen=True)
class HostStatus:
    """The status of a whole host. Its text is escaped."""

    guests: Sequence[GuestStatus]
    counts: dict[str, EventCounts]
    outputs: Sequence[OutputStatus]
    durable: bool
    """False while the spool cannot be written."""
    reloaded: bool
    """False from a reload that failed until one works."""
