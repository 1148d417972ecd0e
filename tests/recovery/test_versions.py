"""The detector of files and the choice of originals, on what a kernel can leave on a disk."""

import gzip
import shutil
import sqlite3
import stat
import time
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from recovery.attacks import digests, recover
from recovery.disk_files import DiskFiles, ciphertext, text
from underwatch._detectors import files, findings
from underwatch._errors import InputError
from underwatch._proto.events_pb2 import Alarm
from underwatch._proto.findings_pb2 import FileFinding
from underwatch._proto.vault_pb2 import Case, FreshVersion
from underwatch._recovery.dismissals import Dismissals
from underwatch._recovery.doubts import Doubt
from underwatch._recovery.incident_queue import Moment
from underwatch._recovery.investigator import Response
from underwatch._vault import fresh, pruning, reading
from underwatch._vault.fresh import FreshStore
from underwatch._vault.qemu import drives
from underwatch._vault.retention import DAY

NAMES = [f"docs/{number}.txt" for number in range(14)]
DOCUMENTS = {name: text(name) for name in NAMES}
SCRAMBLED = {name: ciphertext(name) for name in NAMES}
LATER = text("later")[:-100] + DOCUMENTS[NAMES[0]][-100:]
ORIGINALS = {name: (data, "") for name, data in DOCUMENTS.items()}


@pytest.fixture
def disk(tmp_path):
    with ExitStack() as cleanup:

        def start(more=(), size="8M", **parts):
            disk = DiskFiles(tmp_path, DOCUMENTS | dict(more), size)
            disk.parts |= parts
            return cleanup.enter_context(closing(disk)).protect().settle()

        yield start


def test_files_that_were_renamed_before_their_data_arrived_come_back_under_their_names(disk):
    disk = disk({"other/log": text("log"), "other/old": text("old")})
    [clean] = disk.points()
    disk.stamp(NAMES).rename({it: f"{it}.locked" for it in NAMES}).point()
    assert not disk.alarms()
    disk.overwrite({f"{it}.locked": data for it, data in SCRAMBLED.items()})
    disk.overwrite({"other/log": text("rewritten")}).stamp(["other/log"]).remove(["other/old"])
    [alarm] = disk.point().alarms()
    assert (alarm.source, alarm.kind, alarm.files) == (Alarm.SOURCE_FILES, Alarm.KIND_ENCRYPTED, 14)
    assert not alarm.HasField("pid") and disk.originals() == ORIGINALS
    [incident] = (it.incident for it in disk.incidents())
    assert sorted(incident.leftovers) == sorted(f"/{it}.locked".encode() for it in NAMES)
    assert (incident.point, incident.other_deletions) == (clean.id, 1)
    assert [it.damaged for it in incident.timeline] == [0, 0, 14]


def test_ciphertext_is_paired_with_a_file_that_is_deleted_some_points_later(disk):
    disk = disk().create({f"{it}.enc": ciphertext(it, 12_032) for it in NAMES}).point().wait(300)
    assert not disk.create({"docs/other": text("other")}).point().alarms()
    assert disk.remove(NAMES).point().alarms() and disk.originals() == ORIGINALS


@pytest.mark.parametrize("is_deleted_first", [False, True])
@pytest.mark.parametrize(("seconds", "is_attack"), [(10, True), (300, False)])
@pytest.mark.parametrize(
    "backup",
    [
        {"var/backups/all.enc": ciphertext(0, 40_000)},
        {it.replace("docs", "var/backups") + ".gpg": ciphertext(it, 3000) for it in NAMES},
    ],
    ids=["rough size", "names"],
)
def test_ciphertext_elsewhere_is_tied_to_a_deletion_only_if_they_came_together(
    disk, backup, seconds, is_attack, is_deleted_first
):
    disk = disk({"var/backups/log": text("log")})
    steps = [lambda: disk.create(backup), lambda: disk.remove(NAMES)]
    first, second = reversed(steps) if is_deleted_first else steps
    first().point().wait(seconds)
    assert len(second().point().alarms()) == is_attack
    assert disk.originals() == (ORIGINALS if is_attack else {})


