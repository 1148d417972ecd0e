"""Recording a workload as polling sees it."""

import time
from pathlib import Path

from underwatch._classifier.corpus import index
from underwatch._classifier.corpus.catalogue import Workload
from underwatch._classifier.corpus.run import TIMEOUT, WorkloadRun
from underwatch._lab import LabGuest
from underwatch._lab.monitor import monitoring

# Long enough for the tracer to see the last exit and to settle what it missed.
SETTLE = 0.2


def record(guest: LabGuest, workload: Workload, folder: Path) -> index.IndexEntry:
    """Adds one run to the recordings in `folder`, if it earns its label."""
    run = WorkloadRun(guest, workload)
    path = index.trace_path(folder, workload.name, run.seed)
    draft = path.with_suffix(".new")
    arguments = ["trace", "--qmp", guest.qmp, "--mode", "poll", "--file-operations", "-o", draft]
    try:
        with monitoring(*arguments) as tracer:
            run.start()
            tracer.until(run.job.poll, TIMEOUT)
            time.sleep(SETTLE)
        run.verify()
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    summary = tracer.summary
    entry = index.IndexEntry(
        workload=workload.name,
        seed=run.seed,
        kernel=guest.spec.kernel,
        root_pid=run.job.pid,
        documents=run.documents,
        attack_begins=run.attack_begins,
        seen=summary["seen"],
        missed=summary["missed"],
    )
    index.add(folder, entry)
    return entry
