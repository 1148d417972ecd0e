"""The options that several commands share."""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from underwatch._classifier import SHIPPED_MODEL
from underwatch._hypervisor.target import Target

_Command = Callable[..., None]

PATH = click.Path(path_type=Path, readable=False)

as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")


def _parse_files(
    _context: click.Context, _option: object, values: tuple[str, ...]
) -> dict[str, Path]:
    files = {}
    for value in values:
        source, colon, target = value.rpartition(":")
        if not colon or Path(value).exists():
            source, target = value, f"/home/user/{Path(value).resolve().name}"
        elif target.endswith("/"):
            target += Path(source).resolve().name
        if not source or not Path(source).expanduser().exists():
            raise click.BadParameter(f"there is no file or folder {source!r}")
        if target in files:
            raise click.BadParameter(f"two files would both become {target}")
        files[target] = Path(source).expanduser()
    return files


def _parse_packages(_context: click.Context, _option: object, values: tuple[str, ...]) -> list[str]:
    return [name for value in values for name in value.replace(",", " ").split()]


def guest_contents(command: _Command) -> _Command:
    """Adds the options for what a guest gets, and passes them on as `packages` and `files`."""
    packages = click.option(
        "--package",
        "packages",
        multiple=True,
        callback=_parse_packages,
        metavar="NAME",
        help="Add a Debian package. Repeat it, or separate names with commas.",
    )
    files = click.option(
        "--file",
        "files",
        multiple=True,
        callback=_parse_files,
        metavar="HOST[:GUEST]",
        help="Copy a file or folder in, by default to /home/user.",
    )
    return packages(files(command))


def report(command: _Command) -> _Command:
    """Adds the options of the commands that write reports."""
    for option in (
        as_json,
        click.option(
            "--model",
            type=PATH,
            default=SHIPPED_MODEL,
            show_default=False,
            metavar="FILE",
            help="A model from `underwatch train`, in place of the shipped one.",
        ),
        click.option(
            "--yara",
            "rules",
            type=PATH,
            multiple=True,
            metavar="RULES",
            help="Scan the sample, dropped files and memory with this file or folder of rules. "
            "Repeatable.",
        ),
        click.option(
            "--report",
            "folder",
            type=PATH,
            metavar="DIR",
            help="Where to write the report.  [default: NAME.report]",
        ),
    ):
        command = option(command)
    return command


class Number(click.FloatRange):
    """A range that refuses `nan`, which click takes to be within any."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        """Converts as usual, but refuses NaN."""
        if math.isnan(number := super().convert(value, param, ctx)):
            self.fail("it takes a number", param, ctx)
        return number


def target(*, dumps: bool, required: bool = True) -> Callable[[_Command], _Command]:
    """Adds the ways to name a guest, and passes the name on as `target`."""
    ways = "--qmp SOCKET or --domain NAME or --xen NAME" + " or --dump FILE" * dumps

    def decorate(command: _Command) -> _Command:
        @click.option("--qmp", type=PATH, metavar="SOCKET", help="The guest's QMP socket.")
        @click.option("--domain", metavar="NAME", help="The guest's name or UUID in libvirt.")
        @click.option("--xen", metavar="NAME", help="The guest's name or id in Xen.")
        @click.option(
            "--libvmi",
            metavar="NAME",
            help="What LibVMI reaches: a domain, a RAM file, or NAME,kvmi=SOCKET.",
        )
        @click.option(
            "--dump",
            type=PATH,
            metavar="FILE",
            hidden=not dumps,
            help="Raw RAM, an ELF dump or a LiME file.",
        )
        @click.option(
            "--profile",
            type=PATH,
            metavar="FILE",
            help="A Volatility 3 profile, for a kernel without BTF.",
        )
        @functools.wraps(command)
        def named(profile: Path | None, **rest: Any) -> None:
            names = {way: rest.pop(way) for way in ("qmp", "domain", "xen", "libvmi", "dump")}
            if any(name is not None for name in names.values()):
                command(target=Target(**names, profile=profile), **rest)
            elif required or profile:
                raise click.UsageError(f"name the guest with {ways}")
            else:
                command(target=None, **rest)

        return named

    return decorate