@pytest.mark.parametrize(("seconds", "is_attack"), [(10, True), (300, False)])
def test_ciphertext_elsewhere_that_comes_long_after_its_file_went_is_that_of_a_copy(
    disk, seconds, is_attack
):
    disk = disk({"outbox/log": text("log")}).remove(NAMES).point().wait(seconds)
    disk.create({it.replace("docs", "outbox") + ".age": ciphertext(it, 12_200) for it in NAMES})
    assert len(disk.point().alarms()) == is_attack


def test_the_last_version_comes_back_and_never_one_that_the_file_did_not_hold(disk):
    appended, edited, unsaved, torn, *_ = NAMES
    disk = disk().resize({appended: 12_020}).stamp([edited, unsaved])
    disk.overwrite(
        {edited: text("edit"), torn: text(torn)[:11_000] + b"edited".ljust(1000)}
    ).point()
    disk.overwrite(SCRAMBLED | {appended: ciphertext(0, 12_020)}).stamp(NAMES).point()
    assert disk.originals() == ORIGINALS | {
        appended: (DOCUMENTS[appended], Doubt.OUTDATED),
        edited: (text("edit"), Doubt.CUT_SHORT),
        unsaved: (DOCUMENTS[unsaved], Doubt.OUTDATED),
        torn: (text(torn)[:11_000] + b"edited".ljust(1000), Doubt.CUT_SHORT),
    }


@pytest.mark.parametrize(
    ("length", "seconds", "doubt"),
    [(12_000, 10, Doubt.CUT_SHORT), (12_000, 71, ""), (500, 10, "")],
)
def test_a_late_edit_that_reaches_a_file_s_end_may_lack_its_new_size(disk, length, seconds, doubt):
    edited = text("edit")[:length] + DOCUMENTS[NAMES[0]][length:]
    disk = disk().overwrite({NAMES[0]: edited}).stamp(NAMES[:1]).point().wait(seconds)
    disk.overwrite(SCRAMBLED).stamp(NAMES).point()
    assert disk.originals() == ORIGINALS | {NAMES[0]: (edited, doubt)}


def test_padding_in_the_first_point_is_marked(disk):
    disk = disk({"docs/padded": text("padded") + bytes(20)})
    disk.overwrite(SCRAMBLED | {"docs/padded": ciphertext(0, 12_020)}).point()
    assert disk.originals()["docs/padded"][1] == Doubt.UNWRITTEN


def test_one_file_an_hour_adds_up_across_restarts_and_pruning(disk):
    disk = disk()
    for number, name in enumerate(NAMES):
        disk.overwrite({name: SCRAMBLED[name]}).stamp([name]).point().wait(3600)
        assert len(disk.alarms()) == (number >= 9)
        vault = disk.vault
        pruning.prune(vault._history, vault._space, 2 * DAY, vault._incidents.pinned, True)
        if number in (3, 10):
            disk.unprotect().protect().settle()
    assert disk.originals() == ORIGINALS


def test_a_few_large_files_are_enough(disk):
    tables = {f"db/{it}": text(it, 1 << 20) * 24 for it in range(3)}
    disk = disk(tables, "100M").overwrite({it: ciphertext(it, 102_400) for it in tables}).point()
    assert disk.alarms()[0].files == 3
    assert disk.originals() == {name: (data, "") for name, data in tables.items()}


def test_wiping_is_told_apart_from_files_that_are_being_rewritten(disk):
    disk = disk().resize(dict.fromkeys(NAMES, 0)).point().wait(30)
    edits = {it: text(f"new {it}") for it in NAMES}
    disk.resize(dict.fromkeys(NAMES, 12_000)).overwrite(edits).point().wait(71)
    assert not disk.alarms()
    disk.overwrite(dict.fromkeys(NAMES[:7], bytes(12_000))).resize(dict.fromkeys(NAMES[7:], 0))
    assert not disk.point().wait(65).alarms()
    [alarm] = disk.wait(6).alarms()
    assert (alarm.kind, alarm.files) == (Alarm.KIND_WIPED, 14)
    assert disk.originals() == {name: (data, "") for name, data in edits.items()}


@pytest.mark.parametrize("passing_size", [0, 100])
def test_a_rewrite_in_doubt_is_no_wipe_though_a_point_saw_it_begin(disk, passing_size):
    disk = disk().resize(dict.fromkeys(NAMES, passing_size)).point().wait(5)
    disk.resize(dict.fromkeys(NAMES, 8000)).overwrite({it: DOCUMENTS[it][:8000] for it in NAMES})
    assert not disk.point().wait(71).alarms()


