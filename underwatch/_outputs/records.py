"""Records: the JSON form of events with a uid, a time, a host, and bounded, escaped text."""

import json
import os
from collections.abc import Mapping
from syslog import LOG_CRIT, LOG_ERR, LOG_INFO, LOG_WARNING
from typing import Any

from underwatch._outputs import ocsf
from underwatch._text import defused

Record = Mapping[str, Any]

# Characters of a text and items of a list. A guest chooses its paths, and so their length.
_BOUNDS = ((1024, 32), (256, 8), (64, 2), (16, 0))
_NEVER_CLIPPED = ("type", "uid", "host", "id")
_SYSLOG_SEVERITIES = {5: LOG_CRIT, 4: LOG_ERR, 3: LOG_WARNING, 1: LOG_INFO}


def stamp(event: Record, host: str, guest: str | None, time: float) -> Record:
    """Makes a record of an event's JSON form.

    The `uid` stays the same in every output and every attempt, so a repeat can be recognised.
    """
    head = {"type": event["type"], "uid": os.urandom(16).hex(), "time": round(time, 6)}
    return _clipped({**head, **event, "host": host, "guest": guest}, *_BOUNDS[0])


def render(record: Record, form: str, limit: int | None = None) -> bytes:
    """A record as one line of ASCII, in the format `json` or `ocsf`.

    To fit `limit` it loses detail, since JSON that is cut off loses all.
    """
    for bounds in _BOUNDS:
        shown = _clipped(record, *bounds)
        line = json.dumps(ocsf.event(shown) if form == "ocsf" else shown, separators=(",", ":"))
        if limit is None or len(line) <= limit:
            break
    return line.encode()


def syslog_severity(record: Record) -> int:
    """The severity in syslog and in the journal of a record, or of an event's JSON form."""
    return _SYSLOG_SEVERITIES[ocsf.severity(record)]


def _clipped(record: Record, characters: int, items: int) -> Record:
    cut = False

    def clip(value: Any) -> Any:
        nonlocal cut
        if isinstance(value, str):
            text = defused(value)
            cut |= len(text) > characters
            half = characters // 2
            return text if len(text) <= characters else f"{text[: half - 3]}...{text[-half:]}"
        if isinstance(value, list | tuple):
            cut |= len(value) > items
            return [clip(item) for item in value[max(0, len(value) - items) :]]
        if isinstance(value, dict):
            return {key: clip(item) for key, item in value.items()}
        return value

    clipped = {
        key: value if key in _NEVER_CLIPPED else clip(value) for key, value in record.items()
    }
    return {**clipped, "truncated": True} if cut else clipped
