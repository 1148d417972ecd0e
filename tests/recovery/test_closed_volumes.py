"""Volumes that a guest encrypts itself have whole images, and an alarm for a lost header."""

import random
from contextlib import closing

import pytest
from guests import eventually
from vault.qemus import MIB, Host, disk

from recovery.attacks import recover
from underwatch._lab import tools
from underwatch._proto.events_pb2 import Alarm

_QUICK = "--pbkdf", "pbkdf2", "--pbkdf-force-iterations", "1000"


def _cryptsetup(verb, image, *options, stdin="one\n"):
    tools.run("cryptsetup", "--batch-mode", "--disable-locks", verb, *options, image, stdin=stdin)


def _format(image, version):
    _cryptsetup("luksFormat", image, "--type", version, *_QUICK)


def _overwrite(offset, data):
    def change(image, _):
        with image.open("r+b") as file:
            file.seek(offset)
            file.write(data)

    return change


_NOISE = random.Random(1).randbytes(MIB)
_CHANGES = {
    "data is written": (_overwrite(17 * MIB, _NOISE), None),
    "a key is added": (
        lambda image, _: _cryptsetup("luksAddKey", image, *_QUICK, stdin="one\ntwo\n"),
        None,
    ),
    "the header is zeroed": (_overwrite(0, bytes(MIB)), Alarm.KIND_WIPED),
    "the header is overwritten": (_overwrite(0, _NOISE), Alarm.KIND_ENCRYPTED),
    "its key slots are overwritten": (_overwrite(4096, _NOISE), Alarm.KIND_ENCRYPTED),
    "every key is erased": (lambda image, _: _cryptsetup("erase", image), Alarm.KIND_ENCRYPTED),
    "it gets another header": (_format, Alarm.KIND_ENCRYPTED),
}


def _write(host, image):
    with host.between_points():
        host.qemu.io("a", f"write -s {image} 0 {image.stat().st_size}")
        host.take()
    host.settle().vault.settle()
    return [it for it in host.events if isinstance(it, Alarm)]


@pytest.mark.parametrize(
    ("version", "change"), [*(("luks2", it) for it in _CHANGES), ("luks1", "every key is erased")]
)
def test_a_luks_volume_raises_an_alarm_only_if_its_keys_are_gone(
    version, change, underwatch, tmp_path
):
    (action, kind), image, draft = _CHANGES[change], tmp_path / "a", tmp_path / "draft"
    image.write_bytes(bytes(20 * MIB))
    _format(image, version)
    draft.write_bytes(before := image.read_bytes())
    with closing(Host(tmp_path)) as host:
        host.power_on(*disk("a", "a")).protect().settle()
        action(draft, version)
        assert [it.kind for it in _write(host, draft)] == ([] if kind is None else [kind])
    if kind is not None:
        command = recover(underwatch, host.root, "--to", tmp_path / "out", status=4)
        assert "--point" in command.events("lost")[0]["reason"]
        point = command.events("tree")[0]["point"]
        recover(underwatch, host.root, "--point", point, "--to", tmp_path / "image", status=0)
        assert (tmp_path / "image").read_bytes() == before


def test_the_vault_names_the_volumes_whose_files_cannot_be_read(tmp_path):
    (tmp_path / "a").write_bytes(bytes(20 * MIB))
    _format(tmp_path / "a", "luks2")
    tools.run("mke2fs", "-qt", "ext4", tmp_path / "b", "8M")
    with closing(Host(tmp_path)) as host:
        vault = host.power_on(*disk("a", "a"), *disk("b", "b")).protect().settle().vault
        eventually(lambda: vault._wake_pruning.set() or vault.closed_volumes)
        assert vault.closed_volumes == "a (LUKS)"


def test_a_file_system_that_is_encrypted_in_place_raises_an_alarm_and_comes_back(
    underwatch, tmp_path
):
    (tree := tmp_path / "tree").mkdir()
    (tree / "letter").write_text("Dear reader")
    tools.run("mke2fs", "-qt", "ext4", "-d", tree, tmp_path / "a", "20M")
    (draft := tmp_path / "draft").write_bytes(_NOISE * 20)
    _format(draft, "luks2")
    with closing(Host(tmp_path)) as host:
        [alarm] = _write(host.power_on(*disk("a", "a")).protect().settle(), draft)
    assert alarm.kind == Alarm.KIND_ENCRYPTED and "LUKS" in alarm.reasons[0]
    recover(underwatch, host.root, "--to", tmp_path / "out", status=0)
    assert (tmp_path / "out/a/letter").read_text() == "Dear reader"
