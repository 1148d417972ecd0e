"""The errors that reach a user. Each message names the cause and the fix."""


class Error(Exception):
    """The base of every error that underwatch raises."""


class InputError(Error):
    """An argument or a file cannot be used. The command exits 2."""


class TooNew(InputError):
    """A file that a later release wrote. It is not damaged, so nobody should delete it."""

    def __init__(self, path: object, version: int) -> None:
        super().__init__(f"{path} has format {version}, from a newer underwatch: upgrade this one")


class GuestError(Error):
    """The guest could not be reached, or was lost. The command exits 3."""


class NotRunning(GuestError):
    """There is no such guest, or it is shut off."""


class NoKernel(GuestError):
    """No Linux was found in the guest, as is so while it boots."""


class Unwatchable(GuestError):
    """The guest is of a kind whose memory cannot be used. Without a vault the service skips it."""


class Refused(GuestError):
    """QEMU answered a command with an error."""


def cause_of(error: Exception) -> str:
    """An error as a message. One that nobody expected also gives its type."""
    return str(error) if isinstance(error, Error | OSError) else repr(error)


def exit_status(error: Exception) -> int:
    """The status with which a command exits for an error."""
    return 3 if isinstance(error, GuestError) else 2
