"""`allow --rule`: the rule that an incident gives, and the file that gets it."""

import hashlib
import tempfile
import tomllib
from pathlib import Path

import pytest
from guests import one_error
from hypothesis import given, settings
from hypothesis import strategies as st
from service import SCRAMBLE, SCRAMBLER, Service, attackable

from underwatch import InputError
from underwatch._classifier.corpus.guests import DOCUMENTS
from underwatch._config import append, narrowest
from underwatch._config.load import load
from underwatch._config.schema import Rule
from underwatch._lab import Spec, boot
from underwatch._proto.vault_pb2 import Incident
from underwatch._vault import incidents, storage

HASH = "ab" * 32
CRON, UNIT = "/system.slice/cron.service", "/system.slice/dumps.service"
CONFIG = '# Ours.\n[libvirt]\n[defaults]\nvault = "vault"\n[outputs.metrics] # The last line.'


@pytest.fixture(autouse=True)
def folder(monkeypatch):
    with tempfile.TemporaryDirectory(prefix="uw-") as name:
        monkeypatch.setenv("UNDERWATCH_RUNTIME", f"{name}/run")
        yield Path(name)


def incident(program="/usr/bin/bash", cgroup=UNIT, uid=0, paths=None, source="calls", **process):
    it = Incident(id="1-9-1", pid=9 if program else 0, source=source, action="kill", extracted=True)
    if program:
        where = {"executable": program.encode(), "cgroup": cgroup.encode()}
        it.case.processes.add(pid=9, uid=uid, guilty=True, **where, **process)
        it.artifacts.add(name="program-9", sha256=bytes.fromhex(HASH))
    for path in paths or (b"/srv/dumps/a/1.sql", b"/srv/dumps/ab/2.sql"):
        it.originals.add(path=path)
    return it


def rule_for(it):
    warnings = []
    return narrowest.rule_for(it, warnings.append).given(), "".join(warnings)


@pytest.mark.parametrize(
    ("program", "cgroup", "uid", "kept"),
    [
        ("/usr/bin/bash", UNIT, 0, UNIT),
        ("/usr/bin/dash", CRON, 113, CRON),
        ("/usr/bin/dash", "/user-26.slice/session-7.scope", 26, "/user-26.slice"),
        ("/usr/bin/python3.11", "/backup/a", 1000, "/backup/a"),
        ("/usr/bin/restic", CRON, 0, CRON),
        ("/usr/bin/restic", "/", 0, None),
    ],
)
def test_a_rule_has_all_that_the_next_run_will_have(program, cgroup, uid, kept):
    rule, _ = rule_for(incident(program, cgroup, uid))
    assert rule.pop("cgroup", None) == kept
    assert rule == {"executable": program, "sha256": [HASH], "user": uid, "folder": "/srv/dumps"}


@pytest.mark.parametrize("uid", [0, 1000])
@pytest.mark.parametrize(
    "cgroup",
    [
        *("", "/", CRON, "/system.slice/ssh.service", "/init.scope"),
        "/system.slice/run-u12.service",
        "/system.slice/system-sshd.slice/sshd@3-10.0.0.1:22.service",
        "/user.slice/user-0.slice/session-3.scope",
        "/user.slice/user-1000.slice/user@1000.service/app.slice/vte-spawn-1f.scope",
    ],
)
def test_what_does_as_it_is_told_is_never_allowed_in_a_shared_place(cgroup, uid):
    launcher = incident("/opt/runner", cgroup, uid, comm=b"runner")
    launcher.case.processes.add(pid=10, ppid=9, comm=b"gpg", guilty=True)
    script = incident("/opt/lang", cgroup, uid, comm=b"job", argv=[b"/opt/lang", b"/tmp/job"])
    names = "bash", "dash", "busybox", "python3.11", "perl5.36.0", "php-fpm8.2", "gpg", "7zz"
    for it in (launcher, script, *(incident(f"/bin/{name}", cgroup, uid) for name in names)):
        with pytest.raises(narrowest.TooWide, match="does whatever it is told"):
            rule_for(it)


def test_a_cron_job_is_known_by_its_script():
    def script_of(program, *words):
        return rule_for(incident(program, CRON, argv=[b"x", *words]))[0]["script"]

    assert script_of("/usr/bin/dash", b"-e", b"/opt/job", b"/srv") == "/opt/job"
    for word in (b"job", b"/dev/stdin", b"/opt/../tmp/job", b"/bin/7z a -psecret", b"-s"):
        with pytest.raises(narrowest.TooWide):
            script_of("/usr/bin/bash", word)
    with pytest.raises(narrowest.TooWide):
        script_of("/usr/bin/find", b"/srv/dumps")


