"""The corpus under `--disk-only`, with the documents on each of four file systems."""

import itertools
import shutil
import time
from contextlib import contextmanager

import pytest

from recovery.attacks import digests, protect, recover
from recovery.false_findings import recorded
from underwatch._classifier.corpus.catalogue import workloads
from underwatch._classifier.corpus.guests import batches, guest_for
from underwatch._classifier.corpus.run import TIMEOUT, WorkloadRun
from underwatch._detectors.evidence import ALARM_WEIGHT, WRITEBACK
from underwatch._proto.findings_pb2 import Finding
from underwatch._vault.retention import SECOND

pytestmark = pytest.mark.disks

_KINDS = "ext4", "xfs", "btrfs", "ntfs3"
_BENIGN = dict(batches(it for it in workloads() if not it.attack))
_ATTACKS = [it for it in workloads() if it.attack]
_ALARM_SECONDS, _DOCUMENTS = 75, 30
_SEED = 2


@contextmanager
def _guest(packages, kind):
    with guest_for(packages, _SEED, file_system=kind) as guest:
        guest.run("rm -rf lost+found")
        yield guest


@pytest.fixture(scope="module", params=_KINDS)
def victim(request):
    with _guest("tools", request.param) as guest:
        yield guest


@pytest.mark.parametrize("workload", _ATTACKS, ids=lambda it: it.name)
def test_each_attack_raises_an_alarm_and_all_comes_back(victim, workload, underwatch, tmp_path):
    victim.operator("cont")
    run, vault, out = (
        WorkloadRun(victim, workload, _DOCUMENTS),
        tmp_path / "vault",
        tmp_path / "out",
    )
    listing = victim.run("find documents -type f -exec sha256sum -z {} +", TIMEOUT).output
    before = {f"/{line[66:]}": line[:64] for line in listing.split("\0") if line}
    monitor = protect(underwatch, victim, "--disk-only", "--vault", vault)
    run.start()
    run.job.wait(TIMEOUT, check=True)
    victim.run("sync", TIMEOUT)
    written = time.time()
    alarm = monitor.expect("alarm", _ALARM_SECONDS, source="files", kind="encrypted")
    print(f"{workload.name}: the alarm came after {alarm['time'] - written:.1f} s")
    # A guest that has written everything and is paused need not be waited for.
    victim.operator("stop")
    recover(underwatch, vault, "--to", out, status=0)
    top = out / ("data/home" if victim.spec.file_system == "btrfs" else "data")
    assert digests(top) == before and monitor.stop() == 0


@pytest.fixture(scope="module", params=list(itertools.product(_KINDS, _BENIGN)), ids="-".join)
def worker(request):
    kind, packages = request.param
    with _guest(packages, kind) as guest:
        yield guest, _BENIGN[packages]


@pytest.mark.timeout(7200)
def test_no_benign_workload_raises_an_alarm(worker, tmp_path):
    """Each has a history of its own, since all draw on the same documents.

    In one history, those that a workload deletes would be paired with another's encrypted copies.
    """
    (guest, batch), alarming = worker, []
    for workload in batch:
        run, vault = WorkloadRun(guest, workload), tmp_path / workload.name
        with recorded(guest, vault, "--disk-only") as record:
            record.activity = workload.name
            run.start()
            result = run.job.wait(TIMEOUT)
            record.catch_up()
            # Wiped files raise their alarm only once they have stayed so.
            if record.peaks[Finding.STATE_WIPED] >= ALARM_WEIGHT:
                time.sleep(WRITEBACK / SECOND)
                record.catch_up()
        print(f"{workload.name}: status {result.status}, {len(record.damage)} findings", flush=True)
        assert not result.status, result.errors
        alarming += [workload.name] if record.monitor.events("alarm") else []
        shutil.rmtree(vault)
    assert not alarming
