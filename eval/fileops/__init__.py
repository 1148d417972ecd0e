"""Open, read, write and close during a tree copy: unprotected, under `protect`, and under ClamAV.

The tree has 20 generated files each of shared libraries, programs, Word documents and PDF, from
1 KB to 10 MB. It is copied 4 MiB at a time, from an empty page cache. The copy is timed on the
host's clock. Each call is timed from just before its entry to just after its exit, which only the
guest can do. Its clock runs with the host's, since `protect` is allowed no trap that would stop it.
Each `protect` is new, with all its allowances for polling at hand, so it takes a whole core.

ClamAV is Debian's, with `clamonacc` preventing access until `clamd` has answered. It has three
signatures of our own, where a real database has millions, so its figures are a lower bound. They
match only a harmless marker file. That is refused before and after each of ClamAV's runs, and is
read in each of the others. `clamd` remembers the hash of a clean file, so the rounds follow one
first copy, which is reported by itself.

The paper times five commercial scanners from a filter in Windows 7, on a hard disk. Here the disk
is the host's page cache, and under emulation a scanner in the guest is slowed with it, while
underwatch is not. The two also do different jobs: one looks for known content, and the other for
what a process does.
"""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path, PurePosixPath

from underwatch._errors import GuestError
from underwatch._eval import papers, qemus
from underwatch._eval.fileops import clamav, file_tree
from underwatch._eval.framework import Chart, Figure, Harness, Result, Sample, Samples
from underwatch._eval.framework.charts import SERIES, Canvas, error_bars, panels
from underwatch._eval.framework.effects import effects
from underwatch._eval.paired import Rounds
from underwatch._eval.runner import serving
from underwatch._lab import LabGuest, Spec
from underwatch._lab.monitor import monitoring

AFTER = papers.ANTIVIRUS

_FOLDER = "/home/user/tree"
_AS_USER = "setpriv --reuid user --regid user --clear-groups"
_CALLS = ("open", "read", "write", "close")
_COUNTS = {1_000: 6, 10_000: 6, 100_000: 5, 1_000_000: 2, 10_000_000: 1}
_QUICK_COUNTS = {1_000: 1, 100_000: 1}
_COPY, _ALL, _FIRST = "seconds", "all files", "ClamAV's first copy"
_PAPERS = {
    "open": "most of the cost: 0.25 ms became 94 ms (AVG, DLL)",
    "read": "faster after the scan: 33.9 ms became 2.9 ms (AVG, DLL)",
    "write": "almost no difference",
    "close": "almost no difference",
}


def _size_name(size: int) -> str:
    return f"{size // 10**6} MB" if size >= 10**6 else f"{size // 1000} KB"


def _means(times: str) -> dict[str, float]:
    """Microseconds a call, over all files, each type and each size. A line is one file's."""
    nanoseconds: dict[str, int] = defaultdict(int)
    calls: dict[str, int] = defaultdict(int)
    for name, *numbers in map(str.split, times.splitlines()):
        path = PurePosixPath(name)
        for files in (_ALL, path.parent.name, _size_name(int(path.name.split("-")[0]))):
            for call, spent, count in zip(_CALLS, numbers[::2], numbers[1::2], strict=True):
                nanoseconds[f"{call}, {files}"] += int(spent)
                calls[f"{call}, {files}"] += int(count)
    return {name: nanoseconds[name] / calls[name] / 1000 for name in calls}


def _copy(guest: LabGuest) -> Sample:
    guest.run("sync; echo 1 > /proc/sys/vm/drop_caches", 600)
    with serving(guest, _AS_USER, _FOLDER) as runner:
        seconds = runner.order("copy 1").seconds
        runner.order("times 1")
    guest.run(f"rm {_FOLDER}/to/*/*", 600)
    return {_COPY: seconds} | _means(guest.get("/dev/shm/times").decode())


def _unscanned(guest: LabGuest, scanner: clamav.Scanner) -> Sample:
    if scanner.blocks_marker():
        raise GuestError("ClamAV is scanning when it should not be: measure again")
    return _copy(guest)


def _protected(guest: LabGuest, scanner: clamav.Scanner) -> Sample:
    escalation = "auto" if qemus.has_channel() else "poll"
    with monitoring("protect", "--qmp", guest.qmp, "--escalate", escalation) as protect:
        sample = _unscanned(guest, scanner)
    if protect.events("coverage"):
        raise GuestError("`protect` lost the guest, so its time means nothing: measure again")
    return sample


