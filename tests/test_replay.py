"""`underwatch replay`, with the shipped model."""

import json
import subprocess
from collections.abc import Callable
from pathlib import Path

import pytest
from conftest import Command
from strace_logs import noise, replacing, xz

from underwatch._classifier import SHIPPED_MODEL, corpus
from underwatch._cli.render.events import describe
from underwatch._proto.events_pb2 import Alarm, Stage

Start = Callable[..., Command]


def recording(workload: str) -> corpus.RecordedRun:
    return next(run for run in corpus.recordings() if run.workload == workload)


def refusal(command: Command) -> str:
    assert command.wait() == 2
    [line] = command.stderr.splitlines()
    return line


def test_the_scrambler_climbs_from_polled_to_trapped_stages_and_is_stopped(
    underwatch: Start,
) -> None:
    replay = underwatch("replay", recording("scrambler").path, "--json")
    assert replay.wait() == 1
    [alarm] = replay.events("alarm")
    climb = [event for event in replay.events("stage") if event["pid"] == alarm["pid"]]
    assert [event["needs_content"] for event in (climb[0], climb[-1])] == [False, True]
    assert (alarm["comm"], alarm["scope"], alarm["action"]) == ("scrambler", "process", "log")
    assert 0 < alarm["files"] <= 30
    assert all(path.startswith("/home/user/documents/") for path in alarm["paths"])
    assert replay.events()[-1].keys() >= {"type", "seen", "missed", "dropped", "trapped"}


def test_a_shell_loop_is_blamed_on_its_script(underwatch: Start) -> None:
    run = recording("gpg-find")
    replay = underwatch("replay", run.path, "--json")
    assert replay.wait() == 1
    [alarm] = replay.events("alarm")
    assert (alarm["comm"], alarm["scope"]) == ("find", "family")


def test_gzip_over_a_tree_exits_0_and_is_never_trapped(underwatch: Start) -> None:
    replay = underwatch("replay", recording("gzip-tree").path)
    assert replay.wait() == 0
    assert "no alarm" in replay.stdout
    assert "trapped (score" not in replay.stdout


def test_an_strace_log_is_judged_by_what_was_written(underwatch: Start, tmp_path: Path) -> None:
    attack = underwatch("replay", replacing(tmp_path / "attack.log", noise))
    assert attack.wait() == 1
    assert "gave way to random data" in attack.stdout
    assert underwatch("replay", replacing(tmp_path / "xz.log", xz)).wait() == 0


def test_a_log_can_come_on_standard_input(underwatch: Start, tmp_path: Path) -> None:
    with replacing(tmp_path / "attack.log", noise).open() as log:
        assert underwatch("replay", "-", stdin=log).wait() == 1


def test_a_log_without_data_names_the_stages_it_starves(underwatch: Start, tmp_path: Path) -> None:
    replay = underwatch("replay", replacing(tmp_path / "no-data.log", noise, shown=0), "--json")
    assert replay.wait() == 4
    assert "too little for stages 2, 3, 4" in replay.stderr
    assert replay.events("summary")[0]["starved_stages"] == [2, 3, 4]


def test_a_real_strace_log_of_gzip_raises_no_alarm(underwatch: Start, tmp_path: Path) -> None:
    folder, log = tmp_path / "letters", tmp_path / "gzip.log"
    folder.mkdir()
    for number in range(40):
        (folder / f"{number}.txt").write_text(json.dumps(list(range(number, 3000))))
    subprocess.run(["strace", "-f", "-y", "-s4096", "-o", log, "gzip", "-r", folder], check=True)
    replay = underwatch("replay", log, "--json")
    assert replay.wait() == 0
    assert replay.events("summary")[0]["operations"] >= 4 * 40
    assert replay.events("summary")[0]["starved_stages"] == []


def test_a_name_from_the_guest_cannot_reach_the_terminal(underwatch: Start, tmp_path: Path) -> None:
    log = replacing(tmp_path / "attack.log", noise)
    log.write_text(log.read_text().replace("job", "\\33[2J").replace("folder", "\\n\\33]0;"))
    replay = underwatch("replay", log)
    assert replay.wait() == 1
    assert "\x1b" not in replay.stdout
    assert "/srv/\\x0a\\x1b]0;" in replay.stdout


@pytest.mark.parametrize("length", [0, 10, 1000, -1])
def test_a_cut_off_model_gets_one_error(underwatch: Start, tmp_path: Path, length: int) -> None:
    model = tmp_path / "cut.uwm"
    model.write_bytes(SHIPPED_MODEL.read_bytes()[:length])
    replay = underwatch("replay", recording("scrambler").path, "--model", model)
    assert f"{model} is cut off" in refusal(replay)


def test_a_missing_or_foreign_model_gets_one_error(underwatch: Start, tmp_path: Path) -> None:
    trace = recording("scrambler").path
    assert "not an underwatch model" in refusal(underwatch("replay", trace, "--model", trace))
    assert "cannot be read" in refusal(underwatch("replay", trace, "--model", tmp_path / "no"))


def test_a_cut_off_trace_gets_one_error(underwatch: Start, tmp_path: Path) -> None:
    trace = tmp_path / "cut.trace"
    trace.write_bytes(recording("scrambler").path.read_bytes()[:-20])
    assert "cut off" in refusal(underwatch("replay", trace))


def test_a_line_says_how_a_family_is_watched_and_what_was_done() -> None:
    family = {"pid": 7, "comm": "sh", "scope": "SCOPE_FAMILY", "score": 0.5}
    move = {**family, "from_stage": 2, "to_stage": 3, "needs_content": True}
    stage = Stage(**move, watch="WATCH_TRAPPED")
    assert describe(stage) == "sh (pid 7) and its descendants: stage 2 -> 3, trapped (score 0.50)"
    assert "polled" in describe(Stage(**move, watch="WATCH_POLLED"))
    alarm = Alarm(**family, id="1", files=1, action="ACTION_PAUSE")
    assert describe(alarm).endswith("damaged at least 1 file; the guest is paused")
