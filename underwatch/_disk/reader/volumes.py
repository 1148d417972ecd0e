"""Finds the volumes on a set of disks: partitions, logical volumes, and what each holds."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import islice

from underwatch._disk.reader import btrfs, luks, lvm, partitions
from underwatch._disk.reader.blocks import Blocks
from underwatch._disk.reader.exfat import Exfat
from underwatch._disk.reader.ext4 import Ext4
from underwatch._disk.reader.fat import Fat
from underwatch._disk.reader.filesystem import PARSE_ERRORS, FileSystem, Unsupported
from underwatch._disk.reader.ntfs import Ntfs
from underwatch._disk.reader.xfs import Xfs

_SECTORS = 512, 4096
_MAX_LOGICAL = 1000
_FILE_SYSTEMS: dict[str, tuple[Callable[[Blocks], FileSystem], Callable[[Blocks], bytes]]] = {
    "ext4": (Ext4, lambda it: it.at(1128, 16)),
    "XFS": (Xfs, lambda it: it.at(32, 16)),
    "Btrfs": (btrfs.Btrfs, lambda it: btrfs.device_of(it).uuid),
    "NTFS": (Ntfs, lambda it: it.at(72, 8)),
    "FAT": (Fat, lambda it: it.at(39 if any(it.at(22, 2)) else 67, 4)),
    "exFAT": (Exfat, lambda it: it.at(100, 4)),
}
"""The reader of each kind, and where it has its UUID or serial number."""
_SIGNATURES = [
    ("LUKS", 0, b"LUKS\xba\xbe"),
    ("BitLocker", 3, b"-FVE-FS-"),
    # On a removable disk it poses as FAT, and this identifier tells them apart.
    ("BitLocker", 424, bytes.fromhex("3bd66749292ed84a8399f6a339e3d001")),
    ("XFS", 0, b"XFSB"),
    ("LVM", 536, b"LVM2 001"),
    ("ext4", 1080, b"\x53\xef"),
    ("Btrfs", 65600, b"_BHRfS_M"),
    ("NTFS", 3, b"NTFS    "),
    ("ReFS", 3, b"ReFS\0"),
    ("exFAT", 3, b"EXFAT   "),
    ("FAT", 82, b"FAT32"),
    ("FAT", 54, b"FAT1"),
    ("F2FS", 1024, b"\x10\x20\xf5\xf2"),
    ("UFS", 66908, b"\x19\x01\x54\x19"),
    ("ZFS", 16404, b"\0\0\0\7version"),
    ("swap", 4086, b"SWAPSPACE2"),
    ("RAID", 4096, b"\xfc\x4e\x2b\xa9"),
]


class Volume:
    """A whole disk, a partition or a logical volume, with its bytes."""

    def __init__(self, disk: str, name: str, kind: str, blocks: Blocks, start: int) -> None:
        self.disk, self.name, self.kind, self.blocks, self.start = disk, name, kind, blocks, start
        self.uuid = b""
        self.files: FileSystem | None = None

    def open(self) -> None:
        """Opens its file system if that is one that we read, or says in `kind` why it cannot."""
        if self.kind == "LUKS":
            try:
                self.uuid = luks.uuid(self.blocks)
                self.kind += " with no key" if luks.has_no_key(self.blocks) else ""
            except (OSError, TypeError, RecursionError, *PARSE_ERRORS):
                self.kind += " with a damaged header"
        if self.kind not in _FILE_SYSTEMS:
            return
        reader, identity = _FILE_SYSTEMS[self.kind]
        try:
            self.uuid = identity(self.blocks).ljust(16, b"\0")
            files = reader(self.blocks)
            files.check_root()
            self.files = files
        except (Unsupported, OSError, MemoryError, *PARSE_ERRORS) as error:
            self.kind += f" that cannot be read ({error})"


def _kind(blocks: Blocks) -> str:
    start = blocks.at(0, 68 << 10)
    known = (kind for kind, at, signature in _SIGNATURES if start.startswith(signature, at))
    return next(known, "unknown" if any(start) else "empty")


def _partitions(name: str, disk: Blocks, sector: int) -> list[Volume]:
    parts = ((start, disk.part(start, size)) for start, size in partitions.find(disk, sector))
    return [
        Volume(name, f"{name}, partition {number}", _kind(part), part, start)
        for number, (start, part) in enumerate(parts, 1)
    ]


def _plausibility(parts: list[Volume]) -> tuple[int, int, int]:
    """Scores a partition table. With the right size of sector, more partitions are recognised."""
    kinds = [part.kind for part in parts if part.kind != "empty"]
    return len(kinds) - kinds.count("unknown"), len(kinds), len(parts)


def _on_disk(name: str, disk: Blocks) -> list[Volume]:
    whole = Volume(name, name, _kind(disk), disk, 0)
    if whole.kind != "unknown":
        return [whole]
    return max((_partitions(name, disk, sector) for sector in _SECTORS), key=_plausibility) or [
        whole
    ]


def _logical_volumes(
    member: Volume, members: Mapping[str, Blocks]
) -> Iterator[tuple[tuple[str, str], Volume]]:
    """Each comes with its group's id and its own name, since two groups may have one name."""
    for group_name, group in lvm.groups(member.blocks).items():
        for name, blocks in lvm.volumes(group, members):
            kind = "LVM that is incomplete, or neither linear nor thin"
            with suppress(OSError):
                kind = _kind(blocks) if blocks else kind
            volume = Volume(member.disk, f"{group_name}/{name}", kind, blocks or member.blocks, -1)
            yield (str(group.get("id")), name), volume


