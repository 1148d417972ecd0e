"""The service on QMP sockets: reloads, allow rules, `status`, `top`, and sharing a guest."""

import hashlib
import os
import pty
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from guests import checks, eventually, one_error
from service import SCRAMBLE, SCRAMBLER, Service, attackable

from underwatch._classifier import SHIPPED_MODEL
from underwatch._classifier.corpus import scrambler
from underwatch._errors import Unwatchable
from underwatch._hypervisor import eligibility
from underwatch._lab import Spec, boot


@pytest.fixture(scope="module")
def folder():
    with tempfile.TemporaryDirectory(prefix="uw-") as name:
        yield Path(name)


@pytest.fixture(autouse=True)
def _own_runtime(folder, monkeypatch):
    monkeypatch.setenv("UNDERWATCH_RUNTIME", str(folder / "run"))


@pytest.fixture(scope="module")
def web(folder):
    with boot(Spec(**attackable(qmp=folder / "web.qmp", memory_mib=256))) as guest:
        yield guest


def settings(folder, rest=""):
    return f'[qmp]\nsockets = "{folder}/*.qmp"\n[defaults]\n{rest}\n'


def serve(underwatch, tmp_path, folder, rest=""):
    service = Service(underwatch, tmp_path, settings(folder, rest))
    service.expect("guest", guest="web", state="watched")
    return service


def attack(guest, line=SCRAMBLE, **options):
    guest.restore_documents()
    return guest.run(line, check=False, **options).status


def test_a_reload_takes_effect_without_attaching_and_a_bad_one_not_at_all(
    underwatch, tmp_path, folder, web
):
    service = serve(underwatch, tmp_path, folder)
    assert service.reload(settings(folder, 'on_alarm = "kill"'))["ok"]
    refusal = service.reload(settings(folder, 'on_alarm = "lgo"'))
    assert not refusal["ok"]
    assert "line 4, key defaults.on_alarm" in refusal["message"]
    assert attack(web) == 137
    service.expect("alarm", guest="web", action="kill")
    assert len(service.command.events("ready")) == 1

    service.reload(settings(folder, 'escalate = "poll"'))
    service.expect("ready", mode="poll")
    service.reload(settings(folder, '[[guest]]\nname = "w*"\nwatch = false'))
    service.expect("guest", state="skipped")
    assert service.command.stop(signal.SIGTERM) == 0


def test_a_missing_model_costs_only_its_guests_their_watch_until_it_is_there(
    underwatch, tmp_path, folder, web
):
    service = Service(
        underwatch, tmp_path, settings(folder, '[[guest]]\nname = "web"\nmodel = "m"')
    )
    assert "line 6, key guest.model" in service.expect("notice")["message"]
    assert str(tmp_path / "m") in service.expect("guest", guest="web", state="lost")["reason"]
    assert "guest.model" in one_error(underwatch("protect", "--config", service.file, "--check"), 2)
    shutil.copy(SHIPPED_MODEL, tmp_path / "m")
    service.expect("guest", guest="web", state="watched")


def test_status_gives_the_latest_reason_why_domains_cannot_be_listed(underwatch, tmp_path):
    uri = f"qemu+unix:///system?socket={tmp_path}/absent"
    service = Service(underwatch, tmp_path, f'[libvirt]\nuri = "{uri}"\n')
    assert "No such file" in service.expect("notice")["message"]
    with socket.socket(socket.AF_UNIX) as unresponsive:
        unresponsive.bind(str(tmp_path / "absent"))
        eventually(lambda: "Connection refused" in service.status()["(libvirt)"]["reason"])


def test_a_rule_allows_only_its_program_user_and_cgroup(underwatch, tmp_path, folder, web):
    """The program ends in megabytes that never run, and so never enter the guest's RAM."""
    content = scrambler().read_bytes() + bytes(range(256)) * (1 << 15)
    web.put(SCRAMBLER, content, 0o755)
    web.run("mkdir -p /tmp/cg && mount -t cgroup2 none /tmp/cg && mkdir -p /tmp/cg/backup/{a,b}")
    web.run("sync; echo 1 > /proc/sys/vm/drop_caches")
    rule = (
        f'on_alarm = "kill"\n[[defaults.allow]]\nexecutable = "{SCRAMBLER}"\nuser = 0\n'
        f'sha256 = "{hashlib.sha256(content).hexdigest()}"\ncgroup = "/backup"'
    )
    service = serve(underwatch, tmp_path, folder, rule)
    enter = "echo $$ > /tmp/cg/backup/a/cgroup.procs;"

    assert attack(web) == 137
    service.expect("alarm")
    assert attack(web, f"{enter} exec setpriv --reuid 1000 {SCRAMBLE}") == 137
    service.expect("alarm")
    assert attack(web, f"{enter} exec {SCRAMBLE}") == 0
    assert service.expect("allowed")["comm"] == "scrambler"
    web.run(f"printf X | dd of={SCRAMBLER} bs=1 seek=9 conv=notrunc")
    assert attack(web, f"{enter} exec {SCRAMBLE}") == 137
    service.command.expect_text("does not have the rule's sha256")
    eventually(lambda: len(service.command.events("alarm")) == 3)


