"""The structures in NTFS's master file table (MFT): records, attributes, runs and indexes."""

import struct
from collections.abc import Iterator

from underwatch._disk.ranges import Run
from underwatch._disk.reader.filesystem import require
from underwatch._disk.reader.listed_folders import from_utf16

STANDARD, LIST, FILE_NAME, VOLUME, DATA = 0x10, 0x20, 0x30, 0x70, 0x80
INDEX_ROOT, INDEX_BLOCKS, BITMAP, REPARSE = 0x90, 0xA0, 0xB0, 0xC0
IN_USE, IS_FOLDER = 0x1, 0x2
HEADER = struct.Struct("<4s12xH2xHH8xQ")
"""A record's magic, sequence number, first attribute and flags, and the record that it extends."""
RECORD_MASK = (1 << 48) - 1
"""A reference is a record's number, and above these bits the sequence number that it had."""

_STRIDE, _SHORT_NAME, _LAST_ENTRY = 512, 2, 0x2
_ATTRIBUTE = struct.Struct("<IIBBHH2xIH")
_MAPPED = struct.Struct("<16xQ8xHB13xQQ")
_LIST_ENTRY = struct.Struct("<4xH10xQ")
_INDEX_ENTRY = struct.Struct("<QHHH")


class Attribute:
    """An attribute, whose value lies in its record or else in runs of clusters."""

    __slots__ = "flags", "lists", "runs", "size", "unit", "valid", "value"

    def __init__(
        self,
        flags: int,
        value: bytes | None,
        size: int,
        valid: int,
        unit: int,
        lists: list[tuple[int, bytes]],
    ) -> None:
        self.flags, self.value, self.size = flags, value, size
        self.valid = valid
        """How much of it was written. The rest reads as zeros, whatever its clusters hold."""
        self.unit = unit
        """How many clusters are compressed together."""
        self.lists = lists
        """Each list of its runs as it is stored, with the cluster at which that begins."""
        self.runs: list[Run] | None = None

    def decoded(self, cluster: int) -> list[Run]:
        """Its runs in bytes, without the holes."""
        if self.runs is None:
            runs, reached = [], 0
            for first, data in sorted(self.lists):
                require(first == reached, "a file's list of runs")
                for count, place in _runs(data):
                    if place is not None:
                        runs.append((reached * cluster, count * cluster, place * cluster))
                    reached += count
            # The rest of the list is in a record that has not reached the disk.
            require(reached * cluster >= min(self.size, self.valid), "a file's list of runs")
            self.runs = runs
        return self.runs


class MftFile:
    """The attributes of a base record and of those that extend it, by their type and name."""

    __slots__ = "attributes", "flags", "links", "sequence", "streams"

    def __init__(self, sequence: int, flags: int) -> None:
        self.sequence, self.flags, self.links = sequence, flags, 0
        self.attributes: dict[tuple[int, bytes], Attribute] = {}
        self.streams: list[bytes] = []
        """The names of its data attributes, but for the one that has none."""

    def add(self, record: bytearray) -> None:
        """Takes the attributes of one record."""
        at = record[20] | record[21] << 8
        while not record.startswith(b"\xff\xff\xff\xff", at):
            kind, length, is_mapped, letters, name_at, flags, size, start = _ATTRIBUTE.unpack_from(
                record, at
            )
            end = at + length
            if length < 24 or end > len(record) or (not is_mapped and start + size > length):
                raise ValueError("an attribute is not valid")
            if kind == FILE_NAME:
                self.links += record[at + start + 65] != _SHORT_NAME
            elif kind in _USED:
                name = from_utf16(record[at + name_at :][: 2 * letters]) if letters else b""
                if kind == DATA and name and (kind, name) not in self.attributes:
                    self.streams.append(name)
                if is_mapped:
                    self._add_mapped((kind, name), flags, bytes(record[at:end]))
                else:
                    value = bytes(record[at + start : at + start + size])
                    self.attributes[kind, name] = Attribute(flags, value, size, size, 0, [])
            at = end

    def _add_mapped(self, key: tuple[int, bytes], flags: int, data: bytes) -> None:
        first, start, unit, size, valid = _MAPPED.unpack_from(data)
        lists = self.attributes[key].lists if key in self.attributes else []
        lists.append((first, data[start:]))
        # Only the part with the first cluster has the sizes.
        if not first or key not in self.attributes:
            self.attributes[key] = Attribute(flags, None, size, valid, 1 << unit, lists)


_USED = frozenset((STANDARD, LIST, VOLUME, DATA, INDEX_ROOT, INDEX_BLOCKS, BITMAP, REPARSE))


def _runs(data: bytes) -> Iterator[tuple[int, int | None]]:
    """The count and the first of each run's clusters. A hole has no first."""
    at = place = 0
    while at < len(data) and data[at]:
        middle = at + 1 + (data[at] & 0xF)
        end = middle + (data[at] >> 4)
        count = int.from_bytes(data[at + 1 : middle], "little")
        place += int.from_bytes(data[middle:end], "little", signed=True)
        require(end <= len(data) and 0 < count < 2**40 and 0 <= place < 2**40, "a run of clusters")
        yield count, place if end > middle else None
        at = end


def with_fixups(data: bytes, magic: bytes) -> bytearray:
    """Applies the fixups of a record or a block, which put back each sector's last two bytes.

    On the disk those bytes all hold one number, so a sector with another shows a torn write.
    """
    block, sectors = bytearray(data), len(data) // _STRIDE
    at, count = struct.unpack_from("<4xHH", data)
    saved = data[at : at + 2 * count]
    if not (data.startswith(magic) and count == sectors + 1 and len(saved) == 2 * count):
        raise ValueError("a record's header is not valid")
    for byte in (0, 1):
        ends = slice(_STRIDE - 2 + byte, None, _STRIDE)
        if data[ends].count(saved[byte]) != sectors:
            raise ValueError("a record was written only in part")
        block[ends] = saved[2 + byte :: 2]
    return block


def listed_records(value: bytes) -> list[int]:
    """The records that a list of attributes names, each once."""
    found, at = dict[int, None](), 0
    while at < len(value):
        length, reference = _LIST_ENTRY.unpack_from(value, at)
        require(length >= _LIST_ENTRY.size, "a list of attributes")
        found[reference & RECORD_MASK], at = None, at + length
    return list(found)


def index_entries(block: bytes | bytearray, header: int) -> Iterator[tuple[bytes, int, bool]]:
    """The name, the reference and whether that name is a short alias, for one node of an index."""
    at, end = (header + it for it in struct.unpack_from("<II", block, header))
    require(end <= len(block), "a folder's index")
    while True:
        reference, length, key, flags = _INDEX_ENTRY.unpack_from(block, at)
        if flags & _LAST_ENTRY:
            return
        size = 2 * block[at + 80]
        if not 66 + size <= key <= length - 16 or at + length > end:
            raise ValueError("a folder's entry is not valid")
        yield from_utf16(block[at + 82 : at + 82 + size]), reference, block[at + 81] == _SHORT_NAME
        at += length
