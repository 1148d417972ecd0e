"""NTFS as Windows uses it. No Windows runs here: Linux's ntfs3 makes the same changes to files."""

import pytest

from recovery.attacks import SCRAMBLE, digests, recover, with_scrambler
from recovery.disk_files import text
from recovery.false_findings import recorded
from recovery.histories import Vault
from underwatch._classifier.corpus.guests import DOCUMENTS
from underwatch._detectors import windows
from underwatch._disk.reader.client import Unreadable
from underwatch._lab import Spec, boot, tools
from underwatch._recovery import paths, point_files
from underwatch._recovery.doubts import Doubt
from underwatch._vault import reading
from underwatch._vault.retention import SECOND

_CONFIG, _UPDATES = "Windows/System32/config", "Windows/SoftwareDistribution/Download"
_SET_UP = f"""
    mkdir -p {_CONFIG} {_UPDATES} Users/Bob/Office; seq 500000 > pagefile.sys
    for n in {{1..12}}; do
        seq $n 9000 | tee {_CONFIG}/HIVE$n.LOG1 Users/Bob/NTUSER.DAT$n.blf > {_UPDATES}/$n.xml
        cp "$(find {DOCUMENTS} -name '*.docx' | sort | head -1)" Users/Bob/Office/$n.docx
    done
    echo first > 'Users/Bob/Tax Return.TXT'; echo hidden > 'Users/Bob/..\\..\\..\\..\\escape'
    echo device > Users/Bob/NUL
"""
_CHURN = f"""
    head -c 3M /dev/urandom | dd of=pagefile.sys conv=notrunc status=none
    for n in {{1..12}}; do
        shred -xzn0 {_CONFIG}/HIVE$n.LOG1; : > Users/Bob/NTUSER.DAT$n.blf
        head -c $(stat -c %s {_UPDATES}/$n.xml) /dev/urandom > {_UPDATES}/$n.cab
        rm {_UPDATES}/$n.xml
    done
    cd Users/Bob/Office; saved=$(find {DOCUMENTS} -name '*.docx' | sort | tail -1)
    for n in {{1..12}}; do echo Bob > '~$'$n.docx; cp "$saved" '~WRD'$n.tmp; done
    for n in {{1..12}}; do mv $n.docx '~WRL'$n.tmp; done
"""
_END_OF_SAVING = """
    cd Users/Bob/Office
    for n in {1..12}; do mv '~WRD'$n.tmp $n.docx; rm '~WRL'$n.tmp '~$'$n.docx; done
    echo second > '../Tax Return.TXT'
"""


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """A vault with ordinary work and then an attack, and what the ordinary work was taken for."""
    vault = tmp_path_factory.mktemp("windows") / "vault"
    spec = Spec(kernel="6.12", file_system="ntfs3", files=with_scrambler(), documents=60)
    with boot(spec) as guest:
        guest.run(f"set -e; {_SET_UP} sync")
        with recorded(guest, vault, "--disk-only") as record:
            for work in _CHURN, _END_OF_SAVING:
                guest.run(f"set -e; {work}")
                record.catch_up()
            record.sample()
            false_findings = set(record.damage)
            guest.run(f"{SCRAMBLE}; sync")
            record.catch_up()
            guest.operator("stop")
    return vault, guest.documents, false_findings, record.monitor.events("alarm")


@pytest.mark.disks
def test_what_windows_rewrites_is_no_damage_and_an_attack_is(history, underwatch, tmp_path):
    vault, documents, false_findings, alarms = history
    assert not false_findings and len(alarms) == 1
    command = recover(underwatch, vault, "--to", tmp_path, status=0)
    assert {f"/home/user{it}": sha for it, sha in digests(tmp_path / "data").items()} == documents
    assert not command.events("file")


