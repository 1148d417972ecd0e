"""Two points compared: their volumes, mounts and layers, and the index, on images by mke2fs."""

import os
import random
import shutil
import signal
import stat
import struct
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from vault.qemus import Host

from recovery.attacks import Underwatch
from recovery.histories import Vault, damage_first_cluster, rows
from recovery.test_tree import MIB, debugfs, ext4, make, partitioned
from underwatch._disk import diff, ranges
from underwatch._disk.ranges import Ranges
from underwatch._disk.reader import client
from underwatch._lab import tools
from underwatch._proto.vault_pb2 import Mount
from underwatch._vault import comparison, pruning, reading
from underwatch._vault.comparison import BrokenVolume, ChangedFile, Uncompared

ROOT = [ext4(1)]
FILES = {f"folder{at % 10}/{at}": f"text {at:04}" for at in range(200)}


def overwrite(image: Path, old: str, new: str) -> None:
    """Changes a file's data and nothing else, as a write to the block device does."""
    data = image.read_bytes()
    assert data.count(old.encode()) == 1 and len(old) == len(new)
    image.write_bytes(data.replace(old.encode(), new.encode()))


def summary(found: list) -> dict[bytes, str]:
    assert len({it.path for it in found}) == len(found)
    kinds = {(True, True): "changed", (True, False): "removed", (False, True): "added"}
    return {
        it.path: kinds[bool(it.old), bool(it.new)]
        if isinstance(it, ChangedFile)
        else type(it).__name__
        for it in found
    }


@pytest.fixture
def vault(tmp_path: Path) -> Vault:
    return Vault(tmp_path / "guest")


@pytest.fixture
def image(tmp_path: Path) -> Path:
    return make(tmp_path / "a", 1, FILES)


def edited(vault: Vault, image: Path, number: int, **options: bool):
    overwrite(image, f"text {number:04}", f"edit {number:04}")
    return vault.take({"vda": image}, ROOT, **options)


def test_changed_ranges_are_those_in_which_two_maps_differ_or_were_written() -> None:
    def runs() -> list[tuple[int, int, int]]:
        cuts = sorted(draws.sample(range(40), 2 * draws.randrange(4)))
        return [
            (a, b - a, a + draws.choice([0, 9])) for a, b in zip(*[iter(cuts)] * 2, strict=True)
        ]

    for seed in range(500):
        draws = random.Random(seed)
        old, new, written = runs(), runs(), set(draws.sample(range(50), draws.randrange(30)))
        was, now = (
            {at + n: to + n for at, size, to in it for n in range(size)} for it in (old, new)
        )
        given = Ranges((it, it + 1) for it in sorted(written))
        found = Ranges(ranges.changed(old, new, given))
        wanted = {at for at in range(40) if was.get(at) != now.get(at) or was.get(at) in written}
        assert {at for it in found for at in range(*it)} == wanted, seed
        assert {at for at in range(40) if found.overlaps(at, at + 1)} == wanted, seed


def test_data_that_changes_under_one_stamp_is_found_and_its_neighbours_are_not(
    vault: Vault, image: Path
) -> None:
    first, second, third = (edited(vault, image, it) for it in (0, 1, 2))
    before = set(vault.folder.rglob("*"))
    assert summary(vault.checked(first, second, None)) == {b"/folder1/1": "changed"}
    assert set(vault.folder.rglob("*")) == before
    vault.checked(first, second, vault.cache)
    assert vault.steps > len(FILES)
    [found] = vault.checked(second, third, vault.cache)
    assert (found.path, found.written) == (b"/folder2/2", [(0, 9)]) and vault.steps < 10
    modes = {stat.S_IMODE(it.stat().st_mode) for it in vault.cache.iterdir()}
    assert modes == {0o600} and stat.S_IMODE(vault.cache.stat().st_mode) == 0o700
    assert len(vault.checked(third, first, vault.cache)) == 2


