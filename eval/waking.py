"""How long after a process damages a file `protect` sees its calls, and what a scan costs.

A process in a busy guest puts random bytes in a file, by a write call or through a mapping, and
then reads every 10 µs. The guest counts those reads, so the ones that are missed tell when the
poller woke. The scan is of the lab's documents, just after they have been copied.
"""

import signal
import statistics
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from underwatch._eval.framework import Figure, Harness, Result, Sample, Samples
from underwatch._eval.paired import Estimate
from underwatch._hypervisor.machine import open_guest
from underwatch._hypervisor.target import Target
from underwatch._lab import LabGuest, program
from underwatch._lab.monitor import monitoring

_PROCESSES = 2
# Microseconds. Processes are further apart than the poller stays awake after one.
_PACE, _APART, _LONGEST, _TARGET = 10, 70_000, 4000, 1000
_SCAN_TARGET = 5
_RUN_SECONDS = (_PROCESSES + 5) * _APART / 1e6
_ROUTES = ("write", "mapping")


def _share_missed(guest: LabGuest, route: str, start: int, end: int) -> float:
    """Of the calls made from `start` to `end` microseconds after each change."""
    job = guest.start(f"waker {route} {_PROCESSES} {start} {end} {_PACE} {_APART}")
    job.expect("ready")
    with monitoring("protect", "--qmp", guest.qmp) as protect:
        job.kill(signal.SIGUSR1)
        time.sleep(_RUN_SECONDS)
    job.kill()
    job.wait()
    return float(protect.summary["missed"] / (_PROCESSES * len(range(start, end, _PACE))))


def _round(guest: LabGuest, route: str) -> Sample:
    return {
        "delay": _LONGEST * _share_missed(guest, route, 0, _LONGEST),
        "late": _share_missed(guest, route, _TARGET, _TARGET + 500),
    }


def _scan(guest: LabGuest) -> Sample:
    memory = open_guest(Target(qmp=guest.qmp))
    guest.run("rm -rf copied; sync; cp -r /home/user/documents copied")
    sample = {}
    for name in ("first", "again"):
        began = time.perf_counter()
        count = len(memory.scan_dirty_files())
        sample[name] = (time.perf_counter() - began) * 1e6 / count
    guest.run("rm -r copied; sync")
    return sample


def measure(harness: Harness) -> None:
    """Measures the delay for each way of changing a file."""
    with harness.guest() as guest:
        guest.put("/usr/local/bin/waker", program(Path(__file__).with_name("waker.c")))
        harness.once("no change", partial(_share_missed, guest, "nothing", 0, _LONGEST))
        for route in harness.pick(_ROUTES, _ROUTES[:1]):
            harness.repeat(route, partial(_round, guest, route), seconds=20, share=2 / 5)
        harness.repeat("scan", partial(_scan, guest), seconds=5, share=1 / 5)


def report(samples: Samples) -> Iterator[Result]:
    """Reports each delay, and the calls slept through."""
    slept = samples.note("no change")
    yield Figure("calls slept through if nothing changes", f"{slept:.1%}", "all", slept > 0.9)
    for name, words in ("first", "for the first time"), ("again", "again"):
        cost = Estimate.of(run[name] for run in samples.repeated("scan"))
        target = f"at most {_SCAN_TARGET}", cost.value <= _SCAN_TARGET
        yield Figure(f"one dirty file, scanned {words}", f"{cost:.1f} µs", *target)
    for route in (it for it in samples.series if it in _ROUTES):
        runs = samples.repeated(route)
        delay = Estimate.of(run["delay"] for run in runs)
        name = f"{route}, mean of {len(runs)} times {_PROCESSES} changes"
        yield Figure(name, f"{delay:.0f} µs", f"at most {_TARGET}", delay.value <= _TARGET)
        late = statistics.mean(run["late"] for run in runs)
        yield Figure(f"{route}, calls missed from 1 to 1.5 ms after it", f"{late:.1%}")
