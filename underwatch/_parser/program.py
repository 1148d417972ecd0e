"""The static facts of a program or a script. Bytes are sent as if they were Latin-1."""

import itertools
import math
import re
import struct
from collections import Counter
from collections.abc import Callable, Iterator
from typing import IO, Any

from elftools.elf.elffile import ELFFile

from underwatch._parser.messages import Send

MAX_SEARCHED = 64 << 20
MAX_STRINGS = 5000
MAX_ITEMS = 2000
_STRING = re.compile(rb"[\t -~]{6,}")
_ADDRESS = re.compile(
    rb"(?:https?|t?ftp)://[!#-&(-;=?-\[\]_a-~]{3,300}|(?<![\d.])\d{1,3}(?:\.\d{1,3}){3}(?![\d.])"
)
_LONGEST = 200
_ENTROPY_BYTES = 128 << 10
_PACKED = 7.2
_GO = b"\xff Go buildinf:"
_GO_INLINE = 2
_PT_INTERP = 3
_X86 = (3, 62)

_Facts = dict[str, object]


def parse(file: IO[bytes], _options: object, send: Send) -> None:
    """Sends each group of facts by itself, since samples damage what the kernel does not read."""
    data = file.read(MAX_SEARCHED)
    is_elf = data.startswith(b"\x7fELF")
    if is_elf:
        send(_header(data))
    send(_strings(data))
    parts: list[tuple[str, Callable[[ELFFile, bytes], _Facts]]] = [
        ("sections", _sections),
        ("imports", _imports),
        ("build id", _build_id),
        ("packer", _packer),
        ("Go build information", _go),
    ]
    unreadable = []
    for name, part in parts if is_elf else ():
        try:
            send(part(ELFFile(file), data))
        except Exception:
            unreadable.append(name)
    send({"unreadable": unreadable})


def _text(value: bytes | str) -> str:
    raw = value.encode(errors="replace") if isinstance(value, str) else value
    return raw[:_LONGEST].decode("latin-1")


def _header(data: bytes) -> _Facts:
    """Reads as the kernel does, which for x86 ignores the stated word size and byte order."""
    head = data[: 64 << 10].ljust(64)
    machine = int.from_bytes(head[18:20], "little")
    is_big = head[5] == 2 and machine not in _X86
    machine = int.from_bytes(head[18:20], "big") if is_big else machine
    is_wide = machine == 62 if machine in _X86 else head[4] == 2
    order, loader = "<>"[is_big], None
    table, size, count = struct.unpack_from(order + ("32xQ14xHH" if is_wide else "28xI10xHH"), head)
    entry = struct.Struct(order + ("I4xQ16xQ" if is_wide else "II8xI"))
    for at in range(table, min(table + size * count, len(head) - entry.size), size or 1):
        kind, offset, length = entry.unpack_from(head, at)
        if kind == _PT_INTERP and not loader:
            loader = _text(data[offset : offset + length].partition(b"\0")[0]) or "loader"
    return {
        "machine": machine,
        "bits": 64 if is_wide else 32,
        "byte_order": "big" if is_big else "little",
        "loader": loader,
    }


def _distinct(pattern: re.Pattern[bytes], data: bytes, most: int) -> list[str]:
    found: dict[str, None] = {}
    for match in pattern.finditer(data):
        found[_text(match[0])] = None
        if len(found) == most:
            break
    return list(found)


def _strings(data: bytes) -> _Facts:
    """The search for addresses is slow, so it gets only the strings that may hold one."""
    likely = (it for it in _STRING.findall(data) if b"://" in it or it.count(b".") > 2)
    return {
        "strings": _distinct(_STRING, data, MAX_STRINGS),
        "addresses": _distinct(_ADDRESS, b"\n".join(likely), MAX_ITEMS),
    }


def _entropy(data: bytes, offset: int, size: int) -> float | None:
    part = data[offset : offset + min(size, _ENTROPY_BYTES)]
    shares = [count / len(part) for count in Counter(part).values()]
    return round(abs(sum(it * math.log2(it) for it in shares)), 2) if part else None


