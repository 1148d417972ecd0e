"""Asks the confined reader for files. Its answers are as untrusted as the guest's disk."""

import itertools
import json
import socket
import stat
import struct
import subprocess
import sys
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from underwatch._disk.ranges import END, Encoded, Placement, Range, Run
from underwatch._disk.stack import DiskSource
from underwatch._errors import Error
from underwatch._text import escaped

_TIMEOUT = 120
_LONGEST_ANSWER = 32 << 20
_CHUNK = 1 << 20
_SMALL_FILE = 64 << 10
_MAX_RESTARTS = 5
_CACHED_ENTRIES = 20_000
_MAX_PAGES, _MAX_SPAN_PAGES = 1000, 20
# The longest name is NTFS's `file:stream`: twice 255 UTF-16 units, of up to 3 bytes in UTF-8.
_LONGEST_NAME = 2 * 3 * 255 + 1
_FILE_SYSTEMS = "ext4", "XFS", "Btrfs", "NTFS", "FAT", "exFAT"
_DONE, _DAMAGED = 0, 1
_MALFORMED = "the reader gave a senseless answer"
# The allocator would hand back each chunk's memory, and spend most of its time faulting it in.
_ENVIRONMENT = {"MALLOC_TRIM_THRESHOLD_": str(16 << 20), "MALLOC_MMAP_THRESHOLD_": str(8 << 20)}
# The reader's program. An empty module stands in for the `underwatch` package, whose import would
# load the engine. That is slow, and the confined process must not have it.
_MAIN = (
    "import sys, types; sys.modules['underwatch'] = package = types.ModuleType('underwatch'); "
    "package.__path__ = sys.argv[2:]; sys.path.insert(0, sys.argv[2].rpartition('/')[0]); "
    "from underwatch._disk.reader.server import main; main()"
)


class Unreadable(Error):
    """Says why a file or folder of a restore point cannot be had."""


class VolumeInfo(NamedTuple):
    """A whole disk, a partition or a logical volume, and the kind of thing that it holds.

    `start` is its offset on its disk in bytes, or -1 for a logical volume. The `uuid` of NTFS, FAT
    and exFAT is the serial number as it is stored, with zeros after it up to 16 bytes.
    """

    disk: str
    name: str
    kind: str
    uuid: bytes
    size: int
    start: int
    is_unreplayed: bool = False
    """Whether it was in use and has a log that is not replayed, or none. A file that was changing
    may then be missing, or read as something that it never held."""
    ignores_case: bool = False
    """Whether `lookup` finds a name in any case."""

    def is_understood(self) -> bool:
        """Whether its files can be read, if it has any. Otherwise `kind` says why not."""
        return self.kind in (*_FILE_SYSTEMS, "swap", "empty")


class Entry(NamedTuple):
    """The status of a file or folder. `volume` is an index into `DiskReader.volumes`.

    Times are in nanoseconds. `device` is 0 except for a device node. `inode` is the number that a
    Linux guest shows, which repeats in each of Btrfs's subvolumes. On FAT it is the first cluster.
    """

    volume: int
    inode: int
    mode: int
    uid: int
    gid: int
    size: int
    links: int
    device: int
    ctime: int
    mtime: int
    atime: int
    handle: int = 0
    """What the reader finds it by, or 0 if that is `inode`."""

    @property
    def number(self) -> int:
        """A number that all of its names have, and nothing else in its volume."""
        return self.handle or self.inode


class Footprint(NamedTuple):
    """An inode, and the bytes of its volume on which its status and its content depend."""

    inode: int
    """As `Entry.number`."""
    entry: Entry | None
    """None if the inode is free or damaged."""
    reads: list[Range]
    """Its record and its map of blocks."""
    runs: list[Run] | None
    """Its data. None if that lies within `reads`, or cannot be read."""
    encoded: Sequence[Encoded] = ()
    """The rest of its data."""

    def ranges(self) -> list[Range]:
        """All of those bytes."""
        plain = [(place, place + length) for _, length, place in self.runs or ()]
        return self.reads + plain + [it[2:4] for it in self.encoded]


