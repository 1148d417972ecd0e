"""The disk from which the starter (guest-profiles/lab/starter.c) takes its steps."""

import io
import os
import shutil
import stat
import struct
import tarfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path
from typing import IO

from underwatch._errors import InputError
from underwatch._lab import program, recipe

MAX_BYTES = 3 << 30
_STEP = struct.Struct("<IIIIQ")


class _StepKind(IntEnum):
    END = 0
    USER = 1
    FOLDER = 2
    FILE = 3
    LINK = 4
    REMOVE = 5
    NETWORK = 6
    APPEND = 7
    MOUNT = 8
    ARGUMENT = 9


def starter() -> Path:
    """Compiles the starter, which sets the guest up and then becomes the sample."""
    return program(recipe.FOLDER / "starter.c", ["-s"])


class SetupDisk:
    """Writes the starter's steps."""

    def __init__(self, disk: IO[bytes]) -> None:
        self._disk = disk

    def step(
        self, kind: _StepKind, name: str, mode: int = 0, size: int = 0, modified: float = 0
    ) -> None:
        """Writes a step's header. Its `size` bytes of data must follow."""
        if self._disk.tell() + size > MAX_BYTES:
            raise InputError(f"the files for the guest exceed {MAX_BYTES >> 30} GiB: give fewer")
        raw, when = os.fsencode(name), int(modified or time.time()) & 0xFFFFFFFF
        self._disk.write(_STEP.pack(kind, mode, len(raw), when, size) + raw)

    def _file(self, name: str, data: IO[bytes], size: int, mode: int, modified: float = 0) -> None:
        self.step(_StepKind.FILE, name, mode, size, modified)
        end = self._disk.tell() + size
        shutil.copyfileobj(data, self._disk)
        if self._disk.tell() != end:
            raise InputError(
                f"the file for {name!r} changed its size while it was copied: try again"
            )

    def _with_data(self, kind: _StepKind, name: str, data: bytes) -> None:
        self.step(kind, name, size=len(data))
        self._disk.write(data)

    def append(self, name: str, data: bytes) -> None:
        """Adds to the end of a file, if the guest has it."""
        self._with_data(_StepKind.APPEND, name, data)

    def link(self, name: str, target: str) -> None:
        """Makes a symbolic link."""
        self._with_data(_StepKind.LINK, name, os.fsencode(target))

    def mount(self, point: str, kind: str) -> None:
        """Mounts a file system that needs no device."""
        self._with_data(_StepKind.MOUNT, point, kind.encode())

    def folder(self, name: str, mode: int) -> None:
        """Makes a folder, unless it is there."""
        self.step(_StepKind.FOLDER, name, mode)

    def write(self, name: str, data: bytes, mode: int = 0o644, modified: float = 0) -> None:
        """Makes a file with this content."""
        self._file(name, io.BytesIO(data), len(data), mode, modified)

    def copy(self, name: str, source: Path, mode: int | None = None) -> None:
        """Copies a file or folder in. A link in a folder stays a link, and brings nothing along."""
        try:
            facts = source.stat()
            if stat.S_ISREG(facts.st_mode):
                with source.open("rb") as data:
                    self._file(name, data, facts.st_size, mode or facts.st_mode & 0o777 | 0o444)
                return
            if not stat.S_ISDIR(facts.st_mode):
                raise InputError(
                    f"cannot put {str(source)!r} in the guest: it is no file or folder"
                )
            self.folder(name, 0o755)
            for child in sorted(source.iterdir()):
                if child.is_symlink():
                    self.link(f"{name}/{child.name}", str(child.readlink()))
                else:
                    self.copy(f"{name}/{child.name}", child)
        except OSError as error:
            raise InputError(
                f"cannot put {str(source)!r} in the guest: {error.strerror}"
            ) from error

    def unpack(self, archive: Path) -> None:
        """Copies in the folders and files of a tar."""
        with tarfile.open(archive) as members:
            for it in members:
                if it.isdir():
                    self.folder(f"/{it.name}", it.mode)
                elif data := members.extractfile(it):
                    self._file(f"/{it.name}", data, it.size, it.mode, it.mtime)

    def remove(self, name: str) -> None:
        """Removes a file of the guest's."""
        self.step(_StepKind.REMOVE, name)

    def join_network(self, address: str, gateway: str) -> None:
        """Gives the guest its address and its gateway."""
        self.step(_StepKind.NETWORK, f"{address} {gateway}")


@contextmanager
def create(path: Path, user: str, command: Sequence[str]) -> Iterator[SetupDisk]:
    """Writes a setup disk: the user, the block's steps, and then the command."""
    with path.open("wb") as disk:
        steps = SetupDisk(disk)
        steps.step(_StepKind.USER, user)
        steps.folder(recipe.HOME, 0o755)
        yield steps
        for word in command:
            steps.step(_StepKind.ARGUMENT, word)
        steps.step(_StepKind.END, "")
        disk.write(bytes(-disk.tell() % 4096))
