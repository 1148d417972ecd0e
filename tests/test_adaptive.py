"""`protect` sleeps, wakes and backs off. Calls are counted here; `make bench` has the times."""

import ctypes
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from recovery.attacks import SCRAMBLE, protect

from underwatch._classifier import corpus
from underwatch._lab import program

FILE = "/home/user/changed"
# `changes` makes a call every 100 µs for 0.3 s, so the duty cycle sees fewer than this.
_SLICES = 400


@pytest.fixture
def guest_with(shared_guest):
    def prepared(**fields):
        files = {
            "/usr/local/bin/changes": program(Path(__file__).parent / "programs" / "changes.c"),
            "/usr/local/bin/scrambler": corpus.scrambler(),
        }
        guest = shared_guest(files=files, **fields)
        guest.run(f"head -c 4096 /dev/zero | tee {FILE}{{0..2}} >{FILE}; sync")
        return guest

    return prepared


def summary_of(underwatch, guest, line, *arguments):
    command = protect(underwatch, guest, *arguments)
    guest.run(line)
    assert command.stop() == 0
    assert not command.events("alarm")
    return command.events("summary")[0]


def test_calls_that_change_no_file_are_slept_through_unless_polling_is_constant(
    underwatch, guest_with
):
    guest, line = guest_with(), f"changes nothing {FILE}"
    assert summary_of(underwatch, guest, line)["seen"] < _SLICES
    assert summary_of(underwatch, guest, line, "--polling", "constant")["seen"] > _SLICES


@pytest.mark.parametrize("route", ["write", "mmap", "splice", "aio", "uring"])
def test_ciphertext_by_any_route_wakes_the_poller(underwatch, guest_with, route):
    summary = summary_of(underwatch, guest_with(), f"changes {route} {FILE} random")
    assert summary["seen"] > _SLICES


def test_plain_changes_get_the_duty_cycle_alone(underwatch, guest_with):
    assert summary_of(underwatch, guest_with(), f"changes write {FILE}")["seen"] < _SLICES


def test_a_steady_writer_is_backed_off_from_and_its_writes_still_add_up(underwatch, guest_with):
    summary = summary_of(underwatch, guest_with(kernel="6.12"), f"changes steady {FILE}")
    assert summary["seen"] + summary["missed"] == pytest.approx(20_000, rel=0.01)
    assert summary["seen"] < summary["missed"]
    assert summary["trapped"] <= 0.015 * 20_000


def damage_at_the_alarm(command, guest, line):
    job = guest.start(line)
    assert command.expect("alarm")["pid"] == job.pid
    assert command.stop() == 0
    job.kill()
    guest.operator("cont")
    return len(guest.damaged())


@pytest.mark.parametrize("escalate", ["auto", "poll"])
def test_a_scrambler_cannot_hide_behind_noise(underwatch, guest_with, escalate):
    guest = guest_with()
    guest.restore_documents()
    command = protect(underwatch, guest, "--on-alarm", "pause", "--escalate", escalate)
    noise = guest.start(f"changes noise {FILE}")
    try:
        guest.run("sleep 1")
        assert damage_at_the_alarm(command, guest, SCRAMBLE) <= 100
    finally:
        noise.kill()


def test_a_scrambler_that_pauses_between_files_is_caught(underwatch, guest_with):
    guest = guest_with()
    guest.restore_documents()
    command = protect(underwatch, guest, "--on-alarm", "pause", "--escalate", "poll")
    assert damage_at_the_alarm(command, guest, "scrambler --pause 150 /home/user/documents") <= 60


# The pool belongs to a process, so the guests share one of their own.
TWO_GUESTS = """
import json, sys
from pathlib import Path
from underwatch import _core, _events
from underwatch._config.schema import Settings
from underwatch._detectors.calls import CallDetector
from underwatch._hypervisor.machine import Machine
from underwatch._hypervisor.target import Target
from underwatch._proto.events_pb2 import Alarm

_core.set_cpu_budget(30)
start = lambda qmp, **how: CallDetector(
    Machine(Target(qmp=Path(qmp))), Settings(escalate="poll", on_alarm="pause", **how), print
)
noisy, quiet = start(sys.argv[1], polling="constant"), start(sys.argv[2])
print(flush=True)
any(isinstance(event, Alarm) for event in quiet.events())
counters = noisy.counters()
print(json.dumps({**_events.fields(counters.calls), "cpu_seconds": counters.cpu_seconds}))
"""


def test_a_noisy_guest_cannot_use_up_the_budget_of_another(guest_with):
    noisy, quiet = guest_with(kernel="6.12"), guest_with()
    quiet.restore_documents()
    noise = noisy.start(f"changes noise {FILE}")
    command = [sys.executable, "-c", TWO_GUESTS, noisy.qmp, quiet.qmp]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as monitor:
        try:
            monitor.stdout.readline()
            quiet.run("sleep 2")
            job = quiet.start(SCRAMBLE)
            counters = json.loads(monitor.communicate(timeout=60)[0])
        finally:
            monitor.kill()
            noise.kill()
    job.kill()
    quiet.operator("cont")
    assert len(quiet.damaged()) <= 100
    assert counters["missed"] > 0.2 * counters["seen"] > 0


@pytest.mark.stock_qemu
def test_a_harmless_suspect_is_let_go_when_its_traps_have_cost_enough(underwatch, guest_with):
    guest = guest_with()
    guest.run("mkdir -p few && for n in $(seq 9); do seq $n 2000 >few/$n.txt; done; sync")
    command = protect(underwatch, guest, "--escalate", "trap")
    job = guest.start("changes suspect few/*")
    assert job.wait().status == 0
    assert command.stop() == 0
    (notice,) = command.events("notice")
    assert f"changes (pid {job.pid}) has used up its budget of traps" in notice["message"]
    assert not command.events("alarm")


@pytest.mark.parametrize("budget", ["1.5", "nan", "6401"])
def test_a_budget_that_is_no_percentage_is_refused(underwatch, budget):
    command = underwatch("protect", "--qmp", "absent", "--cpu-budget", budget)
    assert command.wait() == 2
    assert "from 2 to 6400" in command.stderr


def test_a_poller_that_starves_for_want_of_its_priority_says_so(underwatch, guest_with):
    core, capbset_drop, cap_sys_nice = min(os.sched_getaffinity(0)), 24, 23

    def unprivileged_on_one_core():
        os.sched_setaffinity(0, {core})
        ctypes.CDLL(None).prctl(capbset_drop, cap_sys_nice, 0, 0, 0)

    arguments = ["protect", "--qmp", guest_with().qmp, "--polling", "constant"]
    command = underwatch(*arguments, preexec_fn=unprivileged_on_one_core)
    command.expect_text("watching")
    with subprocess.Popen(
        ["sha256sum", "/dev/zero"], preexec_fn=unprivileged_on_one_core
    ) as competitor:
        try:
            command.expect_text("CAP_SYS_NICE")
        finally:
            competitor.kill()
