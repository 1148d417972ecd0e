"""The confined reader and the parsers of journals, on damaged input."""

import mmap
import random
import re
import struct
import subprocess
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import pytest

from underwatch._disk import images
from underwatch._disk.reader import ext4_journal, lvm, volumes, xfs_log
from underwatch._disk.reader.blocks import Blocks
from underwatch._disk.reader.client import DiskReader, Entry, Unreadable, is_folder
from underwatch._disk.stack import DiskSource
from underwatch._disk.tree import FileTree
from underwatch._lab import tools
from underwatch._proto.vault_pb2 import Mount

UUID = "11111111-2222-3333-4444-555555555555"
_JBD2 = b"\xc0\x3b\x39\x98"


def _blocks(data: bytes | bytearray) -> Blocks:
    return Blocks(lambda offset, length: bytes(data[offset : offset + length]), len(data))


def test_the_reader_can_open_connect_and_start_nothing(tmp_path: Path) -> None:
    script = """
import os, socket, sys
from underwatch._disk.reader import confinement
confinement.enter()
for attempt in (lambda: open(sys.argv[1]), lambda: socket.socket(socket.AF_UNIX), os.fork):
    try:
        attempt()
    except PermissionError:
        os.write(1, b"refused ")
"""
    (tmp_path / "file").touch()
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "file"], capture_output=True)
    assert done.stdout == b"refused " * 3


def _read_all(image: Path) -> dict[bytes, bytes]:
    address, found = image.with_suffix(".nbd"), {}
    mounts = [Mount(kind=b"ext4", uuid=bytes.fromhex(UUID.replace("-", "")))]
    address.unlink(missing_ok=True)
    with (
        images.served(images.of_file(str(image), "raw"), address),
        closing(DiskReader({"disk": DiskSource.of_server(address)})) as reader,
    ):
        tree = FileTree(0, reader, mounts)
        for path in (
            path for path, it in tree.entries(b"") if isinstance(it, Entry) and not is_folder(it)
        ):
            with suppress(Unreadable):
                if entry := tree.find(path):
                    found[path] = bytes(reader.read(entry, 0, 4096))
    return found


def _ext4(tree: Path, image: Path) -> None:
    tools.run("mke2fs", "-qt", "ext4", "-O", "^has_journal", "-U", UUID, "-d", tree, image, "1M")


def _xfs(tree: Path, image: Path) -> None:
    plan = "-\n0 0\nd--755 0 0\n"
    for folder in tree.iterdir():
        files = "".join(f"{it.name} ---644 0 0 {it}\n" for it in folder.iterdir())
        plan += f"{folder.name} d--755 0 0\n{files}$\n"
    (tree / "plan").write_text(f"{plan}$\n")
    place = f"file,name={image},size=300m"
    tools.run("mkfs.xfs", "-q", "-m", f"uuid={UUID}", "-d", place, "-p", tree / "plan")


@pytest.mark.parametrize("make", [_ext4, _xfs])
def test_a_corrupt_file_system_costs_some_files_and_nothing_else(
    make: Callable[[Path, Path], None], tmp_path: Path
) -> None:
    tree, image = tmp_path / "tree", tmp_path / "image"
    for number in range(60):
        (tree / str(number % 6)).mkdir(parents=True, exist_ok=True)
        (tree / str(number % 6) / str(number)).write_text(f"file {number}")
    make(tree, image)
    whole, counts = _read_all(image), []
    assert len(whole) == 60 and whole[b"/1/7"] == b"file 7"
    with image.open("r+b") as file, mmap.mmap(file.fileno(), 0) as disk:
        # The start of each of XFS's four groups.
        starts = range(0, len(disk), 75 << 20)
        found = (re.compile(b"[^\0]").finditer(disk, at + 2048, at + (1 << 20)) for at in starts)
        used = [match.start() for matches in found for match in matches]
        for seed in range(8):
            rng = random.Random(seed)
            sound = {at: disk[at] for at in rng.sample(used, 10 * 2**seed)}
            for at in sound:
                disk[at] = rng.randrange(256)
            counts.append(len(_read_all(image)))
            for at, byte in sound.items():
                disk[at] = byte
    assert min(counts) < 60 and max(counts) > 0


def test_a_server_that_has_gone_is_not_taken_for_damage(tmp_path: Path) -> None:
    image, address = tmp_path / "image", tmp_path / "nbd"
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree/file").write_bytes(b"data" * 50_000)
    _ext4(tmp_path / "tree", image)
    with closing(DiskReader({"disk": DiskSource.of_server(address)})) as reader:
        with images.served(images.of_file(str(image), "raw"), address):
            file = reader.find(reader.root(bytes.fromhex(UUID.replace("-", ""))), b"/file")
        with pytest.raises(Unreadable, match="the reader failed"):
            list(reader.chunks(file))
        assert reader.has_failed


