"""Watch unmodified Linux guests from the virtualisation host.

The names listed here are the whole public API.
"""

from underwatch._api.calls import Calls, read_trace
from underwatch._api.guest import Guest, attach
from underwatch._api.records import (
    Call,
    Hidden,
    Mapping,
    Module,
    OpenFile,
    Origin,
    Process,
    Saved,
    Socket,
    Summary,
)
from underwatch._api.sandbox import Finding, Indicator, Report, sandbox
from underwatch._errors import Error, GuestError, InputError

__all__ = [
    "Call",
    "Calls",
    "Error",
    "Finding",
    "Guest",
    "GuestError",
    "Hidden",
    "Indicator",
    "InputError",
    "Mapping",
    "Module",
    "OpenFile",
    "Origin",
    "Process",
    "Report",
    "Saved",
    "Socket",
    "Summary",
    "attach",
    "read_trace",
    "sandbox",
]
