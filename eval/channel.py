"""Measures a trapped call through the channel, against stock QEMU and against strace in the guest.

Run it on an otherwise idle host. It exits 1 if a target is missed.
"""

import json
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import click

from underwatch._lab import Guest, Spec, boot, program

_CALLS = Path(__file__).parents[1] / "tests" / "programs" / "calls.c"


def _timed(guest: Guest, line: str, count: int) -> float:
    """Microseconds a call, on the host's clock, less what starting the program takes."""

    def seconds(calls: int) -> float:
        start = time.perf_counter()
        guest.run(f"{line} {calls}", 600)
        return time.perf_counter() - start

    starting = min(seconds(0), seconds(0))
    return (seconds(count) - starting) / count * 1e6


@contextmanager
def _trapping(guest: Guest, count: int) -> Iterator[None]:
    """As strace is here, it decodes every call and writes it to a file."""
    arguments = ["trace", "--qmp", str(guest.qmp), "--comm", "calls", "--mode", "trap", "--json"]
    with (
        tempfile.TemporaryFile() as output,
        subprocess.Popen([sys.executable, "-m", "underwatch", *arguments], stdout=output) as trace,
    ):
        try:
            while not output.tell() and trace.poll() is None:
                time.sleep(0.05)
            yield
        finally:
            trace.send_signal(signal.SIGINT)
        trace.wait()
        output.seek(0)
        summary = json.loads(output.read().splitlines()[-1])
    if summary["trapped"] < count or summary["dropped"]:
        sys.exit(f"calls were lost, so the time means nothing: {summary}")


def _trapped(guest: Guest, line: str, count: int) -> float:
    with _trapping(guest, count):
        return _timed(guest, line, count)


def _measure(stock: Guest, patched: Guest, call: str, runs: int) -> bool:
    line = f"calls {call}"
    ways: dict[str, Callable[[], float]] = {
        "untraced": partial(_timed, patched, line, 50_000),
        "untraced again": partial(_timed, patched, line, 50_000),
        "untraced, stock QEMU": partial(_timed, stock, line, 50_000),
        "channel": partial(_trapped, patched, line, 50_000),
        "GDB stub": partial(_trapped, stock, line, 2_000),
        "strace": partial(_timed, patched, f"strace -o /tmp/log {line}", 1_000),
    }
    rounds = [{name: way() for name, way in ways.items()} for _ in range(runs)]

    def report(name: str, values: list[float]) -> float:
        middle = statistics.median(values)
        click.echo(f"  {name:<34}{middle:8.2f} ({min(values):.2f} to {max(values):.2f})")
        return middle

    click.echo(f"{call}: µs a call; median (range) of {runs} interleaved runs")
    for name in ways:
        report(name, [it[name] for it in rounds])
    report(
        "added by one hit of the channel", [(it["channel"] - it["untraced"]) / 2 for it in rounds]
    )
    stub = report("GDB stub / channel", [it["GDB stub"] / it["channel"] for it in rounds])
    strace = report("strace / channel", [it["strace"] / it["channel"] for it in rounds])
    return stub >= 10 and strace > 1


@click.command(help=__doc__)
@click.option("--qemu", default="build/qemu/qemu-system-x86_64", help="The one with the channel.")
@click.option("--runs", default=5, show_default=True)
def main(qemu: str, runs: int) -> None:
    files = {"/usr/local/bin/calls": program(_CALLS)}
    with ExitStack() as cleanup:
        stock, patched = (
            cleanup.enter_context(
                boot(Spec(qemu=it, files=files, packages=["strace"], documents=0))
            )
            for it in ("qemu-system-x86_64", qemu)
        )
        met = [_measure(stock, patched, call, runs) for call in ("getppid", "pwrite")]
    sys.exit(0 if all(met) else "a target was missed")


if __name__ == "__main__":
    main()