def test_a_moved_folder_gives_each_descendant_and_no_written_data(
    vault: Vault, image: Path
) -> None:
    first, second = edited(vault, image, 0), edited(vault, image, 1)
    vault.between(first, second, vault.cache)
    debugfs(image, "ln /folder3 /folder4/moved\nunlink /folder3")
    third = vault.take({"vda": image}, ROOT)
    added = [it for it in vault.checked(second, third, vault.cache) if not it.old]
    assert len(added) == 21 and all(it.written == [] for it in added)
    [found] = vault.checked(third, edited(vault, image, 13), vault.cache)
    assert found.path == b"/folder4/moved/13" and vault.steps < 10


def test_a_volume_in_too_many_pieces_to_be_mapped_is_compared_whole(vault, image, monkeypatch):
    points = [edited(vault, image, it) for it in range(3)]
    vault.between(points[0], points[1], vault.cache)
    monkeypatch.setattr(client, "_MAX_SPAN_PAGES", 0)
    assert summary(vault.between(points[1], points[2], vault.cache)) == {b"/folder2/2": "changed"}


def test_merged_layers_and_a_new_base_keep_the_index_in_use(vault: Vault, image: Path) -> None:
    points = [edited(vault, image, it) for it in range(5)]
    vault.between(points[0], points[1], vault.cache)
    layers = {it.name: it for it in vault.history.index.layers}
    with vault.history.changing() as index:
        del index.points[2:4], index.points[0]
    for run in (4, 3, 2), (1, 0):
        pruning._merge(
            vault.history, [layers[points[it].layers["vda"]] for it in run], lambda: None
        )
    assert len(vault.history.index.layers) == 2
    assert len(vault.checked(points[1], points[4], vault.cache)) == 3 and vault.steps < 20
    base = edited(vault, image, 5, is_base=True)
    assert len(vault.checked(points[4], base, vault.cache)) == 1 and vault.steps < 20
    assert len(vault.checked(points[4], base, None)) == 1


def test_an_index_that_is_damaged_or_cannot_be_written_changes_no_answer(
    vault: Vault, image: Path
) -> None:
    points = [edited(vault, image, it) for it in range(6)]
    vault.between(points[0], points[1], vault.cache)
    [file] = vault.cache.iterdir()
    for at, kept in enumerate((0, 100, 8192), 1):
        data = file.read_bytes()
        file.write_bytes(data[:kept] + random.Random(at).randbytes(len(data) - kept))
        assert len(vault.checked(points[at], points[at + 1], vault.cache)) == 1
    assert len(vault.checked(points[4], points[5], vault.cache)) == 1 and vault.steps < 10
    assert len(vault.checked(points[4], points[5], image)) == 1


def test_a_copy_of_the_index_serves_any_two_points_and_leaves_it_as_it_was(
    vault: Vault, image: Path, underwatch: Underwatch
) -> None:
    points = [edited(vault, image, it) for it in range(5)]
    with reading.opened(vault.folder) as reader:
        with comparison.borrowed_cache(reader, vault.folder, points[0]) as copy:
            assert copy is None
        vault.between(points[3], points[4], vault.cache)
        [file] = vault.cache.iterdir()
        before = file.read_bytes()
        with comparison.borrowed_cache(reader, vault.folder, points[0]) as copy:
            assert len(vault.checked(points[0], points[2], copy)) == 2 and vault.steps < 20
    (vault.folder.parent / ".underwatch-vault").touch()
    command = underwatch("changes", "--vault", vault.folder.parent, "--guest", "guest", "--json")
    assert command.wait() == 0, command.stderr
    assert [(it["path"], it["change"]) for it in command.events("change")] == [
        ("/folder4/4", "modified")
    ]
    assert file.read_bytes() == before and not copy.exists()


_KILLED = """
import os, sys, itertools, pathlib
from underwatch._disk import block_index
from underwatch._vault import comparison, reading
guest, block_index._PENDING_ROWS = pathlib.Path(sys.argv[1]), 0
with reading.opened(guest) as points:
    found = comparison.between(points, *points.points[1:3], comparison.cache_of(guest))
    next(itertools.islice(found, 15, None))
    os.kill(os.getpid(), 9)
"""


