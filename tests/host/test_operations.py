"""An operator's snapshots, backups and migrations under the system libvirtd, with no wrapper."""

import os
import shlex
import subprocess
from contextlib import ExitStack, closing, contextmanager

import disks
import libvirtd
import pytest
from guests import eventually
from libvirtd import VirshError
from service import Service

from underwatch._hypervisor.machine import Machine
from underwatch._hypervisor.target import Target
from underwatch._recovery.guest_vault import GuestVault
from underwatch._vault import history
from underwatch._vault.retention import Limits

pytestmark = pytest.mark.libvirt
SETTINGS = '[libvirt]\nuri = "{}"\n[defaults]\nvault = "{}"\ncopy_rate = "{}"\n'
DATA = "virtio-disk2"


@pytest.fixture(scope="module")
def hosts():
    with libvirtd.running(system=True) as here, libvirtd.running(system=True) as there:
        yield here, there


@pytest.fixture(scope="module")
def _db(hosts):
    with hosts[0].domain("db", documents=20) as domain:
        yield domain


@pytest.fixture
def db(_db, tmp_path):
    """The domain, with a new third disk that is full of data."""
    _db.data = _db.folder / f"{tmp_path.name}.qcow2"
    (tmp_path / "data").write_bytes(os.urandom(32 << 20))
    disks.qemu_img("convert", "-O", "qcow2", tmp_path / "data", _db.data)
    _db.virsh("attach-disk", _db.libvirt.give(_db.data), "vdc", "--subdriver=qcow2", "--persistent")
    eventually(lambda: has_data(_db))
    yield _db
    _db.virsh("resume", check=False)
    for name in _db.virsh("snapshot-list", "--name").split():
        _db.virsh("snapshot-delete", name, *["--metadata"] * (name == "outside"))
    if DATA in disks.images(_db):
        _db.virsh("detach-disk", "vdc", "--persistent")
    eventually(lambda: not has_data(_db) and DATA not in disks.images(_db))


def has_data(db):
    return not db.run("test -b /dev/vdc", check=False).status


def write(db):
    """Changes a file, and a megabyte of the third disk."""
    db.run("head -c 100000 /dev/urandom > note && sync")
    if has_data(db):
        db.run("dd if=/dev/urandom of=/dev/vdc bs=1M count=1 seek=$((RANDOM % 32)) oflag=direct")


class Protection:
    """The service of one host."""

    def __init__(self, underwatch, host, vault, monkeypatch):
        self._host, self.guest, self._monkeypatch = host, vault / "db", monkeypatch
        (folder := vault.with_name(host.folder.name)).mkdir()
        self._select()
        self.service = Service(underwatch, folder, self._settings("1G"))

    def _select(self):
        self._monkeypatch.setenv("UNDERWATCH_RUNTIME", str(self._host.folder / "underwatch"))

    def _settings(self, rate):
        return SETTINGS.format(self._host.uri, self.guest.parent, rate)

    def start_copy(self, db):
        """Without its bitmap each disk is read whole, which at this rate takes minutes."""
        self._select()
        assert self.service.reload(self._settings("200K"))["ok"]
        self.service.run("lift", "db")
        disks.remove_bitmaps(db)
        self.service.run("lift", "db", "--minutes", "0")
        eventually(lambda: sum("-then-" in it for it in disks.our_nodes(db)) == 3)
        eventually(history.server_address(self.guest).exists)
        write(db)

    def finish_copy(self, db):
        assert self.service.reload(self._settings("1G"))["ok"]
        eventually(lambda: self.has_copy_ended(db), 120)

    def has_copy_ended(self, db):
        """QEMU's NBD server is the last thing that a copy gives back."""
        return not disks.our_nodes(db) and not history.server_address(self.guest).exists()

    def assert_goes_on(self, db):
        """The point that is taken as the service stops is the disks as they are."""
        self._select()
        assert db.state.startswith("running")
        eventually(lambda: self.service.status()["db"]["state"] == "watched", 60)
        write(db)
        db.virsh("suspend")
        status = self.service.status()["db"]
        assert status["points"] == "on", [it["problem"] for it in status["disks"]]
        assert self.service.command.stop(timeout=120) == 0, self.service.command.stderr
        assert not [it["problem"] for it in self.service.command.events("disk")]
        assert "cannot" not in self.service.command.stderr, self.service.command.stderr
        assert not disks.our_nodes(db)
        last = self.service.command.events("point")[-1]["id"]
        disks.assert_point_is(self.guest, last, disks.images(db))
        self.service.run("verify", "--vault", self.guest.parent)


