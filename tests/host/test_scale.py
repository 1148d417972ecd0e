"""Ten domains under one service, and half an hour of domains that come and go."""

import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import libvirtd
import pytest
import resource_usage
from guests import eventually
from service import SCRAMBLE, Service, attackable

SETTINGS = '[libvirt]\n[defaults]\non_alarm = "kill"\nvault = "vault"\nkeep_space = "200M"\n'


@contextmanager
def host_of(count, underwatch, tmp_path, monkeypatch, settings=SETTINGS):
    with libvirtd.running() as libvirt, ExitStack() as cleanup:
        monkeypatch.setenv("LIBVIRT_DEFAULT_URI", libvirt.uri)
        monkeypatch.setenv("UNDERWATCH_RUNTIME", str(libvirt.folder / "underwatch"))
        guests = [
            cleanup.enter_context(libvirt.domain(f"g{at}", **attackable(kernel=kernel)))
            for at, kernel in zip(range(count), ["6.1", "6.12"] * count, strict=False)
        ]
        service = Service(underwatch, tmp_path, settings)
        # Until then the service is busy with the bases.
        eventually(
            lambda: len({it["guest"] for it in service.command.events("point")}) == count, 300
        )
        yield service, guests
        assert service.command.stop() == 0


@pytest.mark.scale
def test_ten_guests_idle_cheaply_and_one_is_saved_while_others_fall(
    underwatch, tmp_path, monkeypatch
):
    with host_of(10, underwatch, tmp_path, monkeypatch) as (service, guests):
        processes = service.command.process.pid, guests[0].libvirt.daemon.pid
        # What the guests wrote as they booted is on their disks and compared within a minute.
        time.sleep(60)
        began, before = time.monotonic(), list(map(resource_usage.cpu_seconds, processes))
        first = resource_usage.of(processes[0])
        time.sleep(30)
        idle, seconds = resource_usage.of(processes[0]), time.monotonic() - began
        share = (idle.cpu_seconds - first.cpu_seconds) / seconds
        libvirt = (resource_usage.cpu_seconds(processes[1]) - before[1]) / seconds
        print(f"\nidle: {share:.1%} of a core, and libvirtd {libvirt:.1%}; {idle}")

        attacked, rebooted, destroyed = guests[0], guests[1:3], guests[3:6]
        attacked.run("sync")
        with ThreadPoolExecutor(5) as others:
            disruptions = [others.submit(guest.reboot) for guest in rebooted]
            disruptions += [others.submit(guest.virsh, "destroy") for guest in destroyed]
            service.expect("coverage", state="lost")
            assert attacked.run(SCRAMBLE, check=False).status == 137
            service.expect("alarm", guest="g0", action="kill")
            assert service.unrecovered(attacked, "g0", tmp_path / "out") == []
            print(f"stopped after {len(attacked.damaged())} of {len(attacked.documents)} files")
            for outcome in disruptions:
                outcome.result()
        expected = ["stopped" if guest in destroyed else "watched" for guest in guests]
        eventually(lambda: [it["state"] for it in service.status().values()] == expected)
        disturbed = {event["guest"] for event in service.command.events("coverage")}
        assert disturbed == {guest.name for guest in (*rebooted, *destroyed)}
        assert len(service.command.events("alarm")) == 1
        assert share + libvirt <= 0.03
        assert idle.own_mb + idle.guests_mb <= 300


@pytest.mark.soak
@pytest.mark.timeout(2 * 3600)
def test_memory_and_descriptors_stay_flat(underwatch, tmp_path, monkeypatch):
    """Each round has writes, a reload and a `ps`, and one of five disruptions in turn."""
    minutes, samples = float(os.environ.get("SOAK_MINUTES", 30)), []
    settings = SETTINGS + f'[outputs]\nspool = "spool"\n[outputs.jsonl]\npath = "{tmp_path}/log"\n'
    with host_of(3, underwatch, tmp_path, monkeypatch, settings) as (service, guests):

        def attack(guest):
            assert guest.run(SCRAMBLE.replace("20", "200"), 300, check=False).status == 137
            service.expect("alarm", guest=guest.name)
            guest.restore_documents()

        def power_cycle(guest):
            guest.run("sync")
            guest.virsh("destroy")
            guest.power_on()

        def save(guest):
            guest.virsh("managedsave")
            guest.virsh("start")
            guest.meet()

        def restart_libvirt(guest):
            guest.libvirt.stop()
            guest.libvirt.start()

        disruptions = attack, power_cycle, save, libvirtd.Domain.reboot, restart_libvirt
        began = time.monotonic()
        while time.monotonic() - began < minutes * 60:
            turn, due = len(samples), time.monotonic() + minutes * 2
            for guest in guests:
                guest.run("cat /etc/passwd /etc/group >> notes; sync")
            disruptions[turn % 5](guests[turn % 3])
            eventually(
                lambda: {it["state"] for it in service.status().values()} == {"watched"}, 120
            )
            assert service.reload(settings + f"# {turn}\n")["ok"]
            service.run("ps", "--domain", "g0")
            time.sleep(max(2, due - time.monotonic()))
            samples.append(resource_usage.of(service.command.process.pid))
            print(f"{time.monotonic() - began:5.0f} s {samples[-1]}", flush=True)
    # The first third has done everything twice, and filled every cache.
    third = len(samples) // 3
    for field, slack in (
        ("own_mb", 10),
        ("guests_mb", 10),
        ("descriptors", 2),
        ("threads", 2),
        ("processes", 0),
    ):
        early, late = (
            statistics.median(getattr(sample, field) for sample in part)
            for part in (samples[third : 2 * third], samples[-third:])
        )
        assert late <= early + slack, field
