"""The confined process. Each request is a line of JSON, and each answer a length and bytes.

Each comparison starts two, so they import little: `dataclasses` alone would add 1.4 MB to each.
"""

import itertools
import json
import os
import socket
import struct
import sys
import zlib
from array import array
from collections.abc import Sequence
from typing import Any

from underwatch._disk.nbd import NbdClient
from underwatch._disk.qcow2.reader import Qcow2File
from underwatch._disk.ranges import END
from underwatch._disk.reader import blocks, confinement, volumes
from underwatch._disk.reader.filesystem import ANYWHERE, FileSystem, Unsupported
from underwatch._disk.stack import Stack

_DONE, _DAMAGED, _UNSUPPORTED = range(3)
_ENOUGH_NUMBERS = 1 << 16
_PAGE_SPANS, _MAX_PLACEMENTS = 100_000, 600_000
_NO_STATUS = (0,) * 11


def _footprints(files: FileSystem, numbers: list[int]) -> bytes:
    """Packs the footprints of the first few inodes as 64-bit numbers.

    Each has its counts of reads, runs and encoded parts, then its status, and then the three lists.
    """
    words: list[int] = []
    for number in numbers:
        inode, reads, runs, encoded = files.footprint(number)
        words += len(reads), -1 if runs is None else len(runs), len(encoded)
        words += inode.status() if inode else _NO_STATUS
        for part in (*reads, *(runs or ()), *encoded):
            words += part
        if len(words) > _ENOUGH_NUMBERS:
            break
    try:
        return array("q", words).tobytes()
    except OverflowError:
        return array("q", (max(-(2**63), min(it, 2**63 - 1)) for it in words)).tobytes()


def _placements(files: FileSystem) -> bytes:
    """Packs the placements in order, each once. If they are too many, it gives `ANYWHERE`."""
    found = list(itertools.islice(files.placements(), _MAX_PLACEMENTS + 1))
    if len(found) > _MAX_PLACEMENTS:
        found = [ANYWHERE]
    words = itertools.chain.from_iterable(sorted(set(found)))
    return array("q", (it if it < END else END for it in words)).tobytes()


def _about_volume(files: FileSystem, verb: str, *arguments: Any) -> object:
    match verb:
        case "footprints":
            return _footprints(files, *arguments)
        case "raw":
            return b"".join(files.raw(*it) for it in arguments[0])
        case "logged":
            return array("q", itertools.chain.from_iterable(files.logged())).tobytes()
        case "placements":
            return _placements(files)
        case "geometry":
            return files.geometry()
        case _:
            return _about_inode(files, verb, *arguments)


def _about_inode(files: FileSystem, verb: str, number: int, *arguments: Any) -> object:
    """Answers a request about one inode. Names are bytes, which JSON carries as Latin-1."""
    inode = files.inode(number or files.root)
    match verb:
        case "read":
            return files.read(inode, *arguments)
        case "list":
            entries, following = files.listing(inode, *arguments)
            return [(name.decode("latin-1"), *it.status()) for name, it in entries], following
        case "records":
            ranges, part, parts = arguments
            return [
                (name.decode("latin-1"), number)
                for name, number in files.records(inode, ranges)
                if not name or parts == 1 or zlib.crc32(name) % parts == part
            ]
        case "lookup":
            found = files.lookup(inode, arguments[0].encode("latin-1"))
            return found and found.status()
        case "extents":
            return files.extents(inode)
        case "attributes":
            return {name.hex(): value.hex() for name, value in files.attributes(inode).items()}
        case _:
            return inode.status()


def _answer(
    found: Sequence[volumes.Volume], faults: list[str], verb: str, index: int = 0, *arguments: Any
) -> bytes:
    answer: object
    if verb == "volumes":
        answer = [
            (
                *(it.disk, it.name, it.kind, it.uuid.hex(), it.blocks.size, it.start),
                *((it.files.is_unreplayed, it.files.ignores_case) if it.files else (False, False)),
            )
            for it in found
        ]
    elif verb == "spans":
        spans, end = found[index].blocks.spans, arguments[0] + _PAGE_SPANS
        answer = spans[arguments[0] : end], end if end < len(spans) else 0
    elif verb == "faults":
        answer = faults
    elif files := found[index].files:
        answer = _about_volume(files, verb, *arguments)
    else:
        raise Unsupported(f"its volume holds {found[index].kind}")
    return answer if isinstance(answer, bytes) else json.dumps(answer).encode()


def _stack(files: list[tuple[int, str | None]], export: tuple[int, int] | None) -> Stack:
    bottom = NbdClient(socket.socket(fileno=export[0]), export[1]) if export else None
    return Stack([Qcow2File(*file) for file in files], bottom)


def main() -> None:
    """Confines this process, and answers requests until the client leaves."""
    control, disks = json.loads(sys.argv[1])
    connection = socket.socket(fileno=control)
    stacks = {name: _stack(*source) for name, *source in disks}
    requests = connection.makefile("rb")
    confinement.enter()
    faults = set[str]()
    found = volumes.find({name: blocks.of_stack(it, name, faults) for name, it in stacks.items()})
    faults_at_start = sorted(faults)
    for line in requests:
        try:
            status, data = _DONE, _answer(found, faults_at_start, *json.loads(line))
        except Unsupported as error:
            status, data = _UNSUPPORTED, str(error).encode()
        except Exception as error:  # A damaged file system can make a parser raise anything.
            status, data = _DAMAGED, str(error).encode()
        header = struct.pack("II", status, len(data))
        # A short answer wakes the client once, and a long one is not copied.
        for part in [header + data] if len(data) < 65536 else [header, data]:
            connection.sendall(part)
    os._exit(0)
