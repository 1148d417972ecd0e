"""`report` for traces, strace logs and incidents."""

import hashlib
import json
import shutil

import pytest
from recovery import attacks

from underwatch import InputError
from underwatch._classifier import SHIPPED_MODEL
from underwatch._report import ReportSummary

from .incidents import START, vault_with
from .runs import HERE, run

RECORDINGS = SHIPPED_MODEL.parent / "corpus" / "recordings"


def logged(scratch, *lines):
    (scratch / "log").write_text("".join(f"7 {line}\n" for line in lines))
    return run("report", scratch / "report", scratch / "log")


def test_a_recorded_attack_has_its_files_and_their_entropy(tmp_path):
    done = run("report", tmp_path, RECORDINGS / "scrambler.1.trace")
    assert done.outcome == (1, "ransomware")
    rises = [(it["entropy_after"] or 0) - (it["entropy_before"] or 8) for it in done.files.values()]
    assert sum(rise > 2 for rise in rises) > 10
    assert done.report["calls"]["top"][0]["name"] in ("read", "write")


def test_a_recorded_backup_is_clean_and_replaces_an_earlier_report(tmp_path, dropper):
    shutil.copytree(dropper.folder, tmp_path / "report")
    (tmp_path / "report" / "mine.txt").touch()
    done = run("report", tmp_path / "report", RECORDINGS / "tar-create.1.trace")
    assert done.outcome == (0, "clean")
    names = {path.name for path in done.folder.iterdir()}
    assert names == {"report.html", "report.json", "calls.tsv.gz", "mine.txt"}


def test_the_trace_that_a_run_saved_gives_the_same_behaviours(tmp_path, dropper):
    done = run("report", tmp_path, dropper.folder / "run.trace")
    assert (done.outcome, done.techniques) == ((5, "suspicious"), dropper.techniques)


def test_a_trace_that_is_cut_off_is_not_called_clean(tmp_path):
    (tmp_path / "cut").write_bytes((RECORDINGS / "tar-create.1.trace").read_bytes()[:-9])
    assert run("report", tmp_path / "report", tmp_path / "cut").outcome == (4, "inconclusive")


def test_a_file_that_is_no_trace_is_refused(tmp_path):
    done = run("report", tmp_path, "/bin/true")
    assert done.status == 2 and "a program" in done.stderr


def test_an_strace_log_shows_persistence_evasion_and_connections(tmp_path):
    done = logged(
        tmp_path,
        'execve("/usr/bin/systemctl", ["systemctl", "--now", "enable", "x"], 0x1 /* 1 var */) = 0',
        'openat(AT_FDCWD</root>, ".ssh/authorized_keys", O_WRONLY|O_APPEND) = -1 ENOENT (No)',
        'openat(AT_FDCWD, "/etc/ld.so.preload", O_RDONLY) = -1 ENOENT (No such file)',
        "ptrace(PTRACE_TRACEME) = -1 EPERM (Operation not permitted)",
        "socket(AF_INET, SOCK_STREAM, IPPROTO_TCP) = 3",
        "connect(3, {sa_family=AF_INET, sin_port=htons(25), "
        'sin_addr=inet_addr("192.0.2.1")}, 16) = 0',
    )
    assert done.techniques == {"T1543.002", "T1098.004", "T1622", "T1071"}
    assert done.report["network"]["connections"][0]["port"] == 25


@pytest.mark.parametrize(("family", "is_remote"), [("AF_INET", True), ("AF_UNIX", False)])
def test_only_a_network_socket_makes_a_remote_shell(tmp_path, family, is_remote):
    """busybox's wget joins its helper for TLS to a local socket."""
    joined = [f"dup2(3<socket:[9]>, {it}</dev/null>) = {it}<socket:[9]>" for it in (0, 1)]
    done = logged(tmp_path, f"socket({family}, SOCK_STREAM, 0) = 3<socket:[9]>", *joined)
    assert ("remote-shell" in done.findings) == is_remote


def test_an_incident_of_the_first_vault_format_has_a_report(tmp_path):
    done = run("report", tmp_path, "--vault", HERE.parent / "recovery" / "version-1")
    assert done.outcome == (1, "ransomware")
    assert (done.report["incident"]["guest"], done.report["incident"]["id"]) == (
        "web",
        "1798000000-85-1",
    )
    assert len(done.files) == done.report["incident"]["originals"] > 0
    missing = run(
        "report", tmp_path, "--vault", HERE.parent / "recovery" / "version-1", "--incident", "x"
    )
    assert missing.status == 2 and "no incident 'x'" in missing.stderr


