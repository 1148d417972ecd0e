"""The walk-through docs/triage.md prints what it shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from .runs import Run

PAGE = (Path(__file__).parents[2] / "docs/triage.md").read_text()


@pytest.mark.thorough
def test_the_commands_print_what_the_page_shows(tmp_path):
    commands, shown = (re.findall(rf"```{it}\n(.*?)```", PAGE, re.DOTALL) for it in ("sh", "text"))
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    done = subprocess.run(
        ["sh", "-c", "".join(commands)],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 5, done.stderr
    assert shown and all(it in done.stdout for it in shown), done.stdout
    assert Run(5, "", "", tmp_path / "second").output == "second stage\n"
