"""Reading a trace, and the calls in it, which the engine writes as strace does."""

import gzip
import json
import posixpath
import re
from dataclasses import dataclass
from pathlib import Path

from underwatch import _core
from underwatch._report.evidence import Fact
from underwatch._text import escaped

MAX_LISTED = 2_000_000
_MAX_LISTED_BYTES = 384 << 20
_IN_JSON = 10_000
_NOTABLE = (
    "/^execve,/^open,creat,ptrace,prctl,process_vm_writev,/init_module,reboot,kill,/chmod,"
    "memfd_create"
)
_BODY = r'(?:[^"\\]|\\.)*+'
_ESCAPE = re.compile(rb"\\(?:([0-7]{1,3})|x([0-9a-f]{2})|(.))")
_CONTROLS = {b"t": b"\t", b"n": b"\n", b"v": b"\v", b"f": b"\f", b"r": b"\r"}
_OPEN = re.compile(rf'\w+\((?:[\w-]+(?:<([^>]*)>(?:\(deleted\))?)?, )?"({_BODY})"(.*)')
_OPENED = re.compile(r" = \d+<(/[^>]*)>")
_RESULT = re.compile(r' = -1 (E\w+)[^"]*$')


@dataclass(frozen=True)
class Chunk:
    """Whole rows of the call list, as one gzip member."""

    rows: int
    packed: bytes


@dataclass(frozen=True)
class Digest:
    facts: Fact
    chunks: list[Chunk]
    first: list[Fact]


def digest(trace: Path | None, model: Path, from_exec: bool) -> Digest:
    reading = _core.Digest(trace, _core.Model(model), _NOTABLE, from_exec)
    chunks, first, rows, size = list[Chunk](), list[Fact](), 0, 0
    for text in reading:
        if rows < MAX_LISTED and size < _MAX_LISTED_BYTES:
            chunks.append(Chunk(text.count(b"\n"), gzip.compress(text, 3, mtime=0)))
            if len(first) < _IN_JSON:
                first += map(_row, text.decode().split("\n")[:-1][: _IN_JSON - len(first)])
            rows, size = rows + chunks[-1].rows, size + len(text)
    return Digest(json.loads(reading.finish()), chunks, first)


def _row(line: str) -> Fact:
    time, pid, category, origin, text = line.split("\t", 4)
    facts = {"time": float(time), "pid": int(pid), "category": category}
    return {**facts, "origin": origin or None, "text": text}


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
    found = _RESULT.search(call["text"]) if (call["ret"] or 0) < 0 else None
    return found[1] if found else None


@dataclass(frozen=True)
class Opening:
    path: str
    """As the kernel resolved it, or else as it was asked for."""
    writes: bool


def opening(call: Fact) -> Opening | None:
    found = _OPEN.match(call["text"]) if call["name"].startswith(("open", "creat")) else None
    if not found:
        return None
    folder, name, rest = found.groups()
    if opened := _OPENED.search(rest):
        path = _unquoted(opened[1])
    else:
        path = posixpath.normpath(posixpath.join(_unquoted(folder or ""), _unquoted(name)))
    flags = rest.partition(")")[0]
    return Opening(escaped(path), call["name"] == "creat" or bool(re.search("WRONLY|RDWR", flags)))
