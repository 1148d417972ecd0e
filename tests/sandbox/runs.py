"""Running `sandbox` and `report` to their end."""

import gzip
import json
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

HERE = Path(__file__).parent
_GUARD = 'grep -q underwatch.lab=1 /proc/cmdline || { echo "only in a lab guest"; exit 2; }'


@dataclass
class Run:
    status: int
    stdout: str
    stderr: str
    folder: Path

    @cached_property
    def report(self):
        assert (self.folder / "report.json").exists(), self.stderr
        return json.loads((self.folder / "report.json").read_bytes())

    @property
    def outcome(self):
        return self.status, self.report["verdict"]

    @property
    def reasons(self):
        return "\n".join(self.report["reasons"])

    @property
    def files(self):
        return {entry["path"]: entry for entry in self.report["files"]["changes"]}

    @property
    def dropped(self):
        return {path: it for it in self.report["dropped"] for path in it["paths"]}

    @property
    def techniques(self):
        return {it["attack"] for it in self.report["behaviours"]}

    @property
    def findings(self):
        return {
            it["name"]: [sign["text"] for sign in it["evidence"]] for it in self.report["findings"]
        }

    @property
    def indicators(self):
        return {(it["type"], it["value"]) for it in self.report["indicators"]}

    @property
    def output(self):
        return self.report["run"]["output"]

    @property
    def calls(self):
        rows = gzip.decompress((self.folder / "calls.tsv.gz").read_bytes()).decode().splitlines()
        return [row.split("\t")[4] for row in rows]

    def saved(self, artefact):
        return (self.folder / artefact["saved_as"]).read_bytes()


def run(command, folder, *arguments):
    words = [sys.executable, "-m", "underwatch", command, "--report", folder, *arguments]
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=400)
    assert "Traceback" not in done.stderr, done.stderr
    return Run(done.returncode, done.stdout, done.stderr, folder)


def sandbox(scratch, program, *arguments):
    return run("sandbox", scratch / "report", program, *arguments)


def script(scratch, text, name="sample.sh"):
    """A script that refuses to run outside a lab guest."""
    (scratch / name).write_text(f"#!/bin/bash\n{_GUARD}\n{text}\n")
    return scratch / name
