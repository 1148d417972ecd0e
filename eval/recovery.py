"""How fast 4 GB of originals come back. It needs 17 GB free in TMPDIR, and takes no time limit."""

import hashlib
import itertools
import os
import resource
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from underwatch import _qmp as qmp
from underwatch._errors import Error
from underwatch._eval import targets
from underwatch._eval.paired import timed
from underwatch._eval.targets import Figure
from underwatch._lab import tools
from underwatch._vault import storage
from underwatch._vault.chain import Chain
from underwatch._vault.incidents import Dossier
from underwatch._vault.salvage import salvage
from underwatch._vault.schema import Case, Mount, Touch

_SIZES = [50_000] * 4000 + [4_000_000] * 450 + [1_000_000_000] * 2
_DISK_MIB = 4400
_SECONDS = 50


def _fill(disk: Path, identity: uuid.UUID) -> list[bytes]:
    """Returns the SHA-256 of each file."""
    block, digests = memoryview(os.urandom(4_000_000)), []
    with tempfile.TemporaryDirectory(dir=disk.parent) as tree:
        for number, size in enumerate(_SIZES):
            parts = [memoryview(number.to_bytes(8))]
            parts += [block[: size - at] for at in range(8, size, len(block))]
            checksum = hashlib.sha256()
            with Path(tree, str(number)).open("wb") as file:
                for part in parts:
                    file.write(part)
                    checksum.update(part)
            digests.append(checksum.digest())
        tools.run("mke2fs", "-qt", "ext4", "-U", str(identity), "-d", tree, disk, f"{_DISK_MIB}M")
    return digests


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
            with qmp.direct(address, patience=300) as execute:
                yield execute
        finally:
            process.kill()


def _into_the_vault(disk: Path, identity: uuid.UUID, guest: Path) -> list[float]:
    """Overwrites all of the disk behind a point. Returns the start, each progress and the end."""
    touches = [Touch(b"/%d" % n, "overwritten", existed=True) for n in range(len(_SIZES))]
    alarm = {"id": "1", "time": 0, "pid": 2, "comm": "", "action": "kill", "reasons": []}
    dossier = Dossier.of_alarm(guest, alarm)
    with _bare_qemu(disk) as execute:
        chain = Chain(guest, print)
        chain.adopt(execute, disk.with_name("qmp"))
        chain.roll(execute)
        mounts = [Mount(b"", b"ext4", identity.bytes)]
        dossier.incident.case = Case(time.time_ns(), mounts=mounts, touches=touches)
        for at in range(0, _DISK_MIB, 100):
            execute("human-monitor-command", {"command-line": f'qemu-io image "write {at}M 100M"'})
        os.sync()
        times = [time.monotonic()]
        salvage(dossier, chain, execute, progress=lambda *_: times.append(time.monotonic()))
        times.append(time.monotonic())
        chain.release(execute)
    return times


def _out_of_the_vault(vault: Path, out: Path, peaks: list[int]) -> None:
    command = [
        sys.executable,
        "-m",
        "underwatch",
        "recover",
        "--vault",
        str(vault),
        "--to",
        str(out),
    ]
    _, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.executable, command), 0)
    if status:
        raise Error("`recover` failed")
    peaks.append(usage.ru_maxrss)


def experiment(_seconds: float) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        folder, identity = Path(scratch), uuid.uuid4()
        vault, out, peaks = folder / "vault", folder / "out", list[int]()
        digests = _fill(folder / "disk", identity)
        storage.prepare(vault)
        (vault / "guest").mkdir()
        times = _into_the_vault(folder / "disk", identity, vault / "guest")
        inward = times[-1] - times[0]
        silence = max(later - earlier for earlier, later in itertools.pairwise(times))
        yield Figure("into the vault", f"{inward:.1f} s, at most {silence:.1f} s without progress")
        outward = timed(lambda: _out_of_the_vault(vault, out, peaks))
        same = sum(storage.digest(out / str(n)) == it for n, it in enumerate(digests))
    yield Figure("out of the vault", f"{outward:.1f} s")
    total = inward + outward
    yield Figure(f"{sum(_SIZES) / 1e9:.1f} GB", f"{total:.1f} s", f"{_SECONDS} s", total < _SECONDS)
    yield Figure("identical files", str(same), f"all {len(_SIZES)}", same == len(_SIZES))
    peak = max(*peaks, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    yield Figure("peak memory of the copying processes", f"{peak >> 10} MiB")


if __name__ == "__main__":
    targets.run(experiment, seconds=0)
