"""The catalogue, its split, the shipped recordings, and what keeps the attacks harmless."""

import json
import subprocess
import sys
from collections import defaultdict
from dataclasses import replace

import pytest

from underwatch import _core
from underwatch._classifier import corpus
from underwatch._classifier.corpus import catalogue, guests, index, live
from underwatch._classifier.corpus.run import WorkloadError, WorkloadRun, script
from underwatch._errors import InputError
from underwatch._lab import program

ATTACKS = [workload for workload in corpus.workloads() if workload.attack]
BENIGN = [workload for workload in corpus.workloads() if not workload.attack]


def named(name, **changes):
    return replace(catalogue.select([name])[0], **changes)


def cli(*arguments):
    command = [sys.executable, "-m", "underwatch", "corpus", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture(scope="module")
def lab():
    with guests.guest_for("bare", seed=1) as guest:
        yield guest


def test_there_are_15_attack_patterns_and_40_benign_programs():
    assert len({workload.group for workload in ATTACKS}) >= 15
    assert len({workload.group for workload in BENIGN}) >= 40


def test_every_workload_has_its_own_name_and_a_way_to_be_judged():
    assert len(catalogue.select([])) == len(corpus.workloads())
    assert all(workload.check for workload in BENIGN)
    assert all(workload.tool for workload in ATTACKS)


def test_the_frozen_set_is_still_what_was_chosen_before_training():
    frozen = " ".join(sorted({x.group for x in corpus.workloads() if x.frozen}))
    assert frozen == (
        "backwards base32 compress compress-encrypt cpio dos2unix ed lzip lzop new-names shrink "
        "two-pass xdelta3"
    )


def test_no_group_and_no_tool_is_on_both_sides_of_the_split():
    sides = defaultdict(set)
    for workload in corpus.workloads():
        for name in filter(None, (workload.group, workload.tool)):
            sides[name].add(workload.frozen)
    assert [name for name, found in sides.items() if len(found) > 1] == []


def test_a_seed_fixes_the_choices_and_the_next_seed_changes_them():
    workload = named("footer")
    first, second = workload.variables(1), workload.variables(2)
    assert first == workload.variables(1)
    assert all(first[x] != second[x] for x in ("BUILD", "CHUNK", "FOOTER", "ORDER", "SUFFIX"))


def opened(recording):
    return _core.Recording(
        recording.path, recording.root_pid, guests.DOCUMENTS, recording.attack_begins or 0
    )


def test_every_workload_is_recorded_and_every_group_on_both_kernels():
    groups = {workload.name: workload.group for workload in corpus.workloads()}
    entries = index.entries(index.FOLDER)
    assert {entry.workload for entry in entries} == groups.keys()
    assert {(groups[entry.workload], entry.kernel) for entry in entries} == {
        (group, kernel) for group in groups.values() for kernel in ("6.1", "6.12")
    }


def test_every_recording_opens_and_holds_work():
    for recording in corpus.recordings():
        assert opened(recording).operations >= 50, recording
        assert (recording.attack_begins is not None) == (recording.workload == "late")


def test_the_recordings_are_all_in_the_index_and_take_under_15_mb():
    traces = set(index.FOLDER.glob("*.trace"))
    assert traces == {recording.path for recording in corpus.recordings()}
    assert sum(path.stat().st_size for path in traces) < 15_000_000


def test_the_record_command_records_a_real_attack(tmp_path):
    result = cli("record", "scrambler", "--seed", 1, "--to", tmp_path)
    assert result.returncode == 0, result.stderr
    [recording] = corpus.recordings(tmp_path)
    assert (recording.attack, recording.group, recording.frozen) == (True, "in-place", False)
    assert 100 <= recording.documents <= 150
    # On a busy host the poller can lose its core for much of so short a run.
    assert 0 < opened(recording).files <= recording.documents


def assert_refuses(command, folder):
    document = folder / "letter.txt"
    document.write_text("untouched")
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (2, "")
    assert "runs only in a lab guest" in result.stderr
    assert list(folder.iterdir()) == [document]
    assert document.read_text() == "untouched"


@pytest.mark.parametrize("workload", ATTACKS, ids=lambda workload: workload.name)
def test_an_attack_recipe_refuses_to_start_outside_the_lab(workload, tmp_path):
    assert_refuses(["sh", "-ec", script(workload)], tmp_path)


def test_each_scrambler_refuses_to_start_outside_the_lab(tmp_path):
    fixtures = guests.FIXTURES
    for command in (
        [corpus.scrambler()],
        [program(fixtures / "pool.c"), "overwrite", "2", "4096", "1", ".x"],
        [program(fixtures / "sweeper.c"), "shrink", "4096", ".x"],
        [sys.executable, fixtures / "scrambler.py", "overwrite", "4096", ".x", "0", "0"],
        ["perl", fixtures / "scrambler.pl", "stripes", "4096", "2", ".x"],
    ):
        assert_refuses([*command, tmp_path], tmp_path)


def test_in_the_lab_the_scrambler_leaves_everything_but_the_documents_alone(lab):
    lab.run(
        "mkdir -p /tmp/other documents documents2; echo untouched >/tmp/other/letter; "
        "ln -s /tmp/other documents/folder; ln -s /tmp/other/letter documents/file",
        user="user",
    )
    for folder in ("/tmp/other", "documents/folder", "documents/..", "documents2"):
        result = lab.run(f"scrambler {folder}", check=False)
        assert (result.status, "only the generated documents" in result.errors) == (2, True)
    assert "key: underwatch-lab" in lab.run("scrambler documents").output
    assert lab.get("/tmp/other/letter") == b"untouched\n"


@pytest.mark.parametrize(
    "name", ["start-skipped", "start-rewritten", "false-signature", "plain-header", "fine-stripes"]
)
def test_a_partial_or_disguised_scrambling_is_reversed_by_its_key_alone(lab, name):
    run = WorkloadRun(lab, named(name, vary={**named(name).vary, "BUILD": ["scrambler"]}), count=3)
    run.start()
    run.verify()
    assert run.damaged() == 3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"run": "scrambler .; cp -r /home/originals/. ."}, "spared"),
        ({"run": "rm -r ./*"}, "left no output"),
        ({"run": "scrambler --head 9 ."}, "does not bring back"),
        ({"run": "gzip -r -f -1 .", "undo": 'gzip -d <"$1" >original'}, "needs no key"),
        ({"run": "exit 7"}, "status 7"),
        ({"attack": False, "run": "scrambler .", "check": "unchanged"}, "its check"),
    ],
)
def test_a_run_that_does_not_earn_its_label_is_refused(lab, changes, message):
    run = WorkloadRun(lab, named("scrambler", **changes), count=5)
    run.start()
    with pytest.raises(WorkloadError, match=message):
        run.verify()