@pytest.mark.parametrize(
    ("kind", "verdict", "technique"),
    [("encrypted", "ransomware", "T1486"), ("wiped", "wiped", "T1485")],
)
def test_an_incident_with_no_process_has_its_kind_and_timeline(tmp_path, kind, verdict, technique):
    vault = vault_with(tmp_path / "vault", 3, kind)
    done = run("report", tmp_path / "report", "--vault", vault, "--json")
    assert (done.outcome, done.techniques) == ((1, verdict), {technique})
    assert "14 files damaged" in done.report["headline"]
    assert ("encrypt" in (done.report["headline"] + done.reasons).lower()) == (kind != "wiped")
    alarm = json.loads(done.stdout.splitlines()[0])
    assert [alarm[key] for key in ("source", "kind", "pid", "comm")] == ["files", kind, None, None]
    assert [list(it.values()) for it in done.report["incident"]["timeline"]] == [
        ["000000000000", 0, 0, START, False],
        ["000000000001", 1, 0, START + 60, True],
        ["000000000002", 144, 140, START + 120, False],
    ]
    assert ReportSummary.load(done.folder).verdict == verdict


def test_an_incident_with_nothing_but_its_alarm_is_not_clean(tmp_path):
    done = run("report", tmp_path / "report", "--vault", vault_with(tmp_path / "v", 0, files=0))
    assert (done.outcome, done.report["headline"]) == (
        (1, "ransomware"),
        "It encrypts files in bulk.",
    )


def test_a_volume_that_no_longer_opens_is_in_the_headline_and_on_the_page(tmp_path):
    trees = [{"path": b"/data", "point": "0a", "reason": "its file system no longer opens"}]
    vault = vault_with(tmp_path / "vault", 0, "wiped", files=0, trees=trees, is_partial=True)
    done = run("report", tmp_path / "report", "--vault", vault)
    assert "1 whole folder damaged" in done.stdout and "may yet reach" in done.stdout
    assert "Its file system no longer opens" in (done.folder / "report.html").read_text()


def test_the_first_report_format_can_still_be_read():
    summary = ReportSummary.load(HERE / "version-1")
    assert (summary.name, summary.verdict) == ("bot", "inconclusive")


def test_a_new_report_has_every_field_that_the_first_release_wrote(dropper):
    def fields(value):
        inner = value.items() if isinstance(value, dict) else ()
        return {(key, *rest) for key, it in inner for rest in [(), *fields(it)]}

    first = json.loads((HERE / "version-1" / "report.json").read_bytes())
    assert fields(first) <= fields(dropper.report) and dropper.report["version"] == first["version"]


def loaded_with(scratch, **fields):
    report = json.loads((HERE / "version-1" / "report.json").read_bytes())
    (scratch / "report.json").write_text(json.dumps(report | fields))
    return ReportSummary.load(scratch)


def test_a_workers_report_cannot_steer_the_terminal(tmp_path):
    texts = {"headline": "a\x1b[2J", "reasons": ["b\x1b[2J"], "caveats": ["c\x1b[2J"]}
    said = loaded_with(tmp_path, subject={"name": "d\x1b[2J"}, **texts).describe()
    assert "\x1b" not in said and said.count("\\x1b[2J") == 4


@pytest.mark.parametrize(
    "fields", [{"caveats": None}, {"reasons": [7]}, {"subject": {"name": "a", "sha256": 7}}]
)
def test_a_workers_report_of_the_wrong_shape_is_refused(tmp_path, fields):
    with pytest.raises(InputError, match="not a report that can be read"):
        loaded_with(tmp_path, **fields)


@pytest.mark.thorough
def test_a_real_incident_has_its_trace_program_memory_and_files(underwatch, shared_guest, tmp_path):
    guest = shared_guest(files=attacks.with_scrambler())
    guest.restore_documents()
    vault = tmp_path / "vault"
    protect = attacks.protect(underwatch, guest, "--on-alarm", "kill", "--vault", vault)
    guest.run("scrambler documents", check=False)
    alarm, damaged = protect.expect("alarm"), guest.damaged()
    protect.expect("vault")
    assert protect.stop() == 0
    guest.restore_documents()
    done = run("report", tmp_path / "report", "--vault", vault, "--json")
    assert done.outcome == (1, "ransomware")
    assert json.loads(done.stdout.splitlines()[0])["id"] == alarm["id"]
    assert done.files.keys() >= set(damaged)
    assert all(done.files[path]["entropy_before"] for path in damaged)
    program = next(iter(attacks.with_scrambler().values())).read_bytes()
    assert done.report["subject"]["sha256"] == hashlib.sha256(program).hexdigest()
    assert done.report["memory"] and done.report["detector"]["scores"]
    assert done.report["processes"][-1]["programs"][0]["argv"] == ["scrambler", "documents"]


def test_a_blind_spot_is_not_called_clean(tmp_path):
    done = logged(tmp_path, "io_uring_setup(8, {flags=IORING_SETUP_SQPOLL, sq_entries=8}) = 3")
    assert done.outcome == (4, "inconclusive")
    assert "could not be followed" in done.stdout


def test_a_report_is_not_replaced_by_one_made_from_its_own_trace(tmp_path, dropper):
    folder = shutil.copytree(dropper.folder, tmp_path / "report")
    assert run("report", folder, folder / "run.trace").status == 2
    assert (folder / "network.pcap").exists()
