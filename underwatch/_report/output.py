"""A report's folder, and the index over several."""

import json
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from underwatch._classifier import SHIPPED_MODEL
from underwatch._errors import InputError
from underwatch._report import artefacts, calls, content, facts, page
from underwatch._report.evidence import Evidence
from underwatch._report.summary import Summary

if TYPE_CHECKING:
    from underwatch._report.rules import Rules

_OURS = (*artefacts.FOLDERS, facts.CALL_LIST, facts.CAPTURE, facts.TRACE, "report.html")


def prepare(folder: Path) -> None:
    """An earlier report is replaced, but nothing else that has one of a report's names."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        last = folder / "report.json"
        is_ours = last.is_file() and facts.FORMAT.encode() in content.head(last, 64)
    except OSError as error:
        raise InputError(
            f"cannot write a report in {folder} ({error.strerror}): give --report another folder"
        ) from error
    taken = [name for name in (*_OURS, "report.json") if os.path.lexists(folder / name)]
    if taken and not is_ours:
        raise InputError(f"{folder / taken[0]} is in the way: give --report another folder")


def compiled(places: Sequence[Path]) -> "Rules | None":
    """yara-x is large, so it is loaded only when there are rules."""
    if not places:
        return None
    from underwatch._report.rules import Rules

    return Rules(places)


def write(
    evidence: Evidence, folder: Path, model: Path = SHIPPED_MODEL, rules: "Rules | None" = None
) -> Summary:
    """What was in the folder stays until the new report is whole."""
    digest = calls.digest(evidence.trace, model, from_exec=evidence.kind == "sandbox")
    prepare(folder)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as name:
        fresh = Path(name)
        report = facts.gather(evidence, digest, rules, fresh)
        (fresh / facts.CALL_LIST).write_bytes(b"".join(it.packed for it in digest.chunks))
        (fresh / "report.json").write_text(json.dumps(report, indent=1) + "\n", encoding="utf-8")
        (fresh / "report.html").write_text(page.report(report, digest.chunks), encoding="utf-8")
        (fresh / "report.json").replace(folder / "report.json")
        for old in (folder / it for it in _OURS):
            # It may be the very trace that this report was made from.
            if evidence.trace and old.resolve() == evidence.trace.resolve():
                continue
            if old.is_dir() and not old.is_symlink():
                shutil.rmtree(old)
            else:
                old.unlink(missing_ok=True)
        for new in fresh.iterdir():
            new.rename(folder / new.name)
    return Summary.of(report, folder)


def write_index(folder: Path, summaries: Sequence[Summary]) -> Path:
    """The reports' own folders must lie below `folder`."""
    rows = [
        {**it.event(), "report": it.folder and str(it.folder.relative_to(folder) / "report.html")}
        for it in summaries
    ]
    index = {"format": "underwatch-index", "version": facts.VERSION, "reports": rows}
    (folder / "index.json").write_text(json.dumps(index, indent=1) + "\n", encoding="utf-8")
    (folder / "index.html").write_text(page.index(rows), encoding="utf-8")
    return folder / "index.html"
