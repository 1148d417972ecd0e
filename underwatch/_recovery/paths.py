"""Turns a path as a person types it into the one that the file has in the guest."""

import os
import re
import stat
from contextlib import suppress
from typing import NamedTuple

from underwatch._disk.reader.client import Entry, Unreadable, is_folder
from underwatch._disk.tree import MAX_PATH, PLACEHOLDER, FileTree
from underwatch._recovery import windows_paths
from underwatch._recovery.files import names

_MAX_LINKS = 40
_ESCAPE = re.compile(rb"\\(?:\\|x([0-9a-f]{2}))")


class Resolved(NamedTuple):
    """Where a path leads. The root's path is empty."""

    path: bytes
    entry: Entry | None
    links: dict[bytes, Entry]
    """The symbolic links on the way."""


def spellings(typed: str) -> list[bytes]:
    """A path as it stands, and then as if it had been copied from a listing, with escapes."""
    literal = os.fsencode(typed)
    unescaped = _ESCAPE.sub(lambda it: bytes.fromhex(it[1].decode()) if it[1] else b"\\", literal)
    return list(dict.fromkeys([literal, unescaped]))


def normal(path: bytes) -> bytes:
    """A path with one slash before each name, and no `.` or `..`."""
    return b"".join(b"/" + name for name in names(os.path.normpath(b"/" + path)))


def resolve(tree: FileTree, typed: str) -> Resolved:
    """Follows symbolic links on the way, and one at the end only before a slash, as Linux does."""
    literal, *unescaped = spellings(typed)
    if not windows_paths.is_one(literal):
        return _resolve(tree, literal)
    with suppress(Unreadable):
        for path in (literal, *unescaped):
            if (found := _resolve(tree, path)).entry:
                return found
    meant = [_resolve(tree, it) for it in windows_paths.candidates(tree, literal)]
    if len(present := [it for it in meant if it.entry]) > 1:
        raise windows_paths.ambiguous([it.path for it in present])
    if present or (meant and not literal.startswith(b"/")):
        return (present or meant)[0]
    return _resolve(tree, literal)


def target(tree: FileTree, link: Entry) -> bytes:
    """What a symbolic link points to."""
    return bytes(tree.reader.read(link, 0, MAX_PATH))


def _as_stored(tree: FileTree, folder: bytes, name: bytes, entry: Entry) -> bytes:
    """A name in the case that it has on a volume which finds it in any."""
    if entry is PLACEHOLDER or not tree.reader.volumes()[entry.volume].ignores_case:
        return name
    listing = tree.listing(folder)
    same = [it for it, other in listing.items() if other.number == entry.number]
    alike = (it for it in same if os.fsdecode(it).upper() == os.fsdecode(name).upper())
    return name if name in listing else next(alike, next(iter(same), name))


def _resolve(tree: FileTree, typed: bytes) -> Resolved:
    path, waiting, followed = b"", names(typed)[::-1], 0
    links: dict[bytes, Entry] = {}
    while waiting:
        name = waiting.pop()
        if name in (b".", b".."):
            path = path.rpartition(b"/")[0] if name == b".." else path
            continue
        entry = tree.find(inner := path + b"/" + name)
        inner = path + b"/" + _as_stored(tree, path, name, entry) if entry else inner
        if entry and stat.S_ISLNK(entry.mode) and (waiting or typed.endswith(b"/")):
            if (followed := followed + 1) > _MAX_LINKS:
                raise Unreadable("its path has a loop of symbolic links")
            links[inner], text = entry, target(tree, entry)
            waiting += names(text)[::-1]
            path = b"" if text.startswith(b"/") else path
        elif waiting and not is_folder(entry):
            return Resolved(normal(b"/".join([inner, *waiting[::-1]])), None, links)
        else:
            path = inner
    return Resolved(path, tree.find(path), links)
