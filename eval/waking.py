"""How long after a process first changes a file `protect` sees its calls."""

import signal
import time
from collections.abc import Iterator
from pathlib import Path

from underwatch._eval import targets
from underwatch._eval.monitor import monitoring
from underwatch._eval.paired import LEAST_ROUNDS, Estimate
from underwatch._eval.targets import Figure
from underwatch._eval.workloads import guest_with
from underwatch._lab import Guest, Spec, program

_PROCESSES = 12
# Microseconds. Processes are further apart than the poller stays awake after one.
_PACE, _APART, _LONGEST, _TARGET = 10, 70_000, 4000, 1000
_RUN_SECONDS = (_PROCESSES + 5) * _APART / 1e6
_ROUTES = ("write", "mapping")


def _share_missed(guest: Guest, route: str, start: int, end: int) -> float:
    """Of the calls made from `start` to `end` microseconds after each change."""
    job = guest.start(f"waker {route} {_PROCESSES} {start} {end} {_PACE} {_APART}")
    job.expect("ready")
    with monitoring("protect", "--qmp", guest.qmp) as protect:
        job.kill(signal.SIGUSR1)
        time.sleep(_RUN_SECONDS)
    job.kill()
    return float(protect.summary["missed"] / (_PROCESSES * len(range(start, end, _PACE))))


def experiment(seconds: float) -> Iterator[Figure]:
    runs = range(max(LEAST_ROUNDS, int(seconds / 2 / len(_ROUTES) / (_RUN_SECONDS + 0.5))))
    files = {"/usr/local/bin/waker": program(Path(__file__).with_name("waker.c"))}
    with guest_with(spec=Spec(files=files, documents=0)) as guest:
        slept = _share_missed(guest, "nothing", 0, _LONGEST)
        yield Figure("calls slept through if nothing changes", f"{slept:.1%}", "all", slept > 0.9)
        for route in _ROUTES:
            delay = Estimate.of(_LONGEST * _share_missed(guest, route, 0, _LONGEST) for _ in runs)
            name = f"{route}, mean of {len(runs)} times {_PROCESSES} changes"
            yield Figure(name, f"{delay:.0f} µs", f"at most {_TARGET}", delay.value <= _TARGET)
            late = [_share_missed(guest, route, _TARGET, _TARGET + 500) for _ in runs]
            name = f"{route}, calls missed from 1 to 1.5 ms after it"
            yield Figure(name, f"{sum(late) / len(late):.1%}")


if __name__ == "__main__":
    targets.run(experiment, seconds=40)
