"""Each disk's restore points in `status`, `top` and the lines that `protect` prints."""

import dataclasses
import json

import pytest
from rich.console import Console

from outputs.hosts import AWKWARD, FULL, disk_change, guest_with_disks, point, typed
from underwatch._cli.commands import top
from underwatch._cli.event_stream import EventStream
from underwatch._outputs import GuestStatus
from underwatch._service import status


@pytest.fixture
def guests(tmp_path_factory, monkeypatch, cleanup):
    """The guests of a monitor that answers on a control socket of its own."""
    monkeypatch.setenv("UNDERWATCH_RUNTIME", str(tmp_path_factory.mktemp("run")))
    served = [guest_with_disks("db", ""), guest_with_disks(), GuestStatus("build", "stopped")]
    cleanup.callback(status.serve(lambda: served, lambda *_: False).close)
    return served


def rows(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def output(command):
    assert (command.wait(), command.stderr) == (0, "")
    return command.stdout


@pytest.mark.parametrize("name", ["status", "top"])
def test_a_person_sees_which_guest_is_degraded_and_why(guests, underwatch, name):
    guests.append(guest_with_disks("odd", f"[bold]{AWKWARD}", f"[/x]{AWKWARD}"))
    shown = rows(text := output(underwatch(name)))
    (web,) = (row for row in shown if row.startswith("web degraded"))
    assert f"5.0G 0 vdb: {FULL}" in web or f"5.0G vdb: {FULL[:40]}" in web
    assert any(row.startswith("db watched") for row in shown)
    assert {
        "web vda 9d ago 3d ago yes",
        f"web vdb - - no {FULL}",
        "web vdc 5h ago 2h ago no copying the disk: 25%",
    } <= set(shown)
    assert text.replace("\n", "").isprintable() and "[bold]" in text and "[/x]" in text


def test_a_program_sees_a_watched_guest_whose_points_are_degraded(guests, underwatch):
    _, web, build = map(json.loads, output(underwatch("status", "--json")).splitlines())
    assert (web["state"], web["points"], build["disks"]) == ("watched", "degraded", [])
    assert web["disks"] == list(map(dataclasses.asdict, guests[1].disks))


@pytest.mark.parametrize("others", [0, 5, 60])
@pytest.mark.parametrize("width", [80, 140])
def test_top_fits_the_whole_problem_on_a_screen_of_24_lines(width, others):
    guests = [*(guest_with_disks(f"db-{it}", "") for it in range(others)), guest_with_disks()]
    console = Console(width=width)
    with console.capture() as screen:
        console.print(top._screen({(1, it.name): it for it in guests}, {}, 1, 24, width))
    shown = rows(screen.get())
    assert len(shown) <= 24 and "1 degraded" in shown[0] and shown[2].startswith("web degraded")
    assert f"web vdb - - no {FULL}" in " ".join(shown)
    assert ("`underwatch status` shows all" in shown[-1]) == (others > 0)


@pytest.mark.parametrize("as_json", [False, True])
def test_programs_get_every_point_and_people_only_a_guests_first(capfd, as_json):
    stream = EventStream(as_json, is_service=True)
    for guest in ("web", "web", "db", "web"):
        stream.show(typed(point()), guest)
    for problem in ("it is\nshared\x1b[2J", ""):
        stream.show(typed(disk_change(problem)), "web")
    out, err = (text.splitlines() for text in capfd.readouterr())
    if as_json:
        assert [json.loads(it)["type"] for it in out] == ["point"] * 4 + ["disk"] * 2 and not err
        assert json.loads(out[0]) == {**point(), "guest": "web"}
    else:
        assert not out and len(err) == 4 and "db: restore point 17" in err[1]
        assert err[2].endswith("web: disk vda is degraded: it is\\x0ashared\\x1b[2J")
        assert err[3].endswith("web: disk vda is no longer degraded")
