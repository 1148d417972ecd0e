"""One pass over a trace: its facts, and its list of calls."""

import gzip
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from underwatch import _core, _events
from underwatch._proto.events_pb2 import Alarm, Stage
from underwatch._report.evidence import Fact

_MAX_LISTED = 2_000_000
_MAX_LISTED_BYTES = 384 << 20
_IN_JSON = 10_000
_NOTABLE = ("/^execve", "/^open", "creat", "/^dup", "/^link", "/^rename")


@dataclass(frozen=True)
class PackedRows:
    """Whole rows of the call list, as one gzip member."""

    rows: int
    packed: bytes


@dataclass(frozen=True)
class TraceDigest:
    """A trace's facts, its packed call list, and the first rows of that for the JSON."""

    facts: Fact
    chunks: list[PackedRows]
    first: list[Fact]


def digest(
    trace: Path | None, model: Path, from_exec: bool, wanted: Iterable[str] = ()
) -> TraceDigest:
    """Reads a trace once, and plays it to the model on the way. It keeps the `wanted` calls."""
    reading = _core.Digest(trace, _core.Model(model), ",".join([*_NOTABLE, *wanted]), from_exec)
    chunks, first, rows, size = list[PackedRows](), list[Fact](), 0, 0
    for text in reading:
        if rows < _MAX_LISTED and size < _MAX_LISTED_BYTES:
            chunks.append(PackedRows(text.count(b"\n"), gzip.compress(text, 3, mtime=0)))
            if len(first) < _IN_JSON:
                first += map(_row, text.decode().split("\n")[:-1][: _IN_JSON - len(first)])
            rows, size = rows + chunks[-1].rows, size + len(text)
    facts, verdicts = json.loads(reading.finish()), list(map(_events.decode, reading.verdicts()))
    facts["stages"] = [_events.to_json(it) for it in verdicts if isinstance(it, Stage)]
    facts["alarms"] = [_events.to_json(it) for it in verdicts if isinstance(it, Alarm)]
    return TraceDigest(facts, chunks, first)


def _row(line: str) -> Fact:
    time, pid, category, origin, text = line.split("\t", 4)
    facts = {"time": float(time), "pid": int(pid), "category": category}
    return {**facts, "origin": origin or None, "text": text}
