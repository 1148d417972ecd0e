"""What Windows leaves on NTFS and no Linux driver writes, put there with ntfs-3g's tools."""

import ctypes
import itertools
import mmap
import random
import shutil
import stat
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest
from recovery.disk_files import text
from recovery.test_reader_formats import opened

from disk import trees
from disk.fuzzing import blocks_of, fuzz
from disk.trees import Tree
from underwatch._disk.reader import ntfs_records, volumes
from underwatch._disk.reader.client import Unreadable
from underwatch._disk.volume_diff import IndexFile
from underwatch._lab import tools

_NOISE = random.Random(1).randbytes(20_000)


class Image:
    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("wb") as file:
            file.truncate(8 << 20)
        tools.run("mkntfs", "-qfF", path)

    def put(self, name: str, data: bytes, *options: str) -> None:
        (source := self.path.with_name("source")).write_bytes(data)
        tools.run("ntfscp", "-f", *options, self.path, source, name, env={"LC_ALL": "C.UTF-8"})

    def reparse(self, name: str, tag: int, data: bytes) -> None:
        self.put(name, struct.pack("<IH2x", tag, len(data)) + data, "-a", "0xC0")

    def hollow(self, name: str, size: int) -> None:
        """Makes a file that is one hole."""
        self.put(name, b"")
        tools.run("ntfstruncate", "-f", self.path, str(self.number(name)), "0x80", str(size))

    def number(self, name: str) -> int:
        with self.mapped() as disk:
            files = volumes.find({"disk": blocks_of(disk)})[0].files
            return files.lookup(files.inode(files.root), name.encode()).shown

    @contextmanager
    def mapped(self) -> Iterator[mmap.mmap]:
        with self.path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as disk:
            yield disk

    def patch(self, file: str | int, kind: int, offset: int, data: bytes) -> None:
        """Overwrites part of an attribute's header and value, or with no `kind` of its record."""
        number = self.number(file) if isinstance(file, str) else file
        with self.mapped() as disk:
            at = volumes.find({"disk": blocks_of(disk)})[0].files.footprint(number)[1][0][0]
            record = ntfs_records.with_fixups(disk[at : at + 1024], b"FILE")
            start = record[20] if kind else 0
            while kind and record[start] != kind:
                start += int.from_bytes(record[start + 4 : start + 8], "little")
            assert start + offset + len(data) <= 510
            disk[at + start + offset : at + start + offset + len(data)] = data


@pytest.fixture
def image(tmp_path: Path) -> Image:
    return Image(tmp_path / "image")


def _utf16(name: str) -> bytes:
    return name.encode("utf-16-le", "surrogatepass")


def test_every_name_survives_and_is_found_in_any_case(image: Image) -> None:
    long = "文" * 255
    for name in long, "Größe.TXT", "half-Q", "same", "SAME", "$user":
        image.put(name, name.encode())
    image.put(long, b"stream", "-N", "書" * 250)
    image.put("Größe.TXT", _NOISE, "-N", "Zone.Identifier")
    with image.mapped() as disk:
        disk[:] = disk[:].replace(_utf16("half-Q"), _utf16("half-\ud800"))
    with opened(image.path) as reader:
        tree, [volume] = Tree.of(reader), reader.volumes()
        assert tree.data == {
            **{f"/{it}".encode(): it.encode() for it in (long, "Größe.TXT", "same", "SAME")},
            b"/$user": b"$user",
            b"/half-\xed\xa0\x80": b"half-Q",
            f"/{long}:{'書' * 250}".encode(): b"stream",
            "/Größe.TXT:Zone.Identifier".encode(): _NOISE,
        }
        assert volume.ignores_case and not volume.is_unreplayed
        assert volume.uuid == image.path.read_bytes()[72:80] + bytes(8)
        reader.listing(root := reader.root_of(0))
        for typed, name in (
            ("GRÖßE.txt:ZONE.identifier", "Größe.TXT:Zone.Identifier"),
            ("SAME",) * 2,
        ):
            assert reader.find(root, typed.encode()) == tree.entries[f"/{name}".encode()]
        assert not any(reader.find(root, it) for it in (b"$MFT", b"same:absent", b"\xff", b":"))


