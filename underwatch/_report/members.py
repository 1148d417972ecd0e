"""The reports of an archive's programs, inside the report of the archive."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path

from underwatch._report.evidence import Fact

FOLDER = "members"


def collect(reports: Sequence[Path], folder: Path) -> list[Fact]:
    """Copies each report's folder into `folder`, and gives report.json's `members`."""
    members = []
    for source in reports:
        shutil.copytree(source, folder / FOLDER / source.name)
        report = json.loads((source / "report.json").read_bytes())
        members.append(
            {
                "name": report["archive"]["member"],
                "sha256": report["subject"]["sha256"],
                **{key: report[key] for key in ("verdict", "headline", "indicators")},
                "report": f"{FOLDER}/{source.name}/report.html",
            }
        )
    return members