def _scanned(guest: LabGuest, scanner: clamav.Scanner) -> Sample:
    with scanner.on_access():
        return _copy(guest)


def _sizes(tree: Path, counts: Mapping[int, int]) -> dict[str, float]:
    return {
        _size_name(size): statistics.fmean(it.stat().st_size for it in tree.glob(f"*/{size}-*"))
        for size in counts
    }


def measure(harness: Harness) -> None:
    """Times the tree copy in each way."""
    counts = harness.pick(_COUNTS, _QUICK_COUNTS)
    tree = file_tree.tree(counts)
    harness.once("mean bytes", partial(_sizes, tree, counts))
    spec = Spec(packages=clamav.PACKAGES, documents=0, files={f"{_FOLDER}/from": tree})
    with harness.guest(spec=spec) as guest:
        folders = " ".join(f"to/{kind}" for kind in file_tree.TYPES)
        guest.run(f"cd {_FOLDER}; mkdir -p {folders}; chown -R user .")
        scanner = clamav.Scanner(guest, _FOLDER)
        harness.once("ClamAV", lambda: scanner.version)
        if not harness.quick:
            _copy(guest)
            harness.say(_FIRST)
            # Also when resuming, since this daemon has seen nothing yet.
            first = _scanned(guest, scanner)
            harness.once(_FIRST, lambda: first)
        runs = {"unprotected": _unscanned, "underwatch": _protected, "ClamAV": _scanned}
        ways = {way: partial(run, guest, scanner) for way, run in runs.items()}
        harness.interleave("copy", ways, seconds=120)


def _draw(rounds: Rounds[Sample], groups: Sequence[str], lines: str, canvas: Canvas) -> None:
    for axes, call in panels(canvas, _CALLS, len(_CALLS)):
        for at, way in enumerate(rounds.samples):
            times = [rounds.of(f"{call}, {files}").typical(way) for files in groups]
            axes.errorbar(
                [column + (at - 1) * 0.12 for column in range(len(groups))],
                [it.value for it in times],
                error_bars(times),
                fmt=f"{'os^'[at]}{lines}",
                color=SERIES[at],
                markersize=4,
                linewidth=1,
                label=way if call == _CALLS[0] else None,
            )
        axes.set(title=call, yscale="log")
        axes.set_xticks(range(len(groups)), [it.replace(" ", "\n") for it in groups])
        axes.yaxis.set_major_formatter("{x:,.0f}")
    canvas.axes[0].set_ylabel("µs a call")
    canvas.legend(loc="outside upper center", ncols=len(rounds.samples))


def _figures(name: str, rounds: Rounds[float], paper: str = "") -> Iterator[Figure]:
    yield Figure(f"{name} unprotected", f"{rounds.typical(rounds.baseline):,.0f}")
    yield Figure(f"{name} added by underwatch", f"{rounds.added('underwatch'):+,.0f}")
    yield Figure(f"{name} added by ClamAV", f"{rounds.added('ClamAV'):+,.0f}", paper=paper)


def report(samples: Samples) -> Iterator[Result]:
    """Reports what each way adds to the copy."""
    rounds, sizes = samples.rounds("copy"), samples.note("mean bytes")
    proof = "before and after each of its runs, and in none of the others"
    yield Figure(f"ClamAV {samples.note('ClamAV')} blocked the marker file", proof)
    yield Figure("rounds", str(len(rounds)), paper="10")
    yield from _figures("the tree copy, ms", rounds.map(lambda it: 1000 * it[_COPY]))
    if _FIRST in samples.notes:
        yield Figure(f"{_FIRST}, ms", f"{1000 * samples.note(_FIRST)[_COPY]:,.0f}, in one run")
    for call in _CALLS:
        yield from _figures(f"{call}, µs", rounds.of(f"{call}, {_ALL}"), _PAPERS[call])
    real = "; ".join(f"{size:,.0f}" for size in sizes.values())
    for file, caption, groups, lines in (
        ("by-type", "by file type", list(file_tree.TYPES), ""),
        ("by-size", f"by file size (on average {real} bytes)", list(sizes), "-"),
    ):
        draw = partial(_draw, rounds, groups, lines)
        yield Chart(file, f"The mean time of a call, {caption}", draw)
        names = [f"{call}, {files}" for call in _CALLS for files in groups]
        yield effects(file, f"Mean µs a call, {caption}", "call", rounds, names)
