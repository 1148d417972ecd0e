"""Each listing of `ps` on a guest with 1,000 processes, against Volatility 3 on a dump of it.

Each process is a Perl interpreter with a file and a listening socket. The guest's RAM is private,
which is the slower way to read it. Each time is that of a whole command that prints JSON, with the
search for the kernel. Volatility has our profile, and has run once before to fill its cache. For
`--hidden` it runs only its check of the table of calls, which is a part of what we check. It
is stopped after 15 s, so a ratio with that time is a lower bound.
"""

import importlib.util
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from underwatch._api.guest import attach
from underwatch._eval.framework import Figure, Harness, NotRun, Result, Sample, Samples
from underwatch._eval.volatility import Volatility
from underwatch._lab import Spec, boot

_SECONDS, _TIMES_FASTER, _PATIENCE = 1, 10, 15
_LIVE, _DUMP, _VOLATILITY = "ps on the guest", "ps on the dump", "Volatility on the dump"
_PLUGINS = {
    "tree": "linux.pstree",
    "env": "linux.envars",
    "files": "linux.lsof",
    "sockets": "linux.sockstat",
    "maps": "linux.proc.Maps",
    "modules": "linux.lsmod",
    "hidden": "linux.malware.check_syscall",
}
_CROWD = """exec perl -MSocket -e '
for (1 .. %d) {
    open my $file, "<", "/etc/passwd" or die;
    socket(my $socket, PF_INET, SOCK_STREAM, 0) or die;
    listen($socket, 1) or die;
    (fork // die) or sleep;
}
$| = 1; print "ready"; sleep'"""


def _ps(*arguments: str | Path) -> None:
    command = [sys.executable, "-m", "underwatch", "ps", "--json", *arguments]
    subprocess.run(command, stdout=subprocess.PIPE, check=True)


def _timed(work: Callable[..., object], *arguments: object) -> Sample:
    began = time.perf_counter()
    with suppress(subprocess.TimeoutExpired):
        work(*arguments)
    return {"seconds": time.perf_counter() - began}


def measure(harness: Harness) -> None:
    """Times each listing in each way."""
    if not importlib.util.find_spec("volatility3"):
        raise NotRun("Volatility is not installed: run `pip install volatility3`")
    spec = Spec(documents=0, memory_mib=harness.pick(1024, 256), shared_ram=False)
    with boot(spec) as guest, tempfile.TemporaryDirectory() as scratch:
        guest.start(_CROWD % harness.pick(1000, 10)).expect("ready", 600)
        guest.operator("stop")
        attach(qmp=guest.qmp).save_ram(dump := Path(scratch, "ram"))
        guest.operator("cont")
        volatility = Volatility(dump, Path(scratch))
        volatility.rows("linux.lsmod")
        for listing in harness.once("listings", lambda: harness.pick(list(_PLUGINS), ["sockets"])):
            ways = {
                _LIVE: partial(_timed, _ps, f"--{listing}", "--qmp", guest.qmp),
                _DUMP: partial(_timed, _ps, f"--{listing}", "--dump", dump),
                _VOLATILITY: partial(_timed, volatility.rows, _PLUGINS[listing], _PATIENCE),
            }
            harness.interleave(listing, ways)


def report(samples: Samples) -> Iterator[Result]:
    """Reports each listing's time on the live guest, and how much slower Volatility is."""
    for listing in samples.note("listings"):
        times = samples.rounds(listing).of("seconds")
        live, ratio = times.typical(_LIVE), times.ratio(_VOLATILITY, _LIVE)
        text = f"{live:.2f} s, and {times.typical(_DUMP):.2f} s on the dump"
        yield Figure(f"ps --{listing}", text, f"under {_SECONDS} s", live.at_most(_SECONDS))
        theirs = times.typical(_VOLATILITY)
        text = "over " * (theirs.value >= _PATIENCE) + f"{theirs:.1f} s, {ratio:.0f} times as long"
        target = f"at least {_TIMES_FASTER} times"
        yield Figure(_PLUGINS[listing], text, target, ratio.at_least(_TIMES_FASTER))
