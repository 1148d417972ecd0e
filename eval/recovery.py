"""How fast originals come back, and what restore points cost a guest.

    python eval/recovery.py [speed] [cost] [stop]

`speed` needs 17 GB free in TMPDIR.
"""

import json
import os
import resource
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from underwatch import _qmp as qmp
from underwatch._classifier.corpus.guests import DOCUMENTS, scrambler
from underwatch._classifier.corpus.watcher import Watcher
from underwatch._lab import Guest, Spec, boot, tools
from underwatch._vault import filters, retention, storage
from underwatch._vault.chain import Chain
from underwatch._vault.incidents import Dossier
from underwatch._vault.salvage import salvage
from underwatch._vault.schema import Case, Mount, Touch

_SIZES = [50_000] * 4000 + [4_000_000] * 450 + [1_000_000_000] * 2
_PAIRS = 3
_WORK = {
    "tar and gzip": "tar -c documents | gzip -1 > work/all.tgz",
    "copy a tree": "cp -r documents work/copy",
    "edit every text": "find work/documents -regex '.*[.]\\(txt\\|md\\|log\\|csv\\)' -print0 "
    "| xargs -0 sed -i s/e/E/",
    "SQLite commits": "seq 300 | sed 's/.*/insert into t values (randomblob(2000));/' "
    "| sqlite3 -cmd 'create table t (data)' work/db",
}
_FIO = (
    "fio --name=worst --filename=fio --size=256M --rw=write:60k --bs=4k --direct=1 "
    "--io_size=16M --output-format=terse"
)


def _victim_disk(folder: Path, identity: uuid.UUID) -> Path:
    tree, block = folder / "tree", os.urandom(4_000_000)
    tree.mkdir()
    for number, size in enumerate(_SIZES):
        with (tree / str(number)).open("wb") as file:
            file.write(number.to_bytes(8))
            file.writelines(block[: size - at] for at in range(8, size, len(block)))
    tools.run("mke2fs", "-qt", "ext4", "-U", str(identity), "-d", tree, folder / "disk", "4400M")
    return folder / "disk"


def speed() -> None:
    """All of a disk is overwritten behind a restore point, with no guest to compete for the CPU."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, identity = Path(scratch), uuid.uuid4()
        disk, guest = _victim_disk(folder, identity), folder / "vault/guest"
        digests = [storage.digest(folder / "tree" / str(n)) for n in range(len(_SIZES))]
        subprocess.run(["rm", "-r", folder / "tree"], check=True)
        storage.prepare(guest.parent)
        guest.mkdir()
        touches = [Touch(b"/%d" % n, "overwritten", existed=True) for n in range(len(_SIZES))]
        alarm = {"id": "1", "time": 0, "pid": 2, "comm": "", "action": "kill", "reasons": []}
        dossier = Dossier.of_alarm(guest, alarm)
        with _bare_qemu(disk) as execute:
            chain = Chain(guest, print)
            chain.adopt(execute, folder / "qmp")
            chain.roll(execute)
            mounts = [Mount(b"", b"ext4", identity.bytes)]
            dossier.incident.case = Case(time.time_ns(), mounts=mounts, touches=touches)
            dossier.save()
            for at in range(0, 4400, 100):
                line = f'qemu-io image "write {at}M 100M"'
                execute("human-monitor-command", {"command-line": line})
            os.sync()
            began = time.monotonic()
            salvage(dossier, chain, execute)
            salvaged = time.monotonic()
            chain.release(execute)
        recover = ["recover", "--vault", str(guest.parent), "--to", str(folder / "out")]
        asked = time.monotonic()
        child = subprocess.Popen([sys.executable, "-m", "underwatch", *recover])
        peak = os.wait4(child.pid, 0)[2].ru_maxrss
        written = time.monotonic() - asked
        same = sum(storage.digest(folder / "out" / str(n)) == it for n, it in enumerate(digests))
    peak = max(peak, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    print(
        f"{sum(_SIZES) / 1e9:.1f} GB, {same} of {len(_SIZES)} files identical: "
        f"{salvaged - began:.1f} s into the vault, {written:.1f} s out of it, peak {peak >> 10} MiB"
    )


@contextmanager
def _bare_qemu(disk: Path) -> Iterator[qmp.Qmp]:
    address = disk.with_name("qmp")
    command = [
        *("qemu-system-x86_64", "-accel", "tcg", "-nodefaults", "-display", "none", "-S"),
        *("-drive", f"if=virtio,id=image,format=raw,file={disk}"),
        *("-qmp", f"unix:{address},server=on,wait=off"),
    ]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            while not address.exists() and process.poll() is None:
                time.sleep(0.1)
            with qmp.direct(address) as execute:
                yield execute
        finally:
            process.kill()


@contextmanager
def _rolling(guest: Guest) -> Iterator[None]:
    """Restore points at `protect`'s pace, without the poller."""
    with tempfile.TemporaryDirectory() as scratch, qmp.direct(guest.qmp) as execute:
        chain, stop = Chain(Path(scratch), print), threading.Event()
        chain.adopt(execute, guest.qmp)
        chain.roll(execute)

        def roll() -> None:
            pace = retention.Pace(time.time_ns())
            while not stop.wait(pace.tick(time.time_ns())):
                if pace.is_due(
                    time.time_ns(), drives := filters.drives(execute), chain.unsaved(drives)
                ):
                    chain.roll(execute)
                chain.tidy(execute)

        roller = threading.Thread(target=roll)
        roller.start()
        try:
            yield
        finally:
            stop.set()
            roller.join()
            chain.release(execute)


