"""YARA's scans, which run in the confined parser."""

import os
import re
from pathlib import Path

import pytest
import yara_x

from underwatch._parser import client
from underwatch._report import yara

TRUE = Path("/bin/true")
# The matches then fill the pipe, so the parser is still there when the first one is read.
ABOUT = "A program. " * 200
RULES = """
import "elf"
import "hash"
rule program : linux {
    meta: description = "A program"
    strings: $a = /GNU core[a-z]+/
    condition: $a and elf.number_of_sections > 1 and hash.md5(0, 4) != ""
}
rule endless { condition: filesize == 1 and for all i in (0..1 << 40) : (uint8(0) + i >= 0) }
"""


@pytest.fixture
def rules(tmp_path):
    (tmp_path / "rules.yar").write_text(RULES.replace("A program", ABOUT))
    return yara.YaraRules([tmp_path])


def test_files_are_scanned_only_by_a_process_with_no_privileges(rules, monkeypatch):
    parse, statuses = client.parse, []

    def watched_parse(*arguments):
        for message in parse(*arguments):
            children = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
            parsers = (
                it for it in children if b"parser" in Path(f"/proc/{it}/cmdline").read_bytes()
            )
            for it in (task for pid in parsers for task in Path(f"/proc/{pid}/task").iterdir()):
                statuses.append(dict(re.findall(r"(\w+):\s+(\S+)", (it / "status").read_text())))
            yield message

    monkeypatch.setattr(client, "parse", watched_parse)
    monkeypatch.delattr(yara_x, "Scanner")
    targets, doubts = [(str(it), TRUE) for it in range(201)], []
    matches = rules.scan(targets, doubts)
    assert ([it["target"] for it in matches], doubts) == ([name for name, _ in targets], [])
    offset = TRUE.read_bytes().index(b"GNU coreutils")
    assert matches[0] == {
        "rule": "program",
        "tags": ["linux"],
        "description": ABOUT,
        "target": "0",
        "strings": [{"pattern": "$a", "offset": offset, "text": "GNU coreutils"}],
    }
    assert {(it["Seccomp"], it["Uid"] != "0") for it in statuses} == {("2", True)}


@pytest.mark.thorough
def test_a_scan_that_never_ends_is_a_doubt_and_costs_no_other_file(rules, tmp_path, monkeypatch):
    monkeypatch.setattr(client, "TIMEOUT", 5)
    (tmp_path / "byte").write_bytes(b"x")
    doubts = []
    matches = rules.scan([("a", TRUE), ("b", tmp_path / "byte"), ("c", TRUE)], doubts)
    assert [it["target"] for it in matches] == ["a", "c"]
    assert doubts == ["YARA could not finish scanning b: it took over 5 s."]


@pytest.mark.parametrize("said", [[], [b"data"], [{"rule": 7}], [{"strings": [["$a", -1, 1]]}]])
def test_a_parser_that_talks_nonsense_is_given_up_on(rules, monkeypatch, said):
    monkeypatch.setattr(client, "parse", lambda *_: (it for it in said))
    doubts = []
    assert rules.scan([("a", TRUE)] * 5, doubts) == []
    assert "senseless" in doubts[0] and doubts[3:] == ["YARA then left 2 files unscanned."]
