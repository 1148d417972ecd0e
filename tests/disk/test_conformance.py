"""One suite for every file system: a guest writes at random and is stopped at random moments.

What the reader shows of each image must be what that guest's kernel shows after mounting it.
"""

import itertools
import mmap
import random
import stat
import subprocess
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import pytest
from recovery.test_reader_formats import opened

from disk import trees
from disk.fuzzing import blocks_of, damage, fuzz
from disk.trees import Tree, is_within
from underwatch._disk.diff import Side
from underwatch._disk.ranges import EVERYTHING
from underwatch._disk.reader import volumes
from underwatch._disk.reader.client import Unreadable, is_folder
from underwatch._disk.volume_diff import ChangedFile, IndexFile, VolumeDiff
from underwatch._lab import LabGuest, Spec, boot, data_disk, program
from underwatch._lab.agent import CommandTimeout
from underwatch._lab.data_disk import FORMATS, Format

_SIZE = 400 << 20
_JOURNALED = "ext4", "XFS", "Btrfs"
_KINDS = {"xfs": "XFS", "btrfs": "Btrfs", "ntfs": "NTFS", "ntfs3": "NTFS", "fat": "FAT"}
_KINDS |= {"exfat": "exFAT", "ext4": "ext4", "thin": "ext4"}
_RELEASE = (
    "umount /mnt; btrfs device scan --forget; DM_DISABLE_UDEV=1 vgchange -an; "
    # ntfs-3g goes on writing after `umount` has returned.
    "while pgrep -r RSD ntfs-3g; do sleep 0.1; done; blockdev --flushbufs /dev/vdc"
)
# It refuses a volume on which the first records have reached the disk and their mirror has not.
_NTFS_3G = "ntfs-3g -o {0} $disk $folder || {{ ntfsfix -d $disk; ntfs-3g -o {0} $disk $folder; }}"


def _variant(name: str, make: str = "", mount: str = "") -> Format:
    usual = FORMATS[name]
    return usual._replace(make=make or usual.make, mount=mount or usual.mount)


_USUAL = {
    **FORMATS,
    "btrfs": _variant("btrfs", "mkfs.btrfs -q $disk", "mount $disk $folder"),
    "ntfs": _variant("ntfs", mount=_NTFS_3G.format("big_writes,compression")),
    # Linux 6.12 deadlocks when it reads ahead in a compressed file.
    "ntfs3": _variant("ntfs3", mount=f"blockdev --setra 0 $disk; {FORMATS['ntfs3'].mount}"),
    "fat": _variant("fat", "mkfs.vfat -I --mbr=n -F 32 $disk"),
}
_RARE = {
    "btrfs-small-nodes": _variant(
        "btrfs",
        "mkfs.btrfs -q -n 4k --csum xxhash -O ^no-holes -m single $disk",
        "mount -o compress-force=lzo $disk $folder",
    ),
    "btrfs-mixed": _variant("btrfs", "mkfs.btrfs -qM $disk", "mount -o compress $disk $folder"),
    "ntfs-small-clusters": _USUAL["ntfs"]._replace(make="mkntfs -qfF -c 512 $disk"),
    "ntfs-large-sectors": _variant(
        "ntfs", "mkntfs -qfF -s 4096 -c 65536 $disk", _NTFS_3G.format("special_files=wsl")
    ),
    "fat-16": _variant("fat", "mkfs.vfat -I --mbr=n -F 16 $disk"),
    "fat-12": _variant("fat", "mkfs.vfat -I --mbr=n -F 12 $disk 30000"),
    "exfat-small-clusters": _variant("exfat", "mkfs.exfat -c 512 $disk"),
}


class Facts(NamedTuple):
    mode: int
    inode: int
    links: int
    mtime: int
    size: int
    checksum: int


