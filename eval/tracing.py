"""Measures on lab guests what polling sees, what a trap costs, and how long attaching takes.

Run it on an otherwise idle host. It exits 1 if a target is missed.
"""

import json
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import click

import underwatch
from underwatch._lab import Guest, Spec, boot, program

_CALLS = Path(__file__).parents[1] / "tests" / "programs" / "calls.c"
_POLLED = 100_000
_TRAPPED = 5_000


@dataclass(frozen=True)
class Run:
    seconds: float
    seen: float
    """The share of the calls made that was seen with the right arguments."""
    twice: float


def _timed(guest: Guest, line: str) -> float:
    start = time.perf_counter()
    guest.run(line, 600)
    return time.perf_counter() - start


def _traced(guest: Guest, mode: str, call: str, count: int) -> Run:
    """The program numbers its calls: in pwrite's offset, and in getppid's first register."""
    arguments = ["trace", "--qmp", str(guest.qmp), "--comm", "calls", "--mode", mode, "--json"]
    with (
        tempfile.TemporaryFile() as output,
        subprocess.Popen([sys.executable, "-m", "underwatch", *arguments], stdout=output) as trace,
    ):
        while not output.tell() and trace.poll() is None:
            time.sleep(0.05)
        seconds = _timed(guest, f"calls {call} {count}")
        trace.send_signal(signal.SIGINT)
        trace.wait()
        output.seek(0)
        made = [it["args"] for it in map(json.loads, output) if it.get("name", "").startswith(call)]
    numbers = (
        [args[3] for args in made if args[2] == 8] if call == "pwrite" else [a[0] for a in made]
    )
    distinct = len(set(numbers) & set(range(count)))
    return Run(seconds, distinct / count, (len(made) - distinct) / count)


def _spread(values: list[float], scale: float, unit: str) -> str:
    low, middle, high = (scale * pick(values) for pick in (min, statistics.median, max))
    return f"{middle:.2f}{unit} ({low:.2f} to {high:.2f})"


def _attaching(guest: Guest) -> float:
    start = time.perf_counter()
    underwatch.attach(qmp=guest.qmp).close()
    return time.perf_counter() - start


def _measure(guest: Guest, runs: int) -> bool:
    attach = [_attaching(guest) for _ in range(runs)]
    click.echo(f"  attaching: {_spread(attach, 1000, ' ms')}")
    met = statistics.median(attach) < 2
    for mode, call, count in (
        ("poll", "pwrite", _POLLED),
        ("poll", "getppid", 5 * _POLLED),
        ("trap", "pwrite", _TRAPPED),
    ):
        pairs = [
            (_timed(guest, f"calls {call} {count}"), _traced(guest, mode, call, count))
            for _ in range(runs)
        ]
        seen, twice = [run.seen for _, run in pairs], [run.twice for _, run in pairs]
        added = [(run.seconds - plain) / count for plain, run in pairs]
        click.echo(
            f"  {mode}, {count} {call}: seen {_spread(seen, 100, '%')}, "
            f"twice {_spread(twice, 100, '%')}, "
            f"a call takes {_spread([plain / count for plain, _ in pairs], 1e6, ' µs')} "
            f"and tracing adds {_spread(added, 1e6, ' µs')}"
        )
        if mode == "trap":
            met &= min(seen) == 1 and max(twice) == 0
        elif call == "pwrite" and guest.spec.shared_ram:
            met &= statistics.median(seen) >= 0.99 and statistics.median(twice) <= 0.001
    return met


@click.command(help=__doc__)
@click.option("--runs", default=5, show_default=True)
@click.option("--only", default="", help="Only the guests whose heading holds this.")
def main(runs: int, only: str) -> None:
    files = {"/usr/local/bin/calls": program(_CALLS)}
    met = True
    for kernel, shared in (("6.1", True), ("6.12", True), ("6.1", False)):
        heading = f"Linux {kernel}, 1 GiB of {'shared' if shared else 'private'} RAM"
        if only in heading:
            click.echo(f"{heading}; median (range) of {runs} runs")
            spec = Spec(kernel=kernel, memory_mib=1024, shared_ram=shared, files=files, documents=1)
            with boot(spec) as guest:
                met &= _measure(guest, runs)
    sys.exit(0 if met else "a target was missed")


if __name__ == "__main__":
    main()