def test_a_wipe_that_has_lasted_still_counts_after_a_rewrite_in_doubt(disk):
    early, late = NAMES[:7], NAMES[7:]
    disk = disk().resize(dict.fromkeys(early, 0)).point().wait(300)
    disk.resize(dict.fromkeys(early, 8000)).overwrite({it: DOCUMENTS[it][:8000] for it in early})
    [alarm] = disk.point().resize(dict.fromkeys(late, 0)).point().wait(71).alarms()
    assert (alarm.kind, alarm.files) == (Alarm.KIND_WIPED, 14)


def test_files_that_are_made_anew_again_and_again_are_not_wiped(disk):
    disk = disk()
    for _ in range(4):
        disk.resize(dict.fromkeys(NAMES, 0)).point().wait(25)
    assert not disk.alarms() and disk.wait(50).alarms()


@pytest.mark.parametrize("obstacle", ["taken", "compared"])
def test_a_rewrite_is_no_wipe_while_no_later_point_can_be(obstacle, disk, monkeypatch):
    disk = disk().resize(dict.fromkeys(NAMES, 0)).point()
    with disk.between_points():
        if obstacle == "taken":
            monkeypatch.setattr(drives, "is_migrating", lambda _: True)
        else:
            monkeypatch.setattr(files.FileDetector, "compare_next", lambda *_: False)
    disk.resize(dict.fromkeys(NAMES, 12_000)).overwrite(DOCUMENTS)
    with disk.between_points():
        disk.qemu.io("disk", f"write -s {disk.draft} 0 {disk.draft.stat().st_size}")
    assert not disk.wait(71).alarms()
    monkeypatch.undo()
    assert not disk.point().wait(71).alarms()


def test_compressing_raises_nothing_and_mass_deletion_pins_its_point(disk):
    junk = {f"cache/{it}": text(it, 100) for it in range(100)}
    disk = disk(junk).create({f"{it}.gz": gzip.compress(data) for it, data in DOCUMENTS.items()})
    before = disk.remove(NAMES).point().points()[-1]
    assert not disk.notices()
    assert "100 files were deleted in /cache" in disk.remove(junk).point().notices()
    for hour in range(3):
        disk.create({str(hour): b"x"}).point().wait(3600 * 9)
    vault = disk.vault
    pruning.prune(vault._history, vault._space, 2 * DAY, vault._incidents.pinned, True)
    assert before in disk.points() and not disk.alarms()


def test_a_file_system_that_no_longer_opens_comes_back_whole(disk, underwatch, tmp_path):
    disk = disk()
    with disk.draft.open("r+b") as image:
        image.write(ciphertext(0, 1 << 20))
    [alarm] = disk.point().power_off().alarms()
    assert "no longer opens" in alarm.reasons[0]
    recover(underwatch, disk.root, "--to", tmp_path / "out", status=0)
    assert digests(tmp_path / "out") == digests(tmp_path / "tree")


def test_recover_finds_damage_in_points_that_were_never_compared(disk, underwatch, tmp_path):
    disk = disk().point()
    disk.vault._investigator.step = disk.vault.settle = lambda *_: None
    disk.create({"docs/fresh.txt.x": ciphertext(0)}).overwrite(SCRAMBLED)
    assert not disk.rename({it: f"{it}.x" for it in NAMES}).point().power_off().alarms()
    command = recover(underwatch, disk.root, "--to", tmp_path / "out", status=4)
    assert digests(tmp_path / "out") == digests(tmp_path / "tree")
    assert [it["path"] for it in command.events("lost")] == ["/docs/fresh.txt"]
    assert len(command.events("leftover")) == 15


def test_more_damage_than_can_be_listed_comes_from_its_point(
    disk, underwatch, tmp_path, monkeypatch
):
    monkeypatch.setattr(findings, "_MOST_DAMAGED", 5)
    disk = disk().overwrite(SCRAMBLED).point().power_off()
    assert recover(underwatch, disk.root, "--to", tmp_path / "out", status=0).events("tree")
    assert digests(tmp_path / "out") == digests(tmp_path / "tree")


def test_a_folder_that_is_allowed_raises_no_alarm(disk):
    disk = disk(response=Response(pytest.fail, allowed=lambda: lambda it: b"docs" in it.path))
    assert not disk.overwrite(SCRAMBLED).point().incidents()


