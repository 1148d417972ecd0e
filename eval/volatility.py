"""Volatility 3 on a dump, with the profile that we export of it."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from underwatch._errors import Error
from underwatch._hypervisor.machine import open_guest
from underwatch._hypervisor.target import Target

# If it finds jsonschema, Volatility first spends minutes validating the profile.
_PROGRAM = """import sys
sys.modules["jsonschema"], sys.argv[0] = None, "vol"
from volatility3.cli import main
main()"""


class Volatility:
    """Runs plugins on one dump. The profile and the cache go into `folder`."""

    def __init__(self, dump: Path, folder: Path) -> None:
        (folder / "symbols").mkdir()
        (folder / "symbols/guest.json").write_bytes(open_guest(Target(dump=dump)).profile("isf"))
        self._command: list[str | Path] = [sys.executable, "-c", _PROGRAM, "--offline", "-q"]
        self._command += [
            "-r",
            "json",
            "-f",
            dump,
            "--cache-path",
            folder,
            "-s",
            folder / "symbols",
        ]

    def rows(self, plugin: str, timeout: float | None = None) -> list[dict[str, Any]]:
        """The rows that a plugin prints. Past the timeout it raises `TimeoutExpired`."""
        result = subprocess.run(
            [*self._command, plugin], capture_output=True, text=True, timeout=timeout
        )
        if result.returncode:
            raise Error(f"Volatility's {plugin} failed: {(result.stdout + result.stderr)[-2000:]}")
        return list(json.loads(result.stdout))
