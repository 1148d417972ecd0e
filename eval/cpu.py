"""The share of a host core that `protect` takes for an idle guest, and for steadily busy ones.

All of its threads and children count. The cost comes in bursts, so a figure is the mean of six or
more stretches, with their range in brackets.
"""

import statistics
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from underwatch._errors import GuestError
from underwatch._eval.framework import Figure, Harness, Result, Sample, Samples
from underwatch._eval.paired import Estimate
from underwatch._eval.workloads import QUICK_WORKLOADS, WORKLOADS, TimedWorkload
from underwatch._lab import Job, LabGuest, program
from underwatch._lab.monitor import Monitor, monitoring

_IDLE, _BUSY = 0.005, 0.05
_SLEEPERS = 5000
# Longer than the start of a job can keep the poller awake.
_SETTLING = 25
_DATABASE = (
    "rm -f busy.db*; yes 'insert into t values (hex(randomblob(200)));'"
    " | sqlite3 -cmd 'create table t (note)' busy.db"
)


def _loop(workloads: Sequence[TimedWorkload]) -> str:
    """It ends at a file named stop, so that the workloads are left tidy."""
    turns = "".join(f"{it.line(f'{it.run}; {it.cleanup}')}; " for it in workloads)
    return f"until rm /tmp/stop 2> /dev/null; do {turns} done > /dev/null"


def _interval(protect: Monitor, seconds: float, load: Job | None = None) -> Sample:
    used, began = protect.cpu_seconds(), time.monotonic()
    time.sleep(seconds)
    share = (protect.cpu_seconds() - used) / (time.monotonic() - began)
    if load and (result := load.poll()):
        raise GuestError(f"the load ended early: {result.errors}")
    return {"share": share}


def _busy(harness: Harness, guest: LabGuest, name: str, line: str) -> Job:
    with monitoring("protect", "--qmp", guest.qmp) as protect:
        load = guest.start(line)
        settling = _interval(protect, harness.pick(_SETTLING, 0.2), load)
        harness.once(name, lambda: settling["share"])
        interval = partial(_interval, protect, harness.pick(2, 0.3), load)
        harness.repeat(name, interval, seconds=16, share=2 / 5)
    return load


def _idle(harness: Harness, guest: LabGuest, name: str) -> None:
    with monitoring("protect", "--qmp", guest.qmp) as protect:
        time.sleep(harness.pick(3, 0))
        idle = partial(_interval, protect, harness.pick(1, 0.3))
        harness.repeat(name, idle, seconds=8, share=1 / 10)


def measure(harness: Harness) -> None:
    """Samples the CPU time of `protect` while the guest idles and works."""
    workloads = harness.workloads(harness.pick(WORKLOADS, QUICK_WORKLOADS))
    with harness.guest(workloads) as guest:
        _idle(harness, guest, "idle")
        if not (harness.quick or harness.settings.workload):
            guest.put("/usr/local/bin/sleepers", program(Path(__file__).with_name("sleepers.c")))
            guest.run("echo 99999 > /proc/sys/kernel/threads-max")
            sleepers = guest.start(f"ulimit -u unlimited; exec sleepers {_SLEEPERS}")
            sleepers.expect("ready", 600)
            _idle(harness, guest, f"idle, with {_SLEEPERS:,} sleeping processes")
            sleepers.kill()
            guest.run("while grep -qs '^sleepers' /proc/*/comm; do sleep 1; done", 600)
        if not harness.settings.workload:
            database = _busy(harness, guest, "one database that keeps committing", _DATABASE)
            database.kill()
            database.wait()
        name = f"{', '.join(it.name for it in workloads)}, again and again"
        loop = _busy(harness, guest, name, _loop(workloads))
        guest.run("touch /tmp/stop")
        loop.wait(600, check=True)


def report(samples: Samples) -> Iterator[Result]:
    """Reports each share of a core against its target."""
    for name in samples.series:
        shares = samples.columns(name)["share"]
        share = Estimate(statistics.mean(shares), min(shares), max(shares))
        target = _IDLE if name.startswith("idle") else _BUSY
        if name in samples.notes:
            yield Figure(f"{name}, first {_SETTLING} s", f"{samples.note(name):.2%}")
            name += ", after that"
        yield Figure(name, f"{share:.2%}", f"at most {target:.1%}", share.value <= target)
