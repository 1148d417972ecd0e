"""report.schema.json describes each field of real reports, and no field that they lack."""

import json
import zipfile
from pathlib import Path

import jsonschema
import pytest

from underwatch._proto.vault_pb2 import Incident
from underwatch._report import facts

from .incidents import vault_with
from .runs import HERE, run, sandbox

SCHEMA = json.loads(Path(facts.__file__).with_name("report.schema.json").read_bytes())


def closed(schema):
    """Allows no other field, and requires all of an object's unless it names those it requires."""
    if not isinstance(schema, dict):
        return schema
    inner = {key: closed(value) for key, value in schema.items()}
    if "properties" in schema:
        return {"required": list(schema["properties"]), "additionalProperties": False} | inner
    return inner


def check(report):
    calls = report["calls"] | {"first": report["calls"]["first"][:50]}
    jsonschema.validate(report | {"calls": calls}, closed(SCHEMA))


@pytest.mark.parametrize("case", ["dropper", "scrambler"])
def test_a_runs_report_and_that_of_its_trace(request, tmp_path, case):
    done = request.getfixturevalue(case)
    check(done.report)
    check(run("report", tmp_path, done.folder / "run.trace").report)


def test_the_reports_of_an_archive_and_of_its_members(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in "ab":
            archive.writestr(name, b"\x7fELF")
    reports = list(sandbox(tmp_path, tmp_path / "a.zip").folder.rglob("report.json"))
    assert len(reports) == 3
    for path in reports:
        check(json.loads(path.read_bytes()))


def test_the_reports_of_incidents(tmp_path):
    case = Incident().case
    descriptors = case.processes.add(pid=7, comm=b"bot", argv=[b"bot"]).descriptors
    descriptors.sockets.add(fd=3, protocol="tcp", state="LISTEN", local="0.0.0.0:1")
    descriptors.files.add(fd=4, path=b"/a", access="r")
    damage = {"trees": [{"path": b"/b"}], "losses": [{"path": b"/c"}], "leftovers": [b"/d"]}
    made_up = vault_with(tmp_path / "vault", 3, case=case, **damage)
    for vault in (made_up, HERE.parent / "recovery" / "version-1"):
        check(run("report", tmp_path / "report", "--vault", vault).report)


def test_a_report_of_the_first_release_is_valid():
    jsonschema.validate(json.loads((HERE / "version-1" / "report.json").read_bytes()), SCHEMA)
