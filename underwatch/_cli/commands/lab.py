"""`underwatch lab`: starts a throwaway guest."""

import shlex
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from underwatch._cli import options, signals
from underwatch._lab import LabGuest, Spec, boot, progress, terminal
from underwatch._lab.recipe import KERNELS
from underwatch._lab.spec import MAX_DOCUMENTS, MAX_VCPUS, MIN_MEMORY_MIB

_DEFAULT = Spec()


@click.command(context_settings={"show_default": True, "allow_interspersed_args": False})
@click.option(
    "--kernel",
    type=click.Choice(list(KERNELS)),
    default=_DEFAULT.kernel,
    help="The version of Debian's cloud kernel.",
)
@click.option(
    "--vcpus", default=_DEFAULT.vcpus, metavar="N", help=f"Virtual CPUs, up to {MAX_VCPUS}."
)
@click.option(
    "--memory",
    "memory_mib",
    default=_DEFAULT.memory_mib,
    metavar="MIB",
    help=f"RAM, at least {MIN_MEMORY_MIB}.",
)
@click.option("--private-ram", is_flag=True, help="Do not share RAM, as most VMs do not.")
@options.guest_contents
@click.option(
    "--documents",
    default=_DEFAULT.documents,
    metavar="N",
    help=f"Documents to generate, up to {MAX_DOCUMENTS:,}. They average about 50 kB.",
)
@click.option(
    "--seed",
    default=_DEFAULT.seed,
    metavar="N",
    help="Chooses the documents' words, formats, sizes and names.",
)
@click.option(
    "--append", default="", metavar="TEXT", help="Add to the kernel's command line, such as pti=on."
)
@click.option(
    "--qmp",
    type=click.Path(path_type=Path),
    metavar="SOCKET",
    help="Where to put the QMP socket, in at most 107 bytes.  [default: a temporary path]",
)
@click.option(
    "--qemu",
    metavar="PROGRAM",
    help="Use this QEMU.  [default: $UNDERWATCH_QEMU, or qemu-system-x86_64]",
)
@click.argument("words", nargs=-1, metavar="[-- COMMAND]")
def command(words: tuple[str, ...], private_ram: bool, qmp: Path | None, **fields: Any) -> None:
    """Start a throwaway guest to protect or trace.

    Runs COMMAND in it and exits with its status. Without one, gives a shell on a terminal, and
    otherwise waits to be interrupted. The guest has no network, and nothing it writes is kept.
    """
    spec = Spec(shared_ram=not private_ram, qmp=qmp and qmp.absolute(), **fields)
    progress.show()
    signals.on_ending(signal.default_int_handler)
    with suppress(KeyboardInterrupt), boot(spec) as guest:
        _announce(guest, to_stderr=bool(words))
        if words:
            sys.exit(terminal.run(guest, words[0] if len(words) == 1 else shlex.join(words)))
        if terminal.has_terminal():
            click.echo(f"Leaving this shell, or {terminal.LEAVE_KEY_NAME}, ends the guest.")
            terminal.run(guest, "bash --login")
            return
        while True:
            guest.check()
            time.sleep(0.25)


def _announce(guest: LabGuest, to_stderr: bool) -> None:
    click.echo(
        f"Linux {guest.spec.kernel} is running, with {len(guest.documents)} documents in "
        f"/home/user/documents.\nQMP socket: {guest.qmp}\n"
        f"Protect it from another terminal:\n"
        f"  underwatch protect --qmp {shlex.quote(str(guest.qmp))}",
        err=to_stderr,
    )
