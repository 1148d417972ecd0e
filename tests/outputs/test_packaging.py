"""The systemd unit, shell completion and the version."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

from outputs.hosts import UNIT

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    return done.stdout


def test_systemd_finds_no_fault_in_the_unit_and_rates_it_as_confined(tmp_path):
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("=underwatch protect", f"={BIN}/underwatch protect"))
    assert run("systemd-analyze", "verify", "--recursive-errors=no", unit) == ""
    run("systemd-analyze", "security", "--offline=true", "--threshold=40", unit)


def test_bash_completes_commands_options_and_choices():
    script = """
    eval "$(_UNDERWATCH_COMPLETE=bash_source underwatch)"
    for line in "fle" "fleet --fol" "protect --on-alarm k"; do
        COMP_WORDS=(underwatch $line) COMPREPLY=()
        COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        _underwatch_completion underwatch
        echo "${COMPREPLY[*]}"
    done
    """
    said = run("bash", "-c", script, env={**os.environ, "PATH": f"{BIN}:{os.environ['PATH']}"})
    assert said.splitlines() == ["fleet", "--follow", "kill"]


def test_the_version_is_the_packages(underwatch):
    command = underwatch("--version")
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert (command.wait(), command.stdout) == (0, f"underwatch, version {version}\n")
