"""The options that add files and packages to a guest of our own."""

from collections.abc import Callable
from pathlib import Path

import click


def parse_files(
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


def parse_packages(_context: click.Context, _option: object, values: tuple[str, ...]) -> list[str]:
    return [name for value in values for name in value.replace(",", " ").split()]


def options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options for what a guest gets, and passes them on as `packages` and `files`."""
    packages = click.option(
        "--package",
        "packages",
        multiple=True,
        callback=parse_packages,
        metavar="NAME",
        help="Add a Debian package. Repeat it, or separate names with commas.",
    )
    files = click.option(
        "--file",
        "files",
        multiple=True,
        callback=parse_files,
        metavar="HOST[:GUEST]",
        help="Copy a file or folder in, by default to /home/user.",
    )
    return packages(files(command))
