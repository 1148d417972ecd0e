"""Reading a live `pt_regs` through our mapping, against LibVMI's file driver on the same RAM.

It needs libvmi.so, whose folder LD_LIBRARY_PATH may name.
"""

import time
from collections.abc import Iterator
from functools import partial

from underwatch import _core
from underwatch._eval import targets
from underwatch._eval.paired import interleave
from underwatch._eval.targets import Figure
from underwatch._eval.workloads import guest_with

_TIMES_FASTER = 10
_MAPPING, _LIBVMI = "our mapping", "LibVMI's file driver"
# Each run takes long enough for the search for the thread not to count.
_READS = {_MAPPING: 4_000_000, _LIBVMI: 100_000}


def _read(guest: _core.Guest, tid: int, reads: int) -> tuple[float, int]:
    """Nanoseconds a read, and how often the registers were seen to change."""
    began = time.perf_counter()
    changes = guest.reread_registers(tid, reads)
    return (time.perf_counter() - began) / reads * 1e9, changes


def experiment(seconds: float) -> Iterator[Figure]:
    with guest_with() as guest:
        load = guest.start(f"echo running; exec load getppid {10**12}")
        load.expect("running")
        readers = {
            _MAPPING: _core.Target(qmp=guest.qmp).open(),
            _LIBVMI: _core.Target(libvmi=str(guest.ram)).open(),
        }
        ways = {way: partial(_read, readers[way], load.pid, _READS[way]) for way in readers}
        rounds = interleave(ways, seconds)
    times = rounds.map(lambda run: run[0])
    for way in ways:
        # The first read always counts as a change, and a stale copy would show no other.
        live = sum(changes > 1 for _, changes in rounds.samples[way])
        text = f"{times.typical(way):.0f} ns a read; live in {live} of {len(rounds)} rounds"
        yield Figure(way, text, "live in most", live > len(rounds) / 2)
    ratio = times.ratio(_LIBVMI, _MAPPING)
    is_met = ratio.low >= _TIMES_FASTER
    yield Figure("the mapping is faster", f"{ratio:.0f} times", f"at least {_TIMES_FASTER}", is_met)


if __name__ == "__main__":
    targets.run(experiment, seconds=10)
