"""What Btrfs does differently from other file systems, on structures that the tests make."""

import stat
import struct
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from underwatch._detectors.page_cache import DirtyFiles, PageCache
from underwatch._disk.reader import btrfs
from underwatch._disk.reader.blocks import Blocks
from underwatch._disk.reader.filesystem import Unsupported
from underwatch._disk.tree import PLACEHOLDER
from underwatch._proto.history_pb2 import Point
from underwatch._proto.vault_pb2 import Mount


def _device(number: int, generation: int) -> Blocks:
    superblock = struct.pack("<32x16s24xQ56xQ57xQ", bytes(16), generation, 3, number)
    data = (bytes(64 << 10) + superblock).ljust(128 << 10, b"\0")
    return Blocks(lambda at, length: data[at : at + length], len(data))


def test_a_mirror_that_has_missed_more_than_the_last_commit_is_not_read(monkeypatch) -> None:
    monkeypatch.setattr(btrfs._reader, "BtrfsTrees", trees := Mock(side_effect=NotImplementedError))
    with pytest.raises(Unsupported):
        btrfs.Btrfs(btrfs.Pool([_device(1, 7), _device(2, 9), _device(3, 8)]))
    superblock, devices, _ = trees.call_args.args
    assert devices.keys() == {2, 3} and superblock == _device(2, 9).at(64 << 10, 4096)


@pytest.mark.parametrize(("folder_inode", "gone"), [(256, []), (300, [b"/b/old"])])
def test_an_inode_s_number_shows_a_rename_only_within_one_subvolume(folder_inode, gone) -> None:
    """The root of each subvolume has the inode 256."""
    folder = PLACEHOLDER._replace(volume=0, inode=folder_inode)
    file = folder._replace(mode=stat.S_IFREG, inode=257, links=1, size=9)
    entries = {b"/a": folder, b"/b": folder, b"/b/old": file}
    cached = {b"/a": {b"new": (257, 9)}, b"/b": {b"other": (258, 0)}}
    tree = SimpleNamespace(
        find=entries.get,
        mount=lambda _: Mount(kind=b"btrfs"),
        listing=lambda path: {b"old": file} if path == b"/b" else {},
    )
    dirty = DirtyFiles(Mock(cached_names=cached.get), {b"/a/new": (257, 9, 0)}, True)
    cache = PageCache(dirty, Mock(points={"1": Point(id="1")}, tree=lambda _: tree), "1")
    assert [it.path for it in cache.changes([b"/b"]) if not it.new] == gone
