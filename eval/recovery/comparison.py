"""What it costs to find the files that differ between two points, and to read both versions."""

import itertools
import json
import random
import shutil
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from underwatch._errors import InputError
from underwatch._eval.framework import Figure, Harness, Result, Samples, Table
from underwatch._eval.framework.samples import Missing
from underwatch._eval.recovery import comparison_process, disks, vaults
from underwatch._eval.recovery.disks import GB, MB
from underwatch._hypervisor import machine
from underwatch._lab import LabGuest, Spec, tools

KINDS = "ext4", "XFS"
_FULL, _QUICK = (1_000_000, 100_000, 100, 20_000), (1000, 300, 10, 100)
_FEW, _MANY, _FOLDERS = "a few scattered files", "many scattered files", "whole folders"
_SECONDS = {_FEW: 2, _MANY: 10, _FOLDERS: 10}
_MEGABYTES = 100
_IN_A_FOLDER, _SOURCES, _FILE_BYTES = 100, 64, 3000
_TIMEOUT = 1800


def _path(number: int) -> str:
    folder, name = divmod(number, _IN_A_FOLDER)
    return "{}/{}/document-{}.txt".format(*divmod(folder, _IN_A_FOLDER), name)


def _ext4_script(count: int, sources: list[Path]) -> Iterator[str]:
    for number in range(count):
        folder, _, name = _path(number).rpartition("/")
        if not number % _IN_A_FOLDER**2:
            yield from ("cd /", f"mkdir {folder.partition('/')[0]}")
        if not number % _IN_A_FOLDER:
            yield from (f"mkdir /{folder}", f"cd /{folder}")
        yield f"write {sources[number % len(sources)]} {name}"


def _xfs_plan(count: int, sources: list[Path]) -> Iterator[str]:
    yield "-\n0 0\nd--755 0 0"
    for number in range(count):
        outer, inner, name = _path(number).split("/")
        if not number % _IN_A_FOLDER**2:
            yield "$\n$\n" * bool(number) + f"{outer} d--755 0 0\n{inner} d--755 0 0"
        elif not number % _IN_A_FOLDER:
            yield f"$\n{inner} d--755 0 0"
        yield f"{name} ---644 0 0 {sources[number % len(sources)]}"
    yield "$\n$\n$\n"


def _room(count: int) -> int:
    return count * 5500 + 400 * MB


