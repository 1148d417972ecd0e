"""Runs every experiment in turn, and exits 1 if any of them missed a target."""

import subprocess
import sys

_EXPERIMENTS = (
    "tracing",
    "channel",
    "slowdown",
    "cpu",
    "waking",
    "memory",
    "replay",
    "recovery",
    "points",
    "stopping",
    "origin",
)


def _passes(name: str) -> bool:
    print(f"== {name}", flush=True)
    return subprocess.run([sys.executable, "-m", f"{__package__}.{name}"]).returncode == 0


if __name__ == "__main__":
    missed = [name for name in _EXPERIMENTS if not _passes(name)]
    sys.exit(f"failed, or missed a target: {', '.join(missed)}" if missed else 0)
