r"""A vault's folders, and indexes that are whole or unchanged after a crash.

    VAULT/GUEST/points/          index, and a qcow2 file for each layer (history.proto)
    VAULT/GUEST/findings/        index of what the detector of files has found (findings.proto),
                                 and indexes of where files lie on disks, which may be deleted
    VAULT/GUEST/fresh/versions   an SQLite database of files that were copied from guest memory
    VAULT/GUEST/incidents/ID/    index (vault.proto), originals and artifacts

An index is `UWVAULT\0`, a 32-bit little-endian version, the SHA-256 of the rest, and one protobuf
message. It is replaced atomically, after the data that it names is on disk. A layer holds the
clusters in which a disk differs from the layer that it names as its backing file. Layers are only
added, replaced whole or deleted, and reading needs no absolute path, so a copy opens anywhere.
"""

import fcntl
import hashlib
import itertools
import os
import re
import stat
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, MutableSequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeVar

from google.protobuf.message import DecodeError, Message

from underwatch._errors import InputError, TooNew

_MAGIC = b"UWVAULT\0"
_VERSION = 2
_HEAD = 44
_LARGEST_INDEX = 512 << 20
_ENCODED_AT_ONCE = 1000
LOCK = "lock"
_MARK = ".underwatch-vault"
_Message = TypeVar("_Message", bound=Message)
# A vault that another guest's thread has half made would be taken for someone else's folder.
_PREPARING = defaultdict[Path, threading.Lock](threading.Lock)


class InUse(InputError):
    """Another process keeps this guest's part of the vault."""


class Damaged(InputError):
    """An index does not match its checksum."""


class Older(InputError):
    """An index has an earlier format than the one that was asked for."""


def safe_name(text: str) -> str:
    """A file name for any text, which leads nowhere and is no option."""
    return re.sub(r"[^\w.-]|^[.-]", "_", text, flags=re.ASCII)[:100] or "_"


def prepare(vault: Path) -> None:
    """Makes a vault, or checks that an existing one is ours alone."""
    with _PREPARING[vault]:
        _prepare(vault)


def _prepare(vault: Path) -> None:
    try:
        vault.mkdir(0o700, parents=True, exist_ok=True)
        if vault.stat().st_uid != os.geteuid():
            raise InputError(f"the vault {vault} belongs to another user: choose another folder")
        if not (vault / _MARK).exists():
            if any(entry.name != "lost+found" for entry in vault.iterdir()):
                raise InputError(f"{vault} is neither empty nor a vault: choose another folder")
            (vault / _MARK).touch(0o600)
        if stat.S_IMODE(vault.stat().st_mode) != 0o700:
            vault.chmod(0o700)
    except OSError as error:
        raise InputError(
            f"cannot use {vault} as a vault ({error.strerror}): choose another folder"
        ) from error


def guests(vault: Path, name: str | None = None) -> list[str]:
    """The folder of the guest that is named, or else of each."""
    try:
        names = [entry.name for entry in vault.iterdir()]
    except OSError as error:
        raise InputError(f"cannot read the vault {vault}: {error.strerror}") from error
    if _MARK not in names:
        raise InputError(f"{vault} is not a vault: give the folder that `protect --vault` had")
    names = sorted(it for it in names if it != "lost+found" and (vault / it).is_dir())
    if name is not None and safe_name(name) not in names:
        raise InputError(f"the vault has no guest {name!r}: it has {', '.join(names) or 'none'}")
    return names if name is None else [safe_name(name)]


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Makes this process the only one that changes a guest's folder."""
    folder.mkdir(0o700, exist_ok=True)
    # Over NFS, only the lock of a file that is open for writing reaches other hosts.
    descriptor = private(folder / LOCK, os.O_RDWR | os.O_CREAT)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InUse(
                f"another underwatch keeps a guest named {folder.name} in this vault: "
                "stop it, or give this guest another name with --name"
            ) from None
        yield
    finally:
        os.close(descriptor)


def private(path: str | Path, flags: int) -> int:
    """An `opener` for files that only their owner may read."""
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)


