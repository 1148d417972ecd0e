"""`--domain` and the service, on a real libvirtd whose QEMU runs as another user."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import libvirtd
import pytest
from guests import eventually, one_error
from service import SCRAMBLE, Service, attackable

import underwatch as api
from underwatch._service import status


@pytest.fixture(scope="module")
def _libvirt():
    with libvirtd.running(leases=True) as libvirt:
        yield libvirt


@pytest.fixture(scope="module")
def _web(_libvirt):
    with _libvirt.domain("web", **attackable()) as domain:
        yield domain


@pytest.fixture
def web(libvirt, _web):
    _web.virsh("resume", check=False)
    return _web


def serve(underwatch, tmp_path, domains="web", **defaults):
    keys = {"vault": "vault", "on_alarm": "kill", **defaults}
    lines = "".join(f'{key} = "{value}"\n' for key, value in keys.items())
    return Service(underwatch, tmp_path, f'[libvirt]\ndomains = "{domains}"\n[defaults]\n{lines}')


def state_of(name):
    return next(
        (it.state for _, guests in status.monitors() for it in guests if it.name == name), 0
    )


def test_ps_and_the_api_reach_a_domain_by_name_or_uuid(underwatch, web):
    job = web.start("exec sleep 60")
    eventually(lambda: web.run(f"cat /proc/{job.pid}/comm").output == "sleep\n")
    ps = underwatch("ps", "--domain", web.virsh("domuuid"), "--json")
    assert ps.expect("process", pid=job.pid)["comm"] == "sleep"
    with api.attach(domain="web") as guest:
        assert job.pid in [process.pid for process in guest.processes()]
        with guest.calls(comm="dd") as calls:
            web.run("dd if=/dev/zero of=/dev/null count=20000")
            assert next(calls).comm == "dd"
    job.kill()


def test_a_domain_that_cannot_be_reached_is_one_error(underwatch, libvirt, monkeypatch):
    libvirt.define("off")
    assert "is shut off" in one_error(underwatch("ps", "--domain", "off"), 3)
    assert "has no domain 'none'" in one_error(underwatch("trace", "--domain", "none"), 3)
    monkeypatch.setenv("LIBVIRT_DEFAULT_URI", f"{libvirt.uri}-missing")
    assert "cannot reach libvirt" in one_error(underwatch("protect", "--domain", "off"), 3)


def test_doctor_prints_the_xml_of_the_fast_path(underwatch, libvirt):
    with libvirt.domain("slow", documents=20, shared_ram=False):
        doctor = underwatch("doctor", "--domain", "slow", "--json")
        assert doctor.wait() == 0
    checks = {check["name"]: check for check in doctor.events()}
    # Every other domain here has that XML, and shared RAM.
    assert checks["RAM"]["fix"].endswith(libvirtd.SHARED_RAM)
    assert checks["confinement"]["state"] == checks["recovery"]["state"] == "ok"
    assert checks["restore points"]["state"] == "ok"


def test_watching_causes_no_lifecycle_event_and_a_pause_keeps_the_leases(underwatch, web, tmp_path):
    web.restore_documents()
    leases = web.libvirt.leases()
    with web.libvirt.events() as events:
        flags = "--on-alarm", "log", "--vault", tmp_path / "vault", "--json"
        protect = underwatch("protect", "--domain", "web", *flags)
        assert protect.expect("ready")["shared_ram"]
        protect.expect("point")
        assert "protects 'web' already" in one_error(underwatch("protect", "--domain", "web"), 3)
        web.run(SCRAMBLE)
        protect.expect("alarm")
        assert protect.stop() == 0
        assert events.read_text() == ""

        web.restore_documents()
        protect = underwatch("protect", "--domain", "web", "--on-alarm", "pause", "--json")
        protect.expect("ready")
        job = web.start(SCRAMBLE)
        alarm = protect.expect("alarm")
        assert web.state == "paused (user)"
        kill = underwatch("kill", alarm["id"])
        assert kill.wait() == 0, kill.stderr
        assert job.wait().status == 137
        eventually(lambda: "Resumed" in events.read_text())
    # The kill is followed up with halts, each of which gives the leases up for a moment.
    eventually(lambda: web.libvirt.leases() == leases > 1)


@pytest.mark.stock_qemu
def test_stock_traps_warn_and_their_death_leaves_the_domain_running_with_its_leases(
    underwatch, web
):
    leases = web.libvirt.leases()
    job = web.start("while :; do echo > /dev/null; done")
    trace = underwatch("trace", "--domain", "web", "--mode", "trap", "--pid", job.pid, "--json")
    assert trace.expect("syscall")["trapped"]
    trace.expect_text("disk leases")
    assert "disk leases" in trace.stderr
    assert web.libvirt.leases() < leases
    trace.stop(signal.SIGKILL)
    eventually(lambda: web.libvirt.leases() == leases)
    job.kill()
    job.wait()
    eventually(lambda: web.state.startswith("running"))


@pytest.mark.stock_qemu
@pytest.mark.parametrize("signal_name", ["SIGKILL", "SIGSTOP"])
def test_a_domain_that_a_kill_has_paused_is_resumed_if_we_cannot(web, signal_name, tmp_path):
    web.restore_documents()
    leases, fault = web.libvirt.leases(), tmp_path / "fault.so"
    source = Path(__file__).with_name("no_resume.c")
    subprocess.run(
        ["gcc", "-shared", "-fPIC", f"-DSIGNAL={signal_name}", "-o", fault, source], check=True
    )
    line = sys.executable, "-m", "underwatch", "protect", "--domain", "web", "--on-alarm", "kill"
    faulty = {**os.environ, "LD_PRELOAD": str(fault)}
    with subprocess.Popen([*line, "--json"], stdout=subprocess.PIPE, env=faulty) as protect:
        try:
            assert b'"ready"' in protect.stdout.readline()
            assert web.run(SCRAMBLE, 20, check=False).status == 137
            # It has died or stopped, so the watchdog has done the resuming.
            assert os.waitid(
                os.P_PID, protect.pid, os.WEXITED | os.WSTOPPED | os.WNOHANG | os.WNOWAIT
            )
        finally:
            protect.kill()
    assert (web.state, web.libvirt.leases()) == ("running (unpaused)", leases)


# A call through PyDLL keeps Python's lock. This one takes it at one byte, and keeps it to the next.
HOLDING_THE_LOCK = """
import ctypes, os, threading
from underwatch._cli.main import main

