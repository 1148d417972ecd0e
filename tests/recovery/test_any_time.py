"""`recover --at`, `--list` and `--point`, `changes` and `verify`, on a vault of real disks."""

import json
import os
import pty
import shutil
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from recovery import samples
from recovery.attacks import Underwatch, protect, recover
from recovery.histories import damage_first_cluster
from recovery.samples import described, unpack
from underwatch._disk import copying
from underwatch._disk.copying import Clusters
from underwatch._disk.qcow2.layout import CLUSTER
from underwatch._disk.stack import Stack
from underwatch._lab import LabGuest, Spec, boot, tools
from underwatch._proto.events_pb2 import Alarm
from underwatch._proto.history_pb2 import Index, Layer
from underwatch._proto.vault_pb2 import Mount
from underwatch._vault import history, storage
from underwatch._vault.history import History
from underwatch._vault.incidents import IncidentStore

HOUR = 3600 * 10**9
UUIDS = {
    "vda": "11111111-1111-1111-1111-111111111111",
    "vdb": "22222222-2222-2222-2222-222222222222",
}
EDITS = """
rm /srv/zeros
write {folder}/new /srv/new
rm /srv/shared/plain
write {folder}/new /srv/shared/plain
set_inode_field /srv/private mode 040755
ea_set /srv/nothing user.tag yes
set_inode_field /srv/nothing ctime 1700000000
set_inode_field /srv/holes ctime 1700000000
"""


def _take(points: History, name: str, age: int, images: dict[str, Path]) -> None:
    """Adds a point in which these disks have changed."""
    with points.changing() as index, closing(history.LayerFiles(points.guest)) as files:
        tops = dict(index.points[-1].layers) if index.points else {}
        for disk, image in images.items():
            data = image.read_bytes()
            layer = Layer(name=name + disk, parent=tops.get(disk, ""), disk=disk, size=len(data))
            starts = enumerate(range(0, len(data), CLUSTER))
            runs = [Clusters(number, number + 1, data[at : at + CLUSTER]) for number, at in starts]
            parent = Stack(files.whole_chain(layer.parent))
            points.write_layer(layer, lambda it, r=runs, p=parent: copying.write_changes(r, p, it))
            index.layers.append(layer)
            tops[disk] = layer.name
        point = index.points.add(id=name, time=time.time_ns() - age * HOUR, layers=tops)
        for path, uuid in zip((b"", b"/data"), UUIDS.values(), strict=True):
            point.mounts.add(path=path, kind=b"ext4", uuid=bytes.fromhex(uuid.replace("-", "")))
        point.mounts.append(Mount(path=b"/run", kind=b"tmpfs"))


@pytest.fixture(scope="module")
def vault(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Three points of two disks. Beside it are the disks, and in `vda` the first one's files."""
    folder = tmp_path_factory.mktemp("any-time")
    samples.fill(folder / "vda")
    (folder / "vdb").mkdir()
    (folder / "vdb/table").write_text("rows")
    (folder / "new").write_text("new")
    images = {disk: folder / f"{disk}.img" for disk in UUIDS}
    for disk, image in images.items():
        options = "-b", "4096", "-O", "^has_journal", "-U", UUIDS[disk], "-d", folder / disk
        tools.run("mke2fs", "-qt", "ext4", *options, image, "24M")
    storage.prepare(folder / "vault")
    (folder / "vault/web").mkdir()
    points = History(folder / "vault/web", Index())
    _take(points, "first", 5, images)
    tools.run("debugfs", "-w", "-R", f"write {folder}/new log", images["vdb"])
    _take(points, "second", 3, {"vdb": images["vdb"]})
    (folder / "edits").write_text(EDITS.format(folder=folder))
    tools.run("debugfs", "-w", "-f", folder / "edits", images["vda"])
    _take(points, "third", 1, {"vda": images["vda"]})
    return folder / "vault"


def _stream(vault: Path, *options: str, **settings: object) -> "subprocess.CompletedProcess[bytes]":
    command = [sys.executable, "-m", "underwatch", "recover", "--vault", vault, "--to", "-"]
    settings = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **settings}
    return subprocess.run([*command, *options], timeout=120, **settings)


def test_files_come_from_the_point_of_that_time(
    vault: Path, underwatch: Underwatch, tmp_path: Path
) -> None:
    [total] = recover(underwatch, vault, "--at", "2h", "--to", tmp_path).events()
    assert (total["point"], total["lost"]) == ("second", 0)
    assert described(tmp_path / "srv") == described(vault.parent / "vda/srv")
    assert (tmp_path / "data/log").read_text() == "new" and not (tmp_path / "run").exists()
    paths = "--path", "srv/zeros", "--path", "/run/lock", "--path", "/srv/new"
    command = recover(underwatch, vault, "--at", "now", *paths, "--to", tmp_path, status=4)
    assert [it["path"] for it in command.events("lost")] == ["/srv/zeros", "/run/lock"]
    assert (tmp_path / "srv/new").read_text() == "new"
    for path, status in (("/srv/drop", 0), ("/usr/null", 4)):
        recover(underwatch, vault, "--at", "now", "--path", path, "--to", tmp_path, status=status)


