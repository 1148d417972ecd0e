"""Disks, devices and QEMUs as hosts really have them, and what operators do to them."""

import socket
import subprocess

import pytest
from guests import eventually

from underwatch._doctor.disks import of_points
from underwatch._errors import Refused
from underwatch._vault import history, identity, storage
from vault.qemus import MIB, Host, content, disk, qemu_img, running

_FILE = "file.driver=file,file.filename=a"
_DEVICE = "-device", "virtio-blk-pci,id=a,drive=top"


def _exercise(host):
    host.write("a", 0, MIB)
    host.protect().write("a")
    host.settle().take().write("a", 0, 20 * MIB)
    host.take().write("a", MIB, 4 * MIB)
    assert not host.left_in_qemu() and not host.health()["a"].problem
    host.power_off()
    (host.folder / "a").unlink()
    assert len(host.check().points()) >= 3 and not host.notices()


@pytest.mark.parametrize(
    "options",
    [
        ("-blockdev", "node-name=top,driver=file,filename=a", *_DEVICE),
        (
            *("-object", "throttle-group,id=group"),
            *("-blockdev", "node-name=top,driver=throttle,throttle-group=group,file.driver=raw,"
              "file.file.driver=file,file.file.filename=a", *_DEVICE),
        ),
        ("-blockdev", f"node-name=top,driver=copy-on-read,{_FILE}", *_DEVICE),
        ("-drive", "if=none,id=top,format=raw,file=a", "-device", "ide-hd,id=a,drive=top"),
        ("-drive", "if=none,id=top,format=raw,file=a", "-device", "nvme,id=a,serial=1,drive=top"),
        (
            *("-blockdev", f"node-name=top,driver=raw,{_FILE}", "-device", "virtio-scsi"),
            *("-device", "scsi-hd,id=a,drive=top"),
        ),
        ("-object", "iothread,id=io", *disk("a", "a", device=",iothread=io")),
    ],
    ids=["bare file", "throttle", "copy-on-read", "IDE", "NVMe", "SCSI", "I/O thread"],
)  # fmt: skip
def test_every_kind_of_node_and_device_has_points(host, options):
    host.add("a").options = options
    _exercise(host.power_on())


def test_a_network_disk_has_points(host):
    host.add("a")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    line = ["qemu-nbd", "-tf", "raw", "-b", "127.0.0.1", "-p", str(port), host.folder / "a"]
    with subprocess.Popen(line) as server:
        try:
            place = f"server.type=inet,server.host=127.0.0.1,server.port={port},open-timeout=20"
            host.options = "-blockdev", f"node-name=top,driver=nbd,{place}", *_DEVICE
            _exercise(host.power_on())
        finally:
            server.kill()


def test_the_data_of_a_backing_image_is_in_the_base(host):
    host.add("a", kind="qcow2").power_on().write("a", MIB, MIB)
    host.qemu.io("a", "flush")
    host.qemu.kill()
    (host.folder / "a").rename(host.folder / "template")
    qemu_img("create", "-qf", "qcow2", "-b", "template", "-F", "qcow2", host.folder / "a")
    _exercise(host.power_on())


def test_what_no_image_of_a_chain_has_is_not_read(host):
    """At this rate the disk would take a day."""
    qemu_img("create", "-qf", "qcow2", host.folder / "template", "500G")
    qemu_img("create", "-qf", "qcow2", "-b", "template", "-F", "qcow2", host.folder / "a")
    host.power_on(*disk("a", "a", "qcow2")).protect(rate=5 * MIB).settle()
    assert host.announced() and host.used() < 100 << 10


def _with_allowed_drivers(qmp):
    """RHEL builds QEMU with a list of the drivers that `blockdev-add` may name."""

    def execute(command, arguments=None, *rest):
        if (arguments or {}).get("driver") in ("copy-before-write", "snapshot-access"):
            raise Refused(f"Driver '{arguments['driver']}' is not whitelisted")
        return qmp(command, arguments, *rest)

    return execute


