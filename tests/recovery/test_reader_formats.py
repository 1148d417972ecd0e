"""The reader gives back exactly what mke2fs, debugfs and mkfs.xfs were given."""

import mmap
import os
import random
import stat
import struct
import subprocess
import uuid
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from disk.fuzzing import blocks_of, fuzz

from underwatch._disk import images
from underwatch._disk.reader import volumes
from underwatch._disk.reader.client import DiskReader, Entry, Unreadable
from underwatch._disk.stack import DiskSource
from underwatch._lab import tools

_UUID = uuid.UUID("11111111-2222-3333-4444-555555555555")
_NO_ID = 0xFFFFFFFF
_ACL = struct.pack(
    "<I" + "HHI" * 5, 2, 1, 6, _NO_ID, 2, 4, 70000, 4, 0, _NO_ID, 16, 4, _NO_ID, 32, 0, _NO_ID
)
_NAMES = [b"n" * 255, b"\xff" * 255, b"caf\xe9", b"line\nbreak", "Größe".encode(), b"UPPER"]


@contextmanager
def opened(image: Path) -> Iterator[DiskReader]:
    """A reader of a raw image."""
    address = image.with_suffix(".nbd")
    address.unlink(missing_ok=True)
    with (
        images.served(images.of_file(str(image), "raw"), address),
        closing(DiskReader({"disk": DiskSource.of_server(address)})) as reader,
    ):
        yield reader


def walk(reader: DiskReader, folder: Entry, path: bytes = b".") -> Iterator[tuple[bytes, Entry]]:
    """Each path beneath a folder with its entry, which a lookup must find alike."""
    for name, entry in list(reader.entries(folder)):
        assert reader.lookup(folder, name) == entry
        yield path + b"/" + name, entry
        if stat.S_ISDIR(entry.mode):
            yield from walk(reader, entry, path + b"/" + name)
    assert reader.lookup(folder, b"absent") is None


