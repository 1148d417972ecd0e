"""The verdicts on harmless stand-ins for harmful behaviour, and on ordinary programs."""

import json
import tempfile
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from underwatch._eval import qemus
from underwatch._eval.command import underwatch
from underwatch._eval.framework import Figure, Harness, Result, Sample, Samples
from underwatch._lab import tools

GROUPS = ("tuning", "held-out")
_FOLDER = Path(__file__).with_name("samples")
_STARTS = {
    "bash": "#!/bin/bash\ngrep -qw underwatch.lab=1 /proc/cmdline || exit 2\n",
    "perl": (
        "#!/usr/bin/perl\n"
        '{ open my $line, "<", "/proc/cmdline" or exit 2; '
        "exit 2 unless <$line> =~ /\\bunderwatch\\.lab=1\\b/ }\n"
    ),
    "python": (
        "#!/usr/bin/python3\nimport os, pathlib\n"
        'if "underwatch.lab=1" not in pathlib.Path("/proc/cmdline").read_text().split():\n'
        "    raise SystemExit(2)\n"
    ),
}


@dataclass(frozen=True)
class LabelledSample:
    """An entry of a file in samples/."""

    name: str
    is_harmful: bool
    entry: dict[str, Any]

    def script(self) -> str | None:
        """Its text, behind the lines that end it anywhere but in a lab guest."""
        texts = (start + self.entry[kind] for kind, start in _STARTS.items() if kind in self.entry)
        return next((f"{it}\n" for it in texts), None)

    def words(self, scratch: Path) -> list[str]:
        """The arguments of `sandbox` that run it."""
        given = [it for it in ("network", "user", "timeout") if it in self.entry]
        options = [f"--{it}={self.entry[it]}" for it in given]
        if script := self.script():
            (scratch / "sample").write_text(script, encoding="utf-8")
            return [*options, str(scratch / "sample")]
        program, *arguments = self.entry["program"]
        return [*options, tools.find(program), "--", *arguments]


def load(group: str) -> list[LabelledSample]:
    """The samples of one group."""
    labels = tomllib.loads((_FOLDER / f"{group}.toml").read_text(encoding="utf-8"))
    return [
        LabelledSample(name, label == "harmful", entry)
        for label, entries in labels.items()
        for name, entry in entries.items()
    ]


def _run(sample: LabelledSample) -> Sample:
    with tempfile.TemporaryDirectory() as scratch:
        line = "sandbox", "--report", Path(scratch, "report"), *sample.words(Path(scratch))
        underwatch(*line, statuses=(0, 1, 4, 5), UNDERWATCH_QEMU=qemus.STOCK)
        found = json.loads(Path(scratch, "report", "report.json").read_bytes())
    return {"clean": found["verdict"] == "clean"}


def measure(harness: Harness) -> None:
    """Runs each sample once. A quick run leaves them out, since each takes a boot."""
    if harness.quick or not qemus.has_stock():
        return
    for group in GROUPS:
        for sample in load(group):
            harness.repeat(f"{group}/{sample.name}", partial(_run, sample), rounds=1)


def report(samples: Samples) -> Iterator[Result]:
    """Reports, for each group and label, how many got the wrong verdict."""
    for group in GROUPS:
        ran = [it for it in load(group) if f"{group}/{it.name}" in samples.series]
        for is_harmful, what, most in (
            (True, "stand-ins called clean", 0),
            (False, "ordinary programs flagged", 1),
        ):
            clean = [
                samples.columns(f"{group}/{it.name}")["clean"][0]
                for it in ran
                if it.is_harmful == is_harmful
            ]
            if clean:
                wrong = sum(bool(it) == is_harmful for it in clean)
                text, target = f"{wrong} of {len(clean)}", f"at most {most}"
                yield Figure(f"{group}, {what}", text, target, wrong <= most, is_exact=True)
