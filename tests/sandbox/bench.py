"""From command to report on stock QEMU, and the page at a million calls. `make bench` runs it."""

import os
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from underwatch._classifier.corpus.guests import scrambler

from .runs import HERE, chromium, dynamic, million_calls, run, sandbox

_RUNS = 3
_TARGET = 15


def _timed(action, *arguments):
    began = time.perf_counter()
    return action(*arguments), time.perf_counter() - began


def _samples(scratch):
    """The longest that any of them took."""
    cases = {
        "true": ("clean", "/bin/true"),
        "dropper": ("suspicious", dynamic(scratch, HERE / "dropper.c"), "--network", "fake"),
        "scrambler": ("ransomware", scrambler(), "--", "documents"),
        "tar": ("clean", shutil.which("tar"), "--", "cf", "/tmp/backup.tar", "documents"),
    }
    sandbox(scratch, "/bin/true", "--network", "fake")
    longest = 0
    for name, (verdict, *words) in cases.items():
        runs, times = zip(*(_timed(sandbox, scratch, *words) for _ in range(_RUNS)), strict=True)
        report, longest = runs[-1].report, max(longest, *times)
        assert report["verdict"] == verdict
        spread = f"{statistics.median(times):.1f} s ({min(times):.1f} to {max(times):.1f})"
        print(f"{name}: {spread}, {report['calls']['count']:,} calls", flush=True)
    return longest


def _page(scratch):
    done, writing = _timed(run, "report", scratch / "million", million_calls(scratch))
    path = done.folder / "report.html"
    print(f"a million calls: written in {writing:.1f} s, {path.stat().st_size / 1e6:.0f} MB")
    with sync_playwright() as playwright:
        page = chromium(playwright).new_page(offline=True)

        def until(status, action, *arguments):
            action(*arguments)
            while not page.text_content("#status").startswith(status):
                time.sleep(0.002)

        for name, *step in (
            ("opening", "1,000,000 calls", page.goto, path.as_uri()),
            ("first search", "1 of", page.fill, "#search", "file-987654.txt"),
            ("later search", "111 of", page.fill, "#search", "file-9876"),
        ):
            print(f"{name}: {_timed(until, *step)[1]:.2f} s")


if __name__ == "__main__":
    os.environ.pop("UNDERWATCH_QEMU", None)
    os.environ["UNDERWATCH_ACCEL"] = "tcg"
    with tempfile.TemporaryDirectory() as folder:
        slowest = _samples(Path(folder))
        _page(Path(folder))
    sys.exit(f"a sample took over {_TARGET} s" if slowest > _TARGET else 0)
