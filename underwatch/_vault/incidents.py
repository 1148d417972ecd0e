"""One incident's folder: an index, the artifacts, and one file that holds every original."""

import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from underwatch import _events as events
from underwatch._errors import InputError
from underwatch._proto.events_pb2 import Alarm
from underwatch._proto.vault_pb2 import Incident, Original, Process
from underwatch._text import escaped
from underwatch._vault import storage

_CHUNK = 4 << 20
EARLIER = "changed earlier"
"""The `how` of an original that format 1 kept although its file was no part of the attack."""


def is_settled(incident: Incident) -> bool:
    """Whether an incident's attack is over, and its originals are extracted."""
    return incident.extracted and not incident.is_active


def facts(incident: Incident) -> dict[str, Any]:
    """An incident's alarm and processes, as the JSON of `recover` and of reports has them."""
    return {
        "id": incident.id,
        "pid": incident.pid or None,
        "comm": incident.comm if incident.pid else None,
        "action": incident.action,
        "source": incident.source or "calls",
        "kind": incident.kind or "encrypted",
        "time": incident.time / 1e9,
        "reasons": list(incident.reasons),
        "processes": [
            {
                **{key: getattr(process, key) for key in ("pid", "ppid", "uid", "guilty")},
                "comm": escaped(process.comm),
                "argv": list(map(escaped, process.argv)),
                "executable": escaped(process.executable),
            }
            for process in incident.case.processes
        ],
        **_descriptors(incident.case.processes),
    }


def _descriptors(processes: Sequence[Process]) -> dict[str, Any]:
    """What the family had open at the alarm, and the PIDs of which that is only a part."""
    return {
        "sockets": [
            {"pid": process.pid, **events.fields(it)}
            for process in processes
            for it in process.descriptors.sockets
        ],
        "open_files": [
            {
                "pid": process.pid,
                "fd": it.fd,
                "path": escaped(it.path) if it.HasField("path") else None,
                "access": it.access,
            }
            for process in processes
            for it in process.descriptors.files
        ],
        "partly_listed": [it.pid for it in processes if it.descriptors.is_partial],
    }


def _folder(guest: Path, incident: str) -> Path:
    return guest / "incidents" / storage.safe_name(incident)


class IncidentStore:
    """An incident with its files.

    Data is synced before an index that names it, so a crash loses only what was being added.
    """

    def __init__(self, folder: Path, incident: Incident) -> None:
        self.folder, self.incident = folder, incident
        self._pack = folder / "originals"
        self._end = max((it.offset + it.size for it in incident.originals), default=0)

    @classmethod
    def of_alarm(cls, guest: Path, alarm: Alarm) -> "IncidentStore":
        """A new incident, which is not on disk yet. Its pid is 0 if no process is known."""
        incident = Incident(
            id=alarm.id,
            time=int(alarm.time * 1e9),
            pid=alarm.pid,
            comm=alarm.comm,
            action=events.word(alarm, "action"),
            reasons=alarm.reasons,
            source=events.word(alarm, "source"),
            kind=events.word(alarm, "kind"),
            is_active=True,
        )
        return cls(_folder(guest, incident.id), incident)

    def _make_folder(self) -> None:
        for folder in (self.folder.parent, self.folder):
            if not folder.exists():
                folder.mkdir(0o700, exist_ok=True)
                storage.sync(folder.parent)

    def save(self) -> None:
        """Writes the index."""
        self._make_folder()
        if self._pack.exists():
            storage.sync(self._pack)
        storage.save(self.folder / "index", self.incident)

    def has_artifact(self, name: str) -> bool:
        """Whether the index names this artifact."""
        return any(artifact.name == name for artifact in self.incident.artifacts)

    def add_artifact(self, name: str, chunks: Iterable[bytes | bytearray]) -> None:
        """Writes a file into the folder, and records it."""
        self._make_folder()
        with storage.replacing(self.folder / name) as file:
            file.writelines(chunks)
        self.record_artifact(name)

    def record_artifact(self, name: str) -> None:
        """Records a file that is in the folder."""
        path = self.folder / name
        self.incident.artifacts.add(
            name=name, size=path.stat().st_size, sha256=storage.digest(path)
        )

    def add_original(self, original: Original, chunks: Iterable[bytes | bytearray]) -> None:
        """Appends an original's data, and fills in where it lies. Zeros take no space."""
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

    def read(self, original: Original) -> Iterator[bytes]:
        """An original's data. Raises after the last chunk if it is not what was stored."""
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
    """Writes a chunk, or leaves a hole for zeros. The file needs a `truncate()` at the end."""
    if chunk[:64].strip(b"\0") or chunk.count(0) < len(chunk):
        file.write(chunk)
    else:
        file.seek(len(chunk), os.SEEK_CUR)


def find(guests: Sequence[Path], typed: str) -> tuple[Path, str]:
    """The guest's folder and the id of the incident that a person has named."""
    incident = typed.strip().removesuffix(":")
    found = [
        it
        for it in guests
        if incident == storage.safe_name(incident) and _folder(it, incident).is_dir()
    ]
    if not found:
        raise InputError(
            f"the vault has no incident {incident!r}: `underwatch incidents` lists them"
        )
    if len(found) > 1:
        raise InputError(f"several guests have an incident {incident}: name one with --guest")
    return found[0], incident


def load(guest: Path, incident: str) -> IncidentStore:
    """One incident."""
    folder = _folder(guest, incident)
    return IncidentStore(folder, storage.load(folder / "index", Incident))


def delete(guest: Path, incident: str) -> None:
    """Deletes an incident. It is gone at once, even if a crash leaves some of its files behind."""
    deleted = guest / "deleted"
    shutil.rmtree(deleted, ignore_errors=True)
    with suppress(FileNotFoundError):
        _folder(guest, incident).rename(deleted)
        shutil.rmtree(deleted)


def load_all(guest: Path) -> tuple[list[IncidentStore], list[str]]:
    """The incidents, oldest first, and what is wrong with those that cannot be read."""
    stores, problems = [], []
    for index in guest.glob("incidents/*/index"):
        try:
            stores.append(IncidentStore(index.parent, storage.load(index, Incident)))
        except InputError as error:
            problems.append(str(error))
    return sorted(stores, key=lambda it: (it.incident.clock, it.incident.time)), problems
