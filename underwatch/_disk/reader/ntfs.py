"""Reads NTFS as it lies, without replaying its log.

Records and indexes are parsed here, since a footprint needs the place of each, and since a volume
in use has torn parts that must not cost the rest.
"""

import bisect
import functools
import stat
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress

from underwatch import _reader
from underwatch._disk import ranges
from underwatch._disk.ranges import Encoded, Placement, Range, Run
from underwatch._disk.reader import ntfs_records as records
from underwatch._disk.reader.blocks import Blocks
from underwatch._disk.reader.filesystem import (
    PARSE_ERRORS,
    Inode,
    RawFootprint,
    Record,
    Unsupported,
    between,
    require,
)
from underwatch._disk.reader.listed_folders import DAMAGE, ListedFolders, Name, from_utf16
from underwatch._disk.reader.ntfs_records import DATA, Attribute, MftFile
from underwatch._disk.reader.ntfs_wof import WofFiles

_MFT, _LOG, _VOLUME, _ROOT, _UPPER_CASE, _FIRST_FILE = 0, 2, 3, 5, 10, 16
# An inode's number is its record, above that a key for its stream, and then its sequence number.
_RECORD_BITS, _STREAM_BITS = 32, 12
_SEQUENCE_SHIFT, _STREAMS = _RECORD_BITS + _STREAM_BITS, (1 << _STREAM_BITS) - 1
# A file's flags, and those of an attribute.
_READ_ONLY, _SYSTEM, _ELSEWHERE = 0x1, 0x4, 0x1000 | 0x400000
_COMPRESSED, _ENCRYPTED = 0xFF, 0x4000
# The tags of reparse points.
_JUNCTION, _SYMBOLIC_LINK, _LINUX_LINK = 0xA0000003, 0xA000000C, 0xA000001D
_DEDUPLICATED, _OVERLAY = 0x80000013, 0x80000017
_OVERLAY_STREAM, _FOLDER_INDEX, _INTERIX_LINK = b"WofCompressedData", b"$I30", b"IntxLNK\1"
_DIRTY, _CLEAN_LOG, _NO_CLIENT = 0x1, 0x2, 0xFFFF
_LONGEST_VALUE, _LONGEST_LINK, _LARGEST_INDEX = 4 << 20, 16 << 10, 2 << 30
_CACHED_FILES, _MFT_PIECE, _LARGEST_UNIT = 64, 1 << 20, 1 << 20
_EPOCH = 11_644_473_600 * 10**7
_STANDARD = struct.Struct("<8x3qI")
_EMPTY = Attribute(0, b"", 0, 0, 0, [])


def _record(number: int) -> int:
    return number & (1 << _RECORD_BITS) - 1


def _stream_key(number: int) -> int:
    return number >> _RECORD_BITS & _STREAMS


def _from(runs: list[Run], start: int) -> Iterator[Run]:
    first = max(0, bisect.bisect(runs, (start + 1,)) - 1)
    return map(runs.__getitem__, range(first, len(runs)))


def _streams(file: MftFile) -> dict[int, bytes]:
    """A file's named streams, by keys that stay the same while others come and go."""
    found: dict[int, bytes] = {}
    require(len(file.streams) < _STREAMS, "the number of a file's streams")
    for name in sorted(file.streams):
        key = zlib.crc32(name) % _STREAMS + 1
        while key in found:
            key = key % _STREAMS + 1
        if name != _OVERLAY_STREAM or (records.REPARSE, b"") not in file.attributes:
            found[key] = name
    return found


