"""Disks as one tree of files, on images that mke2fs made."""

import random
import stat
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path

import pytest

from underwatch._disk import images
from underwatch._disk.exports import reading
from underwatch._disk.reader.client import DiskReader, Entry, Unreadable, is_folder
from underwatch._disk.tree import MAX_DEPTH, FileTree, NotOnDisk, UnsupportedFileSystem
from underwatch._lab import tools
from underwatch._proto.vault_pb2 import Mount

MIB = 1 << 20
Open = Callable[..., DiskReader]


def uuid(number: int) -> bytes:
    return bytes([number]) * 16


def ext4(number: int, path: bytes = b"", **fields: object) -> Mount:
    return Mount(path=path, kind=b"ext4", uuid=uuid(number), **fields)


def make(image: Path, number: int, files: Mapping[str, str], size: str = "1M") -> Path:
    content = image.with_suffix(".content")
    content.mkdir()
    for name, text in files.items():
        (content / name).parent.mkdir(parents=True, exist_ok=True)
        (content / name).write_text(text)
    identity = "-".join(f"{number:02x}" * length for length in (4, 2, 2, 2, 6))
    options = "-O", "^has_journal", "-b", "1024", "-i", "1024", "-U", identity
    tools.run("mke2fs", "-qt", "ext4", *options, "-d", content, image, size)
    debugfs(image, "rmdir lost+found")
    return image


def debugfs(image: Path, script: str) -> None:
    command = [tools.find("debugfs"), "-w", "-f", "-", image]
    subprocess.run(command, input=script.encode(), check=True, capture_output=True)


def partitioned(image: Path, *parts: Path) -> Path:
    """An MBR, and then a partition at each MiB."""
    table = b"".join(
        b"\0\0\0\0\x83\0\0\0" + (2048 * at).to_bytes(4, "little") + (2048).to_bytes(4, "little")
        for at in range(1, len(parts) + 1)
    )
    sector = (bytes(446) + table).ljust(510, b"\0") + b"\x55\xaa"
    blocks = [sector, *(it.read_bytes() for it in parts)]
    image.write_bytes(b"".join(it.ljust(MIB, b"\0") for it in blocks))
    return image


def contents(tree: FileTree, folder: bytes = b"/") -> dict[bytes, bytes | None]:
    """What each file holds, and None for each folder that cannot be read."""
    found = dict[bytes, bytes | None]()
    for path, it in tree.entries(folder):
        if is_folder(it) if isinstance(it, Entry) else isinstance(it, NotOnDisk):
            continue
        try:
            entry = tree.find(path)
        except Unreadable:
            entry = None
        is_file = entry and stat.S_ISREG(entry.mode)
        found[path] = b"".join(tree.reader.chunks(entry)) if is_file else None
    return found


@pytest.fixture
def opened() -> Iterator[Open]:
    with ExitStack() as cleanup:
        yield lambda **disks: cleanup.enter_context(
            reading({name: images.of_file(str(it), "raw") for name, it in disks.items()})
        )


@pytest.fixture
def two(opened: Open, tmp_path: Path) -> DiskReader:
    root = make(tmp_path / "a", 1, {"etc/hosts": "hosts", "srv/covered": "covered", "vdb": "real"})
    return opened(vda=root, vdb=make(tmp_path / "b", 2, {"db/table": "table"}))


def test_mounts_join_volumes_into_one_tree(two: DiskReader) -> None:
    mounts = [
        Mount(kind=b"rootfs"),
        ext4(1),
        ext4(2, b"/srv"),
        ext4(2, b"/not/on/disk", root=b"/db"),
        ext4(2, b"/etc/hosts", root=b"/db/table"),
        Mount(path=b"/run", kind=b"tmpfs"),
        ext4(1, b"/run/media/etc", root=b"/etc"),
        Mount(path=b"/share", kind=b"nfs4"),
        Mount(path=b"/pool", kind=b"f2fs"),
    ]
    tree = FileTree(0, two, mounts)
    assert contents(tree) == {
        b"/etc/hosts": b"table",
        b"/not/on/disk/table": b"table",
        b"/pool": None,
        b"/run/media/etc/hosts": b"hosts",
        b"/srv/db/table": b"table",
        b"/vdb": b"real",
    }
    assert tree.listing(b"") == tree.listing(b"/")
    assert set(tree.listing(b"/")) == {b"etc", b"not", b"pool", b"run", b"share", b"srv", b"vdb"}
    assert tree.listing(b"/")[b"srv"] == tree.find(b"//srv/")
    assert not tree.find(b"/srv/covered")
    with pytest.raises(NotOnDisk, match="tmpfs"):
        tree.find(b"/run/lock")


def test_a_volume_with_no_mount_is_a_folder_that_hides_no_real_entry(two: DiskReader) -> None:
    tree = FileTree(0, two, [ext4(1)])
    assert contents(tree).items() >= {b"/vdb": b"real", b"/vdb_/db/table": b"table"}.items()
    assert tree.mount(b"/vdb_/db").kind == b"ext4"


