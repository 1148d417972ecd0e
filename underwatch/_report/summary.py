"""A report in a few lines, for a terminal, a script or an index."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from underwatch._errors import InputError, TooNew
from underwatch._report.evidence import Fact
from underwatch._report.facts import VERSION
from underwatch._report.verdict import VERDICTS
from underwatch._text import defused, shown

_UNREADABLE = (
    OSError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    RecursionError,
    OverflowError,
)
# The first that any verdict of a batch has is its status.
_STATUSES = {"ransomware": 1, "wiped": 1, "error": 2, "suspicious": 5, "inconclusive": 4}


@dataclass(frozen=True)
class ReportSummary:
    """A report's verdict, with its reasons and alarms."""

    name: str
    verdict: str
    headline: str
    reasons: Sequence[str] = ()
    sha256: str | None = None
    folder: Path | None = None
    alarms: Sequence[Fact] = ()
    caveats: Sequence[str] = ()

    @classmethod
    def of(cls, report: Fact, folder: Path) -> "ReportSummary":
        """The summary of the report in `folder`."""
        subject, began, incident = report["subject"], report["started"] or 0, report["incident"]
        then = {key: incident[key] for key in ("time", "action")} if incident else {}
        alarms = [
            {**alarm, "time": round(began + alarm["time"], 6), "action": "log", **then}
            for alarm in report["detector"]["alarms"]
        ]
        facts = report["reasons"], subject.get("sha256"), folder, alarms
        return cls(
            subject["name"], report["verdict"], report["headline"], *facts, report["caveats"]
        )

    @classmethod
    def of_error(cls, name: str, message: str) -> "ReportSummary":
        """The summary of a sample that got no report."""
        return cls(name, "error", message)

    @classmethod
    def load(cls, folder: Path) -> "ReportSummary":
        """Reads a report.json. It may come from another machine, so its text is defused again."""
        path = folder / "report.json"
        try:
            report = json.loads(path.read_bytes())
            if report["version"] > VERSION:
                raise TooNew(path, report["version"])
            it = cls.of(report, folder)
            summary = replace(
                it,
                name=defused(it.name),
                headline=defused(it.headline),
                reasons=list(map(defused, it.reasons)),
                sha256=None if it.sha256 is None else defused(it.sha256),
                caveats=list(map(defused, it.caveats)),
            )
        except _UNREADABLE as error:
            raise InputError(f"{path} is not a report that can be read ({error})") from error
        if summary.verdict not in VERDICTS:
            raise InputError(f"{path} has a verdict that this version does not know")
        return summary

    def event(self) -> Fact:
        """The `verdict` object of `--json`."""
        return {
            "type": "verdict",
            **{key: getattr(self, key) for key in ("name", "verdict", "headline", "sha256")},
            "reasons": list(self.reasons),
            "caveats": list(self.caveats),
            "report": str(self.folder / "report.html") if self.folder else None,
        }

    def describe(self) -> str:
        """The lines that people read."""
        lines = [f"{self.name}: {self.verdict.upper()}. {self.headline}"]
        lines += (f"  - {reason}" for reason in self.reasons)
        lines += (f"  note: {it}" for it in self.caveats if it not in self.reasons)
        if self.folder:
            lines.append(f"  report: {shown(self.folder / 'report.html')}")
        return "\n".join(lines)


def exit_status(summaries: Iterable[ReportSummary]) -> int:
    """The status for these verdicts, which is 0 only if all are clean."""
    verdicts = {it.verdict for it in summaries}
    return next((status for word, status in _STATUSES.items() if word in verdicts), 0)
