"""Unpacks an archive, and those inside it, within limits. No member's name reaches the host."""

import os
import posixpath
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from underwatch import _core
from underwatch._parser import client
from underwatch._report import content

MAX_MEMBERS = 1000
MAX_BYTES = 1 << 30
MAX_DEPTH = 4
_LONGEST_NAME, _LONGEST_PATH = 240, 1024
_JOBS = {
    "zip archive": "zip",
    "7z archive": "seven_zip",
    "tar archive": "tar",
    **{f"{it} archive": "compressed" for it in ("gzip", "bzip2", "xz", "LZMA", "zstd")},
}
_SCRIPTS = (".sh", ".bash", ".py", ".pl")
_EXECUTABLE = (b"\x7fELF", b"#!")
_APPLE_DOUBLE = b"\0\5\x16\7"


class CannotUnpack(Exception):
    """Says in a clause why an archive was not unpacked."""


@dataclass(frozen=True)
class Member:
    """A file of an archive."""

    name: str
    """A relative path that leads only downwards."""
    file: Path

    def is_program(self) -> bool:
        """Whether it is an ELF file, or a script by its first line or its suffix."""
        is_marked = content.head(self.file, 4).startswith(_EXECUTABLE)
        return is_marked or self.name.lower().endswith(_SCRIPTS)

    def may_hide_program(self) -> bool:
        """Whether it is not run, though it is an archive or a program for Windows."""
        kind = _core.format_name(content.head(self.file))
        return not self.is_program() and (kind.endswith("archive") or kind == "Windows program")


def is_archive(path: Path) -> bool:
    """Whether a file is of a kind that can be unpacked."""
    return _job(path) is not None


def _job(path: Path) -> str | None:
    """A tar's signature lies far inside it, so a file that Linux would run can have it too."""
    head = content.head(path)
    return None if head.startswith(_EXECUTABLE) else _JOBS.get(_core.format_name(head))


def unpack(archive: Path, password: str, folder: Path) -> list[Member]:
    """The members, as numbered files in `folder`.

    An archive inside is unpacked in its turn, unless it lies beside a program, which may need it.
    The limits, that on time included, are for all of them together.
    """
    return list(_Unpacker(password, folder).members(Member(archive.name, archive), "", 1))


class _Unpacker:
    def __init__(self, password: str, folder: Path) -> None:
        self._password, self._folder = password, folder
        self._count = self._bytes = 0
        self._began = time.monotonic()

    def members(self, archive: Member, place: str, depth: int) -> Iterator[Member]:
        if depth > MAX_DEPTH:
            raise CannotUnpack(f"its archives are nested more than {MAX_DEPTH} deep")
        try:
            found = self._read(archive, place)
        except client.ParserFailed as error:
            raise CannotUnpack(str(error)) from None
        has_program = any(it.is_program() for it in found)
        for member in found:
            if has_program or not is_archive(member.file):
                yield member
            else:
                inside = member.name if len(found) > 1 else posixpath.dirname(member.name)
                yield from self.members(member, inside, depth + 1)

    def _read(self, archive: Member, place: str) -> list[Member]:
        found = list[Member]()
        job = _job(archive.file) or ""
        with closing(client.parse([archive.file], job, self._password, self._began)) as read:
            for message in read:
                if isinstance(message, dict):
                    name = str(message.get("name") or Path(archive.name).stem)
                    found.append(self._new(f"{place}/{name}"))
                elif found:
                    self._bytes += len(message)
                    if self._bytes > MAX_BYTES:
                        raise CannotUnpack(f"it holds more than {MAX_BYTES >> 20:,} MiB")
                    with found[-1].file.open("ab") as file:
                        file.write(message)
        # macOS adds these to describe the other members.
        return [it for it in found if content.head(it.file, 4) != _APPLE_DOUBLE]

    def _new(self, name: str) -> Member:
        self._count += 1
        if self._count > MAX_MEMBERS:
            raise CannotUnpack(f"it holds more than {MAX_MEMBERS:,} files")
        raw = name.encode(errors="replace").replace(b"\0", b"_")[-_LONGEST_PATH:]
        parts = [it[-_LONGEST_NAME:] for it in raw.split(b"/") if it not in (b"", b".", b"..")]
        file = self._folder / f"member-{self._count}"
        file.touch(0o600)
        return Member(os.fsdecode(b"/".join(parts)) or "sample", file)
