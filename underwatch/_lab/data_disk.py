"""A third disk for a lab guest, which the guest formats itself and mounts on the user's home."""

from typing import NamedTuple

from underwatch._lab import recipe

SIZE = "4G"
DEVICE = "/dev/vdc"
PACKAGES = ("btrfs-progs", "dosfstools", "e2fsprogs", "exfatprogs", "lvm2", "ntfs-3g", "xfsprogs")
"""One set for every kind, so that they all share one root image."""

_OWNER = f"uid={recipe.USER_ID},gid={recipe.USER_ID}"
# The guest has neither udev nor the tools that check a pool before it is activated.
_LVM = (
    "DM_DISABLE_UDEV=1 lvm {} --config 'global/thin_check_executable=\"\" activation/monitoring=0'"
)


class Format(NamedTuple):
    """How to make and mount one kind. The commands use `$disk` and `$folder`."""

    modules: tuple[str, ...]
    make: str
    mount: str
    kernel: str | None = None
    """The only lab kernel that has its driver, if not all do."""


FORMATS = {
    "ext4": Format((), "mkfs.ext4 -q $disk", "mount -o noinit_itable $disk $folder"),
    "xfs": Format(("xfs",), "mkfs.xfs -q $disk", "mount $disk $folder"),
    "btrfs": Format(
        ("btrfs",),
        "mkfs.btrfs -q $disk; mount $disk $folder; btrfs -q subvolume create $folder/home; "
        "umount $folder",
        "mount -o subvol=home,compress=zstd:1 $disk $folder",
    ),
    "ntfs": Format(("fuse",), "mkntfs -qfF $disk", f"ntfs-3g -o big_writes,{_OWNER} $disk $folder"),
    "ntfs3": Format(
        ("nls_utf8", "ntfs3"),
        "mkntfs -qfF $disk",
        f"mount -t ntfs3 -o force,{_OWNER} $disk $folder",
        "6.12",
    ),
    "fat": Format(
        ("nls_ascii", "nls_cp437", "vfat"),
        "mkfs.vfat -I --mbr=n $disk",
        f"mount -t vfat -o quiet,{_OWNER} $disk $folder",
    ),
    "exfat": Format(
        ("nls_utf8", "exfat"), "mkfs.exfat $disk", f"mount -t exfat -o {_OWNER} $disk $folder"
    ),
    "thin": Format(
        ("dm_thin_pool",),
        f"{_LVM.format('vgcreate lab $disk')}; "
        f"{_LVM.format('lvcreate -Zn -l 90%FREE -T lab/pool -V 3G -n home')}; "
        "mkfs.ext4 -q /dev/mapper/lab-home",
        f"{_LVM.format('vgchange -ay lab')}; mount -o noinit_itable /dev/mapper/lab-home $folder",
    ),
}


def command(script: str, disk: str = DEVICE, folder: str = recipe.HOME) -> str:
    """One of a format's commands, for a disk and a mount point."""
    return f"set -e; cd /; disk={disk} folder={folder}; {script}"
