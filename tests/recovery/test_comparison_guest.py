"""The comparison of points agrees with a plain walk, on file systems that a real kernel writes."""

import itertools
import mmap
import random
import shutil
import subprocess
from pathlib import Path

import pytest

from recovery.histories import Vault, rows
from underwatch._disk.diff import stamp
from underwatch._lab import Spec, boot, tools
from underwatch._vault.comparison import ChangedFile

_SETUP = r"""
pick() { all=($(find . -mindepth 1 -type $1 ! -name lost+found)); it=${all[$2 % ${#all[@]}]}; }
data() { head -c $1 /dev/urandom; }
"""
_FILL = """
mkdir -p a/b/c d/e crowd; touch crowd/a-name-that-is-rather-long-{1..300}
for n in {1..24}; do printf "%$((n * n * n * 7))s" $n > a/$n; echo $n > a/b/$n; done
data 300k > late; echo x > other; ln a/3 d/e/hard; ln -s a/1 link
"""
_CHANGES = [
    "pick d {n}; data {size} > $it/new{n}",
    "pick f {n}; data {size} >> $it",
    "pick f {n}; data {size} | dd of=$it bs=512 seek={small} conv=notrunc status=none",
    "pick f {n}; truncate -s {size} $it",
    "pick f {n}; fallocate -p -o 4096 -l {size} $it",
    "pick f {n}; fallocate -l {size}0 $it",
    "pick f {n}; rm $it",
    "pick f {n}; chmod 6{small:02o} $it",
    "pick f {n}; cat $it > /dev/null",
    "pick f {n}; data {size} > draft; mv draft $it",
    "pick f {n}; one=$it; pick f {m}; mv $one $it",
    "pick f {n}; one=$it; pick d {m}; mv $one $it",
    "pick f {n}; one=$it; pick d {m}; ln $one $it/hard{n}",
    "pick f {n}; one=$it; pick f {m}; cp --reflink=auto $one $it",
    "pick f {n}; rm $it; mkdir $it; data {size} > $it/inner",
    "pick d {n}; ln -s $(printf %0{small}0d {n}) $it/link{n}",
    "pick d {n}; mkdir $it/folder{n}; touch $it/folder{n}/file-with-a-long-name-{{0..{small}}}",
    "pick d {n}; one=$it; pick d {m}; mv $one $it/moved{n}",
    "pick d {n}; one=$it; pick d {m}; mv $one swap; mv $it $one; mv swap $it",
    "pick d {n}; rm -r $it; mkdir -p kept/kept; data {size} > $it",
    "for n in {{1..{small}}}; do dd if=other of=holes bs=8k seek=$n conv=notrunc; done",
]
# The journal gets the new stamp of `late` by another file's fsync, and its data follows in a later
# point. Nothing at all is forced out in every third round.
_ENDINGS = [
    "data 5000 | dd of=late conv=notrunc status=none; echo x >> other; sync other",
    "sync",
    ":",
]
_USUAL = ["ext4 -b 4096", "xfs"]
_RARE = ["ext4 -b 1024 -O inline_data,meta_bg,^resize_inode", "ext3", "xfs -m crc=0 -b size=1k"]


def _script(draws: random.Random, number: int) -> str:
    changes = [
        it.format(
            n=draws.randrange(10**6),
            m=draws.randrange(10**6),
            size=draws.choice([1, 50, 3000, 9000, 70_000]),
            small=draws.randint(1, 40),
        )
        for it in draws.choices(_CHANGES, k=draws.randint(1, 7))
    ]
    return "\n".join([*(changes if number % 3 != 1 else ()), _ENDINGS[number % 3]])


def _damage(vault: Vault, images: dict[str, Path], rounds: int) -> None:
    """Each point has other bytes wrong, among those that the index says matter."""
    old = vault.history.index.points[-1]
    places = [row[:2] for it in rows(vault.cache).values() for row in it if isinstance(row[2], int)]
    for seed in range(rounds):
        draws = random.Random(seed)
        copies = {disk: it.with_suffix(".damaged") for disk, it in images.items()}
        for disk, copy in copies.items():
            subprocess.run(["cp", "--sparse=always", images[disk], copy], check=True)
            with copy.open("r+b") as file, mmap.mmap(file.fileno(), 0) as data:
                for start, length in draws.choices(places, k=20 << seed % 5):
                    for _ in range(4):
                        at = (start + draws.randrange(min(length, 200))) % len(data)
                        data[at] = draws.choice([0, 1, 2, 0x41, 0x80, 0xFF, draws.randrange(256)])
        new = vault.take(copies)
        quick, whole = (
            {it[:3] for it in vault.between(old, new, cache) if _is_definite(it)}
            for cache in (vault.cache, None)
        )
        assert quick == whole, seed
        old = new


def _is_definite(found: object) -> bool:
    """A file that cannot be read may or may not be given."""
    return isinstance(found, ChangedFile) and stamp(found.old) != stamp(found.new)


@pytest.mark.parametrize(
    ("kernel", "formats", "rounds"),
    [
        ("6.1", _USUAL, 6),
        pytest.param("6.12", _USUAL, 36, marks=pytest.mark.endurance),
        pytest.param("6.1", _RARE, 21, marks=pytest.mark.endurance),
    ],
)
def test_random_changes_are_found_exactly_and_damage_is_survived(
    kernel: str, formats: list[str], rounds: int, tmp_path: Path
) -> None:
    images, extra = {f"vd{'cde'[at]}": tmp_path / str(at) for at in range(len(formats))}, []
    for (disk, image), options in zip(images.items(), formats, strict=True):
        kind, *rest = options.split()
        with image.open("wb") as file:
            file.truncate((300 if kind == "xfs" else 100) << 20)
        tools.run(f"mkfs.{kind}", "-q", *rest, image)
        extra += "-drive", f"if=none,id={disk},format=raw,cache=unsafe,file={image}"
        extra += "-device", f"virtio-blk-pci,drive={disk},addr={10 + len(extra) // 4}"
    vault, draws = Vault(tmp_path / "guest"), random.Random(rounds)
    spec = Spec(kernel=kernel, modules=("crc32c_generic", "xfs"), documents=0, extra=extra)
    with boot(spec) as guest:

        def change(script: str) -> None:
            each = f"for disk in {' '.join(images)}; do cd /mnt/$disk\n{script}\ndone; true"
            guest.run(_SETUP + each, 300)
            guest.operator("stop")
            vault.take(images)
            guest.operator("cont")

        for disk in images:
            guest.run(f"mkdir -p /mnt/{disk}; mount /dev/{disk} /mnt/{disk}")
        change(":")
        change(_FILL + "sync")
        for number in range(rounds):
            change(_script(draws, number))
    points, late, steps = vault.history.index.points, 0, []
    for number, (old, new) in enumerate(itertools.pairwise(points)):
        found = vault.checked(old, new, vault.cache)
        late += sum(stamp(it.old) == stamp(it.new) for it in found)
        steps.append(vault.steps)
        if number % 3 == 0:
            assert {it[:3] for it in vault.between(old, new, None)} == {it[:3] for it in found}
    assert late and min(filter(None, steps)) < 100
    fresh = tmp_path / "fresh"
    vault.checked(points[1], points[-1], fresh)
    assert rows(vault.cache) == rows(fresh) and len(rows(fresh)) == len(images)
    shutil.rmtree(fresh)
    _damage(vault, images, rounds // 2)
