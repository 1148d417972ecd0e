"""The corpus under `--disk-only`, with the documents on each of four file systems."""

import time

import pytest

from recovery.attacks import digests, protect, recover
from recovery.false_findings import recorded
from underwatch._classifier.corpus.catalogue import select, workloads
from underwatch._classifier.corpus.guests import DOCUMENTS, batches, guest_for
from underwatch._classifier.corpus.run import TIMEOUT, WorkloadRun
from underwatch._detectors.evidence import LONGEST_EMPTY
from underwatch._lab import data_disk
from underwatch._vault.retention import SECOND

pytestmark = pytest.mark.disks

_KINDS = "ext4", "xfs", "btrfs", "ntfs3"
# All workloads draw on the same documents. This one leaves their ciphertext under their names, so
# with another that deletes them it makes up an attack.
_APART = select(["age-copies"])
_BENIGN = dict(batches(it for it in workloads() if not it.attack and it not in _APART))
_BENIGN["apart"] = _APART
_ATTACKS = [it for it in workloads() if it.attack]
_ALARM_SECONDS, _DOCUMENTS = 75, 30
_SEED = 2


@pytest.fixture(scope="module", params=_KINDS)
def target(request):
    with guest_for("tools", _SEED, file_system=request.param) as guest:
        guest.run("rm -rf lost+found")
        yield guest


@pytest.mark.parametrize("workload", _ATTACKS, ids=lambda it: it.name)
def test_each_attack_raises_an_alarm_and_all_comes_back(target, workload, underwatch, tmp_path):
    target.operator("cont")
    run, vault, out = (
        WorkloadRun(target, workload, _DOCUMENTS),
        tmp_path / "vault",
        tmp_path / "out",
    )
    listing = target.run("find documents -type f -exec sha256sum -z {} +", TIMEOUT).output
    before = {f"/{line[66:]}": line[:64] for line in listing.split("\0") if line}
    monitor = protect(underwatch, target, "--disk-only", "--vault", vault)
    run.start()
    run.job.wait(TIMEOUT, check=True)
    target.run("sync", TIMEOUT)
    written = time.time()
    alarm = monitor.expect("alarm", _ALARM_SECONDS, source="files", kind="encrypted")
    print(f"{workload.name}: the alarm came after {alarm['time'] - written:.1f} s")
    # A guest that has written everything and is paused need not be waited for.
    target.operator("stop")
    recover(underwatch, vault, "--to", out, status=0)
    top = out / ("data/home" if target.spec.file_system == "btrfs" else "data")
    assert digests(top) == before and monitor.stop() == 0


@pytest.mark.timeout(7200)
@pytest.mark.parametrize("history", _BENIGN)
@pytest.mark.parametrize("kind", _KINDS)
def test_no_benign_workload_raises_an_alarm(kind, history, tmp_path):
    """They run one after the other in one history, each in a folder of its own."""
    with guest_for(_BENIGN[history][0].packages, _SEED, file_system=kind) as guest:
        guest.run(data_disk.command("mkdir /home/data; mount --bind $folder /home/data"))
        runs = []
        for workload in _BENIGN[history]:
            home = f"/home/data/{workload.name}"
            guest.run(f"cd /; install -do user {home} && mount --bind {home} /home/user")
            runs.append(WorkloadRun(guest, workload))
        with recorded(guest, tmp_path / "vault", "--disk-only") as record:
            # Each workload's home is mounted over that of the one before.
            for run in reversed(runs):
                record.activity = run.workload.name
                run.start()
                result = run.job.wait(TIMEOUT)
                assert not result.status, (run.workload.name, result.errors)
                record.catch_up()
                guest.run(f"cd /; test -d {DOCUMENTS} && umount -l /home/user")
            # Wiped files raise their alarm only once they have stayed so.
            time.sleep(LONGEST_EMPTY / SECOND)
            record.catch_up()
            record.report()
    assert not record.monitor.events("alarm")