def hold(libc=ctypes.PyDLL(None)):
    os.read(0, 1)
    libc.write(2, b"held\\n", 5)
    libc.read(0, ctypes.create_string_buffer(1), 1)

threading.Thread(target=hold, daemon=True).start()
main()
"""


def test_a_kill_completes_while_another_thread_holds_pythons_lock(web, tmp_path):
    web.restore_documents()
    config = tmp_path / "underwatch.toml"
    config.write_text(
        '[libvirt]\ndomains = "web"\n[defaults]\non_alarm = "kill"\nvault = "vault"\n'
        "[[defaults.allow]]\nuser = 12345\n"
    )
    line = sys.executable, "-c", HOLDING_THE_LOCK, "protect", "--config", config, "--json"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(line, bufsize=0, **pipes) as protect:
        try:
            events = map(json.loads, protect.stdout)
            assert any(event.get("state") == "watched" for event in events)
            protect.stdin.write(b"1")
            assert b"held\n" in protect.stderr
            assert web.run(SCRAMBLE, 20, check=False).status == 137
            assert web.state == "running (unpaused)" and len(web.damaged()) < len(web.documents) / 2
            assert not list(tmp_path.glob("vault/*/incidents")), "Python has run meanwhile"
            protect.stdin.write(b"2")
            assert next(event for event in events if event["type"] == "alarm")["action"] == "kill"
        finally:
            protect.stdin.close()
            protect.terminate()


def test_the_service_follows_a_domain_through_its_life(underwatch, web, tmp_path):
    web.restore_documents()
    web.run("sync")
    service = serve(underwatch, tmp_path)
    service.expect("guest", guest="web", state="watched")
    web.reboot()
    service.expect("coverage", guest="web", state="lost")
    service.expect("coverage", guest="web", state="restored")

    web.libvirt.stop()
    eventually(lambda: state_of("(libvirt)") == "lost")
    assert state_of("web") == "watched"
    web.libvirt.start()
    eventually(lambda: not state_of("(libvirt)"))

    web.virsh("managedsave")
    eventually(lambda: state_of("web") == "stopped")
    web.virsh("start")
    web.meet()
    service.expect("guest", guest="web", state="watched")

    web.run("sync")
    web.virsh("destroy")
    service.expect("guest", guest="web", state="stopped")
    web.power_on()
    service.expect("guest", guest="web", state="watched")

    web.restore_documents()
    web.run("sync")
    assert web.run(SCRAMBLE, check=False).status == 137
    service.expect("alarm", guest="web", action="kill")
    assert service.unrecovered(web, "web", tmp_path / "out") == []
    assert service.command.stop() == 0


@pytest.mark.scale
def test_points_come_back_when_the_last_lift_ends(underwatch, libvirt, tmp_path):
    with libvirt.domain("db", **attackable()) as db:
        service = serve(underwatch, tmp_path, "db")
        service.expect("point")
        service.run("lift", "db", "--", *libvirt.line("snapshot-create-as", "db", "inside"))
        service.run("lift", "db", "--", *libvirt.line("snapshot-revert", "db", "inside"))
        db.meet()
        service.next_point(db)
        eventually(lambda: service.status()["db"]["points"] == "on")
        service.run("lift", "db")
        assert underwatch("lift", "db", "--", "sh", "-c", "exit 7").wait() == 7
        assert service.status()["db"]["points"] == "lifted"
        service.run("lift", "db", "--minutes", "0.01")
        eventually(lambda: service.status()["db"]["points"] == "on")
        assert db.run(SCRAMBLE, check=False).status == 137
        service.expect("alarm")
        assert service.unrecovered(db, "db", tmp_path / "out") == []


def test_windows_without_a_vault_is_skipped_with_one_status(underwatch, libvirt, tmp_path):
    image, source = libvirt.folder / "windows", Path(__file__).with_name("windows.S")
    flags = "-m32", "-nostdlib", "-static", "-Wl,-N,-Ttext=0x100000,--build-id=none"
    subprocess.run(["gcc", *flags, "-o", image, source], check=True, capture_output=True)
    libvirt.define("win-unlabelled", boot=f"<kernel>{image}</kernel>")
    label = (
        "<metadata><o:libosinfo xmlns:o='http://libosinfo.org/xmlns/libvirt/domain/1.0'>"
        "<o:os id='http://microsoft.com/win/2k22'/></o:libosinfo></metadata>"
    )
    libvirt.define("win-labelled", extra=label)
    names = "win-labelled", "win-unlabelled"
    for name in names:
        libvirt.virsh("start", name)
    service = Service(underwatch, tmp_path, '[libvirt]\ndomains = "win-*"')
    eventually(lambda: [state_of(name) for name in names] == ["skipped"] * 2)
    time.sleep(1)
    for name in names:
        assert "it runs Windows" in service.status()[name]["reason"]
        told = [it["state"] for it in service.command.events("guest") if it["guest"] == name]
        assert told.count("skipped") == 1
    assert "tainted" not in libvirt.virsh("dominfo", "win-labelled")
    for name in names:
        libvirt.virsh("destroy", name)
