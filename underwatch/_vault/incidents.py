"""One incident's folder: an index, the exhibits, and one file that holds every original."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from underwatch._errors import InputError
from underwatch._vault import storage
from underwatch._vault.schema import Exhibit, Incident, Original

_CHUNK = 4 << 20


class Dossier:
    """Data is synced before an index that names it, so a crash loses only what was being added."""

    def __init__(self, folder: Path, incident: Incident) -> None:
        self.folder, self.incident = folder, incident
        self._pack = folder / "originals"
        self._end = max((it.offset + it.size for it in incident.originals), default=0)

    @classmethod
    def of_alarm(cls, guest: Path, alarm: Mapping[str, Any]) -> "Dossier":
        facts = (alarm[key] for key in ("pid", "comm", "action", "reasons"))
        incident = Incident(alarm["id"], int(alarm["time"] * 1e9), *facts)
        return cls(guest / "incidents" / storage.safe_name(incident.id), incident)

    def _make_folder(self) -> None:
        for folder in (self.folder.parent, self.folder):
            if not folder.exists():
                folder.mkdir(0o700, exist_ok=True)
                storage.sync(folder.parent)

    def save(self) -> None:
        self._make_folder()
        if self._pack.exists():
            storage.sync(self._pack)
        storage.save(self.folder / "index", self.incident)

    def has(self, name: str) -> bool:
        return any(exhibit.name == name for exhibit in self.incident.exhibits)

    def exhibit(self, name: str, chunks: Iterable[bytes | bytearray]) -> None:
        self._make_folder()
        with storage.replacing(self.folder / name) as file:
            file.writelines(chunks)
        self.enter(name)

    def enter(self, name: str) -> None:
        """Records a file that is in the folder."""
        path = self.folder / name
        self.incident.exhibits.append(Exhibit(name, path.stat().st_size, storage.digest(path)))

    def store(self, original: Original, chunks: Iterable[bytes | bytearray]) -> None:
        """Fills in where the data lies. A run of zeros takes no space."""
        self._make_folder()
        checksum = hashlib.sha256()
        with os.fdopen(storage.private(self._pack, os.O_RDWR | os.O_CREAT), "r+b") as pack:
            pack.truncate(self._end)
            pack.seek(self._end)
            for chunk in chunks:
                checksum.update(chunk)
                write_sparsely(pack, chunk)
            end = pack.truncate()
        original.offset, original.size, self._end = self._end, end - self._end, end
        original.sha256 = checksum.digest()

    def take_back(self, last: Original, same: Original) -> None:
        """What was stored last was there already."""
        self._end, last.offset = last.offset, same.offset

    def read(self, original: Original) -> Iterator[bytes]:
        """Raises after the last chunk if the data is not what was stored."""
        checksum = hashlib.sha256()
        try:
            with self._pack.open("rb", buffering=0) as pack:
                for at in range(0, original.size, _CHUNK):
                    length = min(_CHUNK, original.size - at)
                    chunk = os.pread(pack.fileno(), length, original.offset + at)
                    checksum.update(chunk)
                    yield chunk
        except OSError as error:
            raise Corrupt(f"its copy in the vault cannot be read ({error.strerror})") from error
        if checksum.digest() != original.sha256:
            raise Corrupt("its copy in the vault is damaged (the checksum is wrong)")


class Corrupt(InputError):
    """One original cannot be trusted. The others may be sound."""


def write_sparsely(file: BinaryIO, chunk: bytes | bytearray) -> None:
    """The file needs a `truncate()` after the last chunk."""
    if chunk[:64].strip(b"\0") or chunk.count(0) < len(chunk):
        file.write(chunk)
    else:
        file.seek(len(chunk), os.SEEK_CUR)


def load_all(guest: Path) -> tuple[list[Dossier], list[str]]:
    """The incidents, oldest first, and what is wrong with those that cannot be read."""
    dossiers, problems = [], []
    for index in guest.glob("incidents/*/index"):
        try:
            dossiers.append(Dossier(index.parent, storage.load(index, Incident)))
        except InputError as error:
            problems.append(str(error))
    return sorted(dossiers, key=lambda it: it.incident.time), problems
