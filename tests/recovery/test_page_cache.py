"""The files of a real guest that are not on its disk yet, read from its memory."""

import os
from collections.abc import Iterator
from hashlib import sha256

import pytest

from underwatch import _core
from underwatch._hypervisor.machine import open_guest
from underwatch._hypervisor.target import Target
from underwatch._lab import LabGuest, Spec, boot

_FORMAT = """
set -e
echo 0 > /proc/sys/vm/dirty_writeback_centisecs
mkdir -p /mnt/{ext4,xfs,btrfs}
mkfs.ext4 -q -b 1024 /dev/vdc; mount /dev/vdc /mnt/ext4
mkfs.xfs -q /dev/vdd; mount /dev/vdd /mnt/xfs
mkfs.btrfs -q /dev/vde; mount /dev/vde /mnt/btrfs
"""
_FILL = """
set -e
mkdir work; cd work; mkdir deep
head -c 3000001 /dev/urandom > /dev/shm/new
head -c 20000 /dev/urandom | tee in-place copied renamed replaced mapped cut > read
sync
"""
_CHANGE = r"""
set -e
dd if=/dev/urandom of=in-place bs=4k seek=1 count=1 conv=notrunc status=none
dd if=/dev/shm/new of=deep/large bs=4M status=none; rm copied; test ! -e copied
echo more >> renamed; mv renamed $'caf\xe9'
xfs_io -c 'mmap -w 0 8192' -c 'mwrite -S 7 100 5000' mapped
echo small > one-page; ln one-page deep/link; rm one-page
echo gone > deleted; rm deleted; test ! -e deleted
: > cut; cat read > /dev/null
"""
_DIRTY = (b"in-place", b"deep/large", b"caf\xe9", b"mapped", b"deep/link")


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(("6.12", False), id="6.12-unshared"),
        pytest.param(("6.1", True), id="6.1", marks=pytest.mark.endurance),
        pytest.param(("5.10", True), id="5.10", marks=pytest.mark.endurance),
    ],
)
def server(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[LabGuest]:
    folder, extra = tmp_path_factory.mktemp("disks"), []
    for slot, name in enumerate(("ext4", "xfs", "btrfs"), 10):
        (folder / name).touch()
        os.truncate(folder / name, 400 << 20)
        extra += ["-drive", f"if=none,id={name},format=raw,cache=unsafe,file={folder / name}"]
        extra += ["-device", f"virtio-blk-pci,drive={name},addr={slot}"]
    spec = Spec(
        kernel=request.param[0],
        shared_ram=request.param[1],
        packages=("btrfs-progs", "e2fsprogs", "fdisk", "lvm2", "xfsprogs"),
        modules=("crc32c_generic", "xfs", "btrfs", "overlay"),
        documents=0,
        extra=extra,
    )
    with boot(spec) as guest:
        guest.run(_FORMAT, 300)
        yield guest


@pytest.fixture(scope="module")
def memory(server: LabGuest) -> _core.Guest:
    return open_guest(Target(qmp=server.qmp))


@pytest.fixture(params=["ext4", "xfs"])
def work(request: pytest.FixtureRequest, server: LabGuest) -> str:
    server.run(f"cd /mnt/{request.param}; rm -rf work; {_FILL}")
    return f"/mnt/{request.param}/work"


def _dirty(memory: _core.Guest, folder: str, with_flushed: bool = False) -> dict[bytes, tuple]:
    files, is_whole = memory.dirty_files(with_flushed)
    assert is_whole and len({path for path, *_ in files}) == len(files)
    top = folder.encode() + b"/"
    return {path.removeprefix(top): tuple(rest) for path, *rest in files if path.startswith(top)}


def _stats(server: LabGuest, folder: str) -> dict[bytes, tuple[int, int]]:
    listing = server.run(rf"find {folder} -mindepth 1 -printf '%i %s %P\0'").stdout
    rows = (line.split(b" ", 2) for line in listing.split(b"\0") if line)
    return {name: (int(inode), int(size)) for inode, size, name in rows}


def test_a_paused_guest_shows_each_change_and_none_is_left_after_sync(
    server: LabGuest, memory: _core.Guest, work: str
) -> None:
    server.run(f"cd {work}; {_CHANGE}")
    server.operator("stop")
    try:
        dirty, names = _dirty(memory, work), memory.cached_names(work.encode())
        runs = {name: memory.cached_runs(it[2], it[0], 0, 1 << 30) for name, it in dirty.items()}
    finally:
        server.operator("cont")
    stats = _stats(server, work)
    assert {name: it[:2] for name, it in dirty.items()} == {name: stats[name] for name in _DIRTY}
    for name, found in runs.items():
        content = server.run(f"find {work} -inum {dirty[name][0]} -exec cat {{}} +").stdout
        assert [(at, sha256(data).digest()) for at, data in found] == [
            (0, sha256(content).digest())
        ], name
    children = {name: it for name, it in stats.items() if not name.startswith(b"deep")}
    assert names.pop(b"deep")[0] == stats[b"deep"][0]
    assert {name: it for name, it in names.items() if it[0]} == children
    assert names[b"copied"] == names[b"deleted"] == (0, 0)
    assert memory.cached_names(f"{work}/absent".encode()) is None

    inode, _, handle = dirty[b"deep/large"]
    whole, start = runs[b"deep/large"][0][1], (2 << 20) - 5
    assert memory.cached_runs(handle, inode, start, 9000) == [(start, whole[start:][:9000])]
    assert memory.cached_runs(handle, inode + 1, 0, 1) is None
    server.run("sync")
    assert memory.dirty_files() == ([], True)
    server.run(f"cd {work}/deep; rm large; echo another > large")
    assert memory.cached_runs(handle, inode, 0, 1) is None


def test_a_file_that_was_flushed_for_a_rename_or_a_truncation_is_listed_on_request(
    server: LabGuest, memory: _core.Guest, work: str
) -> None:
    server.run(f"cd {work}; echo new > temporary; sync -d temporary; mv temporary replaced")
    assert not _dirty(memory, work)
    server.run(f"echo new > {work}/cut")
    for name in (b"replaced", b"cut"):
        inode, size, handle = _dirty(memory, work, with_flushed=True)[name]
        assert memory.cached_runs(handle, inode, 0, size) == [(0, b"new\n")]


def test_a_file_stays_listed_while_others_come_and_go(
    server: LabGuest, memory: _core.Guest, work: str
) -> None:
    server.run(f"cd {work}; for n in {{1..50}}; do echo $n > deep/$n; done")
    job = server.start(f"cd {work}; for n in 1 2 3 4; do tee t{{1..50}} <<< $n; rm t*; done")
    wanted, rounds = {f"deep/{n}".encode() for n in range(1, 51)}, 0
    while job.poll() is None or not rounds:
        rounds += 1
        assert wanted <= _dirty(memory, work).keys()


_CONTAINER = "mkdir low up tmp all; unshare -m sh -ec '{}; cd all; {}'"
_OVERLAY = "mount -t overlay -o lowerdir=low,upperdir=up,workdir=tmp,volatile none all"


@pytest.mark.parametrize("is_contained", [False, True], ids=["host", "container"])
@pytest.mark.parametrize("kind", ["ext4", "xfs", "btrfs"])
def test_a_scan_tells_ciphertext_from_text_and_from_a_compressed_file(
    kind: str, is_contained: bool, server: LabGuest, memory: _core.Guest
) -> None:
    write = "seq 9000 > text; gzip < text > packed; head -c 70000 /dev/urandom > noise"
    work = _CONTAINER.format(_OVERLAY, write) if is_contained else write
    server.run(f"set -e; cd /mnt/{kind}; rm -rf scan; mkdir scan; cd scan; sync; {work}")
    found = dict(memory.scan_dirty_files())
    stats = _stats(server, f"/mnt/{kind}/scan" + "/up" * is_contained)
    verdicts = {name: found.get(inode) for name, (inode, _) in stats.items()}
    assert verdicts == {b"text": False, b"packed": False, b"noise": True}


def test_the_written_part_of_a_large_folio_is_read(
    server: LabGuest, memory: _core.Guest, work: str
) -> None:
    server.run(f"cd {work}; xfs_io -f -c 'truncate 1m' -c 'pwrite -b 1m -S 7 20k 200k' sparse")
    inode, _, handle = _dirty(memory, work)[b"sparse"]
    assert memory.cached_runs(handle, inode, 20 << 10, 200 << 10) == [(20 << 10, b"\7" * 204_800)]