class Bench(NamedTuple):
    guest: LabGuest
    disk: Path

    def run(self, script: str) -> bytes:
        try:
            return self.guest.run(data_disk.command(script, folder="/mnt"), 300).stdout
        except CommandTimeout as error:
            # A kernel that hangs on an image from a crash says why only on its console.
            error.add_note(self.guest.console.read_text(errors="replace")[-4000:])
            raise

    def release(self) -> None:
        self.guest.run(f"cd /; {_RELEASE}", 300)

    def save(self, image: Path) -> Path:
        self.guest.operator("stop")
        subprocess.run(["cp", "--sparse=always", self.disk, image], check=True)
        self.guest.operator("cont")
        return image

    def listing(self, image: Path, format: Format) -> dict[bytes, Facts | None]:
        """What the kernel shows of an image. None stands for what it cannot read."""
        subprocess.run(["cp", "--sparse=always", image, self.disk], check=True)
        try:
            fields = self.run(f"{{ {format.mount}; }} > /dev/null; cd /mnt; list_tree").split(b"\0")
        finally:
            self.release()
        return {
            path[1:]: None if facts == b"error" else Facts(*map(int, facts.split()))
            for path, facts in zip(fields[:-1:2], fields[1::2], strict=True)
        }


@contextmanager
def _bench(kernel: str, folder: Path) -> Iterator[Bench]:
    disk, formats = folder / "disk", [it for it in FORMATS.values() if it.kernel in (None, kernel)]
    with disk.open("wb") as file:
        file.truncate(_SIZE)
    sources = (Path(__file__).with_name(it) for it in ("random_tree.c", "list_tree.c"))
    spec = Spec(
        kernel=kernel,
        packages=data_disk.PACKAGES,
        modules=["xxhash_generic", *(name for it in formats for name in it.modules)],
        files={f"/usr/bin/{it.stem}": program(it) for it in sources},
        documents=0,
        extra=[
            *("-drive", f"if=none,id=data,format=raw,cache=unsafe,discard=on,file={disk}"),
            *("-device", "virtio-blk-pci,drive=data,addr=10"),
        ],
    )
    with boot(spec) as guest:
        guest.run("mkdir -p /mnt")
        yield Bench(guest, disk)


@pytest.fixture(scope="module")
def bench(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory):
    with _bench(request.param, tmp_path_factory.mktemp("bench")) as it:
        yield it


def _images(bench: Bench, format: Format, seed: int, stops: int, folder: Path) -> list[Path]:
    """One image from each stop, and a last one after the volume was unmounted."""
    rng, images, count = random.Random(seed), [], 100
    bench.run(f"blkdiscard -f $disk; blockdev --setra 256 $disk; {format.make}")
    bench.run(format.mount)
    job = bench.guest.start(f"cd /mnt; exec random_tree {seed}")
    try:
        for number in range(stops):
            count = max(count, 10 * job.output.count("\n")) + 10 * rng.choice([1, 3, 10])
            job.expect(f"[{count}]", 300)
            images.append(bench.save(folder / f"image-{number}"))
    finally:
        job.kill()
        job.wait()
        bench.release()
    return [*images, bench.save(folder / "image-clean")]


def _shown(tree: Tree) -> dict[bytes, Facts]:
    """As `list_tree` prints it. ntfs-3g shows a stream as an extended attribute."""
    found = {}
    for path, it in tree.entries.items():
        if path and (path in tree.data or is_folder(it)):
            status = (0, 0, 0, 0) if b":" in path else (it.mode, it.inode, it.links, it.mtime)
            found[path] = Facts(*status, *tree.checksum(path))
            for key, value in tree.reader.attributes(it).items():
                if key.startswith(b"user."):
                    found[path + b":" + key[5:]] = Facts(0, 0, 0, 0, len(value), zlib.crc32(value))
    return found


def _comparable(facts: Facts, kind: str, is_clean: bool) -> Facts:
    """Leaves out what the driver makes up, and what it sets anew when it replays a log."""
    if kind not in _JOURNALED:
        facts = facts._replace(mode=stat.S_IFMT(facts.mode), inode=facts.inode * (kind == "NTFS"))
    if stat.S_ISDIR(facts.mode) and (kind not in _JOURNALED or facts.inode == 2):
        facts = facts._replace(links=0, mtime=0)
    if kind == "Btrfs" and stat.S_ISDIR(facts.mode) and not is_clean:
        facts = facts._replace(mtime=0)
    return facts


def _past_an_end_mark(image: Path, tree: Tree) -> set[bytes]:
    """FAT's entries behind an unwritten sector. Linux 6.1 lists them, but not 6.12."""
    places = set()
    with image.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as disk:
        files = volumes.find({"disk": blocks_of(disk)})[0].files
        for folder in filter(is_folder, tree.entries.values()):
            with suppress(ValueError):
                slots = files._slots(files.inode(folder.number))
                places.update(at for at, _ in itertools.dropwhile(lambda it: it[1][0], slots))
    return {path for path, it in tree.entries.items() if it.number * 32 in places}