def test_a_root_that_cannot_be_read_still_leads_to_the_other_mounts(two: DiskReader) -> None:
    tree = FileTree(0, two, [Mount(kind=b"f2fs"), ext4(2, b"/var/lib")])
    assert contents(tree, b"/var") == {b"/var": None, b"/var/lib/db/table": b"table"}
    assert set(tree.listing(b"/")) == {b"", b"var", b"vda"}
    with pytest.raises(UnsupportedFileSystem, match="f2fs"):
        tree.find(b"/var/log")


def test_with_no_table_each_volume_is_a_folder(opened: Open, tmp_path: Path) -> None:
    (tmp_path / "luks").write_bytes(b"LUKS\xba\xbe")
    parts = make(tmp_path / "a", 1, {"a": "a"}), tmp_path / "luks"
    disks = {"vda": partitioned(tmp_path / "disk", *parts)}
    tree = FileTree(0, opened(**disks, **{"../x y": make(tmp_path / "b", 2, {"b": "b"})}), [])
    assert contents(tree) == {b"/vda-partition-1/a": b"a", b"/x-y/b": b"b"}
    assert [(it.name, it.kind) for it in tree.unreadable_volumes()] == [
        ("vda, partition 2", "LUKS with a damaged header")
    ]
    with pytest.raises(Unreadable, match="under /vda-partition-1, /x-y"):
        tree.find(b"/home/a")


def test_volumes_with_one_uuid_are_told_apart_by_disk_and_start_or_not_at_all(
    opened: Open, tmp_path: Path
) -> None:
    a, b, c = (make(tmp_path / name, 1, {"file": name}) for name in "abc")
    reader = opened(vda=partitioned(tmp_path / "disk", a, b), vdb=c)
    mounts = [
        Mount(kind=b"rootfs"),
        ext4(1, b"/c", device=b"c", disk="vdb"),
        ext4(1, b"/b", device=b"b", disk="vda", start=2 * MIB),
        ext4(1, b"/snapshot", device=b"virtual/block/dm-1"),
    ]
    tree = FileTree(0, reader, mounts)
    assert contents(tree) == {
        b"/b/file": b"b",
        b"/c/file": b"c",
        b"/snapshot": None,
        b"/vda-partition-1/file": b"a",
    }
    with pytest.raises(Unreadable, match="same UUID"):
        FileTree(0, reader, [ext4(1)]).find(b"/file")
    with pytest.raises(Unreadable, match="same UUID"):
        FileTree(0, reader, [*mounts, ext4(1, device=b"namespace", disk="vdb")]).find(b"/c/file")
    # Only one of the mounted twins is on a disk with restore points.
    tree = FileTree(0, opened(vdb=c), mounts)
    assert contents(tree) == {b"/b": None, b"/c/file": b"c", b"/snapshot": None}


def test_a_walk_takes_a_long_path_and_says_where_a_loop_or_the_depth_stops_it(
    opened: Open, tmp_path: Path
) -> None:
    image, name = make(tmp_path / "a", 1, {"file": "text", "loop/inner/x": ""}, "8M"), "n" * 255
    debugfs(image, "ln /loop /loop/inner/again\nrm /loop/inner/x")
    debugfs(image, f"mkdir {name}\ncd {name}\n" * 20 + "ln /file file")
    debugfs(image, "mkdir d\ncd d\n" * (MAX_DEPTH + 5))
    tree = FileTree(0, opened(vda=image), [ext4(1)])
    assert contents(tree, f"/{name}".encode()) == {f"/{name}".encode() * 20 + b"/file": b"text"}
    stops = {path: str(it) for path, it in tree.entries(b"/") if isinstance(it, Unreadable)}
    assert stops == {
        b"/d" * (MAX_DEPTH + 1): f"it lies more than {MAX_DEPTH} folders deep",
        b"/loop/inner/again": "the file system is damaged: it has this folder twice",
    }


def test_under_any_table_a_walk_and_a_search_agree(two: DiskReader) -> None:
    names = [b"etc", b"srv", b"db", b"vdb", b"hosts", b"new"]
    for seed in range(300):
        choose = random.Random(seed)
        mounts = [
            Mount(
                path=b"".join(b"/" + it for it in choose.choices(names, k=choose.randrange(4))),
                kind=choose.choice([b"ext4", b"ext4", b"tmpfs", b"f2fs"]),
                uuid=uuid(choose.randrange(1, 4)),
                root=choose.choice([b"", b"", b"/db", b"/etc/hosts"]),
            )
            for _ in range(choose.randrange(6))
        ]
        tree = FileTree(0, two, mounts)
        walked = [it for it in tree.entries(b"/") if not isinstance(it[1], Unreadable)]
        assert {it.path for it in mounts} - {b""} <= dict(walked).keys(), seed
        assert len(walked) == len(dict(walked)), seed
        for path, entry in walked:
            try:
                assert tree.find(path) == entry, seed
            except Unreadable:
                assert entry.volume < 0, seed
