"""The reader shows what a real kernel shows of the file systems that it wrote and still has."""

import hashlib
import os
import stat
import subprocess
import uuid
from pathlib import Path

import pytest
from disk.fuzzing import fuzz

from recovery.test_reader_formats import opened, walk
from recovery.xfs_disk import xfs_disk
from underwatch._disk.reader.client import DiskReader, Entry, Unreadable
from underwatch._lab import LabGuest, Spec, boot

_FILL = r"""
set -e
mkdir small grown large shared; chown 70000:80000 . small; chmod 700 small
echo one > $'small/caf\xe9'; ln small/* hard; echo long > $(printf 'n%.0s' {1..255})
touch grown/{1..6}; (cd large; touch file-with-a-long-name-$'\xff'{1..400}; rm *7)
for n in 59 61 100 1000; do
    printf -v text "%${n}s"; printf %s "$text" > file$n; ln -s "${text// /$'\xfe'}" link$n
done
echo start > extended; truncate -s 130 extended
mknod block b 259 70000; mknod char c 1 3; mkfifo pipe
touch -d '1960-01-01 00:00:00.25' file59; touch -d '2030-01-01 00:00:00.123456789' file61
seq -f "pwrite -q %g0k 4k" 200 | xfs_io -f fragments
xfs_io -f -c 'falloc 0 1m' -c 'pwrite -q 64k 8k' unwritten
cp --reflink=auto fragments copy; xfs_io -c 'pwrite -q -S 1 20k 100' copy
setfacl -m u:70000:r,g:5:w file100; setfacl -m d:u:7:rwx,g:8:x shared; touch shared/heir
setfattr -n user.a -v 0x00ff file100; setfattr -n trusted.b -v b pipe
setfattr -h -n security.c -v c link59; setfattr -n user.big -v "$text${text::900}" file1000 || :
for n in {1..200}; do echo "user.name-$n=\"${text::n}\""; done |
    sed '1i# file: hard' | setfattr --restore=- 2> /dev/null || :
"""
# Blocks that the log still has as folders and inodes come to hold a file's data.
_REUSE = """
set -e
mkdir doomed; (cd doomed; touch a-file-that-is-soon-removed-{1..2000}); sync; rm -r doomed; sync
xfs_io -f -c "pwrite -q -b 1m 0 $(($(df --output=avail . | tail -1) - 2000))k" filler; sync
"""
_STATUS = "%n\\0%i %f %u %g %s %h %Hr %Lr %.9Z %.9Y\\0"
_ENCRYPT = """
set -e
mkdir /mnt/0/secret; echo lab | e4crypt add_key -S 0x01 /mnt/0/secret
echo plain > /mnt/0/secret/file; ln /mnt/0/secret/file /mnt/0/linked; sync
"""
_USUAL = ["ext4 -O inline_data,ea_inode,fast_commit,encrypt", "xfs -i nrext64=1"]
_RARE = ["ext4 -O bigalloc,large_dir,encrypt", "xfs -m crc=0", "xfs -n size=16k -m bigtime=0"]


def _seconds(time: int) -> bytes:
    return b"%s%d.%09d" % (b"-" * (time < 0), *divmod(abs(time), 10**9))


def _status(it: Entry) -> bytes:
    facts = it.inode, it.mode, it.uid, it.gid, it.size, it.links
    rest = os.major(it.device), os.minor(it.device), _seconds(it.ctime), _seconds(it.mtime)
    return b"%d %x %d %d %d %d %d %d %s %s" % (*facts, *rest)


def _pairs(guest: LabGuest, command: str) -> dict[bytes, bytes]:
    fields = guest.run(command, 300).stdout.split(b"\0")
    return dict(zip(fields[:-1:2], fields[1::2], strict=True))


def _attributes(guest: LabGuest, mount: str) -> dict[bytes, dict[bytes, bytes]]:
    found = {}
    listing = guest.run(f"cd {mount}; getfattr -RPhd -m - -e hex .").stdout
    for section in filter(None, listing.split(b"\n\n")):
        first, *lines = section.split(b"\n")
        values = (line.split(b"=0x") for line in lines if not line.startswith(b"trusted.SGI_ACL"))
        found[b"./" + first[8:]] = {name: bytes.fromhex(it.decode()) for name, it in values}
    return found


