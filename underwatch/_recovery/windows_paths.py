"""Turns a path as a user of Windows types it into the one that the file has in a point's tree."""

import posixpath
import re

from underwatch._detectors import windows
from underwatch._disk.reader.client import Unreadable
from underwatch._disk.tree import FileTree
from underwatch._text import escaped

# Explorer's "Copy as path" adds quotes, and programs that take long paths add the prefix.
_TYPED = re.compile(
    rb'"?(?:\\\\[?.]\\)?(?:(?P<drive>[a-z]):(?=[\\/]|"?$))?(?P<rest>.*?)(?:::\$DATA|:\$DATA)?"?',
    re.IGNORECASE | re.DOTALL,
)


def is_one(typed: bytes) -> bool:
    """Whether a path has a drive letter or a backslash."""
    return b"\\" in typed or bool(_parts(typed)[0])


def candidates(tree: FileTree, typed: bytes) -> list[bytes]:
    """The path on each volume that it may mean.

    Only the registry knows a volume's letter. So C: is the volume that holds Windows, if one does,
    and another letter may be any of the rest.
    """
    drive, rest = _parts(typed)
    if not drive and typed.startswith(b"/"):
        return [rest]
    volumes = enumerate(tree.reader.volumes())
    tops = [_top(tree, at) for at, it in volumes if it.ignores_case and it.is_understood()]
    if systems := [it for it in tops if drive and windows.is_installed(tree, it)]:
        tops = systems if drive == b"C" else [it for it in tops if it not in systems]
    # Windows drops each `..` before it looks anything up, and none leaves the volume.
    return [top.rstrip(b"/") + posixpath.normpath(b"/" + rest.lstrip(b"/")) for top in tops]


def ambiguous(paths: list[bytes]) -> Unreadable:
    """The error for a path that several volumes have."""
    return Unreadable(f"several volumes have it: give {' or '.join(map(escaped, paths[:8]))}")


def _parts(typed: bytes) -> tuple[bytes, bytes]:
    match = _TYPED.fullmatch(typed)
    assert match
    return (match["drive"] or b"").upper(), match["rest"].replace(b"\\", b"/")


def _top(tree: FileTree, volume: int) -> bytes:
    return tree.mounted_paths(volume)(b"") or tree.folder_of(volume)
