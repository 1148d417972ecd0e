"""Real services on real guests, with their outputs."""

import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from guests import eventually
from host import libvirtd
from host.service import SCRAMBLE, attackable

from outputs.fleet import listed
from outputs.hosts import UNIT, lines
from outputs.scraping import samples, scrape
from underwatch._credentials import Tls
from underwatch._eval.outputs.brokers import prepare
from underwatch._eval.outputs.servers import free_port
from underwatch._fleet.access import Login
from underwatch._lab import Spec, boot


@pytest.fixture
def folder(cleanup):
    """Its path is short enough for sockets."""
    return Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="uw-")))


@pytest.mark.fleet
def test_three_hosts_lose_no_alarm_and_show_none_twice_when_the_broker_is_killed(
    underwatch, nats, certificates, folder, cleanup
):
    server = nats(
        f'tls {{cert_file: "{certificates}/server.pem", key_file: "{certificates}/server.key"}}\n'
        "authorization {token: hunter2}"
    )
    access = {"login": Login(token="hunter2"), "tls": Tls(certificates / "ca.pem")}
    prepare(server, **access)
    (folder / "login").write_text("hunter2")
    address = "--nats", server.url, "--credentials", folder / "login", "--ca", access["tls"].ca
    follower = underwatch("fleet", *address, "--follow", "--json")
    follower.expect_text("following")
    guests, services, raised = {}, {}, []

    def serve(name):
        environment = {**os.environ, "UNDERWATCH_RUNTIME": str(folder / name / "run")}
        config = folder / name / "config.toml"
        services[name] = underwatch("protect", "--config", config, "--json", env=environment)
        services[name].expect("ready")

    def attack(name):
        guests[name].restore_documents()
        assert guests[name].run(SCRAMBLE, check=False).status == 137
        raised.append((name, services[name].expect("alarm")["id"]))

    for name in ("alpha", "beta", "gamma"):
        (folder / name).mkdir()
        (folder / name / "config.toml").write_text(
            f'qmp.sockets = "*.qmp"\ndefaults.on_alarm = "kill"\n'
            f'[outputs]\nhost = "{name}"\nspool = "spool"\n'
            f'[outputs.nats]\nservers = "{server.url}"\nheartbeat_seconds = 1\n'
            f'credentials_file = "../login"\nca_file = "{certificates}/ca.pem"\n'
        )
        guests[name] = cleanup.enter_context(
            boot(Spec(**attackable(memory_mib=256, qmp=folder / name / "web.qmp")))
        )
        serve(name)
        attack(name)
    server.kill()
    for name in guests:
        attack(name)
    # One host dies too, with its alarm still in the spool.
    services["beta"].expect_text("the nats output fails")
    services["beta"].stop(signal.SIGKILL)
    serve("beta")
    server.start()
    for name in guests:
        attack(name)

    eventually(lambda: len(follower.events("alarm")) >= 9)
    services["gamma"].stop(signal.SIGKILL)
    states = ["alive", "alive", "silent"]
    eventually(lambda: [it["state"] for it in listed(server, "host", **access)] == states)
    listing = underwatch("fleet", *address, "--json")
    assert (listing.wait(), follower.stop()) == (0, 0)
    for shown in (follower.events("alarm"), listing.events("incident")):
        assert sorted((it["host"], it["id"]) for it in shown) == sorted(raised)
    assert [it["state"] for it in listing.events("guest")] == ["watched", "watched", "unknown"]
    assert not any("hunter2" in it.stdout + it.stderr for it in (*services.values(), follower))
    for name in ("alpha", "beta"):
        assert services[name].stop() == 0


def confined():
    """What starts a command with the unit's capabilities. Other users than root have none."""
    names = " ".join(re.findall("^CapabilityBoundingSet=(.*)", UNIT.read_text(), re.MULTILINE))
    kept = "".join(f",+{name.removeprefix('CAP_').lower()}" for name in names.split())
    bounds = [f"--bounding-set=-all{kept}", "--inh-caps=-all"] * (os.geteuid() == 0)
    return ["setpriv", "--no-new-privs", *bounds]


def test_the_units_capabilities_are_enough_and_systemd_is_kept_informed(
    underwatch, folder, cleanup, monkeypatch
):
    libvirt = cleanup.enter_context(libvirtd.running())
    guest = cleanup.enter_context(libvirt.domain("web", **attackable()))
    port, config = free_port(), folder / "config.toml"
    config.write_text(
        f'libvirt.uri = "{libvirt.uri}"\n[defaults]\non_alarm = "kill"\nvault = "vault"\n'
        f'[outputs]\nspool = "spool"\njsonl.path = "events"\nmetrics.port = {port}\n'
    )
    systemd = cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    systemd.bind(str(folder / "notify"))
    systemd.settimeout(60)
    monkeypatch.setenv("UNDERWATCH_RUNTIME", str(folder / "run"))
    service = subprocess.Popen(
        [*confined(), sys.executable, "-m", "underwatch", "protect", "--config", config],
        env={**os.environ, "NOTIFY_SOCKET": str(folder / "notify"), "WATCHDOG_USEC": "60000000"},
    )
    cleanup.callback(service.wait)
    cleanup.callback(service.kill)

    def hear(word):
        while not systemd.recv(4096).startswith(word):
            pass

    def events(kind):
        hear(b"WATCHDOG=1")
        return [event for event in lines(folder / "events") if event["type"] == kind]

    assert systemd.recv(4096) == b"READY=1"
    eventually(lambda: samples(scrape(port)).get(("guest_state", "web", "watched")))
    eventually(lambda: events("ready"))
    assert events("ready")[0]["shared_ram"]
    assert guest.run(SCRAMBLE, check=False).status == 137
    eventually(lambda: events("vault"))
    assert samples(scrape(port))["alarms_total", "web"] == 1
    service.send_signal(signal.SIGHUP)
    hear(b"RELOADING=1")
    hear(b"READY=1")
    service.terminate()
    hear(b"STOPPING=1")
    assert service.wait(60) == 0
    last = [event for event in lines(folder / "events") if event["type"] == "vault"][-1]
    assert last["kept"] >= len(guest.damaged()) > 0 == last["lost"]