def test_ps_trace_and_doctor_read_a_guest_that_the_service_holds(underwatch, tmp_path, folder, web):
    service = serve(underwatch, tmp_path, folder)
    assert service.run("ps", "--qmp", web.qmp, "--json").events()[0]["pid"] == 1
    found = checks(underwatch, web)
    assert "holds ext4" in found["recovery"]["finding"]
    assert found["protection"]["state"] == found["restore points"]["state"] == "ok"
    trace = underwatch("trace", "--qmp", web.qmp, "--comm", "dd", "--json")
    trace.expect("ready")
    web.run("dd if=/dev/zero of=/dev/null count=20000")
    trace.expect("syscall", name="read")
    assert trace.stop() == 0
    assert "--mode poll" in one_error(underwatch("trace", "--qmp", web.qmp, "--mode", "trap"), 3)
    assert "already" in one_error(underwatch("protect", "--qmp", web.qmp), 3)
    assert not service.command.events("coverage")


def test_sockets_that_hang_babble_or_die_do_not_touch_another_guest(
    underwatch, tmp_path, folder, web
):
    with ExitStack() as cleanup:
        mocks = {}
        for name in ("mute", "babbler", "dead\x1b[2J"):
            mocks[name] = cleanup.enter_context(socket.socket(socket.AF_UNIX))
            mocks[name].bind(str(folder / f"{name}.qmp"))
            cleanup.callback((folder / f"{name}.qmp").unlink)
        mocks["mute"].listen()
        mocks["babbler"].listen()
        broken = '[[guest]]\nname = "mute"\nvault = "/dev/null/vault"'
        service = serve(underwatch, tmp_path, folder, f'on_alarm = "kill"\n{broken}')
        cleanup.enter_context(mocks["babbler"].accept()[0]).sendall(b"\xff[}\n" * 100)
        assert attack(web) == 137
        service.expect("alarm", guest="web")
        states = {name: it["state"] for name, it in service.status().items()}
        assert states == {
            "web": "watched",
            "mute": "lost",
            "babbler": "lost",
            "dead\x1b[2J": "stopped",
        }
        assert "dead\\x1b[2J" in service.run("status").stdout
    eventually(lambda: service.status().keys() == {"web"})


def test_status_and_top_show_a_guest_that_an_alarm_has_paused(underwatch, tmp_path, folder, web):
    assert "no `protect`" in one_error(underwatch("status"), 3)
    service = serve(underwatch, tmp_path, folder, 'on_alarm = "pause"')
    web.restore_documents()
    job = web.start(SCRAMBLE)
    alarm = service.expect("alarm")
    assert f"paused by {alarm['id']}" in service.run("status").stdout
    assert alarm["id"] in service.run("top").stdout

    ours, theirs = pty.openpty()
    line, terminal = [sys.executable, "-m", "underwatch", "top"], {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(line, stdin=theirs, stdout=theirs, env=terminal) as top:
        screen = b""
        while b"processes by stage" not in screen:
            screen += os.read(ours, 65536)
        os.write(ours, b"q")
        assert top.wait(10) == 0
    os.close(ours)
    os.close(theirs)
    assert b"1 watched" in screen

    assert service.status()["web"]["seen"] > 0
    service.run("kill", alarm["id"])
    assert job.wait().status == 137
    assert not service.status()["web"]["waiting"]


def test_a_pause_outlasts_the_service_and_ends_with_any_resumption(
    underwatch, tmp_path, folder, web
):
    service = serve(underwatch, tmp_path, folder, 'on_alarm = "pause"')
    web.restore_documents()
    job = web.start(SCRAMBLE)
    first = service.expect("alarm")["id"]
    service.command.stop(signal.SIGKILL)
    service = serve(underwatch, tmp_path, folder, 'on_alarm = "pause"')
    assert service.status()["web"]["waiting"] == [first]
    service.run("resume", first)
    service.expect("alarm")
    job.kill()
    web.operator("cont")
    eventually(lambda: not service.status()["web"]["waiting"])


def test_a_process_is_judged_again_once_its_rule_is_gone(underwatch, tmp_path, folder, web):
    kill = 'on_alarm = "kill"\n'
    service = serve(underwatch, tmp_path, folder, f"{kill}[[defaults.allow]]\nuser = 0")
    web.restore_documents()
    job = web.start(SCRAMBLE.replace("20", "50"))
    service.expect("allowed")
    service.reload(settings(folder, kill))
    assert job.wait().status == 137


def test_proxmoxs_own_socket_is_refused_with_the_recipe(underwatch, tmp_path):
    doctor = underwatch("doctor", "--qmp", tmp_path / "qemu-server/100.qmp")
    assert doctor.wait() == 2
    assert "qm set 100 --args '-qmp unix:/run/qemu-server/100.underwatch," in doctor.stdout


def test_a_domain_with_encrypted_memory_is_not_searched():
    with pytest.raises(Unwatchable, match="encrypted"):
        eligibility.check_definition("<domain><launchSecurity type='sev'/></domain>")
