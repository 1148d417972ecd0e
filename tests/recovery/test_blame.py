"""Finding the process behind damaged files in a real guest, and sparing those beside it."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing

import pytest
from guests import eventually

from recovery.attacks import KILLED, SCRAMBLE
from underwatch import _core, _events
from underwatch._config.schema import Settings
from underwatch._hypervisor.machine import Machine
from underwatch._hypervisor.target import Target
from underwatch._lab import LabGuest
from underwatch._lab.agent import Job
from underwatch._proto import events_pb2 as events
from underwatch._proto.vault_pb2 import Case

_FOLDER = "/tmp/blame"
_DAMAGED = [f"{_FOLDER}/{name}".encode() for name in "abcd"]
_BEGIN = f"cd {_FOLDER}; noise=$(head -c 1500 /dev/urandom | base64 -w0); echo begun; "
# Polling can miss any one call, so each job repeats its work until it is sent a line.
_REPEAT = "until read -t 0; do for n in a b c d; do {}; done; sleep 0.05; done; read"
_OVERWRITE = _REPEAT.format("printf %s $noise 1<> $n")


class Protected:
    """A watch that is asked for blame as the detector of files would ask it."""

    def __init__(self, guest: LabGuest, machine: Machine) -> None:
        self.guest, self.evidence, self._jobs = guest, _core.EvidenceStore(), list[Job]()
        self.policy = _core.AlarmPolicy(_core.KnownPrograms())
        self.policy.set("kill", [])
        how = Settings().model, "poll", self.policy, self.evidence
        self.watch = _core.Watch.protect(machine.core, None, *how)

    def start(self, script: str, user: str | None = None) -> Job:
        self._jobs.append(job := self.guest.start(_BEGIN + script, user=user, stdin=None))
        job.expect("begun")
        return job

    def blame(self, made: Sequence[bytes] = ()) -> events.Alarm | None:
        encoded = self.watch.blame("files-1", _DAMAGED, made)
        return events.Alarm.FromString(encoded) if encoded else None

    def await_blame(self, made: Sequence[bytes] = ()) -> events.Alarm:
        deadline = time.monotonic() + 60
        while not (alarm := self.blame(made)):
            assert time.monotonic() < deadline
            time.sleep(0.2)
        return alarm

    def published(self, kind: type) -> list:
        found = map(_events.decode, iter(lambda: self.watch.next_event(0.1) or b"", b""))
        return [event for event in found if isinstance(event, kind)]

    def close(self) -> None:
        self.watch.finish()
        self.guest.operator("cont")
        for job in self._jobs:
            job.kill()
            job.wait()


@pytest.fixture
def protected(attacked: LabGuest) -> Iterator[Protected]:
    attacked.run(f"rm -rf {_FOLDER}; mkdir -m 777 {_FOLDER}")
    attacked.run(f"cd {_FOLDER}; seq 999 | tee a b c > d", user="user")
    with (
        closing(Machine(Target(qmp=attacked.qmp))) as machine,
        closing(Protected(attacked, machine)) as protected,
    ):
        yield protected


def test_the_writer_of_ciphertext_is_killed_and_those_who_share_its_files_are_not(
    protected: Protected,
) -> None:
    assert protected.blame() is None
    editor = protected.start(f"{_OVERWRITE}; echo saved; read")
    time.sleep(1)
    editor.send(b"\n")
    editor.expect("saved")
    protected.guest.run(f"cd {_FOLDER}; for n in ?; do printf scrambled 1<> $n; done")
    assert protected.blame() is None
    opening = "printf database > /proc/$$/comm; exec 5<> a 6<> b 7<> c 8<> d"
    database = protected.start(f"{opening}; {_OVERWRITE}; echo idle; read")
    reader = protected.start(_REPEAT.format("read < $n"))
    time.sleep(1)
    assert protected.blame() is None
    database.send(b"\n")
    database.expect("idle")
    attack = protected.start(_OVERWRITE)
    alarm = protected.await_blame()
    assert (alarm.id, alarm.pid, alarm.scope) == ("files-1", attack.pid, events.SCOPE_PROCESS)
    assert (alarm.action, alarm.source) == (events.ACTION_KILL, events.Alarm.SOURCE_FILES)
    assert "wrote the ciphertext" in alarm.reasons[0] and attack.wait().status == KILLED
    assert editor.poll() is database.poll() is reader.poll() is protected.blame() is None
    [process] = (
        it
        for it in Case.FromString(protected.evidence.case("files-1")).processes
        if it.guilty and it.pid == attack.pid
    )
    assert process.cgroup.startswith(b"/") and not protected.published(events.Alarm)


def test_a_process_for_each_file_has_its_family_paused_and_then_killed(
    protected: Protected,
) -> None:
    protected.policy.set("pause", [])
    loop = protected.start("for n in {1..500}; do head -c 8k /dev/urandom > $n; sleep 0.1; done")
    alarm = protected.await_blame([f"{_FOLDER}/{n}".encode() for n in range(500)])
    assert (alarm.pid, alarm.scope) == (loop.pid, events.SCOPE_FAMILY)
    assert alarm.action == events.ACTION_PAUSE and protected.guest.paused
    protected.watch.kill("files-1")
    protected.guest.operator("cont")
    assert loop.wait().status == KILLED


def test_an_open_archive_ties_its_writer_whose_calls_then_raise_no_second_alarm(
    protected: Protected,
) -> None:
    protected.policy.set("log", [])
    archiver = protected.start(f"exec 5> x.7z; read; exec {SCRAMBLE} --pause 5")
    alarm = protected.await_blame([f"{_FOLDER}/x.7z".encode()])
    assert (alarm.pid, alarm.action) == (archiver.pid, events.ACTION_LOG)
    assert protected.blame([f"{_FOLDER}/x.7z".encode()]) is None
    archiver.send(b"\n")
    assert archiver.wait().status == 0 and not protected.published(events.Alarm)


def test_an_allowed_writer_s_folder_is_known_before_any_blame_and_after_its_end(
    protected: Protected,
) -> None:
    protected.policy.set("kill", [(None, [], None, 1000, None, "user 1000")])
    protected.watch.set_polling(None, True)
    job = protected.start(_OVERWRITE, user="user")
    eventually(lambda: protected.watch.allowed_folders() == [_FOLDER.encode()])
    allowed = []
    eventually(
        lambda: protected.blame() or allowed.extend(protected.published(events.Allowed)) or allowed
    )
    assert [(it.pid, it.rule) for it in allowed] == [(job.pid, "user 1000")]
    job.send(b"\n")
    assert job.wait().status == 0
    protected.watch.finish()
    assert protected.blame() is None and protected.watch.allowed_folders() == [_FOLDER.encode()]