def _physical_volume(identity: bytes) -> bytes:
    """The only member of a group `data`, whose volume `home` has its two extents swapped."""
    text = b"""data { id = "group-%b" extent_size = 2 # sectors
        physical_volumes { pv0 { id = "%b" pe_start = 8 } }
        logical_volumes { home { status = ["VISIBLE"]
            segment1 { start_extent = 0 extent_count = 1 stripes = ["pv0", 1] }
            segment2 { start_extent = 1 extent_count = 1 stripes = ["pv0", 0] } } } }"""
    text %= identity, identity
    label = b"LABELONE".ljust(24) + b"LVM2 001" + identity.replace(b"-", b"").ljust(40)
    label += struct.pack("<6Q", 4096, 0, 0, 0, 1024, 3072)
    area = (bytes(40) + struct.pack("<QQ", 512, len(text))).ljust(512, b"\0") + text
    head = bytes(512) + label.ljust(512, b"\0") + area
    return head.ljust(4096, b"\0") + b"2" * 1024 + b"1" * 1024


def test_two_volume_groups_with_one_name_are_both_found() -> None:
    disks = {it: _blocks(_physical_volume(it.encode() * 32)) for it in "ab"}
    found = {it.name: it.blocks.size for it in volumes.find(disks)}
    assert found == {"data/home on a": 2048, "data/home on b": 2048}


def test_logical_volumes_past_the_limit_are_left_out_and_it_says_so(monkeypatch):
    monkeypatch.setattr(volumes, "_MAX_LOGICAL", 2)
    disks = {it: _blocks(_physical_volume(it.encode() * 32)) for it in "abc"}
    found = {it.name: it.kind for it in volumes.find(disks)}
    assert list(found) == ["c", "data/home on a", "data/home on b"]
    assert found["c"] == "LVM that is not read past 2 logical volumes"


def test_a_logical_volume_follows_its_segments_and_survives_a_damaged_table() -> None:
    disk = _physical_volume(b"ab-cd")
    [(_, home)] = lvm.volumes(lvm.groups(_blocks(disk))["data"], {"abcd": _blocks(disk)})
    assert home and home.at(1022, 4) == b"1122"
    rng = random.Random(1)
    for _ in range(1000):
        damaged = bytearray(disk)
        damaged[rng.randrange(544, disk.rindex(b"}") + 1)] = rng.choice(b'{}[]"-09\0\xff')
        assert len(volumes.find({"disk": _blocks(damaged)})) < 3


def _journal(*blocks: bytes) -> bytes:
    start = _JBD2 + struct.pack(">7I", 4, 0, 1024, 16, 1, 7, 1)
    return b"".join(block.ljust(1024, b"\0") for block in (start, *blocks)).ljust(16 << 10, b"\0")


def _record(kind: int, sequence: int, *words: int) -> bytes:
    return _JBD2 + struct.pack(f">{2 + len(words)}I", kind, sequence, *words)


_LOG = _journal(
    *(_record(1, 7, 1, 2, 2, 2, 3, 11), b"kept", b"gone", b"\0\0\0\0!", _record(2, 7)),
    *(_record(5, 8, 20, 2), _record(2, 8), _record(1, 9, 1, 10), b"torn"),
)


def test_only_what_was_committed_and_not_revoked_is_replayed() -> None:
    volume = ext4_journal.replayed(_blocks(b"." * 4096), _blocks(_LOG))
    assert [volume.at(at, 5) for at in (1023, 2048, 3072)] == [b".kept", b".....", _JBD2 + b"!"]


@pytest.mark.parametrize("seed", range(4))
def test_damaged_tables_and_journals_end_in_an_answer_or_an_error(seed: int) -> None:
    rng = random.Random(seed)
    extended = struct.pack("<4xB3xII", 5, 1, 8).ljust(64, b"\0")
    partitioned = (bytes(446) + extended + b"\x55\xaa") * 8
    superblock = struct.pack(">4sI40xQ28xI8xI4xH", b"XFSB", 512, 1, 2048, 600, 512).ljust(
        124, b"\0"
    )
    header = b"\xfe\xed\xba\xbe" + struct.pack(">7I8xI", 1, 2, 512, 1, 0, 1, 0, 9)
    xfs = (superblock + b"\x0b").ljust(512, b"\0") + header.ljust(512, b"\0") + b"\0\0\0\1"

    def damaged(sound: bytes, size: int = 0) -> Blocks:
        data = bytearray(sound.ljust(size, b"\0"))
        for _ in range(rng.randint(1, 40)):
            data[rng.randrange(len(sound))] = rng.choice([0, 1, 255, rng.randrange(256)])
        return _blocks(data)

    for _ in range(300):
        assert len(ext4_journal.replayed(_blocks(bytes(4096)), damaged(_LOG)).at(9, 3000)) == 3000
        assert len(volumes.find({"disk": damaged(partitioned)})) >= 1
    for _ in range(15):
        with suppress(struct.error, LookupError, ValueError):
            assert len(xfs_log.replayed(damaged(xfs, 601 * 512)).at(9, 3000)) == 3000
