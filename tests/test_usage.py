"""What a newcomer meets first: the help, and a command that was typed wrongly."""

import pytest
from click.testing import CliRunner

from underwatch._cli import main


@pytest.mark.parametrize("group", [[], ["fleet"], ["profile"]])
def test_no_summary_of_a_command_is_cut_off(group):
    done = CliRunner().invoke(main._underwatch, [*group, "--help"], terminal_width=78)
    summaries = done.output.partition("Commands:")[2]
    assert summaries and "..." not in summaries


def test_lift_says_how_to_give_a_command_that_it_cannot_run(underwatch, tmp_path, monkeypatch):
    monkeypatch.setenv("UNDERWATCH_RUNTIME", str(tmp_path / "runtime"))
    lift = underwatch("lift", "web", "--", "virsh save web")
    assert lift.wait() == 2
    assert "cannot run 'virsh save web'" in lift.stderr and "separate words" in lift.stderr
