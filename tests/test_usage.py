"""What a newcomer meets first: the help, and a command that was typed wrongly."""

import re
import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

from underwatch._cli import main


def test_the_help_says_what_it_is_for_and_lists_each_command_under_one_task():
    group = main._underwatch
    text = CliRunner().invoke(group, ["--help"], terminal_width=78).output
    assert "ransomware" in text.splitlines()[0]
    assert "\nProtect guests:\n  doctor " in text
    context = click.Context(group)
    names = [it for it in group.list_commands(context) if not group.get_command(context, it).hidden]
    # A summary that is cut off or wrapped does not match.
    assert sorted(re.findall(r"^  ([a-z]+)  .*\w\.$", text, re.MULTILINE)) == names


def test_the_help_imports_no_command():
    script = (
        "import atexit, sys; from underwatch._cli.main import main; "
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr)); main()"
    )
    done = subprocess.run([sys.executable, "-c", script, "--help"], capture_output=True, text=True)
    assert done.returncode == 0 and "underwatch._cli.main" in done.stderr
    assert "underwatch._cli.commands." not in done.stderr


@pytest.mark.parametrize("group", [["fleet"], ["profile"]])
def test_no_summary_of_a_command_is_cut_off(group):
    done = CliRunner().invoke(main._underwatch, [*group, "--help"], terminal_width=78)
    summaries = done.output.partition("Commands:")[2]
    assert summaries and "..." not in summaries


def test_lift_says_how_to_give_a_command_that_it_cannot_run(underwatch, tmp_path, monkeypatch):
    monkeypatch.setenv("UNDERWATCH_RUNTIME", str(tmp_path / "runtime"))
    lift = underwatch("lift", "web", "--", "virsh save web")
    assert lift.wait() == 2
    assert "cannot run 'virsh save web'" in lift.stderr and "separate words" in lift.stderr
