"""What one call says, from its text, which the engine writes as strace does."""

import posixpath
import re
from dataclasses import dataclass

from underwatch._report.evidence import Fact
from underwatch._text import escaped

_BODY = r'(?:[^"\\]|\\.)*+'
_ESCAPE = re.compile(rb"\\(?:([0-7]{1,3})|x([0-9a-f]{2})|(.))")
_CONTROLS = {b"t": b"\t", b"n": b"\n", b"v": b"\v", b"f": b"\f", b"r": b"\r"}
_OPEN = re.compile(rf'\w+\((?:[\w-]+(?:<([^>]*)>(?:\(deleted\))?)?, )?"({_BODY})"(.*)')
# With `execveat` the name may be empty or missing, and the descriptor is then the program.
_EXECUTED = re.compile(rf'execve(?:at\([\w-]+(?:<([^>]*)>(?:\(deleted\))?)?, |\()(?:"({_BODY})")?')
_OPENED = re.compile(r" = \d+<(/[^>]*)>")
_RESULT = re.compile(r' = -1 (E\w+)[^"]*$')


def _unquoted(body: str) -> bytes:
    def byte(escape: re.Match[bytes]) -> bytes:
        if escape[3]:
            return _CONTROLS.get(escape[3], escape[3])
        return bytes([int(escape[1], 8) & 0xFF if escape[1] else int(escape[2], 16)])

    return _ESCAPE.sub(byte, body.encode())


def strings(text: str) -> list[bytes]:
    """Every quoted argument, in order. A descriptor's path has its quotes escaped."""
    bare = re.finditer(rf'\\.|"({_BODY})"', text)
    return [_unquoted(found[1]) for found in bare if found[1] is not None]


def error(call: Fact) -> str | None:
    """The name of the error that a call failed with."""
    found = _RESULT.search(call["text"]) if (call["ret"] or 0) < 0 else None
    return found[1] if found else None


@dataclass(frozen=True)
class Opening:
    """A file that a call opened, or tried to."""

    path: str
    """As the kernel resolved it, or else as it was asked for."""
    reads: bool
    """False for a folder, and for a file that is only looked at or is emptied."""
    writes: bool


def opening(call: Fact) -> Opening | None:
    """What a call opened, if it is an open or a creat."""
    found = _OPEN.match(call["text"]) if call["name"].startswith(("open", "creat")) else None
    if not found:
        return None
    folder, name, rest = found.groups()
    opened = _OPENED.search(rest)
    path = _unquoted(opened[1]) if opened else _asked_for(folder, name)
    flags = rest.partition(")")[0]
    is_creat = call["name"] == "creat"
    reads = not (is_creat or re.search("WRONLY|O_TRUNC|O_EXCL|O_PATH|O_DIRECTORY", flags))
    return Opening(escaped(path), reads, is_creat or bool(re.search("WRONLY|RDWR", flags)))


def named_anew(call: Fact) -> str | None:
    """The file that a call renamed or gave a hard link, or tried to."""
    found = _OPEN.match(call["text"]) if call["name"].startswith(("link", "rename")) else None
    return escaped(_asked_for(found[1], found[2])) if found else None


def _asked_for(folder: str | None, name: str) -> bytes:
    return posixpath.normpath(posixpath.join(_unquoted(folder or ""), _unquoted(name)))


def execution(call: Fact) -> tuple[str, list[str]] | None:
    """The path and the arguments of the program that a call started, if it did."""
    if not call["name"].startswith("execve") or error(call):
        return None
    found = _EXECUTED.match(call["text"])
    if not found:
        return None
    folder, name = _unquoted(found[1] or ""), _unquoted(found[2] or "")
    path = posixpath.join(folder, name) if name else folder
    return escaped(path), list(map(escaped, strings(call["text"][found.end() :])))
