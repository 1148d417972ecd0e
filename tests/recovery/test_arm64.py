"""Debian's arm64 kernel under `qemu-system-aarch64` is protected by its disk, with no setting."""

import stat
import subprocess

import pytest
from guests import eventually

from recovery.attacks import digests, recover
from underwatch._lab import apt, cpio, documents, tools

pytestmark = pytest.mark.disks

_MODULES = "virtio_ring virtio virtio_pci_legacy_dev virtio_pci_modern_dev virtio_pci virtio_blk"
# The attack is openssl over generated files, with a fixed key. It is this guest's first process.
_INIT = b"""#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t devtmpfs none /dev
for module in /modules/*; do insmod $module; done
mount -t ext4 /dev/vda /mnt || exit
echo "ready on $(uname -m)"
read _
find /mnt -type f | while read -r file; do
    openssl enc -aes-256-ctr -K 01 -iv 01 -in "$file" -out "$file.enc" 2> /dev/null && rm "$file"
done
sync
read _
"""


def _initramfs(kernel, packages):
    files = {"init": _INIT}
    for order, name in enumerate(_MODULES.split()):
        files |= {f"modules/{order}": it.read_bytes() for it in kernel.rglob(f"{name}.ko")}
    for package in packages:
        for path in (package / "files").rglob("*"):
            if path.name in ("busybox", "openssl") and path.parent.name == "bin":
                files[f"bin/{path.name}"] = path.read_bytes()
            elif path.name.startswith(("ld-linux", "libc.so", "libssl.so", "libcrypto.so")):
                files[f"lib/{path.name}"] = path.read_bytes()
    folders = [(it, stat.S_IFDIR, b"") for it in ("bin", "dev", "lib", "mnt", "modules")]
    return cpio.archive([*folders, *((name, stat.S_IFREG, it) for name, it in files.items())])


def test_an_arm64_guest_is_paused_and_recovered(underwatch, tmp_path):
    archive = apt.Archive("bookworm", architecture="arm64")
    names = archive.dependency("linux-image-cloud-arm64"), "busybox-static", "openssl", "libssl3"
    unpacked = archive.unpack([*names, "libc6"], dependencies=False)
    kernel = next(it / "files" for it in unpacked if it.name.startswith("linux-image"))
    packages = [it for it in unpacked if it != kernel.parent]
    (tmp_path / "initramfs").write_bytes(_initramfs(kernel, packages))
    (tree := tmp_path / "tree").mkdir()
    tools.run("tar", "-C", tree, "-xf", documents.generate(20, 1).archive)
    tools.run("mke2fs", "-qt", "ext4", "-d", tree, tmp_path / "disk", "128M")
    line = [
        *("qemu-system-aarch64", "-accel", "tcg", "-machine", "virt", "-cpu", "cortex-a57"),
        *("-m", "256", "-nodefaults", "-display", "none", "-serial", "stdio"),
        *("-kernel", next(kernel.glob("boot/vmlinuz-*")), "-initrd", "initramfs"),
        *("-append", "console=ttyAMA0 quiet cryptomgr.notests panic=1", "-no-reboot"),
        *("-drive", "if=none,id=drive,format=raw,file=disk"),
        *("-device", "virtio-blk-pci,id=data,drive=drive"),
        *("-qmp", "unix:qmp,server=on,wait=off"),
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    qmp, vault, out = tmp_path / "qmp", tmp_path / "vault", tmp_path / "out"
    with subprocess.Popen(line, cwd=tmp_path, **pipes) as qemu:
        try:
            printed = b""
            while b"ready on aarch64" not in printed:
                printed += (more := qemu.stdout.readline())
                assert more, printed.decode(errors="replace")
            options = "--vault", vault, "--on-alarm", "pause", "--json"
            monitor = underwatch("protect", "--qmp", qmp, *options)
            monitor.expect("ready", mode="disk")
            assert "aarch64" in monitor.expect("notice")["message"]
            eventually(lambda: monitor.events("point"))
            qemu.stdin.write(b"\n")
            alarm = monitor.expect("alarm", 200, source="files", action="pause")
            assert underwatch("resume", alarm["id"]).wait() == 0
            recover(underwatch, vault, "--to", out, status=0)
            assert digests(out / "data") == digests(tree) and monitor.stop() == 0
        finally:
            qemu.kill()