def test_the_stream_has_only_the_tar_and_never_goes_to_a_terminal(
    vault: Path, tmp_path: Path
) -> None:
    done = _stream(vault, "--at", "first:vda", "--path=/usr", "--path=/srv", "--path=bin", "--json")
    assert done.returncode == 0 and json.loads(done.stderr.splitlines()[-1])["to"] == "-"
    unpack(done.stdout, tmp_path)
    assert described(tmp_path) == described(vault.parent / "vda")
    ours, theirs = pty.openpty()
    with os.fdopen(ours), os.fdopen(theirs):
        done = _stream(vault, "--at", "first", stdout=theirs)
    assert done.returncode == 2 and b"pipe it" in done.stderr


def test_a_file_lists_its_versions_and_a_folder_its_entries(
    vault: Path, underwatch: Underwatch
) -> None:
    paths = "--path=/srv/shared/plain", "--path=/srv/zeros", "--path=/bin/su", "--path=data/"
    listing = recover(underwatch, vault, "--list", *paths)
    versions = listing.events("version")
    assert [(it["path"], it["point"], it["last_point"], it["size"]) for it in versions] == [
        ("/srv/shared/plain", "first", "second", 36),
        ("/srv/shared/plain", "third", "third", 3),
        ("/srv/zeros", "first", "second", 5001),
        ("/srv/zeros", "third", "third", None),
        ("/usr/bin/su", "first", "third", 2),
    ]
    names = [it["path"] for it in listing.events("entry")]
    assert names == ["/data/log", "/data/lost+found", "/data/table"]
    paths = "--path=/", "--path=/srv", "--path=/srv/new"
    text = underwatch("recover", "--vault", vault, "--list", "--at", "4h", *paths)
    assert text.wait() == 4 and "/srv/new: the restore point first lacks it" in text.stderr
    assert "/bin -> usr/bin\n" in text.stdout and "\x1b" not in text.stdout


def test_changes_names_each_file_that_differs(vault: Path, underwatch: Underwatch) -> None:
    command = underwatch("changes", "--vault", vault, "--json")
    assert command.wait() == 0, command.stderr
    assert {it["path"]: it["change"] for it in command.events("change")} == {
        "/srv/zeros": "deleted",
        "/srv/new": "added",
        "/srv/shared/plain": "modified",
        "/srv/private": "metadata",
        "/srv/nothing": "metadata",
    }
    command = underwatch("changes", "--vault", vault, "--from", "first", "--to", "2h")
    assert command.wait() == 0 and command.stdout.startswith("added     /data/log\nfrom first at ")


def test_an_id_from_the_listing_gives_its_disk(
    vault: Path, underwatch: Underwatch, tmp_path: Path
) -> None:
    listed = recover(underwatch, vault, "--list").events("point")
    assert [it["disk"] for it in listed] == ["vda", "vdb"] * 3 and listed[0]["durable"]
    text = underwatch("recover", "--vault", vault, "--list")
    assert text.wait() == 0 and text.stdout.count("restore point") == 3
    recover(underwatch, vault, "--point", listed[-1]["id"], "--to", tmp_path / "one.qcow2")
    recover(underwatch, vault, "--point", "30m", "--to", tmp_path / "all")
    options = "--point", "third", "--disk", "vda", "--overlay", "--to", tmp_path / "boot.qcow2"
    recover(underwatch, vault, *options)
    for name in ("one.qcow2", "all/vda.raw", "all/vdb.raw", "boot.qcow2"):
        disk = "vdb" if name in ("one.qcow2", "all/vdb.raw") else "vda"
        tools.run("qemu-img", "compare", tmp_path / name, vault.parent / f"{disk}.img")


def test_a_damaged_layer_is_named_and_gives_no_wrong_file(
    vault: Path, underwatch: Underwatch, tmp_path: Path
) -> None:
    sound = underwatch("verify", "--vault", vault, "--json")
    assert sound.wait() == 0 and sound.events("verified")[0]["files"] == 5
    copy = shutil.copytree(vault, tmp_path / "vault")
    layer = copy / "web/points/thirdvda.qcow2"
    damage_first_cluster(layer)
    command = underwatch("verify", "--vault", copy, "--json")
    assert command.wait() == 2 and [it["path"] for it in command.events("damaged")] == [str(layer)]
    recover(underwatch, copy, "--at", "third", "--to", tmp_path / "out", status=4)
    assert underwatch("changes", "--vault", copy).wait() == 4