def _disk_time(guest: Guest) -> tuple[int, int]:
    """Nanoseconds that the guest's requests spent in QEMU, and their number."""
    disks = [disk["stats"] for disk in guest.operator("query-blockstats")]
    kinds = ("rd", "wr", "flush")
    return (
        sum(disk[f"{kind}_total_time_ns"] for disk in disks for kind in kinds),
        sum(disk[f"{kind}_operations"] for disk in disks for kind in kinds),
    )


def _compare(guest: Guest, name: str, command: str, prepare: Callable[[], object]) -> None:
    """Each pair runs back to back, and which goes first alternates."""
    slowdowns, latencies, requests = [], [], []
    for pair in range(_PAIRS):
        figures = {}
        for points in (pair % 2 == 0, pair % 2 == 1):
            prepare()
            with _rolling(guest) if points else nullcontext():
                before, began = _disk_time(guest), time.monotonic()
                guest.run(f"{command}; sync", 300)
                took, after = time.monotonic() - began, _disk_time(guest)
            figures[points] = took, (after[0] - before[0]) / (after[1] - before[1]) / 1000
        slowdowns.append(figures[True][0] / figures[False][0] - 1)
        latencies.append(figures[True][1])
        requests.append(figures[False][1])
    print(
        f"{name}: time {statistics.median(slowdowns):+.1%} "
        f"({min(slowdowns):+.1%} to {max(slowdowns):+.1%}); a request takes "
        f"{statistics.median(latencies):.0f} us, against {statistics.median(requests):.0f} us",
        flush=True,
    )


def cost() -> None:
    with boot(Spec(packages=("fio", "sqlite3"))) as guest:
        fresh = "rm -rf work/{all.tgz,copy,db}; sync"
        guest.run("mkdir work; cp -r documents work; yes | head -c 256M > fio; sync", 300)
        for name, command in {**_WORK, "fio, a new cluster with each write": _FIO}.items():
            _compare(guest, name, command, lambda: guest.run(fresh, 300))


def stop() -> None:
    """From the call that decided a polled alarm to QEMU's own time stamp on stopping the guest."""
    files, delays = {"/usr/local/bin/scrambler": scrambler()}, []
    with tempfile.TemporaryDirectory() as scratch, socket.socket(socket.AF_UNIX) as wire:
        extra = ("-qmp", f"unix:{scratch}/events,server=on,wait=off")
        with boot(Spec(files=files, extra=extra)) as guest:
            wire.connect(f"{scratch}/events")
            wire.sendall(b'{"execute": "qmp_capabilities"}')
            events = map(json.loads, wire.makefile())
            stops = (it["timestamp"] for it in events if it.get("event") == "STOP")
            for _ in range(10):
                options = ["--qmp", guest.qmp, "--on-alarm", "kill", "--escalate", "poll"]
                with Watcher(["protect", *options, "--vault", f"{scratch}/vault"]) as watcher:
                    guest.run(f"scrambler {DOCUMENTS}", check=False)
                    watcher.until(lambda: "alarm" in watcher.first, 10)
                called = watcher.first["alarm"]["time"]
                times = (it["seconds"] + it["microseconds"] / 1e6 for it in stops)
                delays.append(1000 * (next(it for it in times if it > called) - called))
                guest.restore_documents()
                guest.run("sync")
    print(f"stopped after {statistics.median(delays):.1f} ms, at worst {max(delays):.1f} ms")


if __name__ == "__main__":
    for experiment in sys.argv[1:] or ["speed", "cost", "stop"]:
        {"speed": speed, "cost": cost, "stop": stop}[experiment]()
