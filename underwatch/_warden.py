"""The process that frees the guest if its monitor dies or stalls with traps armed."""

from underwatch import _core

_core.stand_by()