def test_a_qemu_without_the_filter_has_points_and_doctor_says_what_they_need(host):
    host.add("a").power_on()
    assert [it.state for it in of_points(host.qemu.qmp)] == ["ok"]
    host.qemu.qmp = _with_allowed_drivers(host.qemu.qmp)
    [check] = of_points(host.qemu.qmp)
    assert check.state == "limited" and "not whitelisted" in check.finding and not host.qemu.ours()
    _exercise(host)


def test_the_operator_s_own_nbd_server_is_left_alone(host):
    host.add("a").power_on()
    address = {"type": "unix", "data": {"path": str(host.folder / "nbd")}}
    host.qemu.qmp("nbd-server-start", {"addr": address})
    host.write("a", 0, MIB)
    host.protect().settle().unprotect().check(1)
    host.qemu.qmp("block-export-add", {"type": "nbd", "id": "theirs", "node-name": "a-node"})


def test_a_new_vault_gets_the_nbd_server_from_one_that_was_too_small(host):
    host.add("a").power_on().write("a", 0, 8 * MIB)
    host.protect(space=MIB).unprotect()
    assert host.qemu.qmp("query-block-exports")
    host.root = host.folder / "larger"
    host.protect().settle().unprotect().check(1)
    address = {"type": "unix", "data": {"path": str(host.folder / "nbd")}}
    assert host.qemu.qmp("nbd-server-start", {"addr": address}) == {}


def test_encrypted_shared_and_passed_through_disks_are_left_alone_and_named(host):
    secret = "--object", "secret,id=key,data=lab"
    create = "qemu-img", "create", "-qf", "luks", *secret, "-o", "key-secret=key,iter-time=10"
    # QEMU times its key derivation, and gives up if it measures none.
    eventually(lambda: not subprocess.run([*create, host.folder / "secret", "1M"]).returncode)
    host.add("a").add("shared", MIB, device=",share-rw=on")
    host.power_on(*secret, *disk("secret", "secret", "luks,key-secret=key"))
    del host.disks["shared"]
    host.qemu.io("secret", "write -P 65 0 1M")
    qmp = host.qemu.qmp

    def with_lun(command, arguments=None, *rest):
        """A scsi-block device needs a LUN of the host's."""
        is_asked = arguments == {
            "path": "/machine/peripheral/lun/virtio-backend",
            "property": "type",
        }
        return "scsi-block" if is_asked else qmp(command, arguments, *rest)

    qmp("blockdev-add", {"driver": "null-co", "node-name": "lun-node"})
    qmp("device_add", {"driver": "virtio-blk-pci", "id": "lun", "drive": "lun-node"})
    host.protect(through=with_lun)
    with running(host.folder, *disk("shared", "shared", device=",share-rw=on"), socket="second"):
        health = host.settle().check(1).health()
    assert {it.disk for it in host.layers()} == {"a"} and len(host.qemu.bitmaps()) == 1
    assert "encrypts" in health["secret"].problem and "share-rw" in health["shared"].problem
    assert "scsi-block" in health["lun"].problem and not health["a"].problem
    assert sum(it.state == "limited" for it in of_points(with_lun)) == 3


def _job(qemu, command, **arguments):
    qemu.qmp(command, {"job-id": "theirs", **arguments})
    eventually(lambda: qemu.qmp("query-jobs")[0]["status"] == "ready")
    qemu.qmp("job-complete", {"id": "theirs"})
    eventually(lambda: not qemu.qmp("query-jobs"))