def _few(items: Iterator[Any]) -> Iterator[Any]:
    return itertools.islice(items, MAX_ITEMS)


def _sections(elf: ELFFile, data: bytes) -> _Facts:
    sections = []
    for it in itertools.islice(elf.iter_sections(), 1, 200):
        stored = 0 if it["sh_type"] == "SHT_NOBITS" else it["sh_size"]
        access = "".join(
            flag for flag, bit in zip("rwx", (2, 1, 4), strict=True) if it["sh_flags"] & bit
        )
        entropy = _entropy(data, it["sh_offset"], stored)
        sections.append([_text(it.name), it["sh_size"], access, entropy])
    return {"sections": sections}


def _imports(elf: ELFFile, _data: bytes) -> _Facts:
    libraries, imports = list[str](), list[str]()
    for dynamic in itertools.islice(elf.iter_segments("PT_DYNAMIC"), 1):
        segment: Any = dynamic
        libraries += (_text(it.needed) for it in _few(segment.iter_tags("DT_NEEDED")))
        if any(segment.iter_tags("DT_SYMTAB")):
            # A hash table, from which a segment's symbols are counted, may leave out the imports.
            table: Any = next(elf.iter_sections("SHT_DYNSYM"), segment)
            symbols = _few(table.iter_symbols())
            imports += (_text(it.name) for it in symbols if it["st_shndx"] == "SHN_UNDEF")
    return {"libraries": libraries, "imports": sorted(set(imports) - {""})}


def _build_id(elf: ELFFile, _data: bytes) -> _Facts:
    holders: list[Any] = [*_few(elf.iter_segments("PT_NOTE")), *_few(elf.iter_sections("SHT_NOTE"))]
    notes = (note for it in holders for note in _few(it.iter_notes()))
    ids = (_text(it["n_desc"]) for it in notes if it["n_type"] == "NT_GNU_BUILD_ID")
    return {"build_id": next(ids, None)}


def _packer(elf: ELFFile, data: bytes) -> _Facts:
    """UPX marks the start and the end of a file. Samples often change that mark."""
    if b"UPX!" in data[:1024] and b"UPX!" in data[-1024:]:
        return {"packer": "UPX"}
    code = (it for it in _few(elf.iter_segments("PT_LOAD")) if it["p_flags"] & 1)
    entropies = (_entropy(data, it["p_offset"], it["p_filesz"]) or 0 for it in code)
    is_packed = not elf["e_shnum"] and max(entropies, default=0) > _PACKED
    return {"packer": "unknown" if is_packed else None}


def _go(elf: ELFFile, data: bytes) -> _Facts:
    """What `go version -m` prints. From Go 1.18 it follows the header, and before it lay apart."""
    places = (it.start() for it in re.finditer(re.escape(_GO), data))
    at = next((it for it in places if it % 16 == 0 and data[it + 14] in (4, 8)), None)
    if at is None:
        return {}
    if data[at + 15] & _GO_INLINE:
        version, end = _counted(data, at + 32)
        modules = _counted(data, end)[0]
    else:
        pair = struct.Struct("<>"[data[at + 15] & 1] + ("II" if data[at + 14] == 4 else "QQ"))
        headers = (
            pair.unpack_from(data, next(elf.address_offsets(it)))
            for it in pair.unpack_from(data, at + 16)
        )
        version, modules = (
            data[next(elf.address_offsets(start)) :][:size] if size else b""
            for start, size in headers
        )
    # Sixteen bytes on each side mark the text.
    lines = modules[16:-16].splitlines()[:MAX_ITEMS]
    return {"go_version": _text(version), "go": [_text(it.replace(b"\t", b" ")) for it in lines]}


def _counted(data: bytes, at: int) -> tuple[bytes, int]:
    """A string behind its length as a varint, and where it ends."""
    size = 0
    for number, byte in enumerate(data[at : at + 5]):
        size |= (byte & 0x7F) << 7 * number
        if byte < 0x80:
            start = at + number + 1
            return data[start : start + size], start + size
    raise ValueError("the length is too long")
