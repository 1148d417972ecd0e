"""An XFS disk for tests that mount it themselves, or read its image."""

import subprocess


def xfs_disk(image):
    """Makes an empty file system, and gives the options of QEMU that attach it as /dev/vdc."""
    subprocess.run(["truncate", "-s", "320M", image], check=True)
    subprocess.run(["mkfs.xfs", "-q", image], check=True)
    return [
        *("-drive", f"if=none,id=xfs,format=raw,cache=unsafe,file={image}"),
        *("-device", "virtio-blk-pci,drive=xfs,addr=10"),
    ]