def test_a_lock_that_the_job_has_made_does_not_widen_its_folder():
    it = incident(paths=[b"/srv/dumps/1.sql", b"/root/.gnupg/lock"])
    it.case.changes.add(path=b"/srv/dumps/1.sql", how="deleted", existed=True)
    it.case.changes.add(path=b"/root/.gnupg/lock", how="truncated")
    assert rule_for(it)[0]["folder"] == "/srv/dumps"


def test_only_the_part_for_the_alarms_own_detector_is_needed():
    assert rule_for(incident(None, source="files")) == ({"folder": "/srv/dumps"}, "")
    rule, warning = rule_for(incident(cgroup=CRON, source="files"))
    assert (rule, "names no process" in warning) == ({"folder": "/srv/dumps"}, True)
    whole = incident(None, source="files")
    whole.trees.add(path=b"/srv/dumps")
    assert rule_for(whole)[0] == {"folder": "/srv/dumps"}
    whole.trees.add(path=b"/")
    with pytest.raises(narrowest.TooWide, match="narrower than / "):
        rule_for(whole)
    everywhere = [b"/home/a/1", b"/home/b/2"]
    rule, warning = rule_for(incident(paths=everywhere))
    assert ("folder" in rule, "narrower than /home" in warning) == (False, True)
    with pytest.raises(narrowest.TooWide, match="narrower than /home"):
        rule_for(incident(paths=everywhere, source="files"))
    unhashed = incident()
    del unhashed.artifacts[:]
    with pytest.raises(narrowest.TooWide, match="no copy of /usr/bin/bash"):
        rule_for(unhashed)


AWKWARD = st.sampled_from([*'"\\\n\x1b\x7f *[]#=é\u202e😀a', '"""', "\n[[guest.allow]]\nuser=0"])


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(AWKWARD.map(str.encode) | st.just(b"\xff"), min_size=1, max_size=4).map(b"".join))
def test_a_guests_text_is_read_back_as_it_was_or_refused(name):
    try:
        it = incident(None, paths=[b"/srv/" + name + b"/1"], source="files")
        text = append.as_toml("web", narrowest.rule_for(it, print), name.decode(errors="replace"))
    except narrowest.TooWide as error:
        assert str(error).isprintable()
    else:
        assert text.replace("\n", "").isprintable()
        allow = [{"folder": f"/srv/{name.decode()}"}]
        assert tomllib.loads(text) == {"guest": [{"name": "web", "allow": allow}]}


@pytest.mark.parametrize("old", [CONFIG, f"\ufeff{CONFIG}\n".replace("\n", "\r\n")])
def test_the_file_keeps_all_that_it_had_and_one_guest_gets_the_rule_once(tmp_path, old):
    (file := tmp_path / "real.toml").write_bytes(old.encode())
    file.chmod(0o640)
    (link := tmp_path / "config.toml").symlink_to(file)
    before, rule = file.stat(), Rule(folder="/srv/dumps")
    assert [append.append(link, "db[1]*", rule, "1") for _ in range(2)] == [True, False]
    assert (file.stat().st_ino, file.stat().st_mode) == (before.st_ino, before.st_mode)
    assert (new := file.read_bytes()).startswith(old.encode())
    assert new.count(b"\r\n") == new.count(b"\n") * ("\r" in old)
    assert [load(link).of(name).allow for name in ("db[1]*", "db1", "db[1]x")] == [(rule,), (), ()]


@pytest.mark.parametrize("old", [f'guest = [{{name = "a"}}]\n{CONFIG}', f"{CONFIG}\nmistake = 1"])
def test_a_file_that_would_not_load_is_left_alone(tmp_path, old):
    (file := tmp_path / "config.toml").write_text(old)
    with pytest.raises(InputError, match=r"config\.toml, line"):
        append.append(file, "web", Rule(user=3), "1")
    assert file.read_text() == old


@pytest.mark.parametrize("rule", ['folder = "/"', 'folder = "srv"', 'folder = "/a"\ncgroup = "/"'])
def test_a_folder_makes_no_rule_that_allows_everything(tmp_path, rule):
    (file := tmp_path / "config.toml").write_text(f"[libvirt]\n[[defaults.allow]]\n{rule}")
    with pytest.raises(InputError, match=r"key defaults\.allow\.(folder|cgroup)"):
        load(file)


