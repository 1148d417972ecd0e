"""How fast the confined reader reads a large file and lists many small ones, on each file system.

Usage: python -m underwatch._eval.recovery.readers [KIND...]. A guest writes each image, once.
"""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from underwatch._disk import images
from underwatch._disk.exports import reading
from underwatch._disk.reader.client import DiskReader, Entry, is_folder
from underwatch._lab import Spec, boot, cache, recipe

_LARGE, _CHUNK, _FOLDERS, _FILES, _RUNS = 128 << 20, 1 << 20, 100, 200, 3
# The programs of the guest are about as compressible as documents are.
_FILL = f"""
set -e
cd {recipe.HOME}; mkdir large small; {{}}
cat /usr/bin/[a-m]* 2> /dev/null | head -c 8M > /tmp/part
for it in $(seq {_LARGE >> 23}); do cat /tmp/part; done > large/file
for it in $(seq {_FOLDERS}); do
    mkdir small/$it; for n in {{{{1..{_FILES}}}}}; do echo > "small/$it/Document $n.txt"; done
done
cd /; umount {recipe.HOME}
"""
_KINDS = {
    "ext4": ("ext4", ":"),
    "xfs": ("xfs", ":"),
    "thin": ("thin", ":"),
    "btrfs": ("btrfs", "mount -o remount,compress=no ."),
    **{
        f"btrfs-{it}": ("btrfs", f"mount -o remount,compress-force={it} .")
        for it in ("zstd", "zlib", "lzo")
    },
    "ntfs": ("ntfs3", ":"),
    "ntfs-lznt1": ("ntfs3", "chattr +c large"),
    "fat": ("fat", ":"),
    "exfat": ("exfat", ":"),
}
"""The lab's file system for each kind, and a command that sets its compression."""


def _image(kind: str) -> Path:
    file_system, setting = _KINDS[kind]
    script = _FILL.format(setting)

    def build(into: Path) -> None:
        with boot(Spec(kernel="6.12", file_system=file_system, documents=0)) as guest:
            guest.run(script, 900)
            guest.operator("stop")
            disk = guest.console.with_name("data.qcow2")
            command = [*images.command("qemu-img"), "convert", "-U", str(disk), str(into / "image")]
            subprocess.run(command, check=True)

    return cache.entry("readers", f"{kind}-{cache.key(script)}", build) / "image"


def _top(reader: DiskReader, name: bytes) -> Entry:
    """The lab keeps Btrfs's files in a subvolume."""
    root = reader.root_of(0)
    if not (found := reader.find(root, name) or reader.find(root, b"home/" + name)):
        raise SystemExit(f"the image has no {name.decode()}")
    return found


def _read(reader: DiskReader) -> float:
    """As `recover` reads a file, in megabytes."""
    file = _top(reader, b"large/file")
    parts = ((at, _CHUNK) for at in range(0, file.size, _CHUNK))
    return sum(len(data) for _, data in reader.read_each(file, parts)) / 1e6


def _list(reader: DiskReader) -> float:
    def walk(folder: Entry) -> Iterator[Entry]:
        for _, entry in reader.entries(folder):
            yield from walk(entry) if is_folder(entry) else [entry]

    return sum(1 for _ in walk(_top(reader, b"small")))


def _rate(image: Path, work: Callable[[DiskReader], float]) -> float:
    """The median for a second, each time with a new reader that has only opened its volume."""
    rates = []
    for _ in range(_RUNS):
        with reading({"disk": images.of_file(str(image), "raw")}) as reader:
            reader.volumes()
            began = time.monotonic()
            rates.append(work(reader) / (time.monotonic() - began))
    return sorted(rates)[_RUNS // 2]


def main(kinds: list[str]) -> None:
    """Prints a table."""
    if unknown := set(kinds) - _KINDS.keys():
        raise SystemExit(f"there is no kind {min(unknown)}: use {', '.join(_KINDS)}")
    found = {it: _image(it) for it in kinds or _KINDS}
    print("| file system | MB/s | files a second |\n| --- | --- | --- |")
    for kind, image in found.items():
        print(f"| {kind} | {_rate(image, _read):.0f} | {_rate(image, _list):,.0f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
