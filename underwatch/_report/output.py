"""A report's folder, and the index over several."""

import json
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from underwatch import _core, _extras
from underwatch._errors import InputError
from underwatch._report import artifacts, content, facts, members, misp, page, requests, rules, stix
from underwatch._report.digest import digest
from underwatch._report.evidence import Evidence
from underwatch._report.summary import ReportSummary

if TYPE_CHECKING:
    from underwatch._report.yara import YaraRules

_INDEX = "underwatch-index"
_FOLDERS = (*artifacts.FOLDERS, requests.FOLDER, members.FOLDER)
_FILES = (facts.CALL_LIST, facts.CAPTURE, facts.TRACE, stix.FILE, misp.FILE, "report.html")
_OURS = (*_FOLDERS, *_FILES)


@dataclass(frozen=True)
class Criteria:
    """What evidence is judged by."""

    model: Path
    behaviours: Mapping[str, rules.BehaviourRule]
    yara: "YaraRules | None"

    @classmethod
    def load(cls, model: Path, yara: Sequence[Path], behaviours: Sequence[Path]) -> "Criteria":
        """Reads each of them, so that a mistake shows before anything is run."""
        return cls(model, rules.load(behaviours, _core.Model(model)), compiled(yara))


def prepare(folder: Path, source: Path | None = None) -> None:
    """Checks that a report can go in `folder`, over an earlier one that it is not made from."""
    _claim(folder, "report.json", facts.FORMAT, _OURS)
    if source and any(source.resolve().is_relative_to(folder.resolve() / it) for it in _OURS):
        raise InputError(f"the report in {folder} would be lost: give --report another folder")


def prepare_index(folder: Path) -> None:
    """Checks that an index can go in `folder`."""
    _claim(folder, "index.json", _INDEX, ["index.html"])


def _claim(folder: Path, marked: str, mark: str, others: Sequence[str]) -> None:
    """Refuses to replace files that only have the names of ours."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        is_ours = (folder / marked).is_file() and mark.encode() in content.head(folder / marked, 64)
    except OSError as error:
        raise InputError(
            f"cannot write a report in {folder} ({error.strerror}): give --report another folder"
        ) from error
    taken = [name for name in (*others, marked) if os.path.lexists(folder / name)]
    if taken and not is_ours:
        raise InputError(f"{folder / taken[0]} is in the way: give --report another folder")


def compiled(places: Sequence[Path]) -> "YaraRules | None":
    """The compiled YARA rules, if there are any. Only then is yara-x needed."""
    if not places:
        return None
    _extras.require("sandbox", "--yara")
    from underwatch._report.yara import YaraRules

    return YaraRules(places)


def write(evidence: Evidence, folder: Path, criteria: Criteria) -> ReportSummary:
    """Writes a report. What was in the folder stays until the new one is whole."""
    is_sample = evidence.kind == "sandbox"
    wanted = sorted({name for rule in criteria.behaviours.values() for name in rule.calls})
    read = digest(evidence.trace, criteria.model, is_sample, wanted)
    prepare(folder, evidence.trace)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as name:
        fresh = Path(name)
        report = facts.gather(evidence, read, criteria.behaviours, criteria.yara, fresh)
        (fresh / facts.CALL_LIST).write_bytes(b"".join(it.packed for it in read.chunks))
        exports = (
            {stix.FILE: stix.bundle(report), misp.FILE: misp.event(report)} if is_sample else {}
        )
        for file, value in {"report.json": report, **exports}.items():
            (fresh / file).write_text(json.dumps(value, indent=1) + "\n", encoding="utf-8")
        (fresh / "report.html").write_text(page.report(report, read.chunks), encoding="utf-8")
        (fresh / "report.json").replace(folder / "report.json")
        for old in (folder / it for it in _OURS):
            if old.is_dir() and not old.is_symlink():
                shutil.rmtree(old)
            else:
                old.unlink(missing_ok=True)
        for new in fresh.iterdir():
            new.rename(folder / new.name)
    return ReportSummary.of(report, folder)


def write_index(folder: Path, summaries: Sequence[ReportSummary]) -> Path:
    """Writes the index of reports whose own folders lie below `folder`."""
    prepare_index(folder)
    rows = [
        {**it.event(), "report": it.folder and str(it.folder.relative_to(folder) / "report.html")}
        for it in summaries
    ]
    index = {"format": _INDEX, "version": facts.VERSION, "reports": rows}
    (folder / "index.json").write_text(json.dumps(index, indent=1) + "\n", encoding="utf-8")
    (folder / "index.html").write_text(page.index(rows), encoding="utf-8")
    return folder / "index.html"
