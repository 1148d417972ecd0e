"""From the call that decides a polled alarm to QEMU's own time stamp on stopping the guest."""

import json
import socket
import statistics
import tempfile
import time
from collections.abc import Iterator

from underwatch._classifier.corpus.guests import DOCUMENTS, scrambler
from underwatch._errors import Error
from underwatch._eval import targets
from underwatch._eval.monitor import monitoring
from underwatch._eval.paired import LEAST_ROUNDS
from underwatch._eval.targets import Figure
from underwatch._lab import Guest, Spec, boot

_MILLISECONDS = 20


def _deciding_call(guest: Guest, vault: str) -> float:
    options = "--qmp", guest.qmp, "--on-alarm", "kill", "--escalate", "poll", "--vault", vault
    with monitoring("protect", *options) as protect:
        status = guest.run(f"scrambler {DOCUMENTS}", check=False).status
    if not (status and protect.events("alarm")):
        raise Error("the scrambler was not killed")
    guest.restore_documents()
    guest.run("sync")
    return float(protect.events("alarm")[0]["time"])


def experiment(seconds: float) -> Iterator[Figure]:
    files, delays = {"/usr/local/bin/scrambler": scrambler()}, list[float]()
    with tempfile.TemporaryDirectory() as scratch, socket.socket(socket.AF_UNIX) as wire:
        extra = ("-qmp", f"unix:{scratch}/events,server=on,wait=off")
        with boot(Spec(files=files, extra=extra)) as guest:
            wire.connect(f"{scratch}/events")
            wire.sendall(b'{"execute": "qmp_capabilities"}')
            events = map(json.loads, wire.makefile())
            stamps = (it["timestamp"] for it in events if it.get("event") == "STOP")
            stops = (it["seconds"] + it["microseconds"] / 1e6 for it in stamps)
            deadline = time.monotonic() + seconds
            while len(delays) < LEAST_ROUNDS or time.monotonic() < deadline:
                called = _deciding_call(guest, f"{scratch}/vault")
                delays.append(1000 * (next(it for it in stops if it > called) - called))
    text = f"median {statistics.median(delays):.1f} ms, worst {max(delays):.1f} ms of {len(delays)}"
    yield Figure("polled stop", text, f"within {_MILLISECONDS} ms", max(delays) < _MILLISECONDS)


if __name__ == "__main__":
    targets.run(experiment, seconds=30)