@pytest.mark.parametrize(("tag", "flags"), [(0xA0000003, b""), (0xA000000C, bytes(4))])
def test_a_junction_and_a_symbolic_link_are_links(image: Image, tag: int, flags: bytes) -> None:
    used = _utf16("\\??\\C:\\Users\\Ünï")
    image.put("link", b"")
    image.reparse("link", tag, struct.pack("<4H", 0, len(used), len(used), 0) + flags + used)
    with opened(image.path) as reader:
        tree = Tree.of(reader)
    assert stat.S_ISLNK(tree.entries[b"/link"].mode)
    assert tree.data[b"/link"] == "C:/Users/Ünï".encode()


def test_content_that_is_not_there_is_never_given_as_zeros_or_as_stale_bytes(image: Image) -> None:
    for name in "online", "deduplicated":
        image.hollow(name, 100_000)
    for name in "downloaded", "encrypted", "unwritten":
        image.put(name, _NOISE)
    for name in "online", "downloaded":
        image.reparse(name, 0x9000601A, bytes(8))
    image.reparse("deduplicated", 0x80000013, bytes(8))
    image.patch("online", 0x10, 24 + 32, struct.pack("<I", 0x401620))
    image.patch("encrypted", 0x80, 12, struct.pack("<H", 0x4000))
    image.patch("unwritten", 0x80, 56, bytes(8))
    with opened(image.path) as reader:
        tree = Tree.of(reader)
        assert tree.data == {b"/downloaded": _NOISE, b"/unwritten": bytes(len(_NOISE))}
        for path, cause in (
            (b"/online", "cloud"),
            (b"/encrypted", "EFS"),
            (b"/deduplicated", "chunk"),
        ):
            with pytest.raises(Unreadable, match=cause):
                reader.read(tree.entries[path], 0, 10)


def _compressed(data: bytes, codec: int, size: int) -> bytes:
    """WOF's stream: where each chunk but the first begins, and then the chunks, from wimlib."""
    wimlib, compressor, chunks = ctypes.CDLL("libwim.so.15"), ctypes.c_void_p(), []
    assert not wimlib.wimlib_create_compressor(
        codec, ctypes.c_size_t(size), 0, ctypes.byref(compressor)
    )
    for chunk in (data[at : at + size] for at in range(0, len(data), size)):
        out, lengths = ctypes.create_string_buffer(size), (len(chunk), len(chunk) - 1)
        given, room = map(ctypes.c_size_t, lengths)
        length = wimlib.wimlib_compress(chunk, given, out, room, compressor)
        chunks.append(out.raw[:length] or chunk)
    wimlib.wimlib_free_compressor(compressor)
    starts = itertools.accumulate(map(len, chunks[:-1]))
    return b"".join(struct.pack("<I", it) for it in starts) + b"".join(chunks)


def test_files_that_compact_has_compressed_are_read(image: Image) -> None:
    expected = {}
    for method, (codec, size) in enumerate([(1, 4096), (2, 32768), (1, 8192), (1, 16384)]):
        for length in 700, 150_001:
            data = (text(method, 70_000) + random.Random(2).randbytes(70_000) + text(9))[:length]
            image.hollow(name := f"file-{method}-{length}", length)
            image.put(name, _compressed(data, codec, size), "-N", "WofCompressedData")
            image.reparse(name, 0x80000017, struct.pack("<4I", 1, 2, 1, method))
            expected[f"/{name}".encode()] = data
    with opened(image.path) as reader:
        tree = Tree.of(reader)
        assert not tree.unreadable and tree.data.keys() == expected.keys()
        assert [path for path in expected if tree.data[path] != expected[path]] == []
        assert (
            reader.read(tree.entries[b"/file-1-150001"], 40_000, 9)
            == expected[b"/file-1-150001"][40_000:40_009]
        )
    fuzz(image.path, 60)


