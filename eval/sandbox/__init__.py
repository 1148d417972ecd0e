"""How long `sandbox` takes from the command to its report, and the page at a million calls.

Short harmless samples and one long shell loop run on stock QEMU, after one run that fills the
cache. A time is the whole command's, with the guest's boot. `--pin` gives that guest underwatch's
cores. Each stand-in and each ordinary program of samples/ then runs once, for its verdict.

`report` then reads a generated strace log of short calls, and headless Chromium opens its page and
searches it twice. Real calls are longer and pack less well.
"""

from collections.abc import Iterator

from underwatch._eval.framework import Harness, Result, Samples
from underwatch._eval.sandbox import page, turnaround, verdicts

_PARTS = (turnaround, verdicts, page)


def measure(harness: Harness) -> None:
    """Measures each part in turn."""
    for part in _PARTS:
        part.measure(harness)


def report(samples: Samples) -> Iterator[Result]:
    """Reports each part in turn."""
    for part in _PARTS:
        yield from part.report(samples)
