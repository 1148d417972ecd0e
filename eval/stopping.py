"""How soon a polled family is stopped.

A scrambler runs under `protect --on-alarm kill --escalate poll`. It has no vault, with which the
guest would be held before the verdict. The time is from the call that decides the alarm to QEMU's
own time stamp on stopping the guest, so it includes the way to the verdict.
"""

import json
import socket
import statistics
import tempfile
from collections.abc import Iterator
from functools import partial

from underwatch._classifier.corpus.guests import DOCUMENTS
from underwatch._errors import Error
from underwatch._eval.framework import Figure, Harness, Result, Sample, Samples
from underwatch._lab import LabGuest, Spec
from underwatch._lab.monitor import monitoring

_MILLISECONDS = 20
_TIMEOUT = 60


def _round(guest: LabGuest, stops: Iterator[float]) -> Sample:
    options = "--qmp", guest.qmp, "--on-alarm", "kill", "--escalate", "poll"
    with monitoring("protect", *options) as protect:
        status = guest.run(f"scrambler {DOCUMENTS}", check=False).status
    if not (status and protect.events("alarm")):
        raise Error("the scrambler was not killed")
    guest.restore_documents()
    guest.run("sync")
    called = float(protect.events("alarm")[0]["time"])
    return {"milliseconds": 1000 * (next(it for it in stops if it > called) - called)}


def measure(harness: Harness) -> None:
    """Has a scrambler killed time and again."""
    with tempfile.TemporaryDirectory() as scratch, socket.socket(socket.AF_UNIX) as connection:
        spec = Spec(extra=("-qmp", f"unix:{scratch}/events,server=on,wait=off"))
        with harness.guest(spec=spec) as guest:
            connection.settimeout(_TIMEOUT)
            connection.connect(f"{scratch}/events")
            connection.sendall(b'{"execute": "qmp_capabilities"}')
            events = map(json.loads, connection.makefile())
            stamps = (it["timestamp"] for it in events if it.get("event") == "STOP")
            stops = (it["seconds"] + it["microseconds"] / 1e6 for it in stamps)
            harness.repeat("stops", partial(_round, guest, stops), seconds=25)


def report(samples: Samples) -> Iterator[Result]:
    """The median and the worst delay."""
    delays = samples.columns("stops")["milliseconds"]
    text = f"median {statistics.median(delays):.1f} ms, worst {max(delays):.1f} ms of {len(delays)}"
    yield Figure("polled stop", text, f"within {_MILLISECONDS} ms", max(delays) < _MILLISECONDS)
