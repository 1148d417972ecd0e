"""Volumes that a real guest made and is still using, read through a restore point."""

import hashlib
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest
from guests import eventually

from recovery.attacks import SCRAMBLE, Underwatch, protect, recover, unrecovered, with_scrambler
from underwatch._classifier.corpus.guests import DOCUMENTS
from underwatch._hypervisor import machine as qmp
from underwatch._lab import LabGuest, Spec, boot
from underwatch._recovery.guest_vault import GuestVault
from underwatch._vault import reading
from underwatch._vault.retention import Limits

_LAYOUT = """
set -e
printf 'label: gpt\\n,100M\\n,400M\\n,\\n' | sfdisk -q /dev/vdc
printf 'label: dos\\n,64M\\n,,E\\n,400M\\n,\\n' | sfdisk -q /dev/vdd
export DM_DISABLE_UDEV=1
vgcreate -q data /dev/vdc2 /dev/vdd5
lvcreate -q -Zn -L 600M -n spanning data; lvcreate -q -Zn -L 100M -n small data; vgmknodes
mkdir -p /mnt/{a,b,c,d}
mkfs.ext4 -q /dev/vdc1; mount /dev/vdc1 /mnt/a
mkfs.xfs -q /dev/vdd6; mount /dev/vdd6 /mnt/b
mkfs.xfs -q /dev/data/spanning; mount /dev/data/spanning /mnt/c
mkfs.ext4 -q /dev/data/small; mount /dev/data/small /mnt/d
dd if=luks of=/dev/vdc3 bs=1M status=none; mkswap -q /dev/vdd1
"""
_FILL = r"""
set -e
mkdir small large; echo one > $'small/caf\xe9'; echo two > $'large/\xff\n\\'
for n in $(seq 300); do echo $n > large/file-with-a-long-name-$n; done
rm large/*7; mv large/*-100 moved; head -c 1M /dev/urandom > big
seq -f "pwrite -q %g0k 4k" 60 | xfs_io -f fragments
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[LabGuest]:
    folder, extra = tmp_path_factory.mktemp("disks"), []
    for slot, kind in enumerate(("raw", "qcow2"), 10):
        subprocess.run(["qemu-img", "create", "-qf", kind, folder / kind, "1G"], check=True)
        extra += ["-object", f"iothread,id=io{slot}"]
        extra += ["-drive", f"if=none,id={kind},format={kind},cache=unsafe,file={folder / kind}"]
        extra += ["-device", f"virtio-blk-pci,drive={kind},addr={slot},iothread=io{slot}"]
    secret = "--object", "secret,id=key,data=lab", "-o", "key-secret=key,iter-time=10"
    create = "qemu-img", "create", "-qf", "luks", *secret, folder / "luks", "1M"
    # QEMU times its key derivation, and gives up if it measures none.
    eventually(lambda: not subprocess.run(create).returncode)
    spec = Spec(
        packages=("e2fsprogs", "fdisk", "lvm2", "xfsprogs"),
        modules=("crc32c_generic", "dm_mod", "xfs"),
        files={"/home/user/luks": folder / "luks", **with_scrambler()},
        documents=150,
        extra=extra,
    )
    with boot(spec) as guest:
        guest.run(_LAYOUT + "sync", 300)
        yield guest


def test_files_that_are_only_in_the_journal_are_read_on_every_layout(
    server: LabGuest, tmp_path: Path
) -> None:
    expected = {}
    for mount in "abcd":
        server.run(f"cd /mnt/{mount}; {_FILL}", 300)
        listing = server.run(f"cd /mnt/{mount}; find . -type f -exec sha256sum -z {{}} +").stdout
        uuid = server.run(f"blkid -p -s UUID -o value $(findmnt -no SOURCE /mnt/{mount})").output
        files = {line[67:]: line[:64].decode() for line in listing.split(b"\0") if line}
        expected[bytes.fromhex(uuid.strip().replace("-", ""))] = files
    server.run("sync")
    with qmp.connected(server.qmp) as execute:
        vault = GuestVault(tmp_path, execute, server.qmp, Limits(rate=0), lambda _: None)
        vault.start()
        server.run(
            "rm -r /mnt/?/*; head -c 4M /dev/urandom | tee /mnt/{a,b,c,d}/new > /dev/null; sync"
        )
        vault.close(qemu_has_exited=False)
        with reading.opened(tmp_path) as points:
            reader = points.reader(points.points[0])
            for uuid, files in expected.items():
                root = reader.root(uuid)
                assert root, reader.volumes()
                for path, digest in files.items():
                    entry = reader.find(root, path)
                    assert entry, os.fsdecode(path)
                    assert hashlib.sha256(b"".join(reader.chunks(entry))).hexdigest() == digest
                assert not reader.find(root, b"/large/file-with-a-long-name-17")


def test_doctor_says_where_only_whole_images_can_be_had(
    server: LabGuest, underwatch: Underwatch
) -> None:
    doctor = underwatch("doctor", "--qmp", server.qmp, "--json")
    assert doctor.wait() == 0
    findings = {it["finding"]: it["state"] for it in doctor.events() if it["name"] == "recovery"}
    assert findings["data/spanning holds XFS: single files can be recovered"] == "ok"
    limited = [finding for finding, state in findings.items() if state != "ok"]
    assert limited == ["raw, partition 3 holds LUKS: only whole images can be had"]


@pytest.mark.parametrize("mount", ["/mnt/c", "/mnt/d"], ids=["XFS", "ext4"])
def test_an_attack_through_a_bind_mount_on_lvm_is_undone_though_the_volume_is_wrecked_later(
    mount: str, server: LabGuest, underwatch: Underwatch, tmp_path: Path
) -> None:
    vault, kept = tmp_path / "vault", f"{mount}/kept"
    server.run(f"cp -a {DOCUMENTS} {kept}; mount --bind {kept} {DOCUMENTS}; sync", 300)
    monitor = protect(underwatch, server, "--on-alarm", "kill", "--vault", vault)
    job = server.start(f"{SCRAMBLE} --fsync --pause 10")
    monitor.expect("vault", lost=0)
    assert job.wait().status
    damaged = server.damaged()
    server.run(
        f"set -e; device=$(findmnt -no SOURCE {mount}); umount {DOCUMENTS} {mount}; "
        "dd if=/dev/urandom of=$device bs=4k seek=1 count=512 conv=fsync status=none"
    )
    recover(underwatch, vault, "--to", tmp_path / "out")
    assert damaged and not unrecovered(server, damaged, tmp_path / "out")
    assert monitor.stop() == 0 and "I/O error" not in server.run("dmesg").output
