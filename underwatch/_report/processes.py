"""The process tree, with the programs that each process ran."""

import re
import signal
from collections import defaultdict
from collections.abc import Mapping, Sequence

from underwatch._report import calls
from underwatch._report.evidence import Fact


def tree(
    records: Sequence[Fact], notable: Sequence[Fact], known: Sequence[Fact] = ()
) -> list[Fact]:
    """The processes, parents before children. `known` has command lines that the trace lacks."""
    programs = defaultdict[int, list[Fact]](list)
    for call in notable:
        if executed := calls.execution(call):
            ran = {"time": call["time"], "path": executed[0], "argv": executed[1]}
            programs[call["process"]].append(ran)
    for record in records:
        for it in known:
            if it["pid"] == record["pid"] and it["argv"] and not programs[record["id"]]:
                ran = {"time": record["started"], "path": it["executable"], "argv": it["argv"]}
                programs[record["id"]].append(ran)
    children = defaultdict[int | None, list[Fact]](list)
    for record in records:
        children[record["parent"]].append(record)
    rows, waiting = [], [(record, 0) for record in reversed(children[None])]
    while waiting:
        record, depth = waiting.pop()
        facts = {key: value for key, value in record.items() if key != "status"}
        rows.append({**facts, **_end(record), "depth": depth, "programs": programs[record["id"]]})
        waiting += [(child, depth + 1) for child in reversed(children[record["id"]])]
    return rows


class ProgramHistory:
    """Tells which program a process was running at some time."""

    def __init__(self, rows: Sequence[Fact]) -> None:
        self._by_id = {it["id"]: it for it in rows}
        self._by_pid = defaultdict[int, list[Fact]](list)
        for it in sorted(rows, key=lambda it: it["started"]):
            self._by_pid[it["pid"]].append(it)

    def of(self, event: Fact) -> str:
        """The path of the program behind something with a `pid` and a `time`, or nothing."""
        time = event.get("time") or 0
        namesakes = self._by_pid.get(event.get("pid") or 0, ())
        process = next((it for it in reversed(namesakes) if it["started"] <= time), None)
        while process:
            if earlier := [it for it in process["programs"] if it["time"] <= time]:
                return str(earlier[-1]["path"])
            time = process["started"]
            process = self._by_id.get(process["parent"])
        return ""


def without_ancestors(records: Sequence[Fact]) -> list[Fact]:
    """Drops the ancestors that a trace names, which are no part of a sample."""
    first = next((at for at, record in enumerate(records) if record["calls"]), len(records))
    kept = {record["id"] for record in records[first:]}
    return [
        {**it, "parent": it["parent"] if it["parent"] in kept else None} for it in records[first:]
    ]


def _end(record: Fact) -> Fact:
    status = record["status"]
    if status is None:
        return {"exit_code": None, "signal": None}
    if number := status & 0x7F:
        name = signal.Signals(number).name if number < 32 else f"signal {number}"
        return {"exit_code": None, "signal": name}
    return {"exit_code": status >> 8 & 0xFF, "signal": None}


def command_line(words: Sequence[str]) -> str:
    """Arguments as one line, quoted only where a reader would otherwise miscount them."""
    return " ".join(f"'{word}'" if re.search(r"\s|^$", word) else word for word in words)


def describe_exit(process: Mapping[str, object]) -> str:
    """How a process ended, in a few words."""
    if process["signal"]:
        return f"killed by {process['signal']}"
    if process["exit_code"] is not None:
        return f"exit {process['exit_code']}"
    return "still running" if process["ended"] is None else "ended"
