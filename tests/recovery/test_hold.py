"""A polled guest stands still while its suspect files are compared, and is never left so."""

import signal

import pytest
from guests import eventually

from recovery.attacks import KILLED, SCRAMBLE, protect, recover, unrecovered, with_scrambler
from underwatch._classifier.corpus.guests import DOCUMENTS
from underwatch._lab import Spec, boot

HELD = "the guest was held still"
# It makes files of random bytes and replaces others, with no process for each file.
HARMLESS = f"""
cd {DOCUMENTS}; mkdir -p work; cd work; seq 3000 | split -l 1 -a 4 - old; sync
head -c 8M /dev/urandom | split -b 4k -a 4 - noise & for it in old*; do echo new > $it; done; wait
"""


def _protected(underwatch, guest, vault, action):
    options = "--escalate", "poll", "--on-alarm", action, "--vault", vault
    monitor = protect(underwatch, guest, *options)
    monitor.expect("point")
    return monitor


def test_an_attack_on_a_guest_that_shares_no_ram_is_killed_and_undone(underwatch, tmp_path):
    vault, out = tmp_path / "vault", tmp_path / "out"
    with boot(Spec(shared_ram=False, files=with_scrambler())) as guest:
        monitor = _protected(underwatch, guest, vault, "kill")
        job = guest.start(SCRAMBLE)
        assert job.wait().status == KILLED
        monitor.expect("alarm", pid=job.pid, action="kill")
        assert monitor.stop() == 0
        recover(underwatch, vault, "--to", out)
        assert guest.damaged() and not unrecovered(guest, guest.damaged(), out)


@pytest.mark.endurance
@pytest.mark.parametrize("action", ["kill", "pause", "log"])
def test_harmless_random_files_hold_a_guest_only_if_it_could_be_stopped(
    action, attacked, underwatch, tmp_path
):
    monitor = _protected(underwatch, attacked, tmp_path / "vault", action)
    attacked.run(HARMLESS, 300)
    assert not attacked.paused and monitor.stop() == 0 and not monitor.events("alarm")
    assert (HELD in monitor.stdout) == (action != "log")


@pytest.mark.endurance
@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGSTOP])
def test_a_guest_runs_on_if_its_monitor_fails_during_a_hold(ending, attacked, underwatch, tmp_path):
    monitor = _protected(underwatch, attacked, tmp_path / "vault", "kill")
    job = attacked.start(HARMLESS)
    while not attacked.paused:
        assert not job.poll()
    monitor.signal(ending)
    eventually(lambda: not attacked.paused)
    job.wait(300, check=True)
    attacked.operator("stop")
    try:
        monitor.signal(signal.SIGCONT)
        monitor.stop()
        assert attacked.paused
    finally:
        attacked.operator("cont")