@pytest.fixture
def protect(underwatch, db, tmp_path, monkeypatch):
    """Starts a host's service. At the end, the first point must still be what the disks were."""
    with ExitStack() as checks:

        def start(host):
            if host is not db.libvirt:
                return Protection(underwatch, host, tmp_path / "vault", monkeypatch)
            db.virsh("suspend")
            before = disks.copies(db, tmp_path / "before")
            protection = Protection(underwatch, host, tmp_path / "vault", monkeypatch)
            first = protection.service.expect("point", 120)["id"]
            checks.callback(disks.assert_point_is, protection.guest, first, before)
            eventually(lambda: protection.has_copy_ended(db))
            db.virsh("resume")
            return protection

        yield start


def internal_snapshots(db):
    found = disks.images(db).values()
    return [[it["name"] for it in disks.facts(image).get("snapshots", [])] for image in found]


def snapshot_inside(db):
    db.virsh("snapshot-create-as", "inside")
    assert internal_snapshots(db) == [["inside"]] * 3


def snapshot_then_write(db):
    db.run("echo before > mark && sync")
    snapshot_inside(db)
    db.run("echo after > mark && sync")


def snapshot_revert(db):
    db.virsh("snapshot-revert", "inside")
    db.meet()
    assert db.get("mark") == b"before\n"


def snapshot_delete(db):
    db.virsh("snapshot-delete", "inside")
    assert internal_snapshots(db) == [[]] * 3


def snapshot_outside(db):
    overlay = f"{db.data}.overlay"
    which = "vda,snapshot=no", "vdb,snapshot=no", f"vdc,file={overlay}"
    db.virsh("snapshot-create-as", "outside", "--disk-only", *(f"--diskspec={it}" for it in which))
    assert disks.images(db)[DATA] == overlay
    assert disks.facts(overlay)["backing-filename"] == str(db.data)


def blockcommit(db):
    db.virsh("blockcommit", "vdc", "--active", "--pivot", "--wait")
    assert disks.images(db)[DATA] == str(db.data)


def blockcopy(db):
    db.virsh("blockcopy", "vdc", f"{db.data}.copy", "--transient-job", "--pivot", "--wait")
    assert disks.images(db)[DATA] == f"{db.data}.copy"


def blockresize(db):
    db.virsh("blockresize", "vdc", "48M")
    eventually(lambda: int(db.get("/sys/block/vdc/size")) * 512 == 48 << 20)
    db.run("dd if=/dev/urandom of=/dev/vdc bs=1M count=1 seek=47 oflag=direct")


def begin_backup(db, mode, server, file):
    (plan := db.folder / "backup.xml").write_text(
        f"<domainbackup mode='{mode}'>{server}<disks><disk name='vdc' type='file'>{file}"
        "<driver type='qcow2'/></disk></disks></domainbackup>"
    )
    db.virsh("backup-begin", plan)


def backup_push(db):
    begin_backup(db, "push", "", f"<target file='{db.data}.backup'/>")
    eventually(lambda: "None" in db.virsh("domjobinfo"))
    assert "Completed" in db.virsh("domjobinfo", "--completed")
    assert_backup_is_the_disk(db, f"{db.data}.backup")


def backup_pull(db):
    server = f"<server transport='unix' socket='{db.folder}/nbd'/>"
    begin_backup(db, "pull", server, f"<scratch file='{db.data}.scratch'/>")
    try:
        assert_backup_is_the_disk(db, f"nbd+unix:///vdc?socket={db.folder}/nbd")
    finally:
        db.virsh("domjobabort")
    eventually(lambda: "None" in db.virsh("domjobinfo"))


def assert_backup_is_the_disk(db, backup):
    db.run("sync /dev/vdc")
    disks.qemu_img("compare", "-U", backup, db.data)


def managedsave(db):
    db.virsh("managedsave")
    db.virsh("start")
    db.meet()


def detach_disk(db):
    db.virsh("detach-disk", "vdc", "--persistent")
    eventually(lambda: DATA not in disks.images(db))
    # A repair needs the image's lock.
    repair = "qemu-img", "check", "-q", "-r", "leaks", db.data
    eventually(lambda: not subprocess.run(repair, capture_output=True).returncode)


_PREPARATIONS = {
    snapshot_revert: snapshot_then_write,
    snapshot_delete: snapshot_inside,
    blockcommit: snapshot_outside,
}
_ALWAYS_WORK = snapshot_revert, snapshot_outside, backup_push, detach_disk
# The save of so small a guest can reach its end before we have given way.
_MAY_BE_REFUSED = snapshot_inside, blockcommit, blockcopy, blockresize, backup_pull, managedsave


def is_refused(db, operation):
    """Runs an operation. If it fails, it must be one that may, and must have changed nothing."""
    before = disks.images(db), internal_snapshots(db), db.virsh("snapshot-list")
    try:
        operation(db)
    except VirshError as refusal:
        print(f"{operation.__name__} is refused: {refusal}")
        assert operation in _MAY_BE_REFUSED
        assert (disks.images(db), internal_snapshots(db), db.virsh("snapshot-list")) == before
        return True
    return False