def test_a_comparison_that_is_killed_or_cancelled_leaves_the_old_index(
    vault: Vault, image: Path
) -> None:
    first, second = edited(vault, image, 0), edited(vault, image, 1)
    debugfs(image, "unlink /folder3")
    third = vault.take({"vda": image}, ROOT)
    vault.between(first, second, vault.cache)
    before = rows(vault.cache)
    done = subprocess.run([sys.executable, "-c", _KILLED, vault.folder])
    assert done.returncode == -signal.SIGKILL and list(vault.cache.glob("*-journal"))

    def cancel() -> None:
        if found:
            raise InterruptedError

    found = []
    with reading.opened(vault.folder) as points, pytest.raises(InterruptedError):
        found.extend(comparison.between(points, second, third, vault.cache, cancel))
    assert rows(vault.cache) == before
    assert len(vault.checked(second, third, vault.cache)) == 21 and vault.steps < 50


def test_one_change_in_a_large_folder_reads_little_of_it(
    vault: Vault, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(diff, "_PART_BYTES", 2048)
    files = {f"large/{at:020}": f"text {at:04}" * (at < 3) for at in range(600)}
    image = make(tmp_path / "a", 1, files, "8M")
    first, second = edited(vault, image, 0), edited(vault, image, 1)
    assert len(vault.checked(first, second, vault.cache)) == 1
    debugfs(image, f"unlink /large/{7:020}\nmkdir /large/new")
    third = edited(vault, image, 2)
    assert len(vault.checked(second, third, vault.cache)) >= 3 and vault.steps < 20
    vault.checked(first, third, None)


def test_mounts_name_each_file_once_and_their_changes_are_none(
    vault: Vault, tmp_path: Path
) -> None:
    disks = {
        "vda": make(tmp_path / "a", 1, {"srv/covered": "text 0000", "etc/hosts": "text 0001"}),
        "vdb": make(tmp_path / "b", 2, {"db/table": "text 0000"}),
    }
    bound = [ext4(1, b"/e", root=b"/etc"), ext4(1), ext4(2, b"/srv"), ext4(2, b"/srv2")]
    first = vault.take(disks, bound)
    for disk, number in ("vda", 0), ("vda", 1), ("vdb", 0):
        overwrite(disks[disk], f"text {number:04}", f"edit {number:04}")
    for mounts, paths in [
        (bound, {b"/vda/srv/covered", b"/etc/hosts", b"/srv/db/table"}),
        ([], {b"/vda/srv/covered", b"/etc/hosts", b"/srv/db/table"}),
        (ROOT, {b"/srv/covered", b"/etc/hosts", b"/srv/db/table"}),
        ([*ROOT, ext4(2, b"/x", root=b"/db")], {b"/srv/covered", b"/etc/hosts", b"/x/table"}),
    ]:
        second = vault.take(disks, mounts)
        assert summary(vault.between(first, second, None)).keys() == paths
    unplugged = vault.take({"vda": disks["vda"]}, [Mount(kind=b"rootfs")])
    clone = vault.take({"vda": disks["vda"], "vdc": make(tmp_path / "c", 2, {"other": "other"})})
    for old, new in (second, unplugged), (unplugged, second), (second, clone):
        assert not vault.between(old, new, vault.cache)


def test_twins_are_each_compared_with_themselves(vault: Vault, tmp_path: Path) -> None:
    a, b, c = (make(tmp_path / name, 1, {name: f"text of {name}"}) for name in "abc")
    disks = {"vda": partitioned(tmp_path / "disk", a, b), "vdb": c}
    first = vault.take(disks)
    overwrite(disks["vda"], "text of b", "edit of b")
    second = vault.take(disks)
    assert summary(vault.checked(first, second, vault.cache)) == {b"/vda-partition-2/b": "changed"}
    with disks["vda"].open("r+b") as file:
        os.pwrite(file.fileno(), bytes(4096), MIB)
    [broken] = vault.between(second, vault.take(disks), vault.cache)
    assert broken == BrokenVolume("vda, partition 1", b"/vda-partition-1", "ext4", "unknown")


def test_a_volume_is_broken_formatted_moved_or_lost_in_the_vault(
    vault: Vault, tmp_path: Path
) -> None:
    part, disk = make(tmp_path / "a", 1, {"folder/file": "text"}), tmp_path / "disk"
    mounts = [Mount(kind=b"rootfs"), ext4(1, b"/srv")]
    (empty := tmp_path / "empty").touch()
    first = vault.take({"vda": partitioned(disk, part, empty)}, mounts)

    def after(*parts: Path) -> list:
        return vault.between(first, vault.take({"vda": partitioned(disk, *parts)}), vault.cache)

    assert not after(empty, part)
    assert summary(after(make(tmp_path / "b", 2, {}), empty)) == {
        **dict.fromkeys([b"/srv", b"/srv/folder", b"/srv/folder/file"], "removed"),
        b"/vda-partition-1": "added",
    }
    debugfs(rootless := shutil.copy(part, tmp_path / "rootless"), "clri <2>")
    [broken] = after(rootless, empty)
    assert broken[:3] == ("vda, partition 1", b"/srv", "ext4") and "cannot be read" in broken.now
    with partitioned(disk, part, empty).open("r+b") as file:
        file.write(random.Random(1).randbytes(512))
    last = vault.take({"vda": disk})
    assert vault.between(first, last, None) == [broken._replace(now="unknown")]
    layer = vault.history.path(last.layers["vda"])
    damage_first_cluster(layer)
    assert summary(vault.between(first, last, None)) == {b"/": "Uncompared"}
    layer.write_bytes(b"")
    assert summary(vault.between(first, last, None)) == {b"/": "Uncompared"}


@pytest.mark.parametrize(
    ("damage", "path"),
    [
        ("zap_block -f /folder3 -p 7 0", b"/folder3"),
        ("clri /folder3", b"/folder3"),
        ("clri /folder3/3", b"/folder3/3"),
        ("ln /folder3 /folder3/loop", b"/folder3/loop"),
    ],
)
def test_damage_is_named_and_its_repair_hides_no_later_change(
    damage: str, path: bytes, vault: Vault, image: Path
) -> None:
    first, second = edited(vault, image, 0), edited(vault, image, 1)
    vault.between(first, second, vault.cache)
    debugfs(copy := shutil.copy(image, image.with_name("copy")), damage)
    damaged, repaired = (vault.take({"vda": it}, ROOT) for it in (copy, image))
    for old, new in (second, damaged), (damaged, repaired):
        found = vault.between(old, new, vault.cache)
        assert [it.path for it in found if isinstance(it, Uncompared)] == [path]
        assert {it.path for it in found} <= {path, path + b"/loop"}
    [change] = vault.checked(repaired, edited(vault, image, 3), vault.cache)
    assert change.path == b"/folder3/3"


def test_a_folder_that_had_two_names_is_still_watched_under_the_one_left(
    vault: Vault, image: Path
) -> None:
    points = [edited(vault, image, 0), edited(vault, image, 1)]
    for change in "ln /folder3 /folder4/again", "unlink /folder4/again":
        debugfs(image, change)
        points.append(vault.take({"vda": image}, ROOT))
    for at in range(3):
        vault.between(*points[at : at + 2], vault.cache)
    assert len(vault.checked(points[-1], edited(vault, image, 3), vault.cache)) == 1


def test_a_block_that_only_the_journal_has_is_compared(vault: Vault, tmp_path: Path) -> None:
    image = make(tmp_path / "a", 1, FILES, "8M")
    tools.run("tune2fs", "-O", "has_journal", image)
    first, second = edited(vault, image, 0), edited(vault, image, 1)
    vault.between(first, second, vault.cache)
    block = tools.run("debugfs", "-R", "bmap /folder5/5 0", image).strip()
    (tmp_path / "block").write_text("logs 0005".ljust(1024, "\0"))
    debugfs(image, f"jo\njw -b {block} {tmp_path / 'block'}\njc")
    third = vault.take({"vda": image}, ROOT)
    overwrite(image, "logs 0005", "more 0005")
    fourth = vault.take({"vda": image}, ROOT)
    for old, new in (second, third), (third, fourth), (fourth, second):
        assert summary(vault.checked(old, new, vault.cache)) == {b"/folder5/5": "changed"}
        assert vault.steps < 20


def _logical(folder: Path, volume: Path, *segments: tuple[str, int]) -> dict[str, Path]:
    """Two disks with one logical volume, each of whose halves is on a disk and at an extent."""
    half, data = MIB // 2, volume.read_bytes()
    members = " ".join(f'{it} {{ id = "{it:x<32}" pe_start = 128 }}' for it in ("vda", "vdb"))
    parts = " ".join(
        f'segment{at} {{ start_extent = {at} extent_count = 1 stripes = ["{disk}", {extent}] }}'
        for at, (disk, extent) in enumerate(segments)
    )
    text = f"""data {{ extent_size = 1024 physical_volumes {{ {members} }}
        logical_volumes {{ home {{ status = ["VISIBLE"] {parts} }} }} }}"""
    for disk in "vda", "vdb":
        label = b"LABELONE".ljust(24) + b"LVM2 001" + f"{disk:x<32}".encode().ljust(40)
        label += struct.pack("<6Q", 65536, 0, 0, 0, 1024, 3072)
        area = (bytes(40) + struct.pack("<QQ", 512, len(text))).ljust(512, b"\0") + text.encode()
        image = bytearray((bytes(512) + label.ljust(512, b"\0") + area).ljust(2 * MIB, b"\0"))
        for at, extent in ((at, it[1]) for at, it in enumerate(segments) if it[0] == disk):
            start = 65536 + extent * half
            image[start : start + half] = data[at * half : (at + 1) * half]
        (folder / disk).write_bytes(image)
    return {disk: folder / disk for disk in ("vda", "vdb")}


def test_a_logical_volume_is_followed_across_its_disks(vault: Vault, tmp_path: Path) -> None:
    image = make(tmp_path / "a", 1, {f"{at}": f"text {at:04}".ljust(20_000) for at in range(30)})
    apart, together = [("vda", 1), ("vdb", 0)], [("vda", 1), ("vda", 0)]
    old = vault.take(_logical(tmp_path, image, *apart), ROOT)
    for turn, segments in enumerate((apart, apart, together, apart)):
        for number in range(turn, 30, 4):
            overwrite(image, f"text {number:04}", f"edit {number:04}")
        new = vault.take(disks := _logical(tmp_path, image, *segments), ROOT)
        assert len(vault.checked(old, new, vault.cache)) == len(range(turn, 30, 4))
        old = new
    assert not vault.between(old, vault.take({"vda": disks["vda"]}), None)
    disks["vdb"].write_bytes(bytes(2 * MIB))
    [broken] = vault.between(old, vault.take(disks), None)
    assert broken == ("data/home", b"/", "ext4", "empty")


def test_points_are_compared_while_qemu_serves_their_base_and_once_it_is_stored(
    image: Path, tmp_path: Path
) -> None:
    data, steps = image.read_bytes(), []

    def compared(number: int) -> list[bytes]:
        old = host.points()[-1]
        host.write("vda", data.index(b"text %04d" % number), data=b"edit")
        host.take()
        steps.clear()
        with reading.opened(host.guest) as points:
            new, cache = points.points[-1], host.guest / "index"
            found = comparison.between(points, old, new, cache, lambda: steps.append(1))
            return [it.path for it in found]

    with closing(Host(tmp_path)) as host:
        host.add("vda").power_on().write("vda", 0, data=data)
        host.write("vda", MIB, 8 * MIB)
        host.protect(rate=50 << 10)
        assert compared(1) == [b"/vda/folder1/1"]
        assert compared(2) == [b"/vda/folder2/2"] and len(steps) < 10
        assert not host.announced()
        host.vault.points.configure(0)
        host.settle()
        assert compared(3) == [b"/vda/folder3/3"] and len(steps) < 10
