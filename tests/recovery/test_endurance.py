"""Recovery at full scale: every attack of the corpus, many crashes, and a vault that fills up."""

import os
import random
import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import pytest

from recovery.attacks import (
    SCRAMBLE,
    Underwatch,
    digests,
    has_our_nodes,
    protect,
    recover,
    unrecovered,
    with_scrambler,
)
from underwatch._classifier.corpus.catalogue import Workload, workloads
from underwatch._classifier.corpus.guests import DOCUMENT_COUNT, DOCUMENTS, guest_for
from underwatch._classifier.corpus.run import WorkloadRun
from underwatch._lab import LabGuest, Spec, boot

pytestmark = pytest.mark.endurance
_ATTACKS = [workload for workload in workloads() if workload.attack]


@pytest.fixture(scope="module")
def tools_guest() -> Iterator[LabGuest]:
    with guest_for("tools", 1) as guest:
        yield guest


def _documents(guest: LabGuest, folder: str = DOCUMENTS) -> dict[str, str]:
    listing = guest.run(f"find {folder} -type f -exec sha256sum -z {{}} +", 600).stdout
    return {line[66:]: line[:64] for line in os.fsdecode(listing).split("\0") if line}


@pytest.mark.parametrize("workload", _ATTACKS, ids=lambda workload: workload.name)
def test_each_attack_is_killed_and_undone_back_to_the_last_edit(
    workload: Workload, tools_guest: LabGuest, underwatch: Underwatch, tmp_path: Path
) -> None:
    run = WorkloadRun(tools_guest, workload, DOCUMENT_COUNT)
    vault = tmp_path / "vault"
    monitor = protect(underwatch, tools_guest, "--on-alarm", "kill", "--vault", vault)
    tools_guest.run(f"find {DOCUMENTS} -type f -print0 | xargs -0 truncate -s +7; sync")
    before = _documents(tools_guest)
    time.sleep(0.2)
    run.start()
    status = run.job.wait(300).status
    monitor.expect("alarm", 5, action="kill")
    assert monitor.stop() == 0
    after = _documents(tools_guest)
    report = recover(underwatch, vault, "--to", tmp_path / "out")
    back = digests(tmp_path / "out")
    damaged = [path for path in before if after.get(path) != before[path]]
    print(f"{len(damaged)} damaged, {len(back)} back, {len(report.events('file'))} in doubt")
    assert not [path for path in damaged if back.get(path) != before[path]]
    assert not report.events("lost")
    assert damaged and status != 0


def _writer(guest: LabGuest) -> None:
    """Writes through to the disk in bursts, and reads back what it wrote."""
    guest.put(
        "churn",
        "set -e; until [ -e stop ]; do head -c 256k /dev/urandom > /dev/shm/x; "
        "dd if=/dev/shm/x of=x bs=256k oflag=direct conv=notrunc,fsync status=none; "
        "dd if=x bs=256k iflag=direct status=none | cmp - /dev/shm/x; "
        "sleep 0.$((RANDOM % 7)); done",
    )


def test_fifty_sigkills_lose_nothing_and_never_harm_the_guest(
    underwatch: Underwatch, tmp_path: Path
) -> None:
    vault, rng = tmp_path / "vault", random.Random(1)
    with boot(Spec(files=with_scrambler())) as guest:
        _writer(guest)
        churn, kept = guest.start("bash churn"), set[tuple[str, str]]()
        truth = set[tuple[str, str]]()
        for number in range(50):
            if number % 5:
                options = ("--qmp", guest.qmp, "--on-alarm", "kill", "--vault", vault)
                monitor = underwatch("protect", *options)
                time.sleep(rng.uniform(0.2, 1.2))
                monitor.stop(signal.SIGKILL)
            else:
                folder = f"{DOCUMENTS}/{number}"
                guest.run(f"mkdir {folder}; cd {folder}; seq 100000 | split -l 2000; sync")
                truth |= _documents(guest, folder).items()
                monitor = protect(underwatch, guest, "--on-alarm", "kill", "--vault", vault)
                job = guest.start(f"scrambler --fsync {folder}")
                monitor.expect("stage")
                time.sleep(rng.uniform(0, 1))
                monitor.stop(signal.SIGKILL)
                job.wait()
                files = recover(underwatch, vault, "--list").events("file")
                sure = [it for it in files if it["path"].startswith(DOCUMENTS) and not it["doubt"]]
                now = {(file["path"], file["sha256"]) for file in sure}
                assert kept <= now <= truth
                kept = now
            assert guest.run("echo alive", 10).output == "alive\n"
        guest.run("touch stop")
        churn.wait(check=True)
        assert protect(underwatch, guest, "--vault", vault).stop() == 0
        assert not has_our_nodes(guest)
        assert not guest.damaged() and "I/O error" not in guest.run("dmesg").output
    recover(underwatch, vault, "--to", tmp_path / "out")
    assert kept and kept <= set(digests(tmp_path / "out").items())


@pytest.fixture
def small_disk(tmp_path: Path) -> Iterator[Path]:
    """48 MiB of tmpfs, in a namespace of its own so that it needs no root."""
    (tmp_path / "small").mkdir()
    script = 'mount -t tmpfs -o size=48m tmpfs "$0" && echo && read _'
    command = ["unshare", "-Urm", "sh", "-c", script, tmp_path / "small"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout and holder.stdout.readline()
        yield Path(f"/proc/{holder.pid}/root{tmp_path}/small")


def test_a_full_vault_loses_no_original_and_never_harms_the_guest(
    small_disk: Path, underwatch: Underwatch, tmp_path: Path
) -> None:
    vault = small_disk / "vault"
    flood = "dd if=/dev/shm/x of=big bs=1M oflag=direct conv=notrunc,fsync status=none"
    flood += " && dd if=big bs=1M iflag=direct status=none | cmp - /dev/shm/x"
    with boot(Spec(files=with_scrambler())) as guest:
        guest.run(f"yes | head -c 64M > /dev/shm/x; {flood}")
        monitor = protect(underwatch, guest, "--on-alarm", "kill", "--vault", vault)
        guest.start(f"{SCRAMBLE} --pause 10").wait()
        monitor.expect("vault")
        guest.run(flood)
        monitor.expect_text("out of space")
        monitor.stop(signal.SIGKILL)
        with pytest.raises(OSError), (small_disk / "filler").open("wb", 0) as filler:
            while True:
                filler.write(bytes(4096))
        guest.run(f"yes no | head -c 64M > /dev/shm/x; {flood}")
        assert not os.statvfs(vault).f_bavail
        damaged = guest.damaged()
        printed = monitor.stdout + recover(underwatch, vault, "--to", tmp_path / "out").stdout
        assert damaged and not unrecovered(guest, damaged, tmp_path / "out"), printed
        monitor = protect(underwatch, guest, "--vault", vault)
        assert monitor.expect("disk")["problem"]
        (small_disk / "filler").unlink()
        assert monitor.stop() == 0
        assert "I/O error" not in guest.run("dmesg").output
