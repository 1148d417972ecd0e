"""Where the service's events go. An output that is not configured is not even imported."""

from underwatch._outputs.outputs import Outputs
from underwatch._outputs.status import PROTECTED, GuestState, GuestStatus, PointsState
from underwatch._vault.status import DiskStatus

__all__ = ["PROTECTED", "DiskStatus", "GuestState", "GuestStatus", "Outputs", "PointsState"]