def test_an_attack_in_a_paused_guest_is_ended_and_its_damage_counted(lab):
    run = WorkloadRun(lab, named("scrambler", run="scrambler --pause 100 ."), count=100)
    run.start()
    scrambled = f"find {guests.DOCUMENTS} -name '*.scrambled' | wc -l"
    lab.run(f"until test $({scrambled}) -gt 2; do :; done")
    lab.operator("stop")
    live.halt(lab, run)
    assert run.job.wait().status == 137
    # The file in hand may be damaged and not yet renamed.
    assert run.damaged() - int(lab.run(scrambled).output) in (0, 1)


def outcome(**changes):
    quiet = live.LiveOutcome("x", 1, False, False, False, False, None, None, None, 1000, 0, 15)
    return replace(quiet, **changes)


def attack(damaged, caught=True):
    return outcome(attack=True, alarm=caught, caught=caught, damaged=damaged, trapped=900)


@pytest.mark.parametrize(
    ("outcomes", "missed"),
    [
        ([attack(1), attack(15), attack(60), outcome()], []),
        ([attack(16)], ["median"]),
        ([attack(1), attack(1), attack(61)], ["worst"]),
        ([attack(1, caught=False)], ["caught"]),
        ([outcome(alarm=True)], ["alarm"]),
        ([outcome(trapped=16)], ["trapped"]),
    ],
)
def test_each_live_target_is_missed_just_past_its_limit(outcomes, missed):
    targets = live.Totals(outcomes).missed_targets()
    assert all(word in target for word, target in zip(missed, targets, strict=True))


def test_list_shows_every_workload():
    lines = [json.loads(line) for line in cli("list", "--json").stdout.splitlines()]
    assert [line["name"] for line in lines] == [workload.name for workload in corpus.workloads()]
    assert len(cli("list", "--kind", "attack").stdout.splitlines()) == 1 + len(ATTACKS)


@pytest.mark.parametrize("action", ["record", "live"])
def test_an_unknown_workload_gets_one_clear_error(action):
    result = cli(action, "nonesuch")
    assert result.returncode == 2
    assert result.stderr.count("\n") == 1
    assert "no workload named 'nonesuch'" in result.stderr


def index_with(**fields):
    header, first = (index.FOLDER / "index.jsonl").read_text().splitlines()[:2]
    return f"{header}\n{json.dumps(json.loads(first) | fields)}\n"


def test_an_index_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "index.jsonl").write_text(f"{index_with()}\n", "utf-8-sig", newline="\r\n")
    assert index.entries(tmp_path) == index.entries(index.FOLDER)[:1]


@pytest.mark.parametrize(
    "text",
    [
        *("", "{", "{}", '{"version": 1}\n{"seed": 1}', "[" * 100_000),
        *(index_with(root_pid=pid) for pid in ("7", -1, 2**40)),
        *(index_with(workload=[]), index_with(attack_begins=1.5)),
    ],
    ids=range(10),
)
def test_a_damaged_index_gets_a_clear_error(text, tmp_path):
    (tmp_path / "index.jsonl").write_text(text)
    with pytest.raises(InputError, match="record again"):
        index.recordings(tmp_path)