def test_snapshots_commits_mirrors_and_resizes_work_between_points(host):
    qemu = host.add("a", kind="qcow2").power_on().qemu
    host.write("a", 0, 4 * MIB)
    host.protect().settle()
    overlay = {"node-name": "a-node", "snapshot-file": "overlay", "snapshot-node-name": "over"}

    def resize(size):
        qemu.qmp("block_resize", {"node-name": "mirror", "size": size})
        host.disks["a"] = host.disks["a"][:size].ljust(size, b"\0")

    for operation in (
        lambda: qemu.human("savevm one") + qemu.human("delvm one"),
        lambda: qemu.qmp("blockdev-snapshot-sync", overlay),
        lambda: _job(qemu, "block-commit", device="over"),
        lambda: _job(
            qemu,
            "drive-mirror",
            device="a-node",
            target="m",
            sync="full",
            **{"node-name": "mirror"},
        ),
        lambda: resize(40 * MIB),
        lambda: resize(2 * MIB),
        lambda: resize(8 * MIB),
        lambda: resize(MIB) or not host.vault.points.disks.refresh() or resize(8 * MIB),
    ):
        host.write("a")
        with host.between_points():
            assert not operation()
        host.write("a")
        host.take().settle()
        assert content(host.guest, host.points()[-1], "a") == host.disks["a"]
    assert len(host.check().qemu.bitmaps()) == 1 and host.used() < 10 * MIB


def test_what_meets_a_copy_in_progress_works_or_fails_aloud(host):
    host.add("a", kind="qcow2").options = "-drive", "if=none,id=top,format=qcow2,file=a", *_DEVICE
    qemu = host.power_on().qemu
    host.write("a", 0, 8 * MIB)
    assert not qemu.human("savevm one")
    host.protect(rate=100 << 10)
    assert "Error" in qemu.human("delvm one") and "Error" in qemu.human("savevm two")
    for command, arguments in (
        ("blockdev-snapshot-sync", {"device": "top", "snapshot-file": "overlay"}),
        ("block_resize", {"device": "top", "size": 64 * MIB}),
        ("drive-mirror", {"device": "top", "target": "mirror", "sync": "full"}),
    ):
        with pytest.raises(Refused):
            qemu.qmp(command, arguments)
    host.write("a")
    host.take().vault.points.configure(0)
    host.settle().check(2)


def test_a_copy_gives_way_to_a_migration(host):
    qemu = host.add("a").power_on().qemu
    host.write("a", 0, 8 * MIB)
    host.protect(rate=100 << 10)
    qemu.qmp("migrate-set-parameters", {"max-bandwidth": 1000, "downtime-limit": 1})
    qemu.qmp("migrate", {"uri": "exec:cat > /dev/null"})
    eventually(lambda: not qemu.ours())
    qemu.qmp("migrate-set-parameters", {"max-bandwidth": 1 << 30, "downtime-limit": 1000})
    eventually(lambda: qemu.qmp("query-migrate")["status"] == "completed")
    assert not host.unprotect().qemu.ours()


def test_a_second_vault_on_another_socket_is_refused(host):
    qemu = host.add("a").power_on().qemu
    with (
        identity.claim_qemu(qemu.process.pid),
        pytest.raises(storage.InUse, match="keeps this guest's restore points already"),
        identity.claim_qemu(qemu.machine.core.process_id()),
    ):
        pass


_UUIDS = "11111111-2222-3333-4444-555555555555", "66666666-2222-3333-4444-555555555555"


@pytest.mark.parametrize("has_uuids", [True, False], ids=["by UUID", "by images"])
def test_a_history_follows_its_guest_and_not_its_name(host, has_uuids):
    first, second = (("-uuid", it) * has_uuids for it in _UUIDS)
    host.add("a").power_on(*first).write("a")
    points = host.protect().settle().power_off().points()
    (host.folder / "clone").mkdir()
    clone = Host(host.folder / "clone")
    clone.root = host.root
    try:
        clone.add("a").power_on(*second).protect().settle().check(1)
    finally:
        clone.close()
    assert "another guest had the name web" in clone.notices()
    assert host.power_on(*first).protect("renamed").settle().check(2).points()[:1] == points
    assert storage.guests(host.root) == ["renamed", "web"]
    assert len(history.load(host.root / "web").points) == 1
