"""The log of `protect`: what it leaves out, its priorities in the journal, and its counts."""

import json
import os
import re
import socket
import subprocess
import sys

import pytest

from outputs.hosts import alarm, disk_change, point, typed, vault
from underwatch._cli.event_stream import EventStream
from underwatch._cli.render.events import describe
from underwatch._proto.events_pb2 import BlindSpot, Coverage, GuestChange, Notice, Stage

STAGE = Stage(pid=7, comm="tar", from_stage=0, to_stage=1)


def identity(descriptor):
    found = os.fstat(descriptor)
    return f"{found.st_dev}:{found.st_ino}"


@pytest.fixture
def printed(capfd, monkeypatch):
    """Shows events, and gives the lines of standard output and of standard error."""

    def show(*events, journal=None, as_json=False, is_service=True):
        monkeypatch.setenv("JOURNAL_STREAM", identity(journal) if journal else "1:1")
        stream = EventStream(as_json, is_service)
        for event in events:
            stream.show(event, "web")
        return [text.splitlines() for text in capfd.readouterr()]

    return show


def test_ordinary_work_gives_the_services_log_one_line(printed):
    out, err = printed(*[STAGE, typed(point())] * 50)
    assert not out and len(err) == 1 and "restore point" in err[0]


def test_programs_and_the_watcher_of_one_guest_get_every_stage(printed):
    out, _ = printed(STAGE, STAGE, as_json=True)
    assert [json.loads(it)["type"] for it in out] == ["stage", "stage"]
    assert printed(STAGE, is_service=False) == [[describe(STAGE)], []]


def test_every_line_of_an_alarm_is_critical(printed):
    plain, _ = printed(typed(alarm()))
    assert len(plain) > 3 and plain[0].startswith("web: ALARM")
    assert printed(typed(alarm()), journal=1) == [[f"<2>{it}" for it in plain], []]


@pytest.mark.parametrize(
    ("event", "priority"),
    [
        (typed(vault(lost=1)), 3),
        (typed(disk_change()), 3),
        (Coverage(state="STATE_LOST"), 4),
        (GuestChange(state="lost"), 4),
        (BlindSpot(), 4),
        (typed(vault()), 6),
        (Coverage(state="STATE_RESTORED"), 6),
        (Notice(message="one\n<0>two"), 6),
    ],
)
def test_an_event_has_its_priority_only_on_the_stream_that_is_the_journal(printed, event, priority):
    _, (line,) = printed(event, journal=2)
    assert line.startswith(f"<{priority}>underwatch: web: ")
    _, (line,) = printed(event, journal=1)
    assert line.startswith("underwatch: web: ")


@pytest.mark.parametrize("as_json", [False, True])
def test_no_part_of_a_guests_text_can_be_taken_for_a_priority(printed, as_json):
    text = "<0>a\n<1>b\0<002>" + "<7>" * 20_000
    events = Stage(comm=text), typed(alarm(comm=text, paths=[text], reasons=[text]))
    for event, priority in zip(events, ("<6>", "<2>"), strict=True):
        out, _ = printed(event, journal=1, as_json=as_json, is_service=False)
        assert out and all(re.findall(r"<\d+>", it) == [priority] == [it[:3]] for it in out)
        assert all(map(str.isprintable, out))
        assert not as_json or [json.loads(it[3:])["comm"] for it in out] == [text]


@pytest.mark.parametrize(
    ("text", "priorities"),
    [
        ("[sislog]", {"<3>"}),
        (
            f'[libvirt]\n[[defaults.allow]]\nexecutable = "/a"\nsha256 = "{"0" * 64}"',
            {"<4>", "<6>"},
        ),
    ],
)
def test_the_check_before_a_reload_gives_each_line_a_priority(tmp_path, text, priorities):
    (config := tmp_path / "config.toml").write_text(text)
    command = sys.executable, "-m", "underwatch", "protect", "--config", config, "--check"
    ours, theirs = socket.socketpair()
    with ours, ours.makefile() as journal:
        with theirs:
            environment = {**os.environ, "JOURNAL_STREAM": identity(theirs.fileno())}
            subprocess.run(command, stdout=theirs, stderr=theirs, env=environment, timeout=60)
        assert {line[:3] for line in journal} == priorities


def test_an_alarm_gives_a_lower_bound_and_the_vault_the_total(printed):
    out, (total,) = printed(typed(alarm()), typed(vault(kept=20, lost=2)))
    assert "damaged at least 14 files" in out[0]
    assert total.endswith("22 files affected so far; 20 originals in the vault, 2 lost")


def test_the_detector_of_files_gives_its_own_count():
    assert "damaged 14 files" in describe(typed(alarm(source="files")))
    assert "damaged a whole volume" in describe(typed(alarm(source="files", files=0)))
    assert "affected" not in describe(typed(vault(kept=0)))
