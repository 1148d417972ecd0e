"""Damages the bytes of an image that the parsers read, and runs them in this process."""

import mmap
import random
import re
import stat
from contextlib import suppress
from pathlib import Path

from underwatch._disk.ranges import END
from underwatch._disk.reader import volumes
from underwatch._disk.reader.blocks import Blocks
from underwatch._disk.reader.filesystem import PARSE_ERRORS, FileSystem, Unsupported

# A thin volume whose map is damaged fails as a disk does.
_DECLARED = Unsupported, OSError, *PARSE_ERRORS
_BTRFS_MAGIC, _BTRFS_UUID, _BTRFS_SUM = slice(65600, 65608), slice(65568, 65584), 65536 + 196
_CASTAGNOLI = list(range(256))
for _ in range(8):
    _CASTAGNOLI = [it >> 1 ^ (it & 1) * 0x82F63B78 for it in _CASTAGNOLI]


def blocks_of(disk: mmap.mmap, reads: set[tuple[int, int]] | None = None) -> Blocks:
    """An image, which notes the offset and length of each read."""

    def fetch(offset: int, length: int) -> bytes:
        if reads is not None:
            reads.add((offset, length))
        return disk[offset : offset + length]

    return Blocks(fetch, len(disk), lambda: [(0, len(disk), 0, "disk")])


def _use(files: FileSystem) -> int:
    """Asks everything of some files in each folder, and counts the answers."""
    assert all(min(it) >= 0 for it in files.placements())
    waiting, seen, answers = [files.inode(files.root)], set(), 0
    while waiting:
        inode = waiting.pop()
        with suppress(*_DECLARED):
            _, reads, runs, encoded = files.footprint(inode.number)
            assert all(0 <= min(it) <= max(it) < END for it in (*reads, *(runs or ()), *encoded))
            files.attributes(inode)
            if not stat.S_ISDIR(inode.mode):
                files.extents(inode)
                assert len(files.read(inode, inode.size // 2, 999)) <= 999
            elif inode.number not in seen:
                seen.add(inode.number)
                for name, entry in files.listing(inode, 0)[0][:24]:
                    waiting += [entry] if name else []
                    files.lookup(inode, name or b"absent")
                list(files.records(inode, [(0, END)]))
            answers += 1
    return answers


def _answers(disk: Blocks) -> int:
    found = volumes.find({"disk": disk})
    assert all(it.blocks.spans is not None for it in found)
    return sum(_use(it.files) for it in found if it.files)


def _seal(disk: mmap.mmap, start: int, length: int) -> None:
    """Gives a block of Btrfs the right checksum, as an attacker would."""
    total = 0xFFFFFFFF
    for byte in disk[start + 32 : start + length]:
        total = _CASTAGNOLI[total & 0xFF ^ byte] ^ total >> 8
    disk[start : start + 4] = (total ^ 0xFFFFFFFF).to_bytes(4, "little")


def fuzz(image: Path, rounds: int) -> None:
    """The parsers may raise only the errors that they declare."""
    with image.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as disk:
        reads, counts = set(), []
        whole = _answers(blocks_of(disk, reads))
        is_sealed = disk[_BTRFS_MAGIC] == b"_BHRfS_M" and not disk[_BTRFS_SUM]
        sealed = {it for it in reads if disk[it[0] + 32 : it[0] + 48] == disk[_BTRFS_UUID]}
        sealed = {it for it in sealed if is_sealed and it[1] >= 4096}
        used, places = re.compile(b"[^\0]"), {}
        for at, length in sorted(reads):
            end = at + (length if (at, length) in sealed else min(length, 512))
            if found := [it.start() for it in used.finditer(disk, at, end)]:
                places[at, length] = found
        parts = [*places, *sorted(sealed) * 20]
        for seed in range(rounds):
            rng = random.Random(seed)
            hit = rng.choices(parts, k=4 << seed % 6)
            offsets = (max(0, rng.choice(places[it]) + rng.randint(-1, 1)) for it in hit)
            sound = {at: disk[at] for at in offsets}
            resealed = sealed.intersection(hit)
            sums = {at + it: disk[at + it] for at, _ in resealed for it in range(4)}
            for at in sound:
                disk[at] = rng.choice([0, 1, 0x80, 0xFF, rng.randrange(256)])
            for part in resealed:
                _seal(disk, *part)
            counts.append(_answers(blocks_of(disk)))
            for at, byte in (sound | sums).items():
                disk[at] = byte
    assert min(counts) < whole and max(counts) > 0


def damage(image: Path, seed: int) -> None:
    """Overwrites a few of the sectors that the parsers read, in the file itself."""
    rng, reads = random.Random(seed), set()
    with image.open("r+b") as file, mmap.mmap(file.fileno(), 0) as disk:
        _answers(blocks_of(disk, reads))
        # Without its first sectors it would no longer be a file system.
        later = sorted(it for it in reads if it[0] > 68 << 10)
        for at, _ in rng.sample(later, min(len(later), 12)):
            disk[at : at + 512] = rng.choice([bytes(512), b"\xff" * 512, rng.randbytes(512)])
