"""A file on its way out of a vault, whether an incident or a restore point held it."""

import enum
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from underwatch._errors import InputError

Piece = tuple[int, bytes | bytearray]
"""An offset in a file, and the bytes there."""


@dataclass(frozen=True, slots=True, kw_only=True)
class File:
    """A file, folder, link or node, with all that is given back of it."""

    path: bytes
    mode: int
    uid: int
    gid: int
    mtime: int
    atime: int
    size: int = 0
    data: Callable[[], Iterable[Piece]] = tuple
    """Reads the content or the link's target, in order. What it leaves out is a hole."""
    device: int = 0
    attributes: Mapping[bytes, bytes] = field(default_factory=dict)
    """The extended attributes as `getxattr` gives them, ACLs included."""
    links: int = 1
    identity: bytes = b""
    """The same for all the names of one file, and empty if it has only one."""
    is_asked_for: bool = True
    """False for a symbolic link, and its folders, that only lay on the way to what was."""
    doubt: str = ""
    """Why a file that comes straight from a restore point should be checked."""


class Lost(NamedTuple):
    """A path that cannot be given back, and why."""

    path: bytes
    reason: str


class Unwritable(InputError):
    """One file cannot be written. The others may still be."""


class Omission(enum.Enum):
    """Something that a file had in the guest and lacks where it was written."""

    DEVICE = enum.auto()
    PRIVILEGE = enum.auto()
    OWNER = enum.auto()
    ACL = enum.auto()
    ATTRIBUTE = enum.auto()
    HARD_LINK = enum.auto()
    OTHER_NAMES = enum.auto()
    LONG_PATH = enum.auto()


def names(path: bytes) -> list[bytes]:
    """The parts of a path. Sorting by them puts each folder just before all that is in it."""
    return [name for name in path.split(b"/") if name]


def is_within(path: bytes, folder: bytes) -> bool:
    """Whether a path is this folder or lies below it."""
    return (path + b"/").startswith(folder.rstrip(b"/") + b"/")


def parents(path: bytes) -> Iterator[bytes]:
    """The folders above a path, from the top down and without the root."""
    end = 0
    while (end := path.find(b"/", end + 1)) > 0:
        yield path[:end]
