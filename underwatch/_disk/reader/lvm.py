"""LVM's logical volumes. libvslvm cannot open a group that has several physical volumes."""

import re
import struct
from collections.abc import Iterator, Mapping
from typing import Any

from underwatch._disk.reader import lvm_thin
from underwatch._disk.reader.blocks import Blocks, joined
from underwatch._disk.reader.filesystem import PARSE_ERRORS

_SECTOR = 512
_LONGEST_METADATA = 16 << 20
_TOKEN = re.compile(r'#[^\n]*|("(?:[^"\\]|\\.)*"|[{}\[\]]|[\w.+-]+)')
Section = dict[str, Any]


def identity(member: Blocks) -> str:
    """A physical volume's UUID."""
    return member.at(_SECTOR + 32, 32).decode("latin-1")


def _text(member: Blocks) -> str:
    """The text of a volume group's metadata, from a physical volume's first metadata area.

    That area is a ring buffer, and the header lists it after the data areas.
    """
    areas = list(struct.iter_unpack("<QQ", member.at(_SECTOR + 72, 16 * 16)))
    start, size = areas[areas.index((0, 0)) + 1]
    offset, length = struct.unpack("<QQ", member.at(start + 40, 16))
    length = min(length, _LONGEST_METADATA) if start else 0
    text = member.at(start + offset, min(length, size - offset))
    return (text + member.at(start + _SECTOR, length - len(text))).decode("latin-1")


def _section(tokens: Iterator[str]) -> Section:
    section: Section = {}
    for key in iter(lambda: next(tokens, "}"), "}"):
        match next(tokens, ""):
            case "{":
                section[key] = _section(tokens)
            case "[":
                section[key] = [it.strip('"') for it in iter(lambda: next(tokens, "]"), "]")]
            case value:
                section[key] = value.strip('"')
    return section


def groups(member: Blocks) -> dict[str, Section]:
    """The volume group that a physical volume is in, if it keeps a copy of the metadata."""
    top = _section(filter(None, _TOKEN.findall(_text(member))))
    return {name: group for name, group in top.items() if isinstance(group, dict)}


def _segments(volume: Section) -> list[Section]:
    return [it for it in volume.values() if isinstance(it, dict)]


def _linear(group: Section, volume: Section, members: Mapping[str, Blocks]) -> Blocks:
    extent, parts = int(group["extent_size"]) * _SECTOR, {}
    for segment in _segments(volume):
        name, first = segment["stripes"]
        physical = group["physical_volumes"][name]
        start = int(physical["pe_start"]) * _SECTOR + int(first) * extent
        member = members[physical["id"].replace("-", "")]
        part = member.part(start, int(segment["extent_count"]) * extent)
        parts[int(segment["start_extent"]) * extent] = part
    return joined(parts)


def _thin(group: Section, volume: Section, members: Mapping[str, Blocks]) -> Blocks:
    [segment], others = _segments(volume), group["logical_volumes"]
    [pool] = _segments(others[segment["thin_pool"]])
    if "external_origin" in segment:
        raise ValueError("what it has not written lies in another volume")
    metadata, data = (_linear(group, others[pool[it]], members) for it in ("metadata", "pool"))
    size = int(segment["extent_count"]) * int(group["extent_size"]) * _SECTOR
    return lvm_thin.volume(metadata, data, int(segment["device_id"]), size)


def volumes(group: Section, members: Mapping[str, Blocks]) -> Iterator[tuple[str, Blocks | None]]:
    """A group's logical volumes by name, without its thin pools and the snapshots not in use.

    None for one that is neither linear nor thin, or that lies partly on a missing disk.
    """
    for name, volume in group.get("logical_volumes", {}).items():
        first = next(iter(_segments(volume)), {})
        # Such a snapshot has its origin's UUID, and its removal is no loss of a volume.
        is_inactive = "origin" in first and "ACTIVATION_SKIP" in volume.get("flags", ())
        if "VISIBLE" in volume["status"] and first.get("type") != "thin-pool" and not is_inactive:
            reader = _thin if first.get("type") == "thin" else _linear
            try:
                yield name, reader(group, volume, members)
            except PARSE_ERRORS:
                yield name, None
