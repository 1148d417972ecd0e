"""QEMU's backup jobs, which are the one way to copy several disks as they are at one moment.

While a job runs, a write to a cluster that it has yet to copy waits for that copy, and fails if
the copy does. So a job on a guest's disk writes only to memory, or to space that is reserved.
"""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, BinaryIO

from underwatch._disk.qcow2.layout import CLUSTER
from underwatch._disk.qcow2.reader import Qcow2File
from underwatch._errors import Refused
from underwatch._hypervisor.machine import Qmp
from underwatch._proto.history_pb2 import Layer
from underwatch._vault.qemu import files
from underwatch._vault.qemu.names import Role

_LONGEST_PAUSE = 0.25


def add_bitmap(node: str, name: str, **options: object) -> dict[str, Any]:
    """The action that adds a dirty bitmap. It is transient, and so never written to the image."""
    data = {"node": node, "name": name, "granularity": CLUSTER, **options}
    return {"type": "block-dirty-bitmap-add", "data": data}


class Backup:
    """A job that copies a node into an empty file."""

    def __init__(self, qmp: Qmp, layer: Layer, file: BinaryIO) -> None:
        self._qmp, self.file = qmp, file
        self.id, self._filter = Role.TARGET.of(layer.name), Role.JOB_FILTER.of(layer.name)
        target = files.qcow2_node(qmp, file, layer.size, self.id)
        qmp("blockdev-add", {"node-name": self.id, **target})

    def action(self, node: str, bitmap: str | None, rate: int = 0) -> dict[str, Any]:
        """The action of a transaction that starts the job.

        It copies what the bitmap marks or else everything, at so many bytes a second if not 0.
        Its filter stays until `finalize` takes it out. Left to itself, QEMU may do that while it
        stops or resumes the guest, as at each trap, and then aborts or hangs the disk for good.
        """
        marked = {"sync": "bitmap", "bitmap": bitmap, "bitmap-mode": "never"}
        data = {
            "job-id": self.id,
            "device": node,
            "target": self.id,
            "filter-node-name": self._filter,
            "auto-finalize": False,
            "auto-dismiss": False,
            "speed": rate,
            **(marked if bitmap else {"sync": "full"}),
        }
        return {"type": "blockdev-backup", "data": data}

    def limit(self, rate: int) -> None:
        """Changes the rate of the job while it runs."""
        self._qmp("block-job-set-speed", {"device": self.id, "speed": rate})

    def wait(self, progress: Callable[[float], None] = lambda _: None) -> Qcow2File:
        """Waits for the job, and closes it. `progress` gets the part that is done."""
        return self.close(finalize(self._qmp, [self], progress))

    def close(self, jobs: Mapping[str, Any]) -> Qcow2File:
        """Has QEMU close the file of a job that has ended. `jobs` is what `finalize` gave."""
        job = jobs.get(self.id)
        if not job or "error" in job:
            raise Refused(f"QEMU's copy failed: {job['error'] if job else 'it was cancelled'}")
        self._qmp("job-dismiss", {"id": self.id})
        self._qmp("blockdev-del", {"node-name": self.id})
        return Qcow2File(self.file.fileno(), None)


def start(qmp: Qmp, actions: Sequence[dict[str, Any]]) -> None:
    """Carries out all of these actions at one moment, or none of them."""
    qmp("transaction", {"actions": actions})


def finalize(
    qmp: Qmp, backups: Collection[Backup], progress: Callable[[float], None]
) -> dict[str, Any]:
    """Takes each job's filter out as soon as it is done, since an operator's command may meet it.

    Returns the jobs as QEMU lists them in the end, by their ids.
    """
    ids, pause = {it.id for it in backups}, 0.001
    while True:
        jobs = {it["id"]: it for it in qmp("query-jobs") if it["id"] in ids}
        if not (running := [it for it in jobs.values() if it["status"] != "concluded"]):
            return jobs
        pending = [it["id"] for it in running if it["status"] == "pending"]
        for name in pending:
            qmp("job-finalize", {"id": name})
        if not pending:
            progress(min(it["current-progress"] / max(1, it["total-progress"]) for it in running))
            time.sleep(pause := min(2 * pause, _LONGEST_PAUSE))