@pytest.mark.parametrize(
    ("client", "flags", "is_unreplayed"), [(0, 0, True), (0, 2, False), (0xFFFF, 0, False)]
)
def test_the_newer_restart_area_of_the_log_says_if_windows_has_it_mounted(
    image: Image, client: int, flags: int, is_unreplayed: bool
) -> None:
    with image.mapped() as disk:
        place = volumes.find({"disk": blocks_of(disk)})[0].files.footprint(2)[2][0][2]
        for at, area in (place, (7, 0, 2 * is_unreplayed)), (place + 4096, (8, client, flags)):
            disk[at : at + 64] = struct.pack("<4s20xH22xQ4xHH", b"RSTR", 48, *area)
    with opened(image.path) as reader:
        assert reader.volumes()[0].is_unreplayed == is_unreplayed


def test_a_torn_block_or_record_costs_only_its_own_files(image: Image) -> None:
    for number in range(70):
        image.put(f"a file with the number {number}", b"data")
    image.patch(9, 0, 0, b"BAAD")
    image.patch("a file with the number 1", 0, 0, b"BAAD")
    with image.mapped() as disk:
        last = _utf16("a file with the number 69")
        blocks = (it for it in range(0, len(disk), 4096) if disk[it : it + 4] == b"INDX")
        for at in [it for it in blocks if last in disk[it : it + 4096]]:
            disk[at + 1022] ^= 1
    with opened(image.path) as reader:
        tree = Tree.of(reader)
        assert 30 < len(tree.data) < 69 and tree.unreadable == {b""}
        with pytest.raises(Unreadable, match="damaged"):
            reader.find(reader.root_of(0), b"a file with the number 69")


def test_a_compressed_file_s_run_is_followed_only_as_far_as_its_size(image: Image) -> None:
    image.put("file", _NOISE)
    number = image.number("file")
    image.patch(number, 0x80, 34, struct.pack("<H", 4))
    image.patch(number, 0x80, 12, struct.pack("<H", 1))
    # One run of 2**39 - 1 clusters, from cluster 1.
    image.patch(number, 0x80, 64, b"\x15\xff\xff\xff\xff\x7f\x01\0")
    with image.mapped() as disk:
        [unit] = volumes.find({"disk": blocks_of(disk)})[0].files.footprint(number)[3]
    assert unit[:2] == (0, len(_NOISE))


def test_a_change_in_a_record_alone_is_found(image: Image, tmp_path: Path) -> None:
    """A volume in use has names whose records reach the disk later, or were freed earlier."""
    for name in "late", "other":
        image.put(name, _NOISE)
    late, steps = image.number("late"), []

    def step() -> None:
        steps.append(Path(shutil.copy(image.path, tmp_path / str(len(steps)))))

    for flags in b"\0", b"\0", b"\1", b"\0":
        image.patch(late, 0, 22, flags)
        step()
    image.put("other", b"hidden", "-N", "stream")
    step()
    found = []
    for number, (old, new) in enumerate(itertools.pairwise(steps)):
        with opened(old) as was, opened(new) as now:
            index = IndexFile(tmp_path / "cache/of/index", str(number), str(number + 1))
            sides = Tree.of(was), Tree.of(now)
            found.append(trees.check_difference(*sides, trees.written(old, new), index))
    assert found[:3] == [set(), {b"/late"}, {b"/late"}] and b"/other:stream" in found[3]


@pytest.mark.parametrize(
    "marks",
    [
        {3: b"-FVE-FS-"},
        {3: b"MSWIN4.1", 424: bytes.fromhex("3bd66749292ed84a8399f6a339e3d001")},
    ],
)
def test_bitlocker_is_not_taken_for_the_fat_that_it_poses_as(
    marks: dict[int, bytes], image: Image
) -> None:
    with image.mapped() as disk:
        for at, mark in {**marks, 82: b"FAT32   "}.items():
            disk[at : at + len(mark)] = mark
    with opened(image.path) as reader:
        [volume] = reader.volumes()
    assert volume.kind == "BitLocker" and not volume.is_understood()
