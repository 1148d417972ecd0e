"""A process that compares a vault's points, fills the incident, and prints the cost as JSON."""

import json
import sys
import time
from pathlib import Path

from underwatch._detectors import evidence
from underwatch._detectors.files import FileDetector
from underwatch._proto.events_pb2 import Alarm
from underwatch._recovery.incident_queue import IncidentQueue, Moment
from underwatch._service import memory
from underwatch._vault import history, incidents
from underwatch._vault.logging import Logger
from underwatch._vault.retention import DAY


def main(guest: Path) -> None:
    """The comparison includes building its index. Memory is managed as in the service."""
    memory.limit_arenas()
    points, log = history.History(guest, history.load(guest)), Logger(lambda _: None)
    began = time.monotonic()
    FileDetector(points, None, log, points.index.points[0].id).save()
    queue = IncidentQueue(points, None, log)
    while queue.detector.compare_next(DAY, True, lambda: None):
        pass
    alarm = evidence.alarm(Alarm.KIND_ENCRYPTED, queue.detector.unreported())
    compared = time.monotonic()
    queue.file(alarm, alarm.id)
    queue.settle(Moment(points.clock()))
    costs = {"comparing": compared - began, "keeping": time.monotonic() - compared}
    status = Path("/proc/self/status").read_text()
    costs["bytes"] = int(status.partition("VmHWM:")[2].split()[0]) << 10
    print(json.dumps({**costs, "kept": len(incidents.load(guest, alarm.id).incident.originals)}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
