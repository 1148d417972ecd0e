"""Guests that are protected by their disks alone, because it was asked for or as a last resort."""

import subprocess
import tempfile
from pathlib import Path

import pytest
from guests import eventually, one_error
from vault.qemus import disk, running

from recovery.attacks import SCRAMBLE, digests, protect, recover
from recovery.disk_files import ciphertext, text
from underwatch._classifier.corpus.guests import DOCUMENTS
from underwatch._lab import tools

NAMES = [f"docs/{number}.txt" for number in range(14)]


@pytest.fixture(autouse=True)
def _own_runtime(monkeypatch):
    with tempfile.TemporaryDirectory(prefix="uw-") as name:
        monkeypatch.setenv("UNDERWATCH_RUNTIME", name)
        yield


def status_of(underwatch):
    command = underwatch("status", "--json")
    assert command.wait() == 0
    [guest] = command.events()
    return guest


def test_a_guest_is_paused_and_its_files_come_back_with_no_memory_read(
    attacked, underwatch, tmp_path
):
    vault, out = tmp_path / "vault", tmp_path / "out"
    monitor = protect(underwatch, attacked, "--disk-only", "--on-alarm", "pause", "--vault", vault)
    assert monitor.events("ready")[0]["mode"] == "disk"
    assert "memfd:memory-backend" not in Path(f"/proc/{monitor.process.pid}/maps").read_text()
    status = status_of(underwatch)
    assert (status["state"], status["mode"], status["action"]) == ("disk-only", "disk", "pause")

    job = attacked.start(f"{SCRAMBLE}; sync")
    alarm = monitor.expect("alarm", 75, source="files", kind="encrypted", pid=None, action="pause")
    assert attacked.paused
    assert "run this again" in recover(underwatch, vault, "--to", out, status=0).stderr
    assert underwatch("resume", alarm["id"]).wait() == 0
    job.wait(check=True)
    attacked.operator("stop")
    recover(underwatch, vault, "--to", out, status=0)
    assert digests(out) == attacked.documents
    assert monitor.stop() == 0 and monitor.events("summary")[0]["seen"] == 0


def test_disk_only_needs_a_vault(underwatch, tmp_path):
    command = underwatch("protect", "--qmp", tmp_path / "qmp", "--disk-only")
    assert command.wait() == 2 and "needs --vault" in command.stderr


def test_a_guest_that_boots_has_points_at_once_and_is_watched_once_it_can_be(
    attacked, underwatch, tmp_path
):
    attacked.operator("stop")
    attacked.operator("system_reset")
    monitor = protect(underwatch, attacked, "--on-alarm", "kill", "--vault", tmp_path / "vault")
    assert "alarms are only logged" in monitor.expect("notice")["message"]
    eventually(lambda: monitor.events("point"))
    status = status_of(underwatch)
    assert (status["state"], status["action"]) == ("disk-only", "log")
    assert "has not booted" in status["reason"]

    attacked.reboot(sync=False)
    monitor.expect("ready", mode="hybrid")
    status = status_of(underwatch)
    assert (status["state"], status["action"], status["reason"]) == ("watched", "kill", "")
    assert attacked.run(SCRAMBLE, check=False).status == 137
    assert monitor.expect("alarm")["action"] == "kill" and monitor.stop() == 0


def _ext4(folder, content):
    for name in NAMES:
        (path := folder / "tree" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content(name))
    options = "-qFt", "ext4", "-U", "01234567-89ab-cdef-0123-456789abcdef", "-d", folder / "tree"
    tools.run("mke2fs", *options, image := folder / content.__name__, "8M")
    return image


def test_windows_is_protected_with_no_setting(underwatch, tmp_path):
    kernel, source = tmp_path / "windows", Path(__file__).parents[1] / "host/windows.S"
    flags = "-m32", "-nostdlib", "-static", "-Wl,-N,-Ttext=0x100000,--build-id=none"
    subprocess.run(["gcc", *flags, "-o", kernel, source], check=True, capture_output=True)
    vault, out = tmp_path / "vault", tmp_path / "out"
    with running(tmp_path, "-kernel", kernel, *disk("a", _ext4(tmp_path, text))) as qemu:
        socket = qemu.socket.with_suffix(".readers")

        def protection():
            doctor = underwatch("doctor", "--qmp", socket, "--json")
            assert doctor.wait() == 0
            return next(it for it in doctor.events() if it["name"] == "protection")

        eventually(lambda: "disk-only, since it runs Windows" in protection()["finding"])
        assert "with a vault" in one_error(underwatch("protect", "--qmp", socket), 3)
        monitor = underwatch("protect", "--qmp", socket, "--vault", vault, "--json")
        monitor.expect("point")
        assert "it runs Windows" in status_of(underwatch)["reason"]
        qemu.io("a", f"write -s {_ext4(tmp_path, ciphertext)} 0 8M")
        monitor.expect("alarm", 75, source="files", files=len(NAMES))
    assert monitor.wait() == 3 and "QEMU has exited" in monitor.stderr
    recover(underwatch, vault, "--to", out, status=0)
    assert {it: (out / "a" / it).read_bytes() for it in NAMES} == {it: text(it) for it in NAMES}


@pytest.mark.endurance
def test_recover_waits_for_the_damage_that_a_running_guest_has_not_written(
    attacked, underwatch, tmp_path
):
    vault, out = tmp_path / "vault", tmp_path / "out"
    attacked.run(f"cp -a {DOCUMENTS} ~/first; mv ~/first {DOCUMENTS}; sync")
    monitor = protect(underwatch, attacked, "--disk-only", "--vault", vault)
    attacked.run(f"{SCRAMBLE}/first; sync; mv {DOCUMENTS}/first ~; {SCRAMBLE}")
    monitor.expect("alarm", 75)
    assert "waiting" in recover(underwatch, vault, "--to", out, status=0).stderr
    attacked.run("rm -r ~/first")
    assert attacked.documents.items() <= digests(out).items()
