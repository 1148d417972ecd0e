"""The errors that reach a user. Each message names the cause and the fix."""


class Error(Exception):
    """The base of every error that underwatch raises."""


class InputError(Error):
    """An argument or a file cannot be used. The command exits 2."""


class GuestError(Error):
    """The guest could not be reached, or was lost. The command exits 3."""


class NotRunning(GuestError):
    """There is no such guest, or it is shut off."""
