"""A disk in an I/O thread that always has a request in flight, which can abort an older QEMU."""

import itertools
import signal
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from recovery.attacks import (
    KILLED,
    SCRAMBLE,
    Underwatch,
    has_our_nodes,
    protect,
    recover,
    unrecovered,
    with_scrambler,
)
from underwatch._hypervisor import machine as qmp
from underwatch._lab import LabGuest, Spec, boot
from underwatch._recovery.guest_vault import GuestVault
from underwatch._vault import history
from underwatch._vault.retention import Limits


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return tmp_path_factory.mktemp("busy")


@pytest.fixture(scope="module")
def busy(folder: Path) -> Iterator[LabGuest]:
    image = folder / "disk"
    subprocess.run(["qemu-img", "create", "-q", image, "16M"], check=True)
    extra = [
        *("-qmp", f"unix:{folder}/events,server=on,wait=off"),
        *("-object", "iothread,id=io"),
        *("-drive", f"if=none,id=busy,format=raw,throttling.iops-write=10,file={image}"),
        *("-device", "virtio-blk-pci,drive=busy,addr=10,iothread=io"),
    ]
    with boot(Spec(files=with_scrambler(), documents=150, extra=extra)) as guest:
        guest.start("while :; do dd if=/dev/zero of=/dev/vdc bs=4k oflag=direct; done 2> /dev/null")
        guest.run("until [ $(awk '{print $5}' /sys/block/vdc/stat) -gt 2 ]; do sleep 0.1; done")
        yield guest


def test_points_leave_the_guest_running_or_paused_as_it_was(busy: LabGuest, tmp_path: Path) -> None:
    with qmp.connected(busy.qmp) as execute:
        for command in ("cont", "stop", "cont"):
            busy.operator(command)
            vault = GuestVault(tmp_path, execute, busy.qmp, Limits(rate=0), lambda _: None)
            vault.start()
            vault.close(qemu_has_exited=False)
            assert len(history.load(tmp_path).points[-1].layers) == 3
            assert busy.paused == (command == "stop") and not has_our_nodes(busy)


def test_no_job_ends_by_itself_where_that_could_abort_qemu(busy: LabGuest, tmp_path: Path) -> None:
    """It does if it ends while QEMU moves the disk back to its I/O thread, as at each `cont`."""
    states = []
    with qmp.connected(busy.qmp) as execute:

        def noting(command, *rest):
            if command == "job-finalize":
                busy.operator("stop")
                busy.operator("cont")
                states.extend(
                    it["status"] for it in execute("query-jobs") if it["id"] == rest[0]["id"]
                )
            return execute(command, *rest)

        vault = GuestVault(tmp_path, noting, busy.qmp, Limits(rate=0), lambda _: None)
        vault.start()
        vault.close(qemu_has_exited=False)
    assert set(states) == {"pending"} and not has_our_nodes(busy)


@pytest.mark.parametrize("way", ["poll", "trap"])
def test_an_attack_beside_it_is_undone(
    way: str, busy: LabGuest, underwatch: Underwatch, tmp_path: Path
) -> None:
    vault = tmp_path / "vault"
    busy.restore_documents()
    busy.run("sync -f /home/user")
    monitor = protect(underwatch, busy, "--escalate", way, "--on-alarm", "kill", "--vault", vault)
    job = busy.start(f"{SCRAMBLE} --fsync --pause 10")
    monitor.expect("vault", lost=0)
    assert job.wait().status == KILLED
    damaged = busy.damaged()
    recover(underwatch, vault, "--to", tmp_path / "out")
    assert damaged and not unrecovered(busy, damaged, tmp_path / "out")
    assert monitor.stop() == 0 and not busy.paused and not has_our_nodes(busy)


def test_the_guest_is_never_stopped_for_a_point_and_runs_on_if_the_monitor_dies_amid_one(
    busy: LabGuest, folder: Path, underwatch: Underwatch, tmp_path: Path
) -> None:
    options = "--escalate", "poll", "--vault", tmp_path / "vault"
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as lines:
        connection.settimeout(60)
        connection.connect(str(folder / "events"))
        connection.sendall(b'{"execute": "qmp_capabilities"}\n')
        assert any(b'"return"' in line for line in lines)
        monitor = protect(underwatch, busy, *options, "--copy-rate", "1M")
        events = list(itertools.takewhile(lambda it: b'"running"' not in it, lines))
        monitor.stop(signal.SIGKILL)
    assert events and not any(b'"STOP"' in it for it in events)
    assert busy.run("echo alive", 10).output == "alive\n" and has_our_nodes(busy)
    assert protect(underwatch, busy, *options).stop() == 0 and not has_our_nodes(busy)
