"""Ordinary work raises no alarm from the files of restore points."""

import itertools
import os
import shlex
import time
from pathlib import Path

import pytest

from recovery.attacks import SCRAMBLE, recover, with_scrambler
from recovery.false_findings import recorded
from underwatch._classifier.corpus.catalogue import workloads
from underwatch._classifier.corpus.guests import DOCUMENTS, batches, guest_for
from underwatch._classifier.corpus.run import TIMEOUT, WorkloadError, WorkloadRun
from underwatch._detectors.evidence import LONGEST_EMPTY
from underwatch._lab import Spec, apt, boot, cache, kernel, program, recipe
from underwatch._vault.retention import SECOND

pytestmark = pytest.mark.ordinary

_SECONDS = float(os.environ.get("UNDERWATCH_ORDINARY_SECONDS", 3600))
_SHARE_OF_A_CORE = 1 / 3
_STEPS = ("database", "packages", "logs", "swap", "repository", "backup", "layers", "trim")
_BENIGN = dict(batches(it for it in workloads() if not it.attack))
_UPGRADED = (
    "file firmware-linux-free fonts-dejavu-core libjs-jquery libmagic-mgc libmagic1 "
    "libsqlite3-0 manpages nano sqlite3"
)


def _server():
    """A guest whose PID 1 is systemd, and whose disks take discards."""
    files = dict(with_scrambler())
    for number, suite in enumerate(("bullseye", "bookworm")):
        for package in apt.Archive(suite).unpack(_UPGRADED.split(), dependencies=False):
            deb = cache.folder(f"apt/{suite}") / "archives" / f"{package.name}.deb"
            files[f"/srv/debs/{number}/{deb.name}"] = deb
    sources = [Path(__file__).with_name("start_systemd.c"), recipe.FOLDER / "agent.c"]
    initramfs = kernel.initramfs("6.1", ["overlay"], program(sources, [f"-I{recipe.FOLDER}"]))
    discards = [f"drive.{name}-disk.discard=unmap" for name in ("root", "home")]
    return Spec(
        vcpus=2,
        memory_mib=1024,
        append="norandmaps",
        packages=("systemd", "udev", "mount", "postgresql-15", "logrotate", "git", "restic"),
        files=files,
        documents=100,
        extra=["-initrd", str(initramfs), *(word for it in discards for word in ("-set", it))],
    )


def _work(guest, step, number):
    """Runs a step of ordinary_work.sh, which prints to the journal. Returns why it failed."""
    script = shlex.quote(f"{Path(__file__).with_name('ordinary_work.sh').read_text()}\n{step}")
    status = guest.run(f"ROUND={number} systemd-cat -t {step} bash -c {script}", 1800, False).status
    return guest.run(f"journalctl -n 12 -t {step}", 300).output if status else ""


def _cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@pytest.mark.timeout(_SECONDS + 3600)
def test_an_hour_of_a_server_s_work_raises_no_alarm(underwatch, tmp_path):
    with boot(_server()) as guest:
        guest.run("until [ -S /run/systemd/journal/stdout ]; do sleep 1; done", 600)
        assert guest.get("/proc/1/comm") == b"systemd\n"
        with recorded(guest, tmp_path / "vault") as record:
            began, used, failures = time.monotonic(), _cpu_seconds(guest.pid), []
            rounds = ((number, it) for number in itertools.count() for it in _STEPS)
            for number, step in itertools.chain([(0, "set_up")], rounds):
                elapsed, cpu = time.monotonic() - began, _cpu_seconds(guest.pid) - used
                if number and elapsed >= _SECONDS:
                    break
                time.sleep(max(0, cpu / _SHARE_OF_A_CORE - elapsed))
                record.activity = f"round {number}, {step}"
                print(f"{record.activity}, at {elapsed:.0f} s and {cpu:.0f} s of CPU", flush=True)
                if failure := _work(guest, step, number):
                    print(failure, flush=True)
                    failures.append(record.activity)
            guest.run("sync", 600)
            time.sleep(LONGEST_EMPTY / SECOND)
            recover(underwatch, record.vault, "--list", status=0)
            record.report()
            false_alarms = record.monitor.events("alarm")

            record.activity = "the attack"
            with record.monitor.suspended():
                guest.run(f"{SCRAMBLE}; sync", 600)
            record.monitor.until(lambda: record.monitor.events("alarm")[len(false_alarms) :], 600)
            alarm = record.monitor.events("alarm")[-1]
            print(alarm)
    assert not false_alarms and not failures
    assert (alarm["source"], alarm["kind"]) == ("files", "encrypted")
    assert any(it.startswith(DOCUMENTS) for it in alarm["paths"])


def _run(guest, record, workload):
    # With a folder of its own, a workload's documents are no versions of another's.
    home = f"/home/{workload.name}"
    guest.run(f"umount -l /home/user; install -do user {home} && mount --bind {home} /home/user")
    # Some set-ups encrypt the documents, for the workload to decrypt.
    with record.monitor.suspended():
        run = WorkloadRun(guest, workload)
    record.catch_up()
    run.start()
    run.job.wait(TIMEOUT)
    record.catch_up()
    run.verify()


@pytest.mark.timeout(7200)
@pytest.mark.parametrize("packages", _BENIGN)
def test_the_benign_corpus_raises_no_alarm(packages, tmp_path):
    failures = []
    with guest_for(packages, 3) as guest, recorded(guest, tmp_path / "vault") as record:
        for workload in _BENIGN[packages]:
            record.activity = workload.name
            print(f"{workload.name}, at {time.strftime('%X')}", flush=True)
            try:
                _run(guest, record, workload)
            except WorkloadError as error:
                print(error, flush=True)
                failures.append(workload.name)
        time.sleep(LONGEST_EMPTY / SECOND)
        record.catch_up()
        record.report()
    assert not record.monitor.events("alarm") and not failures