def test_an_incident_keeps_the_metadata_without_its_points(vault: Path, tmp_path: Path) -> None:
    guest, source = shutil.copytree(vault, tmp_path / "vault") / "web", vault.parent / "vda"
    store = IncidentStore.of_alarm(guest, Alarm(id="1", time=time.time(), action="ACTION_KILL"))
    case = store.incident.case
    case.began = time.time_ns() - 2 * HOUR
    case.mounts.extend(history.load(guest).points[0].mounts)
    wanted = described(source)
    for name in wanted.keys() - {"srv/pipe", "usr/null"}:
        case.changes.add(path=os.fsencode(f"/{name}"), how="deleted", existed=True)
    with History(guest, history.load(guest)).changing() as index:
        del index.points[-1]
    store.save()
    assert _stream(guest.parent, "--path", "/bin/su").stderr.count(b"1 file recovered") == 1
    shutil.rmtree(guest / "points")
    done = _stream(guest.parent)
    assert done.returncode == 0, done.stderr
    unpack(done.stdout, tmp_path / "out")
    del wanted["srv/pipe"]
    assert described(tmp_path / "out") == {k: v for k, v in wanted.items() if k != "usr/null"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("recover --at 6h --to out", "the oldest, first, is from"),
        ("recover --at 2999-01-01 --list", "in the future"),
        ("recover --at= --to out", "--at is empty"),
        ("recover --point first --to out.qcow2", "name one of vda, vdb with --disk"),
        ("recover --point first:vdc --to out", "has no disk 'vdc'"),
        ("recover --at first --overlay --to out", "need --point"),
        ("changes --from soon", "it is no time"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(
    arguments: str, message: str, vault: Path, underwatch: Underwatch, tmp_path: Path
) -> None:
    command = underwatch(*arguments.split(), "--vault", vault, cwd=tmp_path)
    assert command.wait() == 2 and message in command.stderr and not any(tmp_path.iterdir())


_MAKE = """
set -e; mkdir -p /srv/kept/private/empty /srv/kept/shared; cd /srv/kept
echo secret > private/key; ln private/key other; chown -R 1234:5678 private; chmod 700 private
echo plain > shared/plain; echo report > shared/report; chmod 600 shared/report
setfacl -m u:1234:rw shared/report; setfacl -m d:g:77:rx,g:77:rx shared
setfattr -n user.note -v 0x00ff0a shared/report; setfattr -n trusted.mark -v 1 shared
truncate -s 64M holes; echo data | dd of=holes bs=1M seek=9 conv=notrunc status=none
cp /bin/true tool; chmod 4755 tool; ln -s /etc/passwd link; mkfifo pipe; mknod null c 1 3
setfattr -n security.capability -v 0x0100000200200000000000000000000000000000 tool
echo long > $(printf %0255d 7); echo bytes > $(printf 'a\\377b'); sync
"""
_DESCRIBE = """
set -e; cd /srv/kept; find . -printf '%p %M %U %G %n %T@ %l\\n' | sort | cat -v
find . -type f | sort | xargs sha256sum | cat -v; stat -c '%s %b' holes; stat -c '%t %T' null
find . | sort | xargs getfattr -hd -m - -e hex | cat -v
"""


@pytest.mark.endurance
def test_a_guest_gets_its_files_back_through_its_own_tar(
    underwatch: Underwatch, tmp_path: Path
) -> None:
    def stream_into(guest: LabGuest, point: str) -> None:
        done = _stream(tmp_path / "vault", "--at", point, "--path", "/srv/kept")
        assert done.returncode == 0, done.stderr
        command = "tar -C / -xp --xattrs --xattrs-include='*' --acls --numeric-owner"
        assert not guest.run(command, stdin=done.stdout).stderr

    with boot(Spec(packages=["acl", "attr"], documents=0)) as guest:
        guest.run(_MAKE)
        before = guest.run(_DESCRIBE).stdout
        monitor = protect(underwatch, guest, "--vault", tmp_path / "vault")
        point = monitor.expect("point", 300)["id"]
        guest.run("cd /srv/kept; chmod -R 777 private; echo x | tee holes other shared/*; sync")
        stream_into(guest, point)
        assert guest.run(_DESCRIBE).stdout == before
        guest.run("rm -r /srv/kept; sync")
        assert monitor.stop() == 0 and not monitor.events("alarm")
        changes = underwatch("changes", "--vault", tmp_path / "vault", "--from", point, "--json")
        assert changes.wait() == 0, changes.stdout
        assert changes.expect("change", path="/srv/kept/private/key", change="deleted")
        stream_into(guest, point)
        assert guest.run(_DESCRIBE).stdout == before
