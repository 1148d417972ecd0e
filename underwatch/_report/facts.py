"""Puts report.json together. report.schema.json describes each field."""

import importlib.metadata
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from underwatch._report import (
    artifacts,
    behaviours,
    connections,
    content,
    files,
    indicators,
    members,
    processes,
    requests,
    verdict,
)
from underwatch._report.digest import TraceDigest
from underwatch._report.evidence import Evidence, Fact
from underwatch._report.formatting import count, sentence
from underwatch._report.rules import BehaviourRule

if TYPE_CHECKING:
    from underwatch._report.yara import YaraRules

FORMAT = "underwatch-report"
VERSION = 1
CALL_LIST = "calls.tsv.gz"
CAPTURE = "network.pcap"
TRACE = "run.trace"
_ENOUGH_TO_JUDGE = 8


def gather(
    evidence: Evidence,
    digest: TraceDigest,
    rules: Mapping[str, BehaviourRule],
    yara: "YaraRules | None",
    folder: Path,
) -> Fact:
    """Builds report.json's object, and saves the artifacts in `folder` on the way."""
    seen, run = digest.facts, evidence.run
    entries = files.changes(seen["files"], evidence)
    records = processes.without_ancestors(seen["processes"]) if run else seen["processes"]
    known = evidence.incident["processes"] if evidence.incident else ()
    network = connections.attempts(seen["notable"], evidence.conversations, evidence.lookups)
    network["requests"] = requests.describe(evidence, folder)
    report: Fact = {
        "kind": evidence.kind,
        "subject": evidence.subject,
        "archive": evidence.archive,
        "members": members.collect(evidence.members, folder),
        "static": evidence.static,
        "started": seen["began"],
        "duration": seen["duration"],
        "run": run and {**asdict(run), "output": content.lines(run.output)},
        "incident": evidence.incident,
        "trace": {**seen["trace"], "saved_as": run and _save(evidence.trace, folder, TRACE)},
        "detector": _detector(evidence, seen),
        "processes": processes.tree(records, seen["notable"], known),
        "files": {"counts": files.counts(entries), "changes": entries},
        "dropped": artifacts.dropped(evidence, entries, network["requests"], folder),
        "memory": artifacts.memory(evidence, folder),
        "network": {**network, "capture": _save(evidence.capture, folder, CAPTURE)},
        "origins": seen["origins"],
    }
    targets = list(_targets(report, evidence.sample, folder))
    report["yara"] = yara.scan(targets, evidence.doubts) if yara else None
    report["calls"] = {
        "count": seen["calls"],
        "top": seen["names"][:10],
        "timeline": seen["timeline"],
        "listed": sum(chunk.rows for chunk in digest.chunks),
        "saved_as": CALL_LIST,
        "first": digest.first,
    }
    report["findings"] = behaviours.find(report, rules, seen["notable"], seen["files"])
    report["behaviours"] = [it for it in report["findings"] if it["attack"]]
    is_sample = evidence.kind == "sandbox"
    report["indicators"] = indicators.find(report, evidence.caveats) if is_sample else []
    doubts = [*evidence.doubts, *_doubts(report, seen, evidence.new_processes)]
    return {
        "format": FORMAT,
        "version": VERSION,
        "underwatch": importlib.metadata.version("underwatch"),
        "written": round(time.time(), 3),
        **verdict.decide(report, seen["notable"], doubts),
        "caveats": [*doubts, *evidence.caveats, *_caveats(report, seen)],
        **report,
    }


def _save(source: Path | None, folder: Path, name: str) -> str | None:
    return artifacts.copy(source, folder, name) if source else None


def _detector(evidence: Evidence, seen: Fact) -> Fact:
    def relative(event: Fact) -> Fact:
        return {**event, "time": round(max(0, event["time"] - (seen["began"] or event["time"])), 6)}

    alarms = seen["alarms"]
    # The alarm that was raised then stands, whatever today's model makes of the part recorded.
    if incident := evidence.incident:
        compared = sum(it["damaged"] for it in incident["timeline"])
        files_by_then = alarms[0]["files"] if alarms else compared
        keys = "id", "time", "pid", "comm", "source", "kind", "reasons"
        stored = {key: incident[key] for key in keys}
        alarms = [{"type": "alarm", "score": None, "files": files_by_then, **stored}]
    return {
        "operations": seen["operations"],
        "scores": seen["scores"],
        "stages": list(map(relative, seen["stages"])),
        "alarms": list(map(relative, alarms)),
    }


def _targets(report: Fact, sample: Path | None, folder: Path) -> Iterator[tuple[str, Path]]:
    # Its code and constants are not among the pages that a core holds.
    if sample:
        yield "the sample", sample
    for it in report["dropped"]:
        if it["saved_as"]:
            yield it["paths"][0], folder / it["saved_as"]
    for it in report["memory"]:
        yield f"the memory of {it['name']} (pid {it['pid']})", folder / it["saved_as"]


def _doubts(report: Fact, seen: Fact, new_processes: Sequence[Fact]) -> Iterator[str]:
    trace = seen["trace"]
    if trace["damage"]:
        yield sentence(trace["damage"])
    yield from map(sentence, seen["doubts"])
    if seen["left_out"]:
        yield f"{count(seen['left_out'], 'event')} came after the report's tables were full."
    # At any other ending, a child may have been born too late for the trace.
    if not report["run"] or report["run"]["ending"] not in ("exited", "timeout"):
        new_processes = ()
    traced = {process["pid"] for process in report["processes"]}
    if untraced := [
        f"{it['comm']} (pid {it['pid']})" for it in new_processes if it["pid"] not in traced
    ]:
        yield f"Started outside the sample's family, and not traced: {', '.join(untraced[:5])}."
    # Polling always misses some calls, and the detector is trained for that. Traps do not.
    if report["run"] and trace["missed"] >= _ENOUGH_TO_JUDGE:
        yield "It read or wrote by a route that traps do not see."


def _caveats(report: Fact, seen: Fact) -> Iterator[str]:
    trace, listed = seen["trace"], report["calls"]["listed"]
    yield from map(sentence, trace["notes"])
    if trace["missed"]:
        yield f"The guest counted {trace['missed']:,} reads and writes that the trace lacks."
    if seen["bare_operations"]:
        yield (
            f"For {count(seen['bare_operations'], 'row')} of the call list only the file "
            "operation was recorded, so programs run and connections made may be missing."
        )
    if listed < seen["calls"]:
        yield f"The call list has only the first {listed:,} calls. The counts cover them all."