def _compare(guest: LabGuest, mount: str, reader: DiskReader) -> None:
    name = guest.run(f"blkid -p -s UUID -o value $(findmnt -no SOURCE {mount})").output
    root = reader.root(uuid.UUID(name.strip()).bytes)
    found, find = {b".": root, **dict(walk(reader, root))}, f"cd {mount}; find ."
    status = _pairs(guest, f"{find} -exec stat --printf '{_STATUS}' {{}} +")
    assert {path: _status(entry) for path, entry in found.items()} == status
    for path, target in _pairs(guest, f"{find} -type l -printf '%p\\0%l\\0'").items():
        assert b"".join(reader.chunks(found[path])) == target
    sums = guest.run(f"{find} -type f -size +0 -exec md5sum -z {{}} +").stdout.split(b"\0")[:-1]
    assert {line[34:]: line[:32].decode() for line in sums} == {
        path: hashlib.md5(b"".join(reader.chunks(entry))).hexdigest()
        for path, entry in found.items()
        if stat.S_ISREG(entry.mode) and entry.size
    }
    attributes = {path: it for path, entry in found.items() if (it := reader.attributes(entry))}
    assert attributes == _attributes(guest, mount) and len(attributes) >= 6
    assert reader.extents(found[b"./unwritten"]) == [(64 << 10, 8192)]


@pytest.mark.endurance
@pytest.mark.parametrize(
    ("kernel", "sector", "formats"),
    [
        ("6.1", 4096, _USUAL),
        ("6.12", 512, [*_USUAL, "xfs -b size=1k"]),
        ("6.1", 512, _RARE),
    ],
)
def test_the_reader_agrees_with_the_kernel(
    kernel: str, sector: int, formats: list[str], tmp_path: Path
) -> None:
    disk, mounts = tmp_path / "disk", [f"/mnt/{number}" for number in range(len(formats))]
    with disk.open("wb") as file:
        file.truncate(1 << 30)
    sizes = f"logical_block_size={sector},physical_block_size={sector}"
    spec = Spec(
        kernel=kernel,
        packages=("acl", "attr", "e2fsprogs", "fdisk", "xfsprogs"),
        modules=("crc32c_generic", "cts", "xfs", "xts", "ecb"),
        documents=0,
        extra=[
            *("-drive", f"if=none,id=data,format=raw,cache=unsafe,file={disk}"),
            *("-device", f"virtio-blk-pci,drive=data,addr=10,{sizes}"),
        ],
    )

    def copy() -> Path:
        guest.operator("stop")
        subprocess.run(["cp", "--sparse=always", disk, tmp_path / "copy"], check=True)
        guest.operator("cont")
        return tmp_path / "copy"

    with boot(spec) as guest:
        guest.run("sfdisk -q /dev/vdc", stdin=b"label: dos\n" + b",320M\n" * len(formats))
        for number, (mount, options) in enumerate(zip(mounts, formats, strict=True), 1):
            device = f"/dev/vdc{number}"
            guest.run(f"mkfs.{options} -q {device}; mkdir -p {mount}; mount {device} {mount}")
            guest.run(f"cd {mount}; {_FILL} {_REUSE}", 300)
        with opened(copy()) as reader:
            for mount in mounts:
                _compare(guest, mount, reader)
        fuzz(tmp_path / "copy", 100)
        guest.run(_ENCRYPT)
        with opened(copy()) as reader:
            root = reader.root_of(0)
            with pytest.raises(Unreadable, match="fscrypt"):
                reader.find(root, b"secret/file")
            with pytest.raises(Unreadable, match="fscrypt"):
                reader.listing(reader.find(root, b"secret"))
            with pytest.raises(Unreadable, match="fscrypt"):
                reader.read(reader.find(root, b"linked"), 0, 6)


@pytest.mark.endurance
@pytest.mark.parametrize("kernel", ["6.1", "6.12"])
def test_no_inode_in_xfs_s_log_is_replayed_over_the_file_that_took_its_block(kernel, tmp_path):
    extra = xfs_disk(disk := tmp_path / "disk")
    with boot(
        Spec(kernel=kernel, modules=("crc32c_generic", "xfs"), documents=0, extra=extra)
    ) as guest:
        guest.run(
            "set -e; mkdir -p /mnt; mount /dev/vdc /mnt; cd /mnt; "
            "for n in {1..8}; do mkdir $n; touch $n/{1..300}; done; sync; "
            "rm {1..8}/*; sleep 1; sync; "
            "for n in {1..8}; do head -c 480k /dev/zero | split -b 32k - $n/; done; sync",
            300,
        )
        guest.operator("stop")
        with opened(disk) as reader:
            files = [it for _, it in walk(reader, reader.root_of(0)) if stat.S_ISREG(it.mode)]
            assert len(files) == 120
            assert not [it.inode for it in files if b"".join(reader.chunks(it)) != bytes(32768)]
        guest.operator("cont")
