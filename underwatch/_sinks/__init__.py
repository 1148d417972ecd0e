"""Where the service's events go. An output that is not configured is not even imported."""

from underwatch._sinks.outputs import Outputs
from underwatch._sinks.settings import Settings, parse
from underwatch._sinks.status import GuestStatus
from underwatch._sinks.table import SettingError

__all__ = ["GuestStatus", "Outputs", "SettingError", "Settings", "parse"]
