"""The command `underwatch lift`."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import click

from underwatch._cli import options, vaults
from underwatch._cli.console import warn
from underwatch._errors import Error, InputError
from underwatch._recovery import access
from underwatch._service import status

_LEASE_SECONDS = 60
_MOST_MINUTES = 7 * 24 * 60


@click.command()
@click.argument("guest")
@click.argument("line", nargs=-1, metavar="[-- COMMAND...]")
@click.option(
    "--minutes",
    type=options.Number(0, _MOST_MINUTES),
    metavar="N",
    help="For how long, if there is no command. 0 ends a lift.  [default: 60]",
)
@click.option(
    "--vault",
    type=options.PATH,
    metavar="DIR",
    help="If no `protect` runs, remove what the last one left in QEMU for this vault.",
)
def command(guest: str, line: tuple[str, ...], minutes: float | None, vault: Path | None) -> None:
    """Take a guest's restore points out of QEMU for a while, as its `loadvm` needs.

    With a COMMAND, they are out for as long as it runs, and its status is ours. Detection goes on,
    and the points in the vault stay. Snapshots, backups and migrations need no lift.
    """
    if minutes is not None and line:
        raise click.UsageError("give either a command, or a number of --minutes")
    if line:
        sys.exit(_around(guest, line, vault))
    minutes = 60 if minutes is None else minutes
    if not _lift(guest, "minutes", minutes * 60, vault):
        raise InputError(_unknown(guest))
    click.echo(
        f"restore points are out for {minutes:g} minutes"
        if minutes
        else "restore points are back, or will be once QEMU's jobs and other lifts have ended"
    )


def _lift(guest: str, holder: str, seconds: float, vault: Path | None) -> bool:
    if status.lift(guest, holder, seconds):
        return True
    if vault:
        access.lift(vaults.folders(vault, guest, several=False)[0], warn)
    return bool(vault)


def _unknown(guest: str) -> str:
    return f"no `protect` of this user has a guest {guest!r}: `underwatch status` lists them"


def _start(line: tuple[str, ...]) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(line)
    except OSError as error:
        raise InputError(
            f"cannot run {line[0]!r}: {error.strerror}; after --, give a program and then its "
            "arguments as separate words"
        ) from error


def _around(guest: str, line: tuple[str, ...], vault: Path | None) -> int:
    """The lift is a lease, so it also ends if we are killed. Without a service the command runs."""
    holder = str(os.getpid())

    def renew(seconds: float) -> None:
        try:
            status.lift(guest, holder, seconds)
        except (Error, OSError) as error:
            warn(str(error))

    if not _lift(guest, holder, _LEASE_SECONDS, vault):
        warn(f"{_unknown(guest)}; running the command anyway")
    try:
        child = _start(line)
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda *_: child.terminate())
        while True:
            with suppress(subprocess.TimeoutExpired):
                code = child.wait(_LEASE_SECONDS / 3)
                return code if code >= 0 else 128 - code
            renew(_LEASE_SECONDS)
    finally:
        renew(0)
