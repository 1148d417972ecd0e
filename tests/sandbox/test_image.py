"""`--image`, with a Debian system that mmdebstrap builds and GRUB boots."""

import hashlib
import shutil
import struct

import pytest

from underwatch._classifier.corpus.guests import scrambler
from underwatch._eval.sandbox.turnaround import DROPPER, dynamic
from underwatch._lab import apt, cache, tools
from underwatch._sandbox import contents

from .runs import sandbox

pytestmark = pytest.mark.thorough

_MIB = 1 << 20
_PACKAGES = "systemd-sysv,udev,linux-image-cloud-amd64,grub-pc-bin,grub-efi-amd64-bin"
_FILES = {
    "etc/fstab": "LABEL=root / ext4 defaults 0 0\nLABEL=home /home ext4 defaults 0 0\n",
    "etc/systemd/network/all.network": "[Match]\nName=e*\n[Network]\nDHCP=ipv4\n",
}
_BOOT = (
    "search -s -l root\nlinux /vmlinuz root=LABEL=root underwatch.lab=1\ninitrd /initrd.img\nboot\n"
)
_MODULES = ("part_msdos", "ext2", "search", "linux", "boot")
# Each partition's type, and its start and size in MiB.
_ROOT, _HOME, _EFI = (0x83, 1, 800), (0x83, 801, 200), (0xEF, 1001, 16)


def _build(into):
    tree, raw = into / "tree", into / "raw"
    sources = apt.source_lines("bookworm", "deb").splitlines()
    enable = "--customize-hook=systemctl --root=$1 enable systemd-networkd"
    tools.run(
        "mmdebstrap",
        "--variant=essential",
        f"--include={_PACKAGES}",
        enable,
        "bookworm",
        tree,
        *sources,
    )
    for name, text in _FILES.items():
        (tree / name).write_text(text)
    (tree / "boot/commands").write_text(_BOOT)
    for platform, more in (("i386-pc", ["biosdisk"]), ("x86_64-efi", [])):
        options = "-O", platform, "-p", "/", "-c", "/boot/commands", "-o", f"/boot/{platform}"
        tools.run("chroot", tree, "grub-mkimage", *options, *_MODULES, *more)
    parts = _ROOT, _HOME, _EFI
    table = b"".join(
        struct.pack("<4xB3xII", kind, at << 11, size << 11) for kind, at, size in parts
    )
    with raw.open("wb") as disk:
        disk.write((bytes(446) + table).ljust(510, b"\0") + b"\x55\xaa")
        disk.write((tree / "boot/i386-pc").read_bytes())
        disk.truncate(1024 * _MIB)
    for label, (_, at, size), filled in (("root", _ROOT, ["-d", tree]), ("home", _HOME, [])):
        tools.run(
            "mke2fs",
            "-qFt",
            "ext4",
            "-L",
            label,
            "-E",
            f"offset={at * _MIB}",
            *filled,
            raw,
            f"{size}M",
        )
    fat = "-i", f"{raw}@@{_EFI[1]}M"
    tools.run("mformat", *fat, "-T", str(_EFI[2] << 11))
    tools.run("mmd", *fat, "::EFI", "::EFI/BOOT")
    tools.run("mcopy", *fat, tree / "boot/x86_64-efi", "::EFI/BOOT/BOOTX64.EFI")
    tools.run("qemu-img", "convert", "-O", "qcow2", raw, into / "uefi.qcow2")
    (into / "mbr").write_bytes((tree / "usr/lib/grub/i386-pc/boot.img").read_bytes()[:440])
    # The BIOS image is a layer over the other, which also tests a backing chain.
    tools.run(
        "qemu-img",
        "create",
        "-f",
        "qcow2",
        "-F",
        "qcow2",
        "-b",
        "uefi.qcow2",
        "bios.qcow2",
        cwd=into,
    )
    tools.run("qemu-io", "-c", "write -s mbr 0 440", "bios.qcow2", cwd=into)
    shutil.rmtree(tree)
    raw.unlink()
    for image in into.glob("*.qcow2"):
        image.chmod(0o600)


@pytest.mark.parametrize("firmware", ["bios", "uefi"])
def test_a_sample_runs_in_a_systemd_image_that_stays_as_it_was(tmp_path, firmware):
    folder = cache.entry("test-images", cache.key(_PACKAGES, _FILES, _BOOT), _build)

    def state():
        return [hashlib.sha256(it.read_bytes()).digest() for it in sorted(folder.glob("*.qcow2"))]

    before, program = state(), dynamic(tmp_path, DROPPER)
    done = sandbox(tmp_path, program, "--image", folder / f"{firmware}.qcow2", "--network", "fake")
    assert (done.outcome, done.report["caveats"]) == ((5, "suspicious"), [])
    assert done.techniques == {"T1053.003", "T1622", "T1027.009", "T1071"}
    assert done.calls[0].startswith('execve("/home/user/dropper"')
    assert done.files["/etc/cron.d/updates"]["seen_in"] == ["trace", "disk"]
    assert done.report["run"]["output"].count("answer: HTTP/1.1 200 OK") == 2
    assert state() == before


def test_documents_on_an_images_own_home_partition_are_compared(tmp_path):
    image = cache.entry("test-images", cache.key(_PACKAGES, _FILES, _BOOT), _build) / "bios.qcow2"
    done = sandbox(tmp_path, scrambler(), "--image", image, "--user", "1000", "--", "documents")
    assert done.outcome == (1, "ransomware")
    damaged = [it for it in done.files.values() if it["changes"] == ["changed", "renamed"]]
    assert [it["seen_in"] for it in damaged] == [["trace", "disk"]] * contents.DOCUMENTS


def test_an_image_with_no_system_on_it_is_refused(tmp_path):
    tools.run("qemu-img", "create", "-f", "qcow2", tmp_path / "blank.qcow2", "64M")
    done = sandbox(tmp_path, "/bin/true", "--image", tmp_path / "blank.qcow2")
    assert done.status == 2 and "no root file system" in done.stderr
