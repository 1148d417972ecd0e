"""Real files from Debian's packages, and the programs that change them."""

import os
import re
import shutil
import subprocess
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from underwatch._lab import cache, tools
from underwatch._lab.apt import Archive

OLD_RELEASE, NEW_RELEASE = "bookworm", "trixie"
UPGRADED = """
    tzdata fonts-font-awesome adwaita-icon-theme alsa-utils bash ca-certificates coreutils
    debian-faq debian-reference-en developers-reference fonts-dejavu-core git iso-codes
    libc6 libc6-dev libcommons-lang3-java libguava-java locales manpages proj-data
    python-matplotlib-data python3-docx python3-pip-whl r-doc-pdf sound-theme-freedesktop
    sqlite3-doc systemd vim-runtime wordpress
""".split()  # noqa: SIM905
"""Packages that both releases have."""
OTHERS = """
    golang-1.19-src libpython3.11-testsuite libreoffice-common scratch sonic-pi-samples
    wordpress-theme-twentytwentythree
""".split()  # noqa: SIM905

FORMATS = """
    a afm bmp bz2 c conf crt css csv db docx elf flac gif go gz h html jar jpg js json mo mp3 odt
    oga otf ott pdf php png py rst sh svg tar tif ttf txt tzif vim wav webp whl woff woff2 xml zip
""".split()  # noqa: SIM905
HELD_OUT_FORMATS = frozenset(
    {"afm", "flac", "gif", "mo", "oga", "otf", "php", "svg", "ttf", "webp", "woff", "woff2"}
)
"""Fixed before any result was seen. The judgement has a decoder for none of them."""

SMALLEST, _LARGEST = 256, 32 << 20
_ALIASES = {"jpeg": "jpg", "ogg": "oga", "tiff": "tif"}
_SIGNATURES = {b"\x7fELF": "elf", b"TZif": "tzif"}
_LIBRARIES = ("lib/x86_64-linux-gnu", "usr/lib/x86_64-linux-gnu")


@dataclass(frozen=True)
class PackagedFile:
    """A file of a package."""

    path: Path
    name: str
    """Its path when installed."""
    format: str

    @property
    def number(self) -> int:
        """Stands for a random draw, and is the same in every run."""
        return zlib.crc32(os.fsencode(self.name))


def _walk(package: Path) -> Iterator[PackagedFile]:
    root = package / "files"
    for path in sorted(root.rglob("*")):
        if not path.is_symlink() and path.is_file() and 0 < path.stat().st_size <= _LARGEST:
            with path.open("rb") as file:
                suffix = _SIGNATURES.get(file.read(4), path.suffix[1:].lower())
            yield PackagedFile(path, f"/{path.relative_to(root)}", _ALIASES.get(suffix, suffix))


def _files(release: str, packages: Sequence[str]) -> Iterator[PackagedFile]:
    for package in Archive(release).unpack(packages, dependencies=False):
        yield from _walk(package)


def originals(packages: Sequence[str], each: int) -> list[PackagedFile]:
    """Up to `each` files of each format."""
    by_format = defaultdict(list)
    for file in sorted(_files(OLD_RELEASE, packages), key=lambda it: it.number):
        if file.format in FORMATS and file.path.stat().st_size >= SMALLEST:
            by_format[file.format].append(file)
    return [file for files in by_format.values() for file in files[:each]]


def upgrades(packages: Sequence[str]) -> Iterator[tuple[PackagedFile, PackagedFile]]:
    """Every file that differs between the two releases, of any format and size."""

    def place(file: PackagedFile) -> tuple[str, str]:
        folder, _, name = file.name.removeprefix("/usr").rpartition("/")
        return re.sub(r"vim\d+", "vim", folder), name

    newer = {place(it): it for it in _files(NEW_RELEASE, packages)}
    for old in _files(OLD_RELEASE, packages):
        if (new := newer.get(place(old))) and old.path.read_bytes() != new.path.read_bytes():
            yield old, new


class Programs:
    """Debian's programs, unpacked into the cache and run with their own libraries."""

    def __init__(self, packages: Sequence[str], scratch: Path) -> None:
        def build(root: Path) -> None:
            for package in Archive(OLD_RELEASE).unpack(packages):
                tools.run("cp", "--archive", "--link", "--force", f"{package}/files/.", root)

        self._root = cache.entry("content-programs", cache.key(*sorted(packages)), build)
        self._scratch = scratch / "run"

    def run(self, command: str, data: bytes, suffix: str) -> bytes | None:
        """What a command makes of the file IN: the file OUT, its output, or else IN itself.

        None if the program refuses the file.
        """
        shutil.rmtree(self._scratch, ignore_errors=True)
        self._scratch.mkdir(mode=0o700)
        source = self._scratch / f"in.{suffix}"
        source.write_bytes(data)
        program, *arguments = command.replace("IN", source.name).replace("OUT", "out").split()
        done = subprocess.run(
            [
                self._root / _LIBRARIES[0] / "ld-linux-x86-64.so.2",
                "--library-path",
                ":".join(str(self._root / it) for it in _LIBRARIES),
                self._root / program,
                *arguments,
            ],
            cwd=self._scratch,
            env={"HOME": str(self._scratch), "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        )
        if done.returncode:
            return None
        made = next(self._scratch.glob("out*"), None)
        return made.read_bytes() if made else done.stdout or source.read_bytes()