def make_image(image: Path, kind: str, count: int) -> None:
    """Makes a file system with so many small files, a hundred to a folder."""
    with tempfile.TemporaryDirectory() as scratch:
        draws, sources = random.Random(1), [Path(scratch, str(it)) for it in range(_SOURCES)]
        for source in sources:
            source.write_bytes(b"".join(disks.content(20_000, draws))[-_FILE_BYTES:])
        size = f"{_room(count) >> 20}m"
        if kind == "XFS":
            (plan := Path(scratch, "plan")).write_text("\n".join(_xfs_plan(count, sources)))
            tools.run("mkfs.xfs", "-q", "-d", f"file,name={image},size={size}", "-p", plan)
        else:
            layout = "-b", "4096", "-N", str(count * 5 // 4 + 1000), "-E", "lazy_itable_init=0"
            tools.run("mke2fs", "-qt", "ext4", *layout, image, size)
            tools.run("debugfs", "-wf", "-", image, stdin="\n".join(_ext4_script(count, sources)))


def _overwrite(guest: LabGuest, paths: list[str]) -> None:
    script = """set -e; cd /mnt; new=$(head -c 2000 /dev/urandom | base64)
        mapfile -t paths; for it in "${paths[@]}"; do echo "$new" 1<> $it; done; sync"""
    guest.run(script, _TIMEOUT, stdin="\n".join(paths).encode())


def _settled(vault: vaults.RunningVault) -> str:
    """A point with all that was written. None is taken while the one before is being stored."""
    point = vault.take()
    while (later := vault.take()).id != point.id:
        point = later
    return point.id


def make_history(
    guest: LabGuest, folder: Path, sizes: tuple[int, int, int, int]
) -> list[tuple[str, str, list[str]]]:
    """Has the guest change files. For each step: its name, the point after it, and those files."""
    count, crowd, few, many = sizes
    draws = random.Random(2)
    steps = [
        ("no index yet", [_path(0)]),
        ("one file", [_path(count // 2)]),
        (f"one in a folder of {crowd:,}", [f"crowd/{crowd // 2}"]),
        (_FEW, [_path(it) for it in sorted(draws.sample(range(count), few))]),
        (_MANY, [_path(it) for it in sorted(draws.sample(range(count), many))]),
        (_FOLDERS, [_path(it) for it in range(many)]),
        ("one file after those", [_path(count // 3)]),
    ]
    guest.run("mkdir -p /mnt; mount /dev/vdc /mnt; mkdir /mnt/crowd")
    guest.run(f"cd /mnt/crowd; seq {crowd} | xargs touch; sync", _TIMEOUT)
    with machine.connected(guest.qmp) as qmp, vaults.running(folder, qmp, guest.qmp) as vault:
        history = [("", _settled(vault), list[str]())]
        for name, paths in steps:
            _overwrite(guest, paths)
            history.append((name, _settled(vault), paths))
    return history


def spec(image: Path) -> Spec:
    """A guest that has the image as its third disk."""
    drive = f"if=none,id=data,format=raw,cache=unsafe,file={str(image).replace(',', ',,')}"
    extra = "-drive", drive, "-device", "virtio-blk-pci,drive=data,addr=10"
    return Spec(modules=("crc32c_generic", "xfs"), documents=0, extra=extra)


def compare(folder: Path, history: list[tuple[str, str, list[str]]]) -> dict[str, Any]:
    """Compares each point with the one before, each time in a new process."""
    found = {}
    for (_, old, _), (name, new, paths) in itertools.pairwise(history):
        command = "-m", comparison_process.__name__, folder / vaults.GUEST, old, new
        found[name] = it = json.loads(tools.run(sys.executable, *command))
        yielded = {path.split("/", 2)[2] for path in it.pop("paths") if path.startswith("/data/")}
        it |= {"files": len(paths), "is_right": yielded == set(paths)}
    return found


def _trial(harness: Harness, kind: str) -> dict[str, Any]:
    sizes = harness.pick(_FULL, _QUICK)
    with tempfile.TemporaryDirectory() as scratch:
        image, folder = Path(scratch, "disk.raw"), Path(scratch, "vault")
        make_image(image, kind, sizes[0])
        with harness.guest(spec=spec(image)) as guest:
            history = make_history(guest, folder, sizes)
        return {"files": sizes[0], "steps": compare(folder, history)}


def measure(harness: Harness) -> None:
    """Builds a history on each kind of file system, and compares its points once QEMU is gone."""
    scratch, room = tempfile.gettempdir(), 2 * _room(harness.pick(_FULL, _QUICK)[0])
    for kind in KINDS:
        if shutil.disk_usage(scratch).free < room:
            harness.omit(_note(kind), f"it needs {room / GB:.1f} GB free in {scratch}: set TMPDIR")
        elif kind == "XFS" and not _has_xfs():
            harness.omit(_note(kind), "it needs mkfs.xfs: install xfsprogs")
        else:
            harness.once(_note(kind), partial(_trial, harness, kind))


def _has_xfs() -> bool:
    try:
        return bool(tools.find("mkfs.xfs"))
    except InputError:
        return False


def _note(kind: str) -> str:
    return f"comparing points on {kind}"


def report(samples: Samples) -> Iterator[Result]:
    """The times and the memory against their targets, and whether the right files were found."""
    for kind in KINDS:
        try:
            trial = samples.note(_note(kind))
        except Missing:
            continue
        steps = trial["steps"]
        for name, limit in _SECONDS.items():
            it = steps[name]
            yield Figure(
                f"finding {name} on {kind}, {it['files']:,} files of {trial['files']:,}",
                f"{it['seconds']:.2f} s",
                f"at most {limit} s",
                it["seconds"] <= limit,
            )
        most = max(it["bytes"] for it in steps.values()) / MB
        target = f"at most {_MEGABYTES} MB"
        yield Figure(f"memory to compare on {kind}", f"{most:.0f} MB", target, most <= _MEGABYTES)
        right = sum(it["is_right"] for it in steps.values())
        name, text = f"exact comparisons on {kind}", f"{right} of {len(steps)}"
        yield Figure(name, text, "all", right == len(steps), is_exact=True)
        head = "change", "files", "s", "CPU s", "s to read both versions", "MB", "index, MB"
        rows = [
            [
                name,
                f"{it['files']:,}",
                *(f"{it[key]:.2f}" for key in ("seconds", "cpu", "reading")),
                *(f"{it[key] / MB:.0f}" for key in ("bytes", "index")),
            ]
            for name, it in steps.items()
        ]
        yield Table(f"comparison-{kind.lower()}", f"Comparing points on {kind}", head, rows)