def test_work_that_a_person_has_allowed_may_finish(disk):
    more = {f"docs/more/{it}": text(it) for it in range(12)}
    disk = disk(more).overwrite(SCRAMBLED).point()
    disk.vault.decided(disk.alarms()[0].id, "allow")
    assert len(disk.overwrite({it: ciphertext(it) for it in more}).point().alarms()) == 1


def test_an_attack_after_a_quiet_minute_has_an_alarm_of_its_own(disk):
    more = {f"more/{it}": text(it) for it in range(12)}
    disk = disk(more).overwrite(SCRAMBLED).point().wait(60)
    assert len(disk.overwrite({it: ciphertext(it) for it in more}).point().alarms()) == 2
    assert [len(it.incident.originals) for it in disk.incidents()] == [14, 12]


class _Family:
    """The engine's evidence of a family."""

    def __init__(self):
        self.seen = Case(began=time.time_ns(), ended=1)

    def case(self, _):
        return self.seen.SerializeToString()

    def artifacts(self, _):
        return []

    def close(self, _):
        pass


def _copy(disk, name, data, offset=0, **status):
    """Stores a fresh version, as if the guest had just saved the file."""
    status = {"size": len(data), "is_copied": True, "time": time.time_ns(), **status}
    version = FreshVersion(
        path=f"/{name}".encode(), mode=stat.S_IFREG, mtime=status["time"], **status
    )
    version.runs.add(offset=offset, length=len(data))
    with closing(FreshStore(disk.guest)) as store:
        store.add([(version, data)], disk.vault._history.clock())


def test_the_last_fresh_version_that_is_good_comes_back_and_one_that_was_not_copied_is_marked(disk):
    disk, (edited, padded, halfway, large, rotten, *_) = disk(), NAMES
    _copy(disk, edited, text("first"))
    _copy(disk, edited, text("second"))
    _copy(disk, edited, SCRAMBLED[edited], is_suspect=True)
    _copy(disk, padded, DOCUMENTS[padded] + bytes(7))
    _copy(disk, halfway, ciphertext(0, 8192) + DOCUMENTS[halfway][8192:], is_suspect=True)
    _copy(disk, large, b"", size=1 << 30, is_copied=False)
    _copy(disk, rotten, text("rotten"))
    _copy(disk, "docs/new", text("new"), inode=99)
    with closing(sqlite3.connect(fresh.database(disk.guest))) as base, base:
        base.execute("UPDATE versions SET data = ? WHERE data = ?", (text("rot"), text("rotten")))
    disk.overwrite(SCRAMBLED).create({"docs/new.x": ciphertext("new")}).point()
    assert disk.originals() == ORIGINALS | {
        edited: (text("second"), ""),
        padded: (DOCUMENTS[padded] + bytes(7), ""),
        large: (DOCUMENTS[large], Doubt.OUTDATED),
        rotten: (DOCUMENTS[rotten], Doubt.OUTDATED),
        "docs/new": (text("new"), ""),
    }


def test_a_copy_that_lacks_pages_takes_them_from_the_point_and_is_marked_if_they_were_edited(disk):
    disk, (appended, evicted, replaced, *_) = disk(), NAMES
    with reading.opened(disk.guest) as points:
        tree = points.tree(points.points[-1])
        inodes = {it: tree.find(f"/{it}".encode()).inode for it in (appended, evicted)}
    _copy(disk, appended, b"more\n", offset=12_000, size=12_005, inode=inodes[appended])
    for offset in (0, 4096):
        _copy(disk, evicted, text(0, 4096), offset, size=12_000, inode=inodes[evicted])
    _copy(disk, replaced, text(0, 4096), size=12_000, inode=99)
    old = DOCUMENTS[evicted]
    assert disk.overwrite(SCRAMBLED).point().originals() == ORIGINALS | {
        appended: (DOCUMENTS[appended] + b"more\n", ""),
        evicted: (old[:4096] + text(0, 4096) + old[8192:], Doubt.PARTLY_OUTDATED),
        replaced: (DOCUMENTS[replaced], Doubt.OUTDATED),
    }