def test_without_a_service_the_rule_is_printed_or_only_written(underwatch, tmp_path):
    storage.prepare(vault := tmp_path / "vault")
    (vault / "web").mkdir()

    def allow(it, *options):
        incidents.IncidentStore(vault / "web/incidents" / it.id, it).save()
        (command := underwatch("allow", it.id, "--rule", *options)).wait()
        return command, incidents.load(vault / "web", it.id).incident.action

    (file := tmp_path / "config.toml").write_text(CONFIG)
    command, action = allow(incident(cgroup=CRON), "--config", file)
    assert "systemd-run" in one_error(command, 2)
    assert (action, file.read_text()) == ("kill", CONFIG)
    command, action = allow(incident(), "--vault", vault)
    assert (action, "is not in effect" in command.stdout) == ("allow", True)
    assert f'cgroup = "{UNIT}"' in command.stdout
    command, action = allow(incident(), "--config", file, "--json")
    [rule] = command.events("rule")
    assert (action, rule["config"], rule["in_effect"]) == ("allow", str(file), False)
    assert file.read_text().endswith(rule["toml"])


def serve(underwatch, tmp_path, folder, rest=""):
    head = f'[qmp]\nsockets = "{folder}/*.qmp"\n[defaults]\non_alarm = "kill"\nvault = "vault"'
    service = Service(underwatch, tmp_path, f'{head}\npolling = "constant"\n{rest}')
    service.expect("guest", state="watched")
    return service


def allow_next_alarm(underwatch, service):
    return underwatch("allow", service.expect("alarm", action="kill")["id"], "--rule", "--json")


@pytest.mark.endurance
def test_one_command_lets_a_killed_program_run_which_a_folder_alone_does_not(
    underwatch, tmp_path, folder
):
    with boot(Spec(**attackable(qmp=folder / "db é.qmp", memory_mib=256))) as guest:
        service = serve(underwatch, tmp_path, folder, '[[defaults.allow]]\nfolder = "/home/user"')
        assert guest.run(SCRAMBLE, check=False).status == 137
        command = allow_next_alarm(underwatch, service)
        rule = command.expect("rule", 120, guest="db é", in_effect=True, executable=SCRAMBLER)
        assert rule["sha256"] == [hashlib.sha256(guest.get(SCRAMBLER)).hexdigest()]
        assert (rule["user"], rule["folder"].startswith(DOCUMENTS)) == (0, True)
        service.expect("decision", decision="allow")
        guest.restore_documents()
        assert guest.run(SCRAMBLE, check=False).status == 0
        service.expect("allowed")


@pytest.mark.endurance
def test_a_script_of_gpg_and_rm_under_cron_gets_a_rule_for_itself_alone(
    underwatch, tmp_path, folder
):
    job = "/usr/local/bin/encrypt-dumps"
    gpg = "gpg --batch --no-autostart --pinentry-mode loopback --passphrase x --s2k-count 65536 -c"
    spec = attackable(qmp=folder / "db.qmp", memory_mib=256, packages=["gpg"])
    with boot(Spec(**spec)) as guest:
        guest.put(job, f"#!/bin/bash\nfor f in /srv/dumps/*.sql; do {gpg} $f; rm $f; done\n", 0o755)
        guest.run("mkdir -p /tmp/cg /srv/{new,dumps} && mount -t cgroup2 none /tmp/cg")
        guest.run("mkdir -p /tmp/cg/system.slice/cron.service; gpg --batch -k")
        for number in range(30):
            rows = (f"INSERT INTO orders VALUES ({row}, {number});\n" for row in range(150))
            guest.put(f"/srv/new/{number}.sql", "".join(rows))
        service = serve(underwatch, tmp_path, folder)

        def run(cgroup, line=job):
            guest.run("rm -f /srv/dumps/*; cp /srv/new/* /srv/dumps", timeout=240)
            enter = f"sync; echo $$ > /tmp/cg{cgroup}/cgroup.procs"
            return guest.run(f"{enter}; exec {line}", check=False, timeout=240).status

        assert run(CRON) == 137, service.command.stdout
        rule = allow_next_alarm(underwatch, service).expect("rule", 120, in_effect=True)
        assert (rule["script"], rule["cgroup"], rule["folder"]) == (job, CRON, "/srv/dumps")
        assert run(CRON) == 0
        service.expect("allowed")
        guest.run(f"cp {job} {job}-2")
        assert run(CRON, f"{job}-2") == 137, service.command.stdout
