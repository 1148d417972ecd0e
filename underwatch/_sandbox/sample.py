"""What kind of file a sample is, and how it is started."""

import codecs
import re
import stat
from dataclasses import dataclass, replace
from pathlib import Path

from underwatch import _core
from underwatch._errors import InputError
from underwatch._report import content
from underwatch._report.evidence import Fact
from underwatch._sandbox import emulators, static
from underwatch._text import escaped, shown

MAX_BYTES = 1 << 30
_HEAD = 64 << 10
_LONGEST_SCRIPT = 16 << 20
_MACHINES = {
    2: "SPARC",
    3: "i386",
    4: "m68k",
    8: "MIPS",
    20: "PowerPC",
    21: "PowerPC 64",
    22: "s390",
    40: "ARM",
    42: "SuperH",
    43: "SPARC V9",
    62: "x86-64",
    183: "AArch64",
    243: "RISC-V",
    258: "LoongArch",
}
_INTERPRETERS = {".py": "python3", ".pl": "perl", ".bash": "bash"}
_PYTHON = re.compile(rb"^(import \w[\w., ]*|from [\w.]+ import .*|def \w+\(.*:)\r?$", re.MULTILINE)


@dataclass(frozen=True)
class SampleFile:
    """A file to run: its type, and what it needs to start."""

    path: Path
    kind: str
    refusal: str | None = None
    """Why no guest could run it."""
    needs: str | None = None
    """The loader or interpreter that it names."""
    launcher: tuple[str, ...] = ()
    """What runs a script that names no interpreter."""
    normalised: bytes | None = None
    """A script that was saved on Windows, as Linux can run it."""
    static: Fact | None = None
    is_emulated: bool = False


def check(path: Path) -> None:
    """Raises unless a file can be read as a sample."""
    try:
        facts = path.stat()
        if not stat.S_ISREG(facts.st_mode):
            raise InputError(f"{shown(path)} is not a regular file: give a program or a script")
        if facts.st_size > MAX_BYTES:
            raise InputError(f"{shown(path)} is too large: a sample has at most 1 GiB")
        content.head(path)
    except OSError as error:
        raise InputError(f"cannot read the sample {shown(path)}: {error.strerror}") from error


def inspect(path: Path, name: str) -> SampleFile:
    """Works out a sample's type, and how to start it."""
    head, facts = content.head(path, _HEAD), static.facts(path)
    if head.startswith(b"\x7fELF"):
        return replace(_elf(path, len(head), facts), static=facts)
    normalised = _normalised(path, head) if path.stat().st_size <= _LONGEST_SCRIPT else None
    script = _script(path, Path(name).suffix.lower(), (normalised or head)[:_HEAD])
    return replace(script, normalised=normalised, static=facts)


def _elf(path: Path, size: int, facts: Fact) -> SampleFile:
    """The guest's kernel has the last word, since samples damage the fields that it ignores."""
    machine, order = facts["machine"], facts["byte_order"]
    if size < 52:
        return SampleFile(path, "ELF file", "its ELF header is cut short")
    if machine is None:
        return SampleFile(path, "ELF file")
    name = _MACHINES.get(machine, f"machine {machine}")
    is_emulated = emulators.can_run(machine, facts["bits"], order)
    if not is_emulated and machine not in (3, 62):
        refusal = f"it is built for {name}, and the sandbox runs x86, ARM and MIPS programs"
        return SampleFile(path, f"ELF program for {name}", refusal)
    name += f" ({facts['bits']}-bit, {order}-endian)" * is_emulated
    kind = f"ELF program for {name}, {'dynamically' if facts['loader'] else 'statically'} linked"
    return SampleFile(path, kind, needs=facts["loader"], is_emulated=is_emulated)


def _normalised(path: Path, head: bytes) -> bytes | None:
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = path.read_bytes().decode("utf-16", errors="replace").encode()
    elif head.startswith(codecs.BOM_UTF8) or head.partition(b"\n")[0].endswith(b"\r"):
        data = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    else:
        return None
    return data.replace(b"\r\n", b"\n") if _core.is_text(data) else None


def _script(path: Path, suffix: str, head: bytes) -> SampleFile:
    if head.startswith(b"#!"):
        words = head[2:256].partition(b"\n")[0].split() or [b""]
        named = words[-1] if words[0].endswith(b"/env") else words[0]
        return SampleFile(
            path, f"script for {escaped(named.rpartition(b'/')[2])}", needs=escaped(words[0])
        )
    kind = _core.format_name(head)
    if kind == "empty":
        return SampleFile(path, kind, "the file is empty")
    if kind != "text":
        advice = ": unpack this kind of archive first" * kind.endswith("archive")
        return SampleFile(
            path, kind, f"it is neither a Linux program nor a script ({kind}){advice}"
        )
    guess = "python3" if _PYTHON.search(head) and suffix != ".sh" else "bash"
    interpreter = _INTERPRETERS.get(suffix, guess)
    launcher = f"/usr/bin/{interpreter}" if interpreter != "bash" else "/bin/bash"
    return SampleFile(path, f"script for {interpreter}", needs=launcher, launcher=(launcher,))
