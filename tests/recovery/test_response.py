"""Killing, deciding and recovering, on real guests under attack."""

import hashlib
import io
import json
import signal
import stat
import tarfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pytest

from recovery.attacks import (
    KILLED,
    SCRAMBLE,
    Underwatch,
    digests,
    has_our_nodes,
    protect,
    recover,
    unrecovered,
    with_scrambler,
)
from underwatch._classifier.corpus.guests import DOCUMENTS, scrambler
from underwatch._errors import GuestError
from underwatch._lab import LabGuest, Spec, boot
from underwatch._vault import incidents


@pytest.fixture
def newer_guest() -> Iterator[LabGuest]:
    with boot(Spec(kernel="6.12", files=with_scrambler(), documents=150)) as guest:
        yield guest


def test_a_scrambler_is_killed_and_the_incident_gives_everything_back(
    attacked: LabGuest, underwatch: Underwatch, tmp_path: Path
) -> None:
    vault, out = tmp_path / "vault", tmp_path / "out"
    first = min(attacked.documents)
    attacked.run(f"chmod 640 '{first}'; touch -d @1500000000.5 '{first}'; sync")
    monitor = protect(underwatch, attacked, "--on-alarm", "kill", "--vault", vault)
    job = attacked.start(SCRAMBLE)
    alarm = monitor.expect("alarm", action="kill", pid=job.pid)
    assert job.wait().status == KILLED
    assert monitor.stop() == 0 and not has_our_nodes(attacked)

    damaged = attacked.damaged()
    assert recover(underwatch, vault, "--to", out).events("recovered")[0]["lost"] == 0
    assert first in damaged and len(damaged) < len(attacked.documents)
    assert not unrecovered(attacked, damaged, out)
    assert len(digests(out)) <= len(damaged) + 1
    facts = (out / first.lstrip("/")).stat()
    assert (stat.S_IMODE(facts.st_mode), facts.st_mtime) == (0o640, 1500000000.5)
    assert not any(path.stat().st_mode & 0o077 for path in [vault, *vault.rglob("*")])

    recover(underwatch, vault, "--to", tmp_path / "out.tar", "--incident", alarm["id"])
    with tarfile.open(tmp_path / "out.tar") as archive:
        members = {
            f"/{it.name}": (archive.extractfile(it) or io.BytesIO()).read()
            for it in archive
            if it.isfile()
        }
    assert {path: hashlib.sha256(it).hexdigest() for path, it in members.items()} == digests(out)

    [incident] = recover(underwatch, vault, "--list").events("incident")
    artifacts = {Path(it["path"]).name: Path(it["path"]) for it in incident["exhibits"]}
    assert incident["processes"][-1]["argv"] == SCRAMBLE.split() and incident["reasons"]
    assert artifacts[f"program-{job.pid}"].read_bytes() == scrambler().read_bytes()
    assert DOCUMENTS.encode() in artifacts[f"memory-{job.pid}.core"].read_bytes()
    assert underwatch("replay", artifacts["trace"]).wait() in (0, 1)


def test_the_earlier_turns_of_a_loop_come_back_with_the_one_that_is_caught(
    attacked: LabGuest, underwatch: Underwatch, tmp_path: Path
) -> None:
    few = f"{DOCUMENTS}/few"
    attacked.run(f"mkdir {few}; seq 2000 > {few}/first; sync")
    first = attacked.run(f"cat {few}/first").stdout
    monitor = protect(underwatch, attacked, "--on-alarm", "kill", "--vault", tmp_path / "vault")
    attacked.run(f"scrambler {few} && mv {few} {DOCUMENTS}.done && {SCRAMBLE}; :", check=False)
    monitor.expect("alarm", action="kill")
    assert monitor.stop() == 0
    attacked.run(f"rm -r {DOCUMENTS}.done")
    recover(underwatch, tmp_path / "vault", "--to", tmp_path / "out")
    assert (tmp_path / f"out{few}/first").read_bytes() == first