@pytest.mark.disks
@pytest.mark.parametrize(
    "typed",
    [
        r"C:\Users\Bob\Tax Return.TXT",
        r'"c:\users\bob\tax return.txt"',
        r"\\?\C:\USERS\Bob\Tax Return.txt::$DATA",
        "/data/users/BOB/TAX RETURN.txt",
    ],
)
def test_a_path_may_be_typed_as_in_windows(typed, history, underwatch, tmp_path):
    recover(underwatch, history[0], "--at", "latest", "--path", typed, "--to", tmp_path, status=0)
    assert list(digests(tmp_path)) == ["/data/Users/Bob/Tax Return.TXT"]


@pytest.mark.disks
def test_an_incident_s_file_is_found_by_a_windows_path(history, underwatch, tmp_path):
    path = min(history[1]).removeprefix("/home/user")
    typed = "c:" + path.swapcase().replace("/", "\\")
    recover(underwatch, history[0], "--path", typed, "--to", tmp_path, status=0)
    assert list(digests(tmp_path)) == [f"/data{path}"]


@pytest.mark.disks
def test_no_name_leads_outside_the_folder(history, underwatch, tmp_path):
    out, typed = tmp_path / "deep/out", r"C:\..\..\Users\Bob"
    recover(underwatch, history[0], "--at", "latest", "--path", typed, "--to", out, status=0)
    assert all(it.startswith("/deep/out/data/Users/Bob/") for it in digests(tmp_path))
    assert (out / r"data/Users/Bob/..\..\..\..\escape").read_text() == "hidden\n"
    assert (out / "data/Users/Bob/NUL").read_text() == "device\n"


@pytest.mark.parametrize("is_in_use", [True, False])
def test_a_version_that_only_one_point_of_a_volume_in_use_has_is_marked(is_in_use, tmp_path):
    vault, image, source = Vault(tmp_path / "guest"), tmp_path / "image", tmp_path / "source"
    image.write_bytes(bytes(4 << 20))
    tools.run("mkntfs", "-qfF", image)
    if is_in_use:
        tools.run("ntfsfix", image)
    points = []
    for number, names in enumerate([("old", "settled"), ("settled", "passing"), ("passing",)]):
        source.write_bytes(text(number))
        for name in names:
            tools.run("ntfscp", "-f", image, source, name)
        points.append(vault.take({"a": image}, clock=number * 3600 * SECOND))
    with reading.opened(vault.folder) as reader:
        doubts = {it.path: it.doubt for it in point_files.of_point(reader, points[1], ["/"], print)}
    assert doubts == {
        **dict.fromkeys([b"/a", b"/a/old", b"/a/settled"], ""),
        b"/a/passing": Doubt.UNCONFIRMED if is_in_use else "",
    }


def test_a_data_disk_s_folder_named_windows_is_compared(tmp_path):
    (image := tmp_path / "image").write_bytes(bytes(4 << 20))
    tools.run("mkntfs", "-qfF", image)
    point = (vault := Vault(tmp_path / "guest")).take({"a": image})
    with reading.opened(vault.folder) as points:
        assert windows.is_own_file(points.tree(point), b"/a/pagefile.sys")
        assert not windows.is_own_file(points.tree(point), b"/a/windows/quote.docx")
        assert not windows.is_own_file(points.tree(point), b"/a/Users/Bob/pagefile.sys")


def test_a_drive_letter_finds_the_one_volume_that_has_the_path(tmp_path):
    (source := tmp_path / "source").write_text("text")
    images = {"a": ("Only.txt", "both"), "b": ("both",)}
    for disk, names in images.items():
        (tmp_path / disk).write_bytes(bytes(4 << 20))
        tools.run("mkntfs", "-qfF", tmp_path / disk)
        for name in names:
            tools.run("ntfscp", tmp_path / disk, source, name)
    point = (vault := Vault(tmp_path / "guest")).take({it: tmp_path / it for it in images})
    with reading.opened(vault.folder) as points:
        for typed in r"D:\only.TXT", r'"d:\..\ONLY.txt"', "e:/only.txt", r"/a\Only.txt":
            assert paths.resolve(points.tree(point), typed).path == b"/a/Only.txt"
        with pytest.raises(Unreadable, match="/a/both or /b/both"):
            paths.resolve(points.tree(point), r"D:\both")