@contextmanager
def never_quiet(db):
    """Keeps the guest writing, which puts the next point off for half a minute."""
    block = "dd if=/dev/zero of=block bs=4k count=1 oflag=direct conv=notrunc"
    db.run(f"touch /dev/shm/on; (while [ -e /dev/shm/on ]; do {block}; done) &> /dev/null &")
    try:
        yield
    finally:
        db.run("rm -f /dev/shm/on")


@pytest.mark.parametrize("operation", [*_ALWAYS_WORK, *_MAY_BE_REFUSED, snapshot_delete])
def test_between_points_an_operation_works_and_the_history_goes_on(db, protect, operation):
    _PREPARATIONS.get(operation, write)(db)
    protection = protect(db.libvirt)
    with never_quiet(db):
        write(db)
        operation(db)
    protection.assert_goes_on(db)


@pytest.mark.parametrize("operation", [snapshot_outside, backup_push, *_MAY_BE_REFUSED[:-1]])
def test_amid_a_small_point_an_operation_works_or_fails_aloud(db, operation, tmp_path):
    """It comes while the filters are in. The other operations end QEMU, or wait for the point."""
    _PREPARATIONS.get(operation, write)(db)
    due, refusals = [], []

    def interrupted(command, *rest):
        if command == "job-finalize" and due:
            refusals.append(is_refused(db, due.pop()))
        return machine.execute_when_free(command, *rest)

    with closing(Machine(Target(domain=db.name, uri=db.libvirt.uri))) as machine:
        (folder := tmp_path / "vault").mkdir()
        vault = GuestVault(folder, interrupted, machine.address, Limits(rate=0), print)
        vault.start()
        try:
            eventually(lambda: vault.points.idle_after() is not None)
            with vault.points._lock:
                write(db)
                due.append(operation)
                vault.points.take()
                if refusals == [True]:
                    operation(db)
            write(db)
            db.virsh("suspend")
        finally:
            vault.close(qemu_has_exited=False)
    assert refusals and not disks.our_nodes(db)
    disks.assert_point_is(folder, disks.points(folder)[-1], disks.images(db))


@pytest.mark.parametrize("operation", [*_ALWAYS_WORK, *_MAY_BE_REFUSED])
def test_during_a_copy_an_operation_works_or_fails_aloud(db, protect, operation):
    _PREPARATIONS.get(operation, write)(db)
    protection = protect(db.libvirt)
    protection.start_copy(db)
    if is_refused(db, operation):
        write(db)
        protection.finish_copy(db)
        operation(db)
    write(db)
    protection.finish_copy(db)
    protection.assert_goes_on(db)


def test_a_snapshot_that_libvirt_only_forgot_during_a_copy_is_named_with_its_remedy(db, protect):
    """QEMU refuses to delete it, and libvirt reports success all the same."""
    snapshot_inside(db)
    protection = protect(db.libvirt)
    protection.start_copy(db)
    db.virsh("snapshot-delete", "inside")
    assert internal_snapshots(db) == [["inside"]] * 3
    protection.finish_copy(db)
    while "'inside'" not in (message := protection.service.expect("notice")["message"]):
        pass
    program, *arguments = shlex.split(message.split("`")[-2])
    assert program == "virsh"
    db.libvirt.virsh(*arguments)
    assert internal_snapshots(db) == [[]] * 3
    protection.assert_goes_on(db)


@pytest.mark.parametrize("moment", ["between_points", "during_a_copy"])
def test_the_history_goes_on_after_a_migration_to_a_host_with_the_same_vault(
    hosts, db, protect, moment
):
    [there] = [it for it in hosts if it is not db.libvirt]
    destination, source = protect(there), protect(db.libvirt)
    write(db)
    if moment == "during_a_copy":
        source.start_copy(db)
    # It then takes seconds, as that of a guest of the usual size does.
    db.migrate(there, "--bandwidth=20")
    source.service.expect("guest", state="stopped")
    destination.service.expect("point", 120)
    destination.assert_goes_on(db)
    told = {
        it["id"] for host in (source, destination) for it in host.service.command.events("point")
    }
    assert told == set(disks.points(source.guest))
    assert [it.name for it in source.guest.parent.glob("[!.]*")] == ["db"]


def test_points_cause_no_lifecycle_event(db, protect):
    protection = protect(db.libvirt)
    with db.libvirt.events() as events:
        for megabytes in (1, 30):
            db.run(f"dd if=/dev/urandom of=/dev/vdc bs=1M count={megabytes} oflag=direct")
            protection.service.expect("point", 120)
        protection.start_copy(db)
        protection.finish_copy(db)
        protection.assert_goes_on(db)
        eventually(events.read_text)
        [only] = events.read_text().splitlines()
        assert "Suspended Paused" in only, "which is the test's own doing"
