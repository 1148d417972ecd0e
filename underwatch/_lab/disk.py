"""ext4 images, filled from a folder without mounting them."""

import os
import re
from pathlib import Path

from underwatch._lab import tools

_FREE_BYTES = 4 << 30
_FIRST_INODE = 11
# Newer e2fsprogs turn on features that the oldest lab kernel cannot mount.
_FEATURES = (
    "none,has_journal,ext_attr,dir_index,filetype,extent,64bit,flex_bg,sparse_super,"
    "large_file,huge_file,dir_nlink,extra_isize,metadata_csum"
)


def make(tree: Path, image: Path, owner: int) -> None:
    """A sparse image of `tree` in which everything belongs to `owner`."""
    used = sum(path.lstat().st_size + 4096 for path in tree.rglob("*"))
    with image.open("wb") as file:
        file.truncate(used + _FREE_BYTES)
    tools.run(
        "mke2fs",
        *("-q", "-t", "ext4", "-b", "4096", "-I", "256", "-m", "0", "-O", _FEATURES),
        *("-E", "lazy_itable_init=1,lazy_journal_init=1", "-d", tree, image),
    )
    if (os.geteuid(), os.getegid()) != (owner, owner):
        _set_owner(image, owner)


def _set_owner(image: Path, owner: int) -> None:
    """Gives every file in an image to `owner`, since mke2fs copies the builder's ids.

    mke2fs hands out inode numbers in order, so those in use form one range.
    """
    counts = dict(
        re.findall(r"^(.+): +(\d+)$", tools.run("debugfs", "-R", "stats -h", image), re.M)
    )
    last = int(counts["Inode count"]) - int(counts["Free inodes"])
    script = "".join(
        f"set_inode_field <{inode}> {field} {owner}\n"
        for inode in range(_FIRST_INODE, last + 1)
        for field in ("uid", "gid")
    )
    tools.run("debugfs", "-w", "-f", "-", image, stdin=script)


def blank(size: str, path: Path) -> Path:
    """Makes a qcow2 file that holds nothing."""
    tools.run("qemu-img", "create", "-q", "-f", "qcow2", path, size)
    return path


def overlay(image: Path, path: Path) -> Path:
    """Makes a qcow2 file for a guest's writes and snapshots, so that `image` never changes."""
    tools.run("qemu-img", "create", "-q", "-f", "qcow2", "-F", "raw", "-b", image, path)
    return path