def _with_devices_joined(volumes: list[Volume]) -> list[Volume]:
    """Makes one volume of the devices of each Btrfs, in the place of the lowest of them."""
    pools: dict[bytes, list[tuple[int, Volume]]] = {}
    for volume in volumes:
        with suppress(OSError, *PARSE_ERRORS):
            if volume.kind == "Btrfs" and (it := btrfs.device_of(volume.blocks)).total > 1:
                pools.setdefault(it.uuid, []).append((it.number, volume))
    others = set[int]()
    # Two devices with one number are copies, and nothing shows which of them belongs.
    for pool in (it for it in pools.values() if len(dict(it)) == len(it)):
        first, *rest = (volume for _, volume in sorted(pool))
        first.blocks = btrfs.Pool([it.blocks for it in (first, *rest)])
        others.update(map(id, rest))
    return [it for it in volumes if id(it) not in others]


def find(disks: Mapping[str, Blocks]) -> list[Volume]:
    """The volumes of some disks. One that cannot be made out is listed so, and hides no other."""
    volumes = []
    for name, disk in disks.items():
        try:
            volumes += _on_disk(name, disk)
        except OSError:
            volumes.append(Volume(name, name, "unreadable", disk, 0))
    members = [volume for volume in volumes if volume.kind == "LVM"]
    by_identity = {lvm.identity(member.blocks): member.blocks for member in members}
    logical: dict[tuple[str, str], Volume] = {}
    for member in members:
        try:
            found = islice(_logical_volumes(member, by_identity), _MAX_LOGICAL + 1)
            logical |= {key: volume for key, volume in found if key not in logical}
        except (OSError, TypeError, AttributeError, RecursionError, *PARSE_ERRORS):
            member.kind = "damaged LVM"
        if len(logical) > _MAX_LOGICAL:
            member.kind = f"LVM that is not read past {_MAX_LOGICAL:,} logical volumes"
            logical = dict(list(logical.items())[:_MAX_LOGICAL])
    namesakes = Counter(it.name for it in logical.values())
    for volume in (it for it in logical.values() if namesakes[it.name] > 1):
        volume.name += f" on {volume.disk}"
    volumes = [volume for volume in volumes if volume.kind != "LVM"] + list(logical.values())
    volumes = _with_devices_joined(volumes)
    for volume in volumes:
        volume.open()
    return volumes