def test_a_copy_whose_gaps_may_be_the_holes_of_a_rewritten_file_is_marked(disk):
    disk, (rewritten, edited, *_) = disk(), NAMES
    pages = {rewritten: text(0, 4096), edited: b"edit" + DOCUMENTS[edited][4:4096]}
    with reading.opened(disk.guest) as points:
        for name, page in pages.items():
            inode = points.tree(points.points[-1]).find(f"/{name}".encode()).inode
            _copy(disk, name, page, size=12_000, inode=inode)
    originals = disk.overwrite(SCRAMBLED).point().originals()
    assert originals[rewritten][1] == Doubt.PARTLY_OUTDATED
    assert originals[edited] == (b"edit" + DOCUMENTS[edited][4:], "")


def test_a_fresh_version_from_before_the_guest_s_clock_was_set_back_is_not_taken_for_later(disk):
    name, disk = NAMES[0], disk()
    _copy(disk, name, text("earlier"), ctime=2**62)
    _copy(disk, name, text("then"), ctime=1)
    disk.overwrite({name: LATER}).stamp([name]).point()
    assert disk.overwrite(SCRAMBLED).point().originals()[name] == (LATER, "")


def test_a_fresh_version_is_outdated_once_a_point_has_found_its_file_clean(disk):
    name, disk = NAMES[0], disk()
    _copy(disk, name, text("earlier"), ctime=2**62)
    disk.overwrite({name: LATER}).stamp([name]).point()
    with closing(FreshStore(disk.guest)) as store:
        store.note_dirty(disk.points()[-1].id, [])
    disk.create({"other": b"x"}).point()
    assert disk.overwrite(SCRAMBLED).point().originals()[name] == (LATER, "")


@pytest.mark.parametrize("dirty", ["nothing", "inode", "pages"])
def test_nuls_that_got_no_copy_come_back_from_a_point_that_found_the_pages_clean(disk, dirty):
    name, disk = NAMES[0], disk()
    disk.resize({name: 12_007}).point()
    point = disk.points()[-1]
    with reading.opened(disk.guest) as points, closing(FreshStore(disk.guest)) as store:
        entry = points.tree(point).find(f"/{name}".encode())
        status = {it: getattr(entry, it) for it in ("inode", "ctime", "size", "mode")}
        store.add([(FreshVersion(path=f"/{name}".encode(), **status), b"")], point.clock)
        paths = [f"/{name}".encode()] * (dirty != "nothing")
        store.note_dirty(point.id, paths, flushed=paths * (dirty == "inode"))
    disk.overwrite(SCRAMBLED | {name: ciphertext(0, 12_007)}).point()
    older, padded = (DOCUMENTS[name], Doubt.OUTDATED), (DOCUMENTS[name] + bytes(7), "")
    assert disk.originals()[name] == (older if dirty == "pages" else padded)


def test_the_header_with_which_ciphertext_rested_is_no_original(disk):
    disk, header = disk(), b"\x8c\x0d\x04\x09\x03\x02 a salt \xff"
    for name in NAMES:
        _copy(disk, f"{name}.gpg", header)
        _copy(disk, f"{name}.gpg", header + SCRAMBLED[name], is_suspect=True)
    disk.create({f"{it}.gpg": header + SCRAMBLED[it] for it in NAMES}).point()
    disk.remove(NAMES).point()
    assert disk.originals() == ORIGINALS


def test_a_file_whose_new_name_outlived_its_ciphertext_comes_back_from_another_folder(disk):
    disk = disk({"srv/last": text("last")}).overwrite(SCRAMBLED).resize({"srv/last": 12_256})
    disk.stamp(["srv/last"]).rename({it: f"{it}.x" for it in (*NAMES, "srv/last")}).point()
    assert {name: it[0] for name, it in disk.originals().items()} == DOCUMENTS | {
        "srv/last": text("last")
    }
    assert b"/srv/last.x" in disk.incidents()[0].incident.leftovers


def test_files_whose_ciphertext_raised_an_alarm_come_back_though_a_crash_has_lost_it(disk):
    disk = disk().resize(dict.fromkeys(NAMES, 12_256))
    assert not disk.rename({it: f"{it}.x" for it in NAMES}).point().alarms()
    investigator = disk.vault._investigator
    in_memory = findings.FindingTable(investigator._detector.findings)
    for name in NAMES[:10]:
        in_memory.amend(in_memory.by_path[f"/{name}".encode()], state=FileFinding.STATE_ENCRYPTED)
    with investigator._turn:
        investigator._raise(Alarm.KIND_ENCRYPTED, in_memory, Moment(0))
    assert {name: it[0] for name, it in disk.point().originals().items()} == DOCUMENTS
    assert len(disk.incidents()[0].incident.leftovers) == len(NAMES)


