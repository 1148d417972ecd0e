"""What the vault needs of the protobuf library: the numbers of version 1, and bounded memory."""

import resource
from contextlib import closing
from pathlib import Path

import pytest

from underwatch._detectors.versions import Versions
from underwatch._proto.events_pb2 import Alarm
from underwatch._proto.vault_pb2 import FileChange, FreshVersion, Incident
from underwatch._recovery import extract
from underwatch._recovery.affected import Affected, AffectedFile
from underwatch._vault import reading, storage
from underwatch._vault.fresh import FreshStore
from underwatch._vault.incidents import IncidentStore

# Written by the first release, which had another library.
_INDEX = bytes.fromhex(
    "55575641554c54000100000015e2081ca6bb373a1c60cca47826854d6ba59b5fdacb6b21c9e638895f83ca540a00"
    "1000180022002a003a2408001000180020003a160a00120018002000280032040800120040004800520058007000"
    "423b0a032fff0a1200180020ffffffff0f280030ffffffffffffffffff0138808080808080808080014000480052"
    "005800620068ffffffffffffffff7f5800"
)


def test_the_extremes_in_an_index_of_version_1_read_the_same(tmp_path: Path) -> None:
    (tmp_path / "index").write_bytes(_INDEX)
    incident = storage.load(tmp_path / "index", Incident)
    [original], [change] = incident.originals, incident.case.changes
    assert (original.path, original.uid, original.inode) == (b"/\xff\n", 2**32 - 1, 2**63 - 1)
    assert (original.mtime, original.atime) == (-1, -(2**63))
    assert (change.path, change.existed) == (b"", False)


def _resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def test_checkpoints_of_an_extraction_do_not_pile_up_in_memory(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(extract, "_CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(storage, "save", lambda *_: None)
    monkeypatch.setattr(storage, "sync", lambda *_: None)
    store = IncidentStore.of_alarm(tmp_path, Alarm(id="1", action="ACTION_KILL"))
    paths = [b"/%01000d" % number for number in range(600)]
    files = {it: AffectedFile(it, call=FileChange(path=it, how="overwritten")) for it in paths}
    with closing(FreshStore(tmp_path)) as fresh:
        saved = (
            FreshVersion(path=it, size=1, is_copied=True, runs=[{"length": 1}]) for it in paths
        )
        fresh.add(((it, b"x") for it in saved), 0)
    before = _resident_bytes()
    with reading.opened(tmp_path) as points:
        extraction = extract.Extraction(store, Versions(points, ()), "")
        extraction.run(Affected(files), lambda *_: None)
    assert [it.path for it in store.incident.originals] == paths
    assert _resident_bytes() - before < 32 << 20