def _fill(top: Path, crowd: int) -> None:
    rng = random.Random(1)
    for folder in ("empty", "few", "some", "many"):
        (top / folder).mkdir(parents=True)
    for name in _NAMES:
        for folder in ("some", "many"):
            (top / folder / os.fsdecode(name)).write_bytes(name)
    for number in range(crowd):
        (top / "many" / os.fsdecode(b"%d\xe9" % number + b"x" * rng.randrange(200))).touch()
    for size in (0, 1, 59, 60, 61, 100, 150, 4096, 300_001):
        (top / f"file{size}").write_bytes(rng.randbytes(size))
    for size in (1, 59, 60, 61, 100, 1000):
        (top / f"link{size}").symlink_to(os.fsdecode(b"\xfe" * size))
    with (top / "holes").open("wb") as file:
        for number in range(crowd // 2):
            file.seek(number * 8192 + 4096)
            file.write(rng.randbytes(4096))
    os.link(top / "file1", top / "few/hard")
    os.mkfifo(top / "few/pipe")
    (top / "few").chmod(0o2700)
    os.utime(top / "file60", (1, 1_000_000_000))


@pytest.fixture(scope="module")
def tree(tmp_path_factory: pytest.TempPathFactory) -> Path:
    top = tmp_path_factory.mktemp("tree")
    _fill(top, 900)
    return top


def _mke2fs(image: Path, options: str, tree: Path | None = None, size: str = "40M") -> None:
    source = ["-d", tree] if tree else []
    options = options if "-t " in options else f"-t ext4 {options}"
    tools.run("mke2fs", "-q", "-U", str(_UUID), *options.split(), *source, image, size)


def _index(image: Path) -> None:
    """mke2fs writes folders without an index, and e2fsck adds one."""
    done = subprocess.run([tools.find("e2fsck"), "-fyD", image], capture_output=True)
    assert done.returncode in (0, 1), done.stdout


def _debugfs(image: Path, *commands: str) -> None:
    tools.run("debugfs", "-w", "-f", "-", image, stdin="\n".join(commands) + "\n")


@pytest.mark.parametrize(
    "options",
    [
        "-b 4096 -O fast_commit,large_dir,stable_inodes,orphan_file,ea_inode,metadata_csum_seed",
        "-b 4096 -O inline_data,casefold,verity,quota,project",
        "-b 1024 -O meta_bg,^resize_inode,^flex_bg -g 256 -N 1200",
        "-b 1024 -O meta_bg,^resize_inode,sparse_super2,^64bit -g 256 -N 1200",
        "-b 1024 -O bigalloc,meta_bg,^resize_inode -C 4096",
        "-b 65536 -F -O ^has_journal,^metadata_csum -N 1200",
        "-t ext3 -b 2048",
        "-t ext2 -b 1024 -I 128 -O ^filetype,^dir_index,^sparse_super,^resize_inode",
    ],
)
def test_ext4_is_read_exactly(options: str, tree: Path, tmp_path: Path) -> None:
    image = tmp_path / "image"
    _mke2fs(image, options, tree, "120M" if "65536" in options else "40M")
    _index(image)
    with opened(image) as reader:
        found = dict(walk(reader, reader.root(_UUID.bytes)))
        del found[b"./lost+found"]
        assert found.keys() == {b"./" + bytes(it.relative_to(tree)) for it in tree.rglob("*")}
        for path, entry in found.items():
            source = tree / os.fsdecode(path)
            true = source.lstat()
            assert (entry.mode, entry.uid, entry.gid) == (true.st_mode, true.st_uid, true.st_gid)
            assert entry.mtime // 10**9 == true.st_mtime_ns // 10**9
            if stat.S_ISLNK(entry.mode):
                assert b"".join(reader.chunks(entry)) == bytes(source.readlink())
            elif stat.S_ISREG(entry.mode):
                assert b"".join(reader.chunks(entry)) == source.read_bytes(), path
                assert entry.links == true.st_nlink
        if "65536" not in options and "inline_data" not in options:
            holes = [(number * 8192 + 4096, 4096) for number in range(450)]
            assert reader.extents(found[b"./holes"]) == holes


@pytest.mark.parametrize(
    "change", ["ssv flags 2", "ssv def_hash_version tea", "ssv hash_seed null"]
)
def test_a_name_is_found_whatever_hash_indexes_it(change: str, tree: Path, tmp_path: Path) -> None:
    image = tmp_path / "image"
    _mke2fs(image, "-b 4096", tree / "many")
    _debugfs(image, change)
    _index(image)
    with opened(image) as reader:
        assert len(dict(walk(reader, reader.root_of(0)))) == 900 + len(_NAMES) + 1


@pytest.mark.parametrize("kind", ["ext4", "ext2"])
def test_a_sparse_file_may_be_larger_than_its_file_system(kind: str, tmp_path: Path) -> None:
    image, places = tmp_path / "image", [0, 1 << 20, 1 << 30, 1 << 40]
    _mke2fs(image, f"-t {kind} -b 4096")
    _debugfs(
        image,
        "write /dev/null sparse",
        *(f"bmap -a sparse {place // 4096}" for place in places),
        *(f"zap_block -f sparse -p 7 {place // 4096}" for place in places),
        f"sif sparse size {1 << 41}",
    )
    with opened(image) as reader:
        file = reader.find(reader.root_of(0), b"sparse")
        assert file.size == 1 << 41 and reader.extents(file) == [(it, 4096) for it in places]
        assert reader.read(file, (1 << 40) - 2, 4100) == b"\0\0" + b"\7" * 4096 + b"\0\0"


def test_unwritten_extents_are_zeros_whatever_their_blocks_hold(tmp_path: Path) -> None:
    image = tmp_path / "image"
    _mke2fs(image, "-b 4096")
    commands = "fallocate file 0 9", "sif file size 40960", "zap_block -f file -p 7 3"
    _debugfs(image, "write /dev/null file", *commands)
    assert b"\7" * 4096 in image.read_bytes()
    with opened(image) as reader:
        file = reader.find(reader.root_of(0), b"file")
        assert reader.extents(file) == [] and b"".join(reader.chunks(file)) == bytes(40960)


def test_owners_devices_times_and_attributes_of_ext4(tmp_path: Path) -> None:
    image = tmp_path / "image"
    values = {"user.a": b"\0\xff", "trusted.b": b"b" * 900, "security.c": b"c" * 4096}
    values["system.posix_acl_access"] = _ACL
    for name, value in values.items():
        (tmp_path / name).write_bytes(value)
    _mke2fs(image, "-b 4096 -O ea_inode,inline_data")
    _debugfs(
        image,
        "write /dev/null file",
        *(f"ea_set -f {tmp_path / name} file {name}" for name in values),
        "sif file mtime @-5",
        "sif file mtime_extra 28",
        "sif file atime @5",
        "sif file atime_extra 1",
        "sif <2> uid 70000",
        "sif <2> gid 80000",
        "mknod old c 1 3",
        "mknod new b 259 65000",
    )
    with opened(image) as reader:
        root = reader.root_of(0)
        file, old, new = (reader.lookup(root, name) for name in (b"file", b"old", b"new"))
        assert (root.uid, root.gid, root.mode) == (70000, 80000, 0o40755)
        assert (file.mtime, file.atime) == (-5 * 10**9 + 7, (2**32 + 5) * 10**9)
        assert (old.device, new.device) == (os.makedev(1, 3), os.makedev(259, 65000))
        assert reader.attributes(file) == {name.encode(): it for name, it in values.items()}


@pytest.mark.parametrize(
    ("change", "reason"),
    [("feature compression", "unknown features 0x1"), ("clri <2>", "an inode is not valid")],
)
def test_a_volume_that_does_not_open_is_not_understood(
    change: str, reason: str, tmp_path: Path
) -> None:
    image = tmp_path / "image"
    _mke2fs(image, "")
    _debugfs(image, change)
    with opened(image) as reader:
        [volume] = reader.volumes()
        assert not volume.is_understood() and reason in volume.kind
        assert reader.root(_UUID.bytes) is None
        with pytest.raises(Unreadable, match=reason):
            reader.root_of(0)


def _mkfs_xfs(image: Path, options: str, crowd: int) -> dict[bytes, bytes]:
    data, names = image.with_name("data"), [it for it in _NAMES if b"\n" not in it]
    data.write_bytes(random.Random(1).randbytes(70_001))
    plan, files = [b"-\n0 0\nd--750 70000 80000", b"link l--777 0 0 \xfe\xff"], {}
    for folder, count in (b"few", 0), (b"some", 10), (b"more", crowd // 8), (b"many", crowd):
        plan.append(folder + b" d--755 0 0")
        for name in names[2:] if not count else names:
            plan.append(name + b" ---644 1 2 " + bytes(data))
            files[b"./%s/%s" % (folder, name)] = data.read_bytes()
        for name in (b"%d" % number + b"x" * (number % 99) for number in range(count)):
            plan.append(name + b" ---644 1 2 /dev/null")
            files[b"./%s/%s" % (folder, name)] = b""
        plan.append(b"$")
    image.with_name("plan").write_bytes(b"\n".join([*plan, b"disk b--600 0 0 259 65000\n$\n"]))
    place = f"file,name={image},size=300m"
    tools.run("mkfs.xfs", "-q", *options.split(), "-d", place, "-p", image.with_name("plan"))
    return files | {b"./link": b"\xfe\xff"}


@pytest.mark.parametrize(
    "options",
    [
        "-m bigtime=1,reflink=1,rmapbt=1 -i nrext64=1",
        "-m bigtime=0 -b size=1024 -n size=8192",
        "-s size=4096 -i size=2048",
        "-m crc=0 -n ftype=0 -b size=512",
        "-m crc=0 -n version=ci",
    ],
)
def test_xfs_is_read_exactly(options: str, tmp_path: Path) -> None:
    image = tmp_path / "image"
    files = _mkfs_xfs(image, options, 1200)
    # On version 5 this sets meta_uuid: the old UUID stays in the metadata.
    tools.run("xfs_db", "-x", "-c", f"uuid {_UUID}", image)
    with opened(image) as reader:
        root = reader.root(_UUID.bytes)
        assert (root.mode, root.uid, root.gid) == (0o40750, 70000, 80000)
        assert abs(root.mtime - image.stat().st_mtime_ns) < 3600 * 10**9
        found = {path: it for path, it in walk(reader, root) if not stat.S_ISDIR(it.mode)}
        assert found.pop(b"./disk").device == os.makedev(259, 65000)
        assert {path: b"".join(reader.chunks(it)) for path, it in found.items()} == files


def test_attributes_of_xfs_in_the_inode_in_leaves_and_in_blocks_of_their_own(
    tmp_path: Path,
) -> None:
    image = tmp_path / "image"
    _mkfs_xfs(image, "", 0)
    sizes = {"link": [3], "few": [200, 300], "many": [*range(1, 200), 5000, 65536]}
    commands = [
        command
        for path, lengths in sizes.items()
        for command in (f"path /{path}", *(f"attr_set -s -v {it} n{it}" for it in lengths))
    ]
    tools.run("xfs_db", "-x", image, stdin="\n".join(commands) + "\n")
    with opened(image) as reader:
        for path, lengths in sizes.items():
            found = reader.attributes(reader.find(reader.root_of(0), path.encode()))
            assert found == {b"security.n%d" % it: b"v" * it for it in lengths}


def _mbr(*entries: tuple[int, int, int]) -> bytes:
    table = b"".join(struct.pack("<4xB3xII", *entry) for entry in entries)
    return bytes(446) + table.ljust(64, b"\0") + b"\x55\xaa"


def _gpt(sector: int, place: int, table_at: int) -> dict[int, bytes]:
    table = struct.pack("<32sQQ80x", b"linux", (2 << 20) // sector, (4 << 20) // sector - 1)
    fields = b"EFI PART", 0x10000, 92, place, table_at, 1, 128, zlib.crc32(table)
    header = struct.pack("<8sII8xQ40xQIII", *fields)
    header = header[:16] + struct.pack("<I", zlib.crc32(header)) + header[20:]
    return {0: _mbr((0xEE, 1, _NO_ID)), place * sector: header, table_at * sector: table}


@pytest.mark.parametrize("sector", [512, 4096])
@pytest.mark.parametrize("table", ["primary", "logical", "GPT", "backup GPT"])
def test_a_partition_is_found_with_either_size_of_sector(
    table: str, sector: int, tmp_path: Path
) -> None:
    _mke2fs(tmp_path / "part", "-O ^has_journal", size="2M")
    mib = (1 << 20) // sector
    parts = {
        "primary": {0: _mbr((0x83, 2 * mib, 2 * mib))},
        "logical": {0: _mbr((5, mib, 3 * mib)), 1 << 20: _mbr((0x83, mib, 2 * mib))},
        "GPT": _gpt(sector, 1, 2),
        "backup GPT": _gpt(sector, 40 * mib - 1, 40 * mib - 2),
    }[table] | {2 << 20: (tmp_path / "part").read_bytes()}
    disk = bytearray(40 << 20)
    for offset, data in parts.items():
        disk[offset : offset + len(data)] = data
    [found] = volumes.find({"disk": blocks_of(disk)})
    assert (found.kind, found.start, found.blocks.size) == ("ext4", 2 << 20, 2 << 20)


@pytest.mark.parametrize("kind", ["ext4", "XFS"])
def test_a_lookup_reads_only_a_few_blocks_of_a_large_folder(
    kind: str, tree: Path, tmp_path: Path
) -> None:
    image, reads = tmp_path / "image", set()
    if kind == "XFS":
        _mkfs_xfs(image, "-b size=1024", 1200)
    else:
        _mke2fs(image, "-b 1024", tree)
        _index(image)
    with image.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as disk:
        files = volumes.find({"disk": blocks_of(disk, reads)})[0].files
        folder = files.lookup(files.inode(files.root), b"many")
        for name, inode in [*files.listing(folder, 0)[0], (b"absent", None)]:
            reads.clear()
            assert files.lookup(folder, name) == inode and len(reads) < 12


@pytest.mark.parametrize("rounds", [60, pytest.param(1000, marks=pytest.mark.endurance)])
@pytest.mark.parametrize("options", ["-O inline_data", "-t ext2", "-m crc=1", "-m crc=0"])
def test_damaged_metadata_ends_in_an_answer_or_an_error(
    options: str, rounds: int, tmp_path: Path
) -> None:
    image = tmp_path / "image"
    if "crc" in options:
        _mkfs_xfs(image, f"{options} -b size=1024", 200)
    else:
        _fill(tmp_path / "tree", 100)
        _mke2fs(image, f"{options} -b 1024", tmp_path / "tree")
        _index(image)
    fuzz(image, rounds)


def test_ext4_that_guards_against_being_mounted_twice_opens(tree: Path, tmp_path: Path) -> None:
    _mke2fs(tmp_path / "image", "-O mmp", tree / "some")
    with opened(tmp_path / "image") as reader:
        assert reader.listing(reader.root_of(0)).keys() == {*_NAMES, b"lost+found"}