def test_the_size_under_the_attack_s_suffix_shows_that_a_much_shorter_version_was_an_edit(disk):
    disk, short = disk({"docs/cut": text("long")}), text("short", 660)
    _copy(disk, "docs/cut", short)
    disk.overwrite(SCRAMBLED).rename({it: f"{it}.x" for it in NAMES}).remove(["docs/cut"])
    disk.create({"docs/cut.x": short + bytes(256)}).point()
    assert disk.originals() == ORIGINALS | {"docs/cut": (short, "")}


def test_a_file_that_was_moved_into_the_attack_s_folder_and_overwritten_there_comes_back(disk):
    disk = disk({"srv/moved": text("moved")}).rename({"srv/moved": "docs/new"})
    disk.overwrite(SCRAMBLED | {"docs/new": ciphertext(0)}).point()
    assert disk.originals() == ORIGINALS | {"srv/moved": (text("moved"), "")}


def test_a_file_that_was_moved_just_before_the_attack_comes_back_under_its_old_name(disk):
    disk = disk({"docs/old/moved": text("moved", 3000)}).overwrite(SCRAMBLED)
    disk.rename({it: f"{it}.x" for it in NAMES}).remove(["docs/old/moved"])
    disk.create({"docs/new.x": ciphertext(0, 5000)}).point()
    assert disk.originals()["docs/old/moved"][0] == text("moved", 3000)


def test_a_point_s_version_wins_over_an_earlier_fresh_one_which_is_pruned_in_time(disk):
    name, disk = NAMES[0], disk()
    _copy(disk, name, text("earlier"))
    _copy(disk, "docs/passing", text("passing"))
    disk.overwrite({name: LATER}).stamp([name]).point().wait(200)
    disk.overwrite(SCRAMBLED).point()
    assert disk.originals() == ORIGINALS | {name: (LATER, "")}
    disk.wait(200).create({"other": b"x"}).point()
    with closing(FreshStore(disk.guest)) as store:
        assert not store.latest()


def test_what_a_family_wrote_is_no_original_even_if_it_looks_like_an_edit(disk):
    family, name = _Family(), NAMES[0]
    disk = disk(evidence=family)
    family.seen.changes.add(path=f"/{name}".encode(), how="overwritten", written_at=1)
    _copy(disk, name, text("pay us"))
    family.seen.changes.add(path=b"/docs/gone", how="deleted", existed=True)
    family.seen.changes.add(path=b"/docs/scratch", how="deleted")
    disk.vault.file(Alarm(id="1", time=time.time(), pid=2, action="ACTION_KILL"), 10)
    assert disk.overwrite(SCRAMBLED).point().originals() == ORIGINALS
    [store] = disk.incidents()
    assert [it.path for it in store.incident.losses] == [b"/docs/gone"] and not disk.alarms()


def test_a_name_that_the_family_gave_unseen_is_left_behind_and_not_lost(disk):
    family = _Family()
    disk = disk(evidence=family)
    family.seen.changes.add(path=f"/{NAMES[0]}.x".encode(), how="overwritten", existed=True)
    disk.vault.file(Alarm(id="1", time=time.time(), pid=2, action="ACTION_KILL"), 10)
    disk.overwrite(SCRAMBLED).rename({it: f"{it}.x" for it in NAMES}).point()
    [store] = disk.incidents()
    assert disk.originals() == ORIGINALS and not store.incident.losses


def test_a_file_that_the_family_renamed_comes_back_under_its_first_name_alone(disk):
    family, (old, new) = _Family(), ("docs/letter", "docs/renamed")
    disk = disk({old: text("letter")}, evidence=family)
    family.seen.changes.add(path=b"/docs/letter", how="overwritten", existed=True)
    family.seen.changes.add(path=b"/docs/renamed", how="replaced", moved_from=b"/docs/letter")
    disk.vault.file(Alarm(id="1", time=time.time(), pid=2, action="ACTION_LOG"), 10)
    disk.rename({old: new}).point().overwrite({new: text("edit")}).point()
    assert disk.originals() == {old: (text("letter"), "")}