class Ntfs(ListedFolders):
    """An NTFS volume. A named stream is a file called `file:stream`, beside its own file."""

    root = _ROOT
    ignores_case = True

    def __init__(self, blocks: Blocks) -> None:
        super().__init__()
        self._blocks, self._wof = blocks, WofFiles(blocks)
        sector, sectors, first, size = struct.unpack_from("<11xHB34xQ8xb", self._at(0, 512))
        self._cluster: int = sector * (sectors if sectors <= 128 else 1 << 256 - sectors)
        self._size: int = size * self._cluster if size > 0 else 1 << -size
        require(512 <= self._cluster <= 2 << 20 and self._cluster.bit_count() == 1, "a cluster")
        require(self._size in (1024, 2048, 4096), "the size of a record")
        self._files: dict[int, MftFile] = {}
        self._first = first * self._cluster
        self._table: list[Run] = [(0, self._size, self._first)]
        self._table_reads: list[Range] = []
        self._load_table()
        self.is_unreplayed = not self._is_clean()

    def _load_table(self) -> None:
        """Finds where the MFT lies.

        Its base record maps the first part, which holds any records that map the rest.
        """
        base = MftFile(0, 0)
        base.add(records.with_fixups(self._stored(_MFT), b"FILE"))
        data = base.attributes[DATA, b""]
        data.valid = 0
        self._table = data.decoded(self._cluster)
        self._reads = []
        data = self._file(_MFT).attributes[DATA, b""]
        self._table_reads, self._reads = self._reads, None
        self._table = list(between(data.decoded(self._cluster), 0, min(data.size, data.valid)))
        require(sum(it[1] for it in self._table) <= self._blocks.size, "the size of the MFT")

    def _is_clean(self) -> bool:
        """Whether it was unmounted. Windows marks a mount in the log, and Linux by a flag."""
        with suppress(*PARSE_ERRORS):
            if self._value(self._file(_VOLUME).attributes[records.VOLUME, b""])[10] & _DIRTY:
                return False
            log = self._file(_LOG).attributes[DATA, b""]
            pages = [self._part(log, at, 512) for at in (0, 4096)]
            if all(it.startswith(b"\xff" * 4) for it in pages):
                return True
            areas = (it[it[24] | it[25] << 8 :] for it in pages if it[:4] in (b"RSTR", b"CHKD"))
            _, client, flags = max(struct.unpack_from("<Q4xHH", it) for it in areas)
            return bool(client == _NO_CLIENT or flags & _CLEAN_LOG)
        return False

    def geometry(self) -> bytes:
        return repr((self._cluster, self._size, self._first)).encode()

    def placements(self) -> Iterator[Placement]:
        """The MFT in pieces, so that its growth concerns only the last one."""
        for offset, length, place in self._table:
            for start, end in ranges.pieces([(place, place + length)], _MFT_PIECE):
                yield start, end, 0, 0, offset + start - place

    def footprint(self, number: int) -> RawFootprint:
        self._files.clear()
        return super().footprint(number)

    def _stored(self, record: int) -> bytes:
        """A record's bytes, which are zeros if the MFT does not reach it."""
        offset, table = record * self._size, self._table
        start, length, place = table[bisect.bisect(table, (offset + 1,)) - 1]
        if start <= offset <= start + length - self._size:
            return self._at(place + offset - start, self._size)
        for part in self._table_reads:
            self._note(*part)
        return self._gather(_from(table, offset), offset, self._size)

    def _file(self, record: int) -> MftFile:
        """A record with its attributes. One that is free, or that extends another, has none."""
        if file := self._files.get(record):
            return file
        data = self._stored(record)
        magic, sequence, _, flags, base = records.HEADER.unpack_from(data)
        if not any(magic) or (magic == b"FILE" and (base or not flags & records.IN_USE)):
            return MftFile(sequence, 0)
        file = MftFile(sequence, flags | records.IN_USE)
        file.add(records.with_fixups(data, b"FILE"))
        if listed := file.attributes.get((records.LIST, b"")):
            for other in records.listed_records(self._value(listed)):
                if other != record:
                    data = self._stored(other)
                    *_, flags, base = records.HEADER.unpack_from(data)
                    is_its = flags & records.IN_USE and base & records.RECORD_MASK == record
                    require(is_its, "a record that extends a file's")
                    file.add(records.with_fixups(data, b"FILE"))
        if len(self._files) == _CACHED_FILES:
            self._files.clear()
        self._files[record] = file
        return file

    def _existing(self, number: int) -> MftFile | None:
        """The file that an inode's number refers to, if its record is in use.

        A folder may still name a deleted file, or already name one whose record is not on disk.
        """
        file = self._file(_record(number))
        return file if file.flags and number >> _SEQUENCE_SHIFT in (0, file.sequence) else None

    def _part(self, attribute: Attribute, offset: int, length: int) -> bytes:
        """Part of a value that is not compressed."""
        if attribute.value is not None:
            return attribute.value[offset : offset + length]
        return self._gather(self._valid_runs(attribute, offset), offset, length)

    def _value(self, attribute: Attribute) -> bytes:
        require(attribute.size <= _LONGEST_VALUE, "the size of an attribute")
        return self._part(attribute, 0, attribute.size)

    def _valid_runs(self, attribute: Attribute, start: int) -> Iterator[Run]:
        return between(_from(attribute.decoded(self._cluster), start), start, attribute.valid)

    def _reparse(self, file: MftFile) -> tuple[int, bytes]:
        """The tag and the data of a file's reparse point, if it has one."""
        if not (point := file.attributes.get((records.REPARSE, b""))):
            return 0, b""
        value = self._value(point)
        return int.from_bytes(value[:4], "little"), value[8:]

    def _target(self, file: MftFile, flags: int, data: Attribute) -> bytes:
        """Where a symbolic link or a junction leads, with slashes. Empty for anything else."""
        tag, point = self._reparse(file)
        if tag in (_JUNCTION, _SYMBOLIC_LINK):
            used_at, used, printed_at, printed = struct.unpack_from("<4H", point)
            names = point[8 if tag == _JUNCTION else 12 :]
            name = from_utf16(names[printed_at:][:printed] or names[used_at:][:used])
            return name.removeprefix(b"\\??\\").replace(b"\\", b"/")
        if tag == _LINUX_LINK:
            return point[4:]
        # ntfs-3g writes a link as a system file that begins with a signature.
        may_be_link = flags & _SYSTEM and data.size <= _LONGEST_LINK and not data.size % 2
        if may_be_link and self._part(data, 0, 8) == _INTERIX_LINK:
            return from_utf16(self._value(data)[8:])
        return b""

    def _data(self, number: int) -> tuple[MftFile, bytes, Attribute]:
        """The file that an inode belongs to, and the name and the attribute of its stream."""
        if not (file := self._existing(number)):
            raise ValueError("a file's record is not in use")
        name = _streams(file)[key] if (key := _stream_key(number)) else b""
        return file, name, file.attributes.get((DATA, name), _EMPTY)

    def _inode(self, number: int) -> Inode:
        """A file's status, with a link's target in `raw`.

        Windows's permissions are not translated, so the mode lets only the owner read it.
        """
        file, stream, data = self._data(number)
        standard = file.attributes[records.STANDARD, b""].value or b""
        mtime, ctime, atime, flags = _STANDARD.unpack_from(standard)
        size, links, target = data.size, file.links, b""
        if not stream and (flags & _SYSTEM or (records.REPARSE, b"") in file.attributes):
            target = self._target(file, flags, data)
        if target:
            mode, size = stat.S_IFLNK | 0o777, len(target)
        elif file.flags & records.IS_FOLDER and not stream:
            size = file.attributes.get((records.INDEX_BLOCKS, _FOLDER_INDEX), _EMPTY).size
            mode, links = stat.S_IFDIR | 0o700, 1
        else:
            mode = stat.S_IFREG | (0o400 if flags & _READ_ONLY else 0o600)
        return Inode(
            *(number, mode, 0, 0, size, links, 0),
            *((ctime - _EPOCH) * 100, (mtime - _EPOCH) * 100, (atime - _EPOCH) * 100),
            raw=target,
            shown=number & (1 << _SEQUENCE_SHIFT) - 1,
        )

    def _why_unreadable(self, inode: Inode) -> str:
        """Why a file's data attribute does not hold its content, if it does not."""
        file, stream, data = self._data(inode.number)
        if data.flags & _ENCRYPTED:
            return "the guest keeps it encrypted with EFS"
        tag, _ = self._reparse(file)
        if stream or not tag or inode.raw or not inode.size or self._overlay(inode):
            return ""
        if tag == _DEDUPLICATED:
            return "Windows has deduplicated it, and its content lies in the chunk store"
        if tag == _OVERLAY:
            return "its content lies in a WIM file"
        flags = _STANDARD.unpack_from(self._value(file.attributes[records.STANDARD, b""]))[3]
        if flags & _ELSEWHERE and data.value is None:
            held = sum(it[1] for it in between(self._valid_runs(data, 0), 0, data.size))
            if held < data.size:
                return "it is a placeholder, whose content is in the cloud and not on the disk"
        return ""

    def _overlay(self, inode: Inode) -> Attribute | None:
        """The stream that holds a file which `compact /exe` has compressed."""
        file, stream, _ = self._data(inode.number)
        is_overlaid = not stream and self._reparse(file)[0] == _OVERLAY
        return file.attributes.get((DATA, _OVERLAY_STREAM)) if is_overlaid else None

    def _is_plain(self, inode: Inode) -> bool:
        data = self._data(inode.number)[2]
        is_compressed = data.flags & _COMPRESSED and data.value is None
        return not (is_compressed or self._overlay(inode) or self._why_unreadable(inode))

    def _inline(self, inode: Inode) -> bytes | None:
        return inode.raw or (self._data(inode.number)[2].value if self._is_plain(inode) else None)

    def _runs(self, inode: Inode, start: int) -> Iterator[Run]:
        if not self._is_plain(inode):
            return iter(())
        return self._valid_runs(self._data(inode.number)[2], start)

    def _encoded(self, inode: Inode) -> Iterator[Encoded]:
        if self._is_plain(inode):
            return
        file, _, data = self._data(inode.number)
        if (overlay := self._overlay(inode)) or self._why_unreadable(inode):
            data = overlay or data
            way = zlib.crc32(repr((self._reparse(file), data.value, data.valid)).encode())
            yield 0, inode.size, 0, 0, way
            for offset, length, place in data.decoded(self._cluster):
                yield 0, inode.size, place, place + length, offset
            return
        unit = self._unit(data)
        for offset, length, place in data.decoded(self._cluster):
            for start, end in ranges.pieces([(offset, offset + length)], unit):
                first, within = start - start % unit, place + start - offset
                if (valid := min(unit, inode.size - first, data.valid - first)) <= 0:
                    return
                yield first, valid, within, within + end - start, start - first

    def read(self, inode: Inode, offset: int, length: int) -> bytes:
        if inode.raw or self._is_plain(inode):
            return super().read(inode, offset, length)
        if reason := self._why_unreadable(inode):
            raise Unsupported(reason)
        end = offset + max(0, min(length, inode.size - offset))
        if self._overlay(inode):
            return (
                self._wof.read(_record(inode.number), offset, end - offset) if end > offset else b""
            )
        data = self._data(inode.number)[2]
        unit, valid = self._unit(data), min(end, data.valid)
        parts = (
            self._decompressed(data, at, unit)[max(0, offset - at) : valid - at]
            for at in range(offset - offset % unit, valid, unit)
        )
        return b"".join(parts).ljust(end - offset, b"\0")

    def _unit(self, data: Attribute) -> int:
        require(data.unit > 1 and data.unit * self._cluster <= _LARGEST_UNIT, "a compression unit")
        return data.unit * self._cluster

    def _decompressed(self, data: Attribute, start: int, size: int) -> bytes:
        """The data of one compression unit. One that fills all its clusters is not compressed."""
        runs = between(_from(data.decoded(self._cluster), start), start, start + size)
        stored = b"".join(self._at(place, length) for _, length, place in runs)
        return stored if len(stored) == size else _reader.ntfs_decompress(stored, size)

    def _names(self, folder: Inode) -> Iterator[Name]:
        for name, reference, is_alias in self._index(self._file(_record(folder.number))):
            record = reference & records.RECORD_MASK
            if not name or record >> _RECORD_BITS:
                yield DAMAGE
            elif record >= _FIRST_FILE:
                yield name, reference >> 48 << _SEQUENCE_SHIFT | record, is_alias

    def _index(self, folder: MftFile) -> Iterator[tuple[bytes, int, bool]]:
        """The entries in an index's root and in each block that is in use, as Linux lists them."""
        root = self._value(folder.attributes[records.INDEX_ROOT, _FOLDER_INDEX])
        yield from records.index_entries(root, 16)
        if not (blocks := folder.attributes.get((records.INDEX_BLOCKS, _FOLDER_INDEX))):
            return
        size = int.from_bytes(root[8:12], "little")
        require(512 <= size <= 65536 and size.bit_count() == 1, "a folder's index")
        require(blocks.size <= min(_LARGEST_INDEX, self._blocks.size), "a folder's index")
        used = self._value(folder.attributes[records.BITMAP, _FOLDER_INDEX])
        for at in range(min(blocks.size // size, 8 * len(used))):
            if used[at >> 3] >> (at & 7) & 1:
                try:
                    block = records.with_fixups(self._part(blocks, at * size, size), b"INDX")
                    yield from records.index_entries(block, 24)
                except PARSE_ERRORS:
                    yield DAMAGE

    def _note_folder(self, folder: Inode) -> None:
        """Adds a folder's index to the footprint, with the records of the names that are hidden.

        A name is hidden while its record is not in use, and appears once that is written. The
        record of a listed name is left out, since that file has a footprint of its own.
        """
        for name, number, is_alias in self._names(folder):
            if name and not is_alias and self._reads is not None:
                count = len(self._reads)
                with suppress(*PARSE_ERRORS):
                    header = records.HEADER.unpack_from(self._stored(_record(number)))
                    magic, sequence, _, flags, base = header
                    is_listed = magic == b"FILE" and flags & records.IN_USE and not base
                    if is_listed and number >> _SEQUENCE_SHIFT == sequence:
                        del self._reads[count:]

    def _shown(self, name: bytes, number: int) -> Iterable[Record]:
        try:
            file = self._existing(number) if name else None
            streams = _streams(file) if file and file.streams else {}
        except PARSE_ERRORS:
            return [(name, number)]
        found = [(name, number)] if file or not name else []
        for key, stream in streams.items():
            found.append((name + b":" + stream, number | key << _RECORD_BITS))
        return found

    def lookup(self, folder: Inode, name: bytes) -> Inode | None:
        if (number := self._number(folder, name)) and self._existing(number):
            return self.inode(number)
        own, _, wanted = name.rpartition(b":")
        if not (own and (number := self._number(folder, own)) and (file := self._existing(number))):
            return None
        streams = _streams(file).items()
        alike = [(it != wanted, key) for key, it in streams if self._is_alike(it, wanted)]
        return self.inode(number | min(alike)[1] << _RECORD_BITS) if alike else None

    def _is_alike(self, name: bytes, other: bytes) -> bool:
        return self._folded(name) == self._folded(other)

    def _upper(self, name: str) -> str:
        return name.translate(self._upper_case) if self._upper_case else name.upper()

    @functools.cached_property
    def _upper_case(self) -> tuple[int, ...]:
        """The volume's own table, which differs between releases of Windows."""
        with suppress(*PARSE_ERRORS):
            table = self._value(self._file(_UPPER_CASE).attributes[DATA, b""])
            if table.startswith(b"A\0", 2 * ord("a")):
                return struct.unpack("<65536H", table)
        return ()
