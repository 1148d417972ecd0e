"""From `underwatch sandbox` to its report."""

import json
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from underwatch._classifier.corpus.guests import scrambler
from underwatch._eval import qemus
from underwatch._eval.command import underwatch
from underwatch._eval.framework import Figure, Harness, Result, Sample, Samples
from underwatch._eval.paired import LEAST_ROUNDS, Estimate, timed
from underwatch._lab import apt, recipe, tools

DROPPER = Path(__file__).with_name("dropper.c")
_EXPECTED = {
    "true": ("clean", 7),
    "dropper": ("suspicious", 7),
    "scrambler": ("ransomware", 7),
    "tar": ("clean", 7),
    "ARM": ("clean", 10),
    "MIPS": ("clean", 10),
    "loop": ("clean", 60),
}
"""Each sample's verdict, and the most seconds that it may take."""
_LOOP = """#!/bin/bash
grep -qw underwatch.lab=1 /proc/cmdline || exit 2
find documents -type f > /tmp/names
while read -r name; do gzip -1c "$name" > "$name.gz"; rm "$name"; done < /tmp/names
"""


def dynamic(into: Path, source: Path, *flags: str) -> Path:
    """Compiles a program with the host's libraries, as most samples are."""
    tools.run("gcc", "-O2", "-o", into / source.stem, source, *flags)
    return into / source.stem


def _c_library(port: str) -> Path:
    """Debian's C library for another processor, which is also a program that prints its version."""
    archive = apt.Archive(recipe.ROOT["suite"])
    (package,) = archive.unpack([f"libc6-{port}-cross"], dependencies=False)
    return next(package.rglob("libc.so.6"))


def _run(folder: Path, verdict: str, *words: object) -> Sample:
    line = ("sandbox", "--report", folder, *words)
    # The status is 1 for ransomware, and 5 for a suspicious sample.
    seconds = timed(lambda: underwatch(*line, statuses=(0, 1, 5), UNDERWATCH_QEMU=qemus.STOCK))
    found = json.loads((folder / "report.json").read_bytes())
    is_right = found["verdict"] == verdict
    return {"seconds": seconds, "calls": found["calls"]["count"], "right verdict": is_right}


def measure(harness: Harness) -> None:
    """Times `sandbox` on each sample."""
    if not qemus.has_stock():
        harness.omit("the samples", qemus.NO_STOCK)
        return
    with tempfile.TemporaryDirectory() as scratch:
        run = partial(_run, Path(scratch, "report"))
        lines: dict[str, tuple[object, ...]] = {
            "true": ("/bin/true",),
            "dropper": (dynamic(Path(scratch), DROPPER), "--network", "fake"),
            "scrambler": (scrambler(), "--", "documents"),
            "tar": (tools.find("tar"), "--", "cf", "/tmp/backup.tar", "documents"),
        }
        if not harness.quick:
            Path(scratch, "loop").write_text(_LOOP, encoding="utf-8")
            lines |= {"ARM": (_c_library("armhf"),), "MIPS": (_c_library("mips"),)}
            lines["loop"] = (Path(scratch, "loop"),)
            run("clean", "/bin/true", "--network", "fake")
        for name in harness.pick(list(lines), ["dropper"]):
            work = partial(run, _EXPECTED[name][0], *lines[name])
            harness.repeat(name, work, rounds=LEAST_ROUNDS, share=0.2)


def report(samples: Samples) -> Iterator[Result]:
    """Reports each sample's typical and worst time."""
    series = {name: samples.columns(name) for name in _EXPECTED if name in samples.series}
    for name, runs in series.items():
        times, most = runs["seconds"], _EXPECTED[name][1]
        yield Figure(
            f"{name}, with {runs['calls'][-1]:,.0f} calls",
            f"{Estimate.of(times):.1f} s, at worst {max(times):.1f}",
            f"at most {most}",
            max(times) <= most,
        )
    if right := [it for runs in series.values() for it in runs["right verdict"]]:
        text = f"{sum(right):.0f} of {len(right)}"
        yield Figure("runs with the right verdict", text, "all", all(right), is_exact=True)
