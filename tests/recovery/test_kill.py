"""What a kill promises the guest, and what it promises about the family."""

import signal
from pathlib import Path

import pytest
from guests import eventually

import underwatch as api
from recovery.attacks import KILLED, SCRAMBLE, Underwatch, protect, with_scrambler
from underwatch._classifier.corpus.guests import DOCUMENTS
from underwatch._lab import LabGuest, Spec, boot, program


def test_no_write_gets_through_after_a_trapped_verdict(
    attacked: LabGuest, underwatch: Underwatch, tmp_path: Path
) -> None:
    """The files are taken in order, so their changed bytes show how far the scrambler got."""
    vault, folder, size = tmp_path / "vault", f"{DOCUMENTS}/equal", 32 << 10
    # They are in no restore point, or the detector of files could raise its alarm first.
    attacked.run(f"mkdir {folder}; seq 400000 | split -d -b {size} - {folder}/")
    before = attacked.run(f"cat {folder}/*").stdout
    options = "--on-alarm", "kill", "--escalate", "trap", "--vault", vault
    monitor = protect(underwatch, attacked, *options)
    job = attacked.start(f"scrambler --suffix '' --chunk 8192 --pause 10 {folder}")
    alarm = monitor.expect("alarm", action="kill")
    assert job.wait().status == KILLED and monitor.stop() == 0 and alarm["source"] == "calls"

    calls = api.read_trace(next(vault.glob("*/incidents/*/trace")))
    *_, seek, decisive = (call for call in calls if call.time < alarm["time"] + 1e-5)
    assert (seek.name, decisive.name) == ("lseek", "write") and decisive.time > alarm["time"] - 1e-5
    end = int(alarm["paths"][-1].rpartition("/")[2]) * size + seek.args[1] + decisive.args[2]
    after = attacked.run(f"cat {folder}/*").stdout
    assert before[end - 64 : end] != after[end - 64 : end] and before[end:] == after[end:]


def test_pid_1_is_never_killed(underwatch: Underwatch) -> None:
    exec_in_init = program(Path(__file__).with_name("exec_in_init.c"))
    with boot(
        Spec(files={"/usr/local/bin/exec_in_init": exec_in_init, **with_scrambler()})
    ) as guest:
        monitor = protect(underwatch, guest, "--on-alarm", "kill")
        guest.start("exec_in_init")
        alarm = monitor.expect("alarm", pid=1, action="pause")
        monitor.expect_text("cannot be killed safely")
        refusal = underwatch("kill", alarm["id"])
        assert refusal.wait() == 2 and "PID 1" in refusal.stderr
        assert monitor.stop() == 0 and guest.paused
        guest.check()


def test_a_kill_needs_no_vault_and_no_shared_ram(underwatch: Underwatch) -> None:
    with boot(Spec(files=with_scrambler(), documents=150, shared_ram=False, vcpus=2)) as guest:
        monitor = protect(underwatch, guest, "--on-alarm", "kill")
        job = guest.start(f"scrambler --pause 20 {DOCUMENTS}")
        monitor.expect("alarm", action="kill")
        assert job.wait().status == KILLED
        assert "BUG" not in guest.run("dmesg").output


def test_a_kill_reaches_a_descendant_a_hundred_generations_down(attacked, underwatch):
    monitor = protect(underwatch, attacked, "--on-alarm", "kill")
    # A kill takes effect when a process wakes, so the last one sleeps only briefly.
    last = "exec -a last bash -c 'echo; while sleep 0.2; do :; done'"
    chain = f"down() {{ if (($1)); then (down $(($1 - 1))); else {last}; fi; }}"
    job = attacked.start(f"{chain}; read < <(down 100 2> /dev/null); exec {SCRAMBLE} --pause 20")
    monitor.expect("alarm", action="kill")
    assert job.wait().status == KILLED
    eventually(lambda: not attacked.run("pgrep -f '^last '", check=False).output)


@pytest.mark.parametrize("signal_number", [signal.SIGSTOP, signal.SIGKILL])
def test_a_polled_guest_runs_on_if_the_monitor_fails_while_it_kills(
    signal_number: int, attacked: LabGuest, underwatch: Underwatch, tmp_path: Path
) -> None:
    """A child with much memory to copy makes the moment long enough to hit. The attack is too slow
    for a hold, so the guest stops only for the kill."""
    options = "--on-alarm", "kill", "--escalate", "poll", "--vault", tmp_path / "vault"
    monitor = protect(underwatch, attacked, *options)
    allocate = "exec 3< <(dd if=/dev/zero bs=120M count=1); read -r -d '' -u 3"
    job = attacked.start(f"{allocate}; exec {SCRAMBLE} --pause 120")
    eventually(lambda: attacked.paused)
    monitor.signal(signal_number)
    assert signal_number == signal.SIGKILL or attacked.paused
    assert attacked.run("echo alive", 10).output == "alive\n"
    if signal_number == signal.SIGSTOP:
        monitor.signal(signal.SIGCONT)
        monitor.expect("alarm", action="kill")
        assert job.wait().status == KILLED and monitor.stop() == 0
    else:
        job.wait()
        assert protect(underwatch, attacked, *options).stop() == 0