def test_a_file_whose_ciphertext_a_crash_has_emptied_comes_back_from_another_folder(disk):
    disk = disk({"srv/last": text("last")}).overwrite(SCRAMBLED).resize({"srv/last": 0})
    disk.rename({it: f"{it}.x" for it in (*NAMES, "srv/last")}).point()
    assert disk.originals() == ORIGINALS | {"srv/last": (text("last"), "")}


def test_many_files_that_a_crash_has_zeroed_in_another_folder_join_the_incident(disk):
    more = {f"srv/{it}": text(it) for it in range(12)}
    disk = disk(more).overwrite(SCRAMBLED | dict.fromkeys(more, bytes(12_000))).point().wait(41)
    assert disk.originals() == ORIGINALS | {name: (data, "") for name, data in more.items()}
    assert len(disk.wait(60).alarms()) == 1


def test_a_store_of_fresh_versions_that_is_junk_costs_only_those(disk):
    disk = disk()
    _copy(disk, NAMES[0], text("edit"))
    fresh.database(disk.guest).write_bytes(ciphertext(0))
    assert disk.overwrite(SCRAMBLED).point().originals() == ORIGINALS
    with pytest.raises(InputError, match="not a database"):
        _copy(disk, NAMES[0], b"x")
    _copy(disk, NAMES[0], b"x")


def test_the_first_format_of_fresh_versions_is_read(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "samples/fresh-1", tmp_path / "fresh")
    with closing(FreshStore(tmp_path)) as store:
        [row] = store.of(b"/home/caf\xe9")
        assert store.copy(row.id) == (row.status, b"saved\n") and row.status.size == 6
        assert b"/home/caf\xe9" in store.dirty("5a1") and b"/home" not in store.dirty("5a1")
        assert store.dirty("other") is None


def test_a_late_alarm_for_a_closed_incident_keeps_its_originals(disk):
    disk = disk().overwrite(SCRAMBLED).point().wait(60)
    disk.vault.file(Alarm(id=disk.alarms()[0].id, time=time.time(), pid=7, comm="late"), 10)
    assert disk.originals() == ORIGINALS and disk.incidents()[0].incident.pid == 7


def test_a_connection_follows_the_fresh_versions_into_a_database_that_was_made_anew(tmp_path):
    with closing(FreshStore(tmp_path)) as keeper, closing(FreshStore(tmp_path)) as other:
        keeper.add([(FreshVersion(path=b"/a"), b"")], 1)
        fresh.database(tmp_path).unlink()
        other.note_dirty("point", [b"/b"])
        keeper.add([(FreshVersion(path=b"/b"), b"")], 2)
        assert [it.status.path for it in other.latest()] == [b"/b"]


def test_a_file_that_is_damaged_anew_keeps_its_newer_original(disk):
    name, disk = NAMES[0], disk().overwrite(SCRAMBLED).point().wait(60)
    edited = disk.overwrite({name: text("edit")}).point().points()[-1]
    disk.overwrite({name: ciphertext(1)}).point()
    assert [it.original.point for it in files.suspects(disk.guest)] == [edited.id]


def test_wiping_just_before_a_poweroff_is_found_by_recover(disk, underwatch, tmp_path):
    disk = disk().overwrite(dict.fromkeys(NAMES, bytes(12_000))).point().power_off()
    recover(underwatch, disk.root, "--to", tmp_path / "out", status=0)
    assert digests(tmp_path / "out") == digests(tmp_path / "tree")


def test_a_dismissal_frees_the_point_and_excuses_no_other_folder(disk):
    more = {f"srv/{it}": text(it) for it in range(12)}
    disk = disk(more | {"tmp/a": text("a")})
    [clean] = disk.points()
    disk.overwrite(SCRAMBLED | {"tmp/a": ciphertext("a")}).point()
    disk.vault.decided(disk.alarms()[0].id, "allow")
    assert len(disk.point().overwrite({it: ciphertext(it) for it in more}).point().alarms()) == 2
    assert clean.id not in disk.vault._incidents.pinned(None)