def test_an_edit_survives_a_polled_attack_that_syncs(
    newer_guest: LabGuest, underwatch: Underwatch, tmp_path: Path
) -> None:
    guest, vault, out = newer_guest, tmp_path / "vault", tmp_path / "out"
    monitor = protect(
        underwatch, guest, "--on-alarm", "kill", "--escalate", "poll", "--vault", vault
    )
    first = min(guest.documents)
    guest.run(f"echo an edit >> '{first}'; sync")
    guest.documents = {**guest.documents, first: hashlib.sha256(guest.get(first)).hexdigest()}
    while len(recover(underwatch, vault, "--list").events("point")) < 3:
        time.sleep(0.2)
    job = guest.start(f"scrambler --fsync --fork --pause 10 {DOCUMENTS}")
    monitor.expect("alarm", action="kill")
    assert job.wait().status == KILLED
    recover(underwatch, vault, "--to", out)
    assert monitor.stop() == 0
    damaged = guest.damaged()
    assert first in damaged and not unrecovered(guest, damaged, out)
    assert underwatch("report", "--vault", vault, "--report", tmp_path / "report").wait() == 1
    trace = json.loads((tmp_path / "report/report.json").read_text())["trace"]
    assert (trace["driver"], trace["mode"]) == (monitor.events("ready")[0]["driver"], "poll")


def test_a_shell_s_earlier_edits_survive_the_attack_that_it_starts_later(
    attacked: LabGuest, underwatch: Underwatch, tmp_path: Path
) -> None:
    vault, out = tmp_path / "vault", tmp_path / "out"
    first, *_, last = sorted(attacked.documents, key=lambda path: path.encode().split(b"/"))
    options = "--on-alarm", "kill", "--vault", vault
    monitor = protect(underwatch, attacked, *options)
    edit = "dd if=/dev/zero bs=1 count=5000 oflag=append conv=notrunc status=none"
    job = attacked.start(
        f"{edit} of='{first}'; {edit} of='{last}'; "
        f"sync; sha256sum < '{first}'; sleep 6; exec {SCRAMBLE} --fsync --pause 10"
    )
    monitor.expect("alarm", action="kill", pid=job.pid)
    digest = job.wait().output[:64]
    assert monitor.stop() == 0
    recover(underwatch, vault, "--to", out)
    assert digests(out)[first] == digest and last not in digests(out)


def test_files_that_polling_never_saw_come_back_before_they_reach_the_disk(
    attacked: LabGuest, underwatch: Underwatch, tmp_path: Path
) -> None:
    """The monitor is stopped while the first files go, and the guest is paused soon after."""
    vault, out = tmp_path / "vault", tmp_path / "out"
    folders = {path.rsplit("/", 1)[0] for path in attacked.documents} - {DOCUMENTS}
    in_place, copied, *_ = sorted(it for it in folders if it.count("/") == 4)
    attacked.run(f"cp -a {DOCUMENTS} ~/more; mv ~/more {DOCUMENTS}; sync")
    options = "--on-alarm", "pause", "--escalate", "poll", "--vault", vault
    monitor = protect(underwatch, attacked, *options)
    monitor.signal(signal.SIGSTOP)
    attacked.run(f"scrambler --suffix '' '{in_place}'; scrambler --route copy '{copied}'")
    monitor.signal(signal.SIGCONT)
    job = attacked.start(f"scrambler --pause 10 {DOCUMENTS}/more")
    alarm = monitor.expect("alarm", action="pause")
    recover(underwatch, vault, "--to", out)
    # The first files alone can raise the alarm, before the last scrambler has shown itself.
    if not alarm["pid"]:
        job.kill()
    assert underwatch("kill" if alarm["pid"] else "resume", alarm["id"]).wait() == 0
    job.wait()
    assert monitor.stop() == 0 and not unrecovered(attacked, attacked.damaged(), out)