def _check_against_kernel(
    image: Path, tree: Tree, listing: dict[bytes, Facts | None], name: str, is_clean: bool
) -> None:
    [volume] = tree.reader.volumes()
    assert volume.kind == _KINDS[name]
    broken = {path for path, it in listing.items() if not it}
    if is_clean or volume.kind in _JOURNALED:
        assert not (broken or tree.unreadable or volume.is_unreplayed)
    elif volume.kind == "FAT":
        broken |= _past_an_end_mark(image, tree) - listing.keys()
    ours, theirs = (
        {
            path: _comparable(facts, volume.kind, is_clean)
            for path, facts in side.items()
            # ntfs3 keeps extended attributes in a form of OS/2's, which is not read.
            if not (is_within(path, broken) or (name == "ntfs3" and b":" in path))
        }
        for side in (_shown(tree), listing)
    )
    differing = {it for it in {*ours, *theirs} if ours.get(it) != theirs.get(it)}
    assert not {it: (ours.get(it), theirs.get(it)) for it in differing}
    for path, entry in tree.entries.items():
        with suppress(*(() if is_clean else (Unreadable,))):
            assert tree.reader.find(tree.entries[b""], path) == entry
            if volume.ignores_case and path.isascii():
                assert tree.reader.find(tree.entries[b""], path.swapcase())


def _check_damage(sound: Path, seed: int, folder: Path) -> None:
    """The confined reader lives through a comparison with a damaged copy."""
    subprocess.run(["cp", "--sparse=always", sound, folder / "damaged"], check=True)
    damage(folder / "damaged", seed)
    with opened(sound) as old, opened(folder / "damaged") as new:
        with suppress(Unreadable):
            sides = [Side(it, it.root_of(0)) for it in (old, new)]
            for it in VolumeDiff(*sides, lambda: None).changes(EVERYTHING, None):
                with suppress(Unreadable):
                    if isinstance(it, ChangedFile) and it.new and not is_folder(it.new):
                        new.read(it.new, 0, 1 << 20)
        assert new.volumes() and not new.has_failed


def _conform(bench: Bench, name: str, format: Format, seed: int, stops: int, folder: Path) -> None:
    images, changed = _images(bench, format, seed, stops, folder), set()
    with ExitStack() as cleanup:
        found = [Tree.of(cleanup.enter_context(opened(it))) for it in images]
        for image, tree in zip(images, found, strict=True):
            listing = bench.listing(image, format)
            _check_against_kernel(image, tree, listing, name, image == images[-1])
        # The way back shows the changes of a guest that is reverted to a snapshot.
        order = [*range(len(images)), 0]
        for old, new in itertools.pairwise(order):
            index = IndexFile(folder / "cache/of/index", str(old), str(new))
            written = trees.written(images[old], images[new])
            changed |= trees.check_difference(found[old], found[new], written, index)
    assert len(found[-1].data) > 20 and len(changed) > 5
    for image in images[-2:]:
        fuzz(image, 2 * stops**2)
    for number, image in enumerate(images):
        if number % 2:
            _check_damage(image, seed + number, folder)
        image.unlink()


@pytest.mark.parametrize("bench", ["6.12"], indirect=True)
@pytest.mark.parametrize("name", _USUAL)
def test_the_reader_and_the_difference_are_exact(bench: Bench, name: str, tmp_path: Path) -> None:
    _conform(bench, name, _USUAL[name], 1, 2, tmp_path)


@pytest.mark.endurance
@pytest.mark.parametrize(
    ("bench", "name"),
    [
        (kernel, name)
        for kernel in ("6.1", "6.12")
        for name, it in (_USUAL | _RARE).items()
        if it.kernel in (None, kernel)
    ],
    indirect=["bench"],
    scope="module",
)
def test_they_stay_exact_over_many_stops_and_in_rarer_layouts(
    bench: Bench, name: str, tmp_path: Path
) -> None:
    seed = zlib.crc32(f"{bench.guest.spec.kernel} {name}".encode()) >> 1
    _conform(bench, name.partition("-")[0], (_USUAL | _RARE)[name], seed, 8, tmp_path)