def sync(path: Path) -> None:
    """Flushes a file or a folder to its disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def used(paths: Iterable[Path]) -> int:
    """The bytes that files take on their disk. They may come and go meanwhile."""
    total = 0
    for path in paths:
        with suppress(FileNotFoundError):
            total += path.stat().st_blocks * 512
    return total


def digest(path: Path) -> bytes:
    """A file's SHA-256."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


@contextmanager
def replacing(path: Path, suffix: str = "new") -> Iterator[BinaryIO]:
    """Writes a file under another name, and puts it in place once it is whole on disk."""
    draft = path.with_name(f"{path.name}.{suffix}")
    try:
        with open(draft, "wb", opener=private) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync(path.parent)


@contextmanager
def creating(path: Path) -> Iterator[BinaryIO]:
    """Writes a new private file, which is deleted again if that fails."""
    try:
        file = open(path, "xb", opener=private)  # noqa: SIM115
    except FileExistsError:
        raise InputError(f"{path} exists: give a new file's name") from None
    except OSError as error:
        raise InputError(f"cannot write to {path} ({error.strerror})") from error
    try:
        with file:
            yield file
    except BaseException:
        path.unlink(missing_ok=True)
        raise


def save(path: Path, message: Message) -> None:
    """Writes an index, with the format's version and a checksum."""
    save_encoded(path, _encoded(message))


def _encoded(message: Message) -> Iterator[bytes]:
    for field, value in message.ListFields():
        if isinstance(value, MutableSequence):
            yield from encoded_list(type(message), field.name, value)
        else:
            yield type(message)(**{field.name: value}).SerializeToString()


def encoded_list(kind: type[Message], field: str, values: Iterable[object]) -> Iterator[bytes]:
    """Encodes a repeated field as several messages, which read as one when they are joined.

    Protobuf takes four times a message's size to encode it, and a list may be very long.
    """
    rest = iter(values)
    while some := list(itertools.islice(rest, _ENCODED_AT_ONCE)):
        yield kind(**{field: some}).SerializeToString()


def save_encoded(path: Path, parts: Iterable[bytes]) -> None:
    """Writes an index from the parts of a message that is encoded already."""
    checksum = hashlib.sha256()
    with replacing(path) as file:
        file.seek(_HEAD)
        for part in parts:
            checksum.update(part)
            file.write(part)
        file.seek(0)
        file.writelines([_MAGIC, _VERSION.to_bytes(4, "little"), checksum.digest()])


def load(path: Path, kind: type[_Message], oldest: int = 1) -> _Message:
    """Reads what `save` wrote, in the format `oldest` or a later one."""
    facts = path.stat()
    if not stat.S_ISREG(facts.st_mode) or facts.st_size > _LARGEST_INDEX:
        raise Damaged(
            f"{path} is damaged: an index is a file of {_LARGEST_INDEX >> 20} MiB at most"
        )
    with path.open("rb") as file:
        head = file.read(_HEAD)
        version = int.from_bytes(head[8:12], "little")
        if head.startswith(_MAGIC) and version > _VERSION:
            raise TooNew(path, version)
        body = file.read() if head.startswith(_MAGIC) else b""
    if hashlib.sha256(body).digest() != head[12:] or not version:
        raise Damaged(f"{path} is damaged: its checksum is wrong")
    if version < oldest:
        raise Older(f"{path} has format {version}")
    try:
        return kind.FromString(body)
    except DecodeError as error:
        raise Damaged(f"{path} is damaged: it is not an index of this kind") from error


def keep(messages: MutableSequence[_Message], is_kept: Callable[[_Message], bool]) -> None:
    """Deletes the other messages from a repeated field."""
    for at in reversed(range(len(messages))):
        if not is_kept(messages[at]):
            del messages[at]


def compacted(message: _Message) -> _Message:
    """A compact copy of a message. Protobuf keeps replaced fields until the message is freed."""
    return type(message).FromString(b"".join(_encoded(message)))
