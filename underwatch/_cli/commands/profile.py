"""`underwatch profile`"""

import lzma
import sys
from pathlib import Path

import click

from underwatch._cli import options
from underwatch._cli.output_file import save
from underwatch._errors import InputError
from underwatch._hypervisor.machine import open_guest
from underwatch._hypervisor.target import Target


@click.group()
def command() -> None:
    """Work with profiles of guest kernels."""


@command.command()
@options.target(dumps=True)
@click.option(
    "--format",
    "kind",
    type=click.Choice(["isf", "libvmi"]),
    default="isf",
    show_default=True,
    help="isf is for Volatility 3, and for --profile. libvmi is Rekall's JSON, for LibVMI's -j.",
)
@click.option(
    "-o",
    "output",
    type=options.PATH,
    required=True,
    metavar="FILE",
    help="Where to write it: a file, FILE.xz to pack an ISF, or - for standard output.",
)
def export(target: Target, kind: str, output: Path) -> None:
    """Write a kernel's symbols and types, for Volatility 3 or LibVMI.

    The kernel must have BTF. One profile serves every boot of that build. It leaves out modules,
    and has the types of only some 50 global variables, so a plugin that needs another says that the
    symbol "has no associated type". If Volatility finds the package jsonschema, its first run with
    a profile takes minutes.
    """
    packed = output.suffix == ".xz"
    if packed and kind == "libvmi":
        raise click.UsageError("LibVMI reads only plain JSON: leave .xz out of the name")
    dump = click.get_current_context().params["dump"]
    if dump and dump.exists() and output.exists() and output.samefile(dump):
        raise click.UsageError("-o names the dump itself: give the profile another name")
    profile = open_guest(target).profile(kind)
    if output == Path("-"):
        sys.stdout.buffer.write(profile)
        sys.stdout.buffer.flush()
        return
    try:
        save(output, lzma.compress(profile, preset=1) if packed else profile)
    except OSError as error:
        raise InputError(f"cannot write the profile {str(output)!r}: {error.strerror}") from error