def is_folder(entry: Entry | None) -> bool:
    """Whether there is an entry, and it is a folder."""
    return bool(entry and stat.S_ISDIR(entry.mode))


class DiskReader:
    """The files on a set of disks, read by a confined process that starts when first needed."""

    def __init__(self, disks: Mapping[str, DiskSource]) -> None:
        self.disks = disks
        self._second_reader: DiskReader | None = None
        self._running = ExitStack()
        self._connection: socket.socket | None = None
        self._starts = 0
        self._expected: tuple[object, ...] | None = None
        self._last_file: tuple[Entry, bytearray] | None = None
        self.has_failed = False
        self._volumes: list[VolumeInfo] | None = None
        self._listings: dict[tuple[int, int], dict[bytes, Entry]] = {}
        self._cached = 0
        self._found: dict[tuple[int, int, bytes], Entry | None] = {}
        self._roots: dict[int, Entry] = {}

    def close(self) -> None:
        """Ends the confined process."""
        if self._second_reader:
            self._second_reader.close()
        self._running.close()
        self._connection = self._expected = None

    def _start(self) -> socket.socket:
        self._starts += 1
        ours, theirs = socket.socketpair()
        # With room for a whole chunk, the two processes need not take turns while it is sent.
        theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _CHUNK)
        self._running.enter_context(ours)
        with theirs, ExitStack() as inherited:
            disks, descriptors = [], [theirs.fileno()]
            for name, (files, connect) in self.disks.items():
                client = inherited.enter_context(connect())
                export = (client.connection.fileno(), client.size) if client else None
                disks.append((name, [(it.descriptor, it.name) for it in files], export))
                descriptors += [it.descriptor for it in files] + ([export[0]] if export else [])
            plan = json.dumps([theirs.fileno(), disks])
            child = subprocess.Popen(
                [sys.executable, "-I", "-c", _MAIN, plan, str(Path(__file__).parents[2])],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=descriptors,
                env=_ENVIRONMENT,
                process_group=0,
            )
        self._running.callback(child.wait)
        self._running.callback(child.kill)
        ours.settimeout(_TIMEOUT)
        return ours

    def _send(self, request: tuple[object, ...]) -> socket.socket:
        """Sends a request, unless `expect` has. The answer to any other one is discarded."""
        if not self._connection and self._starts > _MAX_RESTARTS:
            raise Unreadable("the reader keeps failing on this file system")
        try:
            connection = self._connection = self._connection or self._start()
            if self._expected != request:
                if self._expected:
                    _answer(connection)
                connection.sendall(json.dumps(request).encode() + b"\n")
                self._expected = request
        except OSError as error:
            raise self._failure(error) from error
        return connection

    def _failure(self, error: OSError) -> Unreadable:
        """Ends a reader that has crashed or hung, and returns the error for its request.

        The next request starts a new reader.
        """
        self._running.close()
        self._connection, self._expected, self.has_failed = None, None, True
        return Unreadable(f"the reader failed on this file system ({error})")

    def expect(self, *request: object) -> None:
        """Starts on the next call, by its name and arguments, so that two readers work at once.

        It may be `volumes`, `logged`, `placements`, `raw`, `footprints` or `read`.
        """
        with suppress(Unreadable):
            if request != ("volumes",) or self._volumes is None:
                self._send(request)

    def prefetch(self, file: Entry) -> None:
        """Starts on a small file that is the next to be read, and does not wait for it."""
        if 0 < file.size <= _SMALL_FILE and not (self._last_file and self._last_file[0] == file):
            self.expect("read", file.volume, file.number, 0, file.size)

    def _ask(self, *request: object) -> bytearray:
        connection, self._expected = self._send(request), None
        try:
            status, data = _answer(connection)
        except OSError as error:
            raise self._failure(error) from error
        if status != _DONE:
            reason = escaped(bytes(data[:200])).rstrip(".")
            if status == _DAMAGED:
                reason = f"the file system or the restore point is damaged ({reason})"
            raise Unreadable(reason)
        return data

    @contextmanager
    def _rows(self, *request: object) -> Iterator[Any]:
        """Gives an answer parsed as JSON. A failure to unpack it in the block is `Unreadable`."""
        try:
            yield json.loads(self._ask(*request))
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise Unreadable(_MALFORMED) from error

    def volumes(self) -> list[VolumeInfo]:
        """The volumes of all the disks."""
        if self._volumes is None:
            with self._rows("volumes") as rows:
                self._volumes = [
                    VolumeInfo(
                        _text(disk),
                        _text(name),
                        _text(kind),
                        bytes.fromhex(uuid),
                        *(_number(size), _number(start)),
                        *(bool(is_unreplayed), bool(ignores_case)),
                    )
                    for disk, name, kind, uuid, size, start, is_unreplayed, ignores_case in rows
                ]
        return self._volumes

    def faults(self) -> set[str]:
        """The disks whose layers were too damaged to show all of their volumes."""
        with self._rows("faults") as names:
            return set(self.disks).intersection(names)

    def spans(self, volume: int) -> list[tuple[Run, str]]:
        """Where a volume lies: in order, each of its parts, and the disk that holds that."""
        found: list[tuple[Run, str]] = []
        start, names = 0, {it: it for it in self.disks}
        for _ in range(_MAX_SPAN_PAGES):
            with self._rows("spans", volume, start) as (rows, start):
                runs = (((_number(at), _number(n), _number(to)), it) for at, n, to, it in rows)
                found += (
                    (run, names[disk])
                    for run, disk in runs
                    if disk in names and 0 <= min(run) <= max(run) < END // 2
                )
            if not start:
                return sorted(found)
        raise Unreadable("a volume lies in more than two million pieces")

    def geometry(self, volume: int) -> bytes:
        """A digest of all that a file system's inodes depend on besides their footprints."""
        return bytes(self._ask("geometry", volume)[:256])

    def logged(self, volume: int) -> Iterator[tuple[int, int, int, int]]:
        """The parts of a volume that come from its journal, in order, as `blocks.Logged` says."""
        words = _words(self._ask("logged", volume))
        if words and not 0 <= min(words) <= max(words) < END // 2:
            raise Unreadable(_MALFORMED)
        each = iter(words)
        return zip(each, each, each, each, strict=False)

    def placements(self, volume: int) -> Iterator[Placement]:
        """In order, what decides where a file system's footprints lie."""
        words = _words(self._ask("placements", volume))
        if words and not 0 <= min(words) <= max(words) <= END:
            raise Unreadable(_MALFORMED)
        each = iter(words)
        return zip(each, each, each, each, each, strict=False)

    def raw(self, volume: int, ranges: Sequence[Range]) -> bytearray:
        """Some ranges of a volume, one after the other, with its journal replayed."""
        return self._ask("raw", volume, ranges)

    def footprints(self, volume: int, inodes: Sequence[int]) -> list[Footprint]:
        """The footprints of as many of these inodes as fit in one answer, and at least one."""
        words, at = _words(self._ask("footprints", volume, inodes)).tolist(), 0
        found = []
        for inode in inodes:
            if (first := at + 3 + len(Entry._fields) - 1) > len(words):
                break
            middle = first + 2 * max(0, words[at])
            last = middle + 3 * max(0, words[at + 1])
            end = last + 5 * max(0, words[at + 2])
            places = words[first:end]
            if end > len(words) or (places and not 0 <= min(places) <= max(places) < END):
                raise Unreadable(_MALFORMED)
            entry = Entry(volume, *words[at + 3 : first]) if words[at + 4] else None
            reads = [(words[it], words[it + 1]) for it in range(first, middle, 2)]
            runs = [(words[it], words[it + 1], words[it + 2]) for it in range(middle, last, 3)]
            encoded: Sequence[Encoded] = ()
            if last < end:
                each = iter(words[last:end])
                encoded = list(zip(each, each, each, each, each, strict=True))
            found.append(
                Footprint(inode, entry, reads, runs if words[at + 1] >= 0 else None, encoded)
            )
            at = end
        if not found:
            raise Unreadable(_MALFORMED)
        return found

    def records(
        self, folder: Entry, ranges: Sequence[Range], part: int, parts: int
    ) -> dict[bytes, int]:
        """The inodes by name in the blocks that some ranges of a folder touch. Reads no inode.

        It gives only the names whose CRC-32, divided by `parts`, leaves `part`. The empty name is
        there if some could not be read.
        """
        with self._rows("records", folder.volume, folder.number, ranges, part, parts) as rows:
            found = ((name.encode("latin-1"), _number(inode)) for name, inode in rows)
            return {
                name if _is_name(name) else b"": inode
                for name, inode in found
                if name not in (b".", b"..")
            }

    def root(self, uuid: bytes) -> Entry | None:
        """The root folder of the first file system with this UUID that can be read."""
        for index, volume in enumerate(self.volumes()):
            if uuid and volume.uuid == uuid and volume.is_understood():
                return self.root_of(index)
        return None

    def root_of(self, volume: int) -> Entry:
        """The root folder of a volume, by its index in `volumes`."""
        if volume not in self._roots:
            with self._rows("status", volume, 0) as facts:
                self._roots[volume] = _entry(volume, facts)
        return self._roots[volume]

    def entries(self, folder: Entry) -> Iterator[tuple[bytes, Entry]]:
        """A folder's names and entries, in no order and with only a few thousand in memory.

        The empty name stands for entries that could not be read.
        """
        start = 0
        for _ in range(_MAX_PAGES):
            with self._rows("list", folder.volume, folder.number, start) as answer:
                rows, start = answer
                page = [(it.encode("latin-1"), _entry(folder.volume, facts)) for it, *facts in rows]
            yield from ((name, entry) for name, entry in page if _is_name(name))
            if not start:
                return
        raise Unreadable("the folder has more than four million entries")

    def listing(self, folder: Entry) -> dict[bytes, Entry]:
        """A folder's entries by name. The empty name is there if some entries could not be read."""
        key = folder.volume, folder.number
        if key not in self._listings:
            if self._cached > _CACHED_ENTRIES:
                self._listings, self._cached = {}, 0
            self._listings[key] = dict(self.entries(folder))
            self._cached += 1 + len(self._listings[key])
        return self._listings[key]

    def lookup(self, folder: Entry, name: bytes) -> Entry | None:
        """The entry with a name in a folder, or where case is ignored, with one like it."""
        if not (name and _is_name(name) and stat.S_ISDIR(folder.mode)):
            return None
        listing = self._listings.get((folder.volume, folder.number))
        if listing is not None and (
            name in listing or not (b"" in listing or self.volumes()[folder.volume].ignores_case)
        ):
            return listing.get(name)
        key = folder.volume, folder.number, name
        if key not in self._found:
            if len(self._found) > _CACHED_ENTRIES:
                self._found = {}
            with self._rows("lookup", *key[:2], name.decode("latin-1")) as facts:
                self._found[key] = None if facts is None else _entry(folder.volume, facts)
        return self._found[key]

    def find(self, root: Entry, path: bytes) -> Entry | None:
        """The entry at a path.

        Follows no symbolic link: the guest's kernel has resolved its paths already.
        """
        entry: Entry | None = root
        for name in filter(None, path.split(b"/")):
            entry = entry and self.lookup(entry, name)
        return entry

    def attributes(self, entry: Entry) -> dict[bytes, bytes]:
        """The extended attributes by full name, ACLs among them, as Linux's getxattr gives them."""
        with self._rows("attributes", entry.volume, entry.number) as found:
            return {bytes.fromhex(name): bytes.fromhex(value) for name, value in found.items()}

    def extents(self, file: Entry) -> list[tuple[int, int]]:
        """The offset and length of each stretch of a file's data, in order. The rest is holes."""
        with self._rows("extents", file.volume, file.number) as rows:
            found, end = [(_number(offset), _number(length)) for offset, length in rows], 0
            for offset, length in found:
                if not end <= offset < offset + length <= file.size:
                    raise ValueError(offset)
                end = offset + length
            return found

    def read(self, file: Entry, offset: int, length: int) -> bytearray:
        """Part of a file's data, or of a symbolic link's target."""
        length = min(length, file.size - offset)
        if length > _LONGEST_ANSWER:
            starts = range(offset, offset + length, _CHUNK)
            parts = (self.read(file, at, min(_CHUNK, offset + length - at)) for at in starts)
            return bytearray().join(parts)
        if length <= 0:
            return bytearray()
        if file.size > _SMALL_FILE or offset < 0:
            return self._read(file, offset, length)
        # A request costs more than a small file's bytes, which are often read in several parts.
        if not (self._last_file and self._last_file[0] == file):
            self._last_file = file, self._read(file, 0, file.size)
        return self._last_file[1][offset : offset + length]

    def _read(self, file: Entry, offset: int, length: int) -> bytearray:
        data = self._ask("read", file.volume, file.number, offset, length)
        if len(data) != length:
            raise Unreadable("the file is cut short in the restore point")
        return data

    def read_each(
        self, file: Entry, ranges: Iterable[tuple[int, int]]
    ) -> Iterator[tuple[int, bytearray]]:
        """The offset and the data of each range. A second process reads every other one.

        Decompressing is most of the work, and a confined process cannot start a thread. Each
        process is given its next range before the caller gets the last, so that neither waits.
        """
        parts, ahead = itertools.tee(zip(ranges, self._alternating(), strict=False))

        def begin(count: int) -> None:
            for part, reader in itertools.islice(ahead, count if file.size > _SMALL_FILE else 0):
                reader.expect("read", file.volume, file.number, *part)

        begin(2)
        for (offset, length), reader in parts:
            data = reader.read(file, offset, length)
            begin(1)
            yield offset, data

    def _alternating(self) -> Iterator["DiskReader"]:
        self._second_reader = self._second_reader or DiskReader(self.disks)
        return itertools.cycle((self, self._second_reader))

    def chunks(self, file: Entry) -> Iterator[bytearray]:
        """All of a file's data."""
        return (self.read(file, offset, _CHUNK) for offset in range(0, file.size, _CHUNK))


def _is_name(name: bytes) -> bool:
    is_plain = name not in (b".", b"..") and b"/" not in name and b"\0" not in name
    return is_plain and len(name) <= _LONGEST_NAME


def _entry(volume: int, facts: list[object]) -> Entry:
    return Entry(volume, *map(_number, facts))


def _text(value: str) -> str:
    return escaped(value.encode())


def _number(value: object) -> int:
    if not isinstance(value, int):
        raise TypeError(value)
    return max(-(2**63), min(value, 2**63 - 1))


def _words(data: bytearray) -> "array[int]":
    if len(data) % 8:
        raise Unreadable(_MALFORMED)
    return array("q", data)


def _answer(connection: socket.socket) -> tuple[int, bytearray]:
    status, length = struct.unpack("II", _receive(connection, 8))
    return status, _receive(connection, length)


def _receive(connection: socket.socket, length: int) -> bytearray:
    if length > _LONGEST_ANSWER:
        raise OSError("its answer is too long")
    data = bytearray(length)
    rest = memoryview(data)
    while rest:
        if not (count := connection.recv_into(rest)):
            raise OSError("it crashed")
        rest = rest[count:]
    return data