@pytest.mark.parametrize(("is_seen", "rest", "alarms"), [(1, 0, 0), (0, 0, 1), (1, 121, 1)])
def test_a_dismissal_follows_its_family_to_other_folders_for_a_while(disk, is_seen, rest, alarms):
    family, more = _Family(), {f"srv/{it}": text(it) for it in range(12)}
    disk = disk(more, evidence=family)
    disk.vault.file(Alarm(id="1", time=time.time(), pid=2, action="ACTION_PAUSE"), 10)
    disk.overwrite(SCRAMBLED).point().vault.decided("1", "allow")
    family.seen.changes.add(path=b"/srv/0" if is_seen else b"/var/0", how="overwritten")
    disk.wait(rest).overwrite({it: ciphertext(it) for it in more}).point()
    assert len(disk.alarms()) == alarms


@pytest.mark.parametrize("volume", [b"/data", b"/mnt/data"])
def test_a_dismissal_excuses_no_volume_beside_which_its_family_works(volume):
    dismissals = Dismissals(lambda: 0, lambda _: [volume + b".log"], print)
    dismissals.add([b"/docs/a"], "1")
    table = findings.FindingTable()
    table.add_tree(volume, "point", FileFinding.STATE_ENCRYPTED, "it no longer opens", 0)
    dismissals.excuse(table)
    assert not table.by_path[volume].is_excused


def test_a_slow_family_s_first_file_comes_back_though_it_is_too_short_to_judge(disk):
    family = _Family()
    disk = disk({"docs/pin": b"pin 12345678"}, evidence=family).point()
    family.seen.changes.add(path=b"/docs/pin", how="overwritten", existed=True)
    disk.overwrite({"docs/pin": ciphertext(0, 12)}).stamp(["docs/pin"]).point()
    disk.wait(300).create({"other": b"x"}).point()
    family.seen.began = (
        time.time_ns() - disk.vault._history.clock() + disk.points()[0].clock + 10**7
    )
    disk.vault.file(Alarm(id="1", time=time.time(), pid=2, action="ACTION_KILL"), 10)
    assert disk.point().originals() == {"docs/pin": (b"pin 12345678", Doubt.UNDAMAGED)}


def test_what_an_attack_may_have_reached_as_its_guest_went_off_comes_back_marked(disk):
    family, others = _Family(), {f"{it}/file": text(it) for it in ("a", "docs/b", "docs/c")}
    disk = disk(others, evidence=family)
    family.seen.changes.add(path=f"/{NAMES[0]}".encode(), how="overwritten", existed=True)
    disk.vault.file(Alarm(id="1", time=time.time(), pid=2, action="ACTION_LOG"), 10)
    _copy(disk, "docs/c/file", ciphertext(0), is_suspect=True)
    disk.overwrite({NAMES[0]: ciphertext(0)}).stamp([*NAMES[:3], "docs/b/file"]).point()
    disk.vault.close(qemu_has_exited=True)
    [store], disk.vault = disk.incidents(), None
    marked = {it.path.decode() for it in store.incident.originals if it.doubt == Doubt.CUT_OFF}
    assert marked == {f"/{it}" for it in (*NAMES[1:], "docs/b/file", "docs/c/file")}


def test_a_new_file_that_a_point_first_met_as_ciphertext_is_lost_and_not_given_back_so(disk):
    disk = disk({"docs/key.gpg": ciphertext("key")}).point()
    disk.create({"docs/new": ciphertext("new")}).point().overwrite(SCRAMBLED)
    disk.rename({it: f"{it}.x" for it in (*NAMES, "docs/new", "docs/key.gpg")}).point()
    assert disk.originals() == ORIGINALS | {"docs/key.gpg": (ciphertext("key"), "")}
    assert [it.path for it in disk.incidents()[0].incident.losses] == [b"/docs/new"]


def test_half_an_edit_is_never_given_as_good(disk):
    name, disk = NAMES[0], disk().stamp(NAMES[:1]).point()
    disk.overwrite({name: text("edit")[:4096]}).point().overwrite(SCRAMBLED).stamp(NAMES).point()
    assert disk.originals() == ORIGINALS | {name: (DOCUMENTS[name], Doubt.OUTDATED)}


def test_a_copy_that_was_just_made_neither_hides_the_damage_nor_is_a_leftover(disk):
    disk = disk({"copy/other": text("other")})
    disk.create({it.replace("docs", "copy"): data for it, data in DOCUMENTS.items()})
    disk.overwrite(SCRAMBLED).point()
    assert disk.originals() == ORIGINALS and not disk.incidents()[0].incident.leftovers