@pytest.mark.parametrize("decision", ["kill", "resume", "allow"])
def test_a_paused_guest_waits_for_a_decision(
    decision: str, attacked: LabGuest, underwatch: Underwatch, tmp_path: Path
) -> None:
    vault, out = tmp_path / "vault", tmp_path / "out"
    monitor = protect(underwatch, attacked, "--on-alarm", "pause", "--vault", vault)
    job = attacked.start(SCRAMBLE)
    alarm = monitor.expect("alarm", action="pause")
    monitor.expect("vault")
    assert attacked.paused
    assert underwatch(decision, alarm["id"]).wait() == 0
    assert job.wait().status == (KILLED if decision == "kill" else 0)
    assert monitor.stop() == 0
    recover(underwatch, vault, "--to", out)
    if decision == "allow":
        assert not digests(out)
    else:
        assert not unrecovered(attacked, attacked.damaged(), out)


def test_a_family_that_outlives_protect_is_not_filed_as_ended(
    attacked: LabGuest, underwatch: Underwatch, tmp_path: Path
) -> None:
    monitor = protect(underwatch, attacked, "--on-alarm", "pause", "--vault", tmp_path / "vault")
    job = attacked.start(f"scrambler --pause 10 {DOCUMENTS}")
    monitor.expect("alarm", action="pause")
    assert monitor.stop() == 0
    job.kill()
    attacked.operator("cont")
    job.wait()
    [folder] = (it for it in (tmp_path / "vault").iterdir() if it.is_dir())
    [store] = incidents.load_all(folder)[0]
    assert store.incident.extracted and not store.incident.case.ended


def test_an_alarm_can_be_allowed_after_its_incident_has_been_put_away(
    attacked: LabGuest, underwatch: Underwatch, tmp_path: Path
) -> None:
    vault = tmp_path / "vault"
    monitor = protect(underwatch, attacked, "--on-alarm", "pause", "--vault", vault)
    job = attacked.start(SCRAMBLE)
    alarm = monitor.expect("alarm", action="pause")
    assert monitor.expect("vault")["kept"] and monitor.stop() == 0
    monitor = protect(underwatch, attacked, "--vault", vault)
    assert underwatch("allow", alarm["id"]).wait() == 0
    job.wait()
    assert monitor.stop() == 0
    incidents = recover(underwatch, vault, "--list").events("incident")
    assert (incidents[0]["id"], incidents[0]["action"]) == (alarm["id"], "allow")


def test_damage_with_no_alarm_is_undone_after_a_lift_a_restart_and_a_poweroff(
    underwatch: Underwatch, tmp_path: Path
) -> None:
    vault, out = tmp_path / "vault", tmp_path / "out"
    with boot(Spec(documents=20)) as guest:
        monitor = protect(underwatch, guest, "--vault", vault, "--name", "web")
        first = monitor.expect("point")
        assert underwatch("lift", "web", "--", "no-such-program").wait() == 2
        monitor.expect("point")
        guest.run(f"rm -r {DOCUMENTS}/*; sync")
        assert monitor.stop() == 0 and not has_our_nodes(guest)
        monitor = protect(underwatch, guest, "--vault", vault, "--name", "web")
        monitor.expect("point")
        with suppress(GuestError):
            guest.operator("quit")
        assert monitor.wait() == 3
    recover(underwatch, vault, "--at", first["id"], "--path", DOCUMENTS, "--to", out)
    assert digests(out) == guest.documents
    assert underwatch("verify", "--vault", vault).wait() == 0


def test_an_incident_outlives_a_monitor_that_is_killed_at_the_alarm(
    attacked: LabGuest, underwatch: Underwatch, tmp_path: Path
) -> None:
    vault, out = tmp_path / "vault", tmp_path / "out"
    monitor = protect(underwatch, attacked, "--on-alarm", "kill", "--vault", vault)
    job = attacked.start(f"scrambler --fsync {DOCUMENTS}")
    monitor.expect("alarm")
    monitor.stop(signal.SIGKILL)
    assert job.wait().status == KILLED
    time.sleep(1)
    recover(underwatch, vault, "--to", out)
    assert not unrecovered(attacked, attacked.damaged(), out)
    assert protect(underwatch, attacked, "--vault", vault).stop() == 0
    assert not has_our_nodes(attacked)


def test_a_decision_on_an_unknown_alarm_is_refused(underwatch: Underwatch) -> None:
    command = underwatch("kill", "0-0-0")
    assert command.wait() == 2 and "no running `protect`" in command.stderr
