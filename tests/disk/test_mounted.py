"""File systems that a running guest has mounted, read by the guest's own paths."""

import itertools
import subprocess
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from recovery.test_reader_formats import opened

from disk import trees
from underwatch._disk import images
from underwatch._disk.diff import Side
from underwatch._disk.exports import reading
from underwatch._disk.reader.client import DiskReader
from underwatch._disk.tree import FileTree
from underwatch._disk.volume_diff import IndexFile, VolumeDiff
from underwatch._hypervisor import mounts
from underwatch._hypervisor.machine import Machine
from underwatch._hypervisor.target import Target
from underwatch._lab import LabGuest, Spec, boot, data_disk
from underwatch._lab.data_disk import FORMATS

# The two FATs have one serial number, and two subvolumes have the same inode numbers.
_LAYOUT = """
set -e
mkdir -p /mnt/{top,home,fat1,fat2,exfat,ntfs,thin}
mkfs.btrfs -q -d raid0 -m raid1 /dev/vdd /dev/vde; mount /dev/vdd /mnt/top
for it in @home @home/nested; do btrfs -q subvolume create /mnt/top/$it; done
mount -o subvol=@home /dev/vdd /mnt/home
mkfs.vfat -I --mbr=n -i 1 /dev/vdf; mount /dev/vdf /mnt/fat1
mkfs.vfat -I --mbr=n -i 1 /dev/vdg; mount /dev/vdg /mnt/fat2
mkfs.exfat /dev/vdh; mount -t exfat /dev/vdh /mnt/exfat
mkntfs -qfF /dev/vdi; ntfs-3g /dev/vdi /mnt/ntfs
DM_DISABLE_UDEV=1 lvcreate --config activation/monitoring=0 -s lab/home -n earlier
for it in /mnt/* /mnt/home/nested; do yes $it | head -30000 > $it/file; sync $it/file; done; sync
"""
_FOLDERS = "top", "home", "home/nested", "fat1", "fat2", "exfat", "ntfs", "thin"


@contextmanager
def _guest(kernel: str, disks: list[Path]) -> Iterator[LabGuest]:
    extra = []
    for slot, disk in enumerate(disks, 10):
        with disk.open("wb") as file:
            file.truncate(256 << 20)
        extra += ["-drive", f"if=none,id={disk.name},format=raw,cache=unsafe,file={disk}"]
        extra += ["-device", f"virtio-blk-pci,drive={disk.name},addr={slot}"]
    modules = [name for it in FORMATS.values() if not it.kernel for name in it.modules]
    modules.append("dm_snapshot")
    spec = Spec(
        kernel=kernel, packages=data_disk.PACKAGES, modules=modules, documents=0, extra=extra
    )
    with boot(spec) as guest:
        yield guest


@pytest.mark.endurance
@pytest.mark.parametrize("kernel", ["6.1", "6.12"])
def test_each_mount_leads_to_its_own_volume(kernel: str, tmp_path: Path) -> None:
    disks, thin = [tmp_path / f"vd{it}" for it in "cdefghi"], FORMATS["thin"]
    with _guest(kernel, disks) as guest, closing(Machine(Target.at(guest.qmp))) as hypervisor:
        script = f"mkdir -p $folder; {thin.make}; {thin.mount}"
        guest.run(data_disk.command(script, folder="/mnt/thin") + _LAYOUT, 300)
        blocks = hypervisor.execute("query-block")
        names = mounts.addresses(hypervisor.execute, {it["device"]: it["qdev"] for it in blocks})
        table = mounts.table(hypervisor.guest(), names)
    with reading({it.name: images.of_file(str(it), "raw") for it in disks}) as reader:
        tree = FileTree(0, reader, table)
        files = {it: tree.find(f"/mnt/{it}/file".encode()) for it in _FOLDERS}
        for name, file in files.items():
            assert b"".join(reader.chunks(file)) == f"/mnt/{name}\n".encode() * 30000, name
        assert [(it.kind, it.is_unreplayed) for it in reader.volumes()] == [
            *[("Btrfs", False), ("FAT", True), ("FAT", True)],
            *[("exFAT", False), ("NTFS", False), ("ext4", False)],
        ]
        assert tree.listing(b"/").keys() == {b"", b"mnt", b"home", b"dev"}
        assert tree.mounted_paths(0)(b"/@home/file") == b"/mnt/top/@home/file"
    assert files["top"].inode == files["home/nested"].inode
    assert files["top"].number != files["home/nested"].number


class _CountingReader(DiskReader):
    count = 0

    def footprints(self, volume, inodes):
        self.count += len(inodes)
        return super().footprints(volume, inodes)


_STEPS = {
    "true": set(),
    "echo first >> data/7/7": {b"/data/7/7"},
    "echo second >> data/9/9": {b"/data/9/9"},
    "echo logged >> data/8/8; sync data/8/8; exit": {b"/data/8/8"},
    "btrfs subvolume snapshot -r data/small copy": {b""},
    "btrfs property set copy ro false; echo x > copy/file; btrfs property set copy ro true": {
        *(b"/copy", b"/copy/file")
    },
    "btrfs subvolume snapshot -r data other": {b""},
    "btrfs subvolume delete other": {b""},
    "btrfs balance start -f --full-balance .": set(),
}


@pytest.mark.endurance
def test_btrfs_costs_what_changed_and_a_snapshot_counts_once_it_is_changed(tmp_path: Path) -> None:
    disk, copies = tmp_path / "vdc", []
    with _guest("6.1", [disk]) as guest:
        guest.run(
            "set -e; mkfs.btrfs -q /dev/vdc; mkdir -p /mnt; mount /dev/vdc /mnt; cd /mnt; "
            "btrfs subvolume create data; btrfs subvolume create data/small; "
            " seq 9999 > data/small/file; "
            "for it in {1..40}; do mkdir data/$it; touch data/$it/{1..100}; done",
            300,
        )
        for step in ["true", *_STEPS]:
            guest.run(f"set -e; cd /mnt; {step}; sync")
            copies.append(tmp_path / str(len(copies)))
            subprocess.run(["cp", "--sparse=always", disk, copies[-1]], check=True)
    counts = []
    for (old, new), step in zip(itertools.pairwise(copies), _STEPS, strict=True):
        with opened(old) as was, opened(new) as plain, closing(_CountingReader(plain.disks)) as now:
            diff = VolumeDiff(Side(was, was.root_of(0)), Side(now, now.root_of(0)), lambda: None)
            index = IndexFile(tmp_path / "cache/of/index", old.name, new.name)
            assert {it.path for it in diff.changes(trees.written(old, new), index)} == _STEPS[step]
            counts.append(now.count)
            if "snapshot -r data other" in step:
                assert now.find(now.root_of(0), b"other/7/7").size == len("first\n")
    assert counts[0] > 4000 and max(counts[1:-1]) < 400, counts
