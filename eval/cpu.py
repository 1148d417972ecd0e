"""The share of a host core that `protect` takes for an idle guest, and for steadily busy ones."""

import time
from collections.abc import Iterator

from underwatch._errors import GuestError
from underwatch._eval import targets
from underwatch._eval.monitor import Monitor, monitoring
from underwatch._eval.paired import LEAST_ROUNDS, Estimate
from underwatch._eval.targets import Figure
from underwatch._eval.workloads import WORKLOADS, guest_with
from underwatch._lab import Guest

_IDLE, _BUSY = 0.02, 0.15
# Longer than the poller's allowances for new processes last.
_SETTLING = 25
_LOADS = {
    "one database that keeps committing": "yes 'insert into t values (hex(randomblob(200)));'"
    " | sqlite3 -cmd 'create table t (note)' busy.db",
    "the five workloads, again and again": "while :; do "
    + "".join(f"{it.line(f'{it.run}; {it.tidy}')}; " for it in WORKLOADS)
    + "done > /dev/null",
}


def _share(protect: Monitor, seconds: float) -> float:
    used, began = protect.cpu_seconds(), time.monotonic()
    time.sleep(seconds)
    return (protect.cpu_seconds() - used) / (time.monotonic() - began)


def _steady(name: str, protect: Monitor, seconds: float, target: float) -> Figure:
    shares = [_share(protect, seconds / LEAST_ROUNDS) for _ in range(LEAST_ROUNDS)]
    # The mean, since the cost comes in bursts.
    share = Estimate(sum(shares) / len(shares), min(shares), max(shares))
    return Figure(name, f"{share:.2%}", f"at most {target:.0%}", share.value <= target)


def _busy(guest: Guest, name: str, seconds: float) -> Iterator[Figure]:
    with monitoring("protect", "--qmp", guest.qmp) as protect:
        job = guest.start(_LOADS[name])
        yield Figure(f"{name}, first {_SETTLING} s", f"{_share(protect, _SETTLING):.2%}")
        steady = _steady(f"{name}, after that", protect, seconds, _BUSY)
        if job.poll() is not None:
            raise GuestError(f"the load ended early: {job.wait().errors}")
        job.kill()
    yield steady


def experiment(seconds: float) -> Iterator[Figure]:
    with guest_with(WORKLOADS) as guest:
        with monitoring("protect", "--qmp", guest.qmp) as protect:
            yield _steady("idle", protect, seconds / 5, _IDLE)
        for name in _LOADS:
            yield from _busy(guest, name, seconds * 2 / 5)


if __name__ == "__main__":
    targets.run(experiment, seconds=40)
