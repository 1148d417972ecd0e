"""The fleet's hosts, guests and incidents, in the JSON form that `fleet` prints.

Every text is defused, since any host may have sent it.
"""

import math
import time
from collections.abc import Callable, Iterable
from typing import Any

from google.protobuf.message import Message

from underwatch import _events
from underwatch._fleet import messages, streams
from underwatch._fleet.broker import Broker, retry
from underwatch._fleet.reader import Reader, StoredMessage
from underwatch._proto import fleet_pb2
from underwatch._text import defused

Entry = dict[str, Any]
Notice = Callable[[str], None]

_MISSED_HEARTBEATS = 3
_KINDS: dict[str, type[Message]] = {
    "alarm": fleet_pb2.Alarm,
    "incident": fleet_pb2.Incident,
    "heartbeat": fleet_pb2.Heartbeat,
}
_PROTECTED = ("watched", "disk-only")
_INCIDENT = ("pid", "comm", "files", "action", "kept", "lost", "decision")


async def snapshot(broker: Broker, days: float, notice: Notice) -> list[Entry]:
    """The hosts, then their guests, then the incidents, oldest first."""
    heartbeats = Reader(broker, streams.HOSTS, None, 0)
    latest = {it["host"]: it for it in _decoded(await heartbeats.read_all(), notice)}
    hosts, guests = [], []
    for name, heartbeat in sorted(latest.items()):
        # Both times are the broker's, so no host's clock can make it seem alive or silent.
        quiet = max(0.0, heartbeats.opened - heartbeat["stored"])
        silent = quiet > _MISSED_HEARTBEATS * heartbeat["interval"]
        state = "stopped" if heartbeat["stopped"] else "silent" if silent else "alive"
        stale = {} if state == "alive" else {"state": "unknown", "reason": f"its host is {state}"}
        own = [{"type": "guest", "host": name, **guest, **stale} for guest in heartbeat["guests"]]
        guests += sorted(own, key=lambda guest: guest["name"])
        hosts.append(
            {"type": "host", "name": name, "state": state, "quiet_seconds": round(quiet, 1)}
            | {"guests": len(own), "watched": sum(it["state"] in _PROTECTED for it in own)}
            | {key: heartbeat[key] for key in ("version", "waiting", "dropped")}
        )
    reports = Reader(broker, streams.INCIDENTS, None, heartbeats.opened - days * streams.DAY)
    return [*hosts, *guests, *_incidents(_decoded(await reports.read_all(), notice))]


def _incidents(events: Iterable[Entry]) -> list[Entry]:
    incidents: dict[tuple[str, ...], Entry] = {}
    seen = set()
    for event in events:
        if (event["host"], event["uid"]) not in seen:
            seen.add((event["host"], event["uid"]))
            name = {key: event[key] for key in ("host", "guest", "id")}
            blank = {"type": "incident", **name, "time": event["time"], **dict.fromkeys(_INCIDENT)}
            incident = incidents.setdefault(tuple(name.values()), blank)
            incident |= {key: event[key] for key in _INCIDENT if event.get(key) is not None}
    return sorted(incidents.values(), key=lambda incident: incident["time"])


async def follow(
    broker: Broker, days: float, show: Callable[[Entry], None], notice: Notice
) -> None:
    """Shows each alarm and summary once, until it is cancelled. Only a first failure ends it."""
    reader = Reader(broker, streams.INCIDENTS, None, time.time() - days * streams.DAY)
    seen = set()
    stored = await reader.read()
    notice("following the fleet's incidents")
    while True:
        for event in _decoded(stored, notice):
            if (event["host"], event["uid"]) not in seen:
                seen.add((event["host"], event["uid"]))
                show({key: value for key, value in event.items() if key != "stored"})
        stored = await retry(reader.read, notice)


def _decoded(stored: Iterable[StoredMessage], notice: Notice) -> list[Entry]:
    """The host is named by the subject, which the broker's permissions can hold it to."""
    events, unknown_hosts = [], set()
    for item in stored:
        _, kind, host = defused(item.subject).split(".", 2)
        known = kind in _KINDS and item.body is not None
        if known and (message := messages.decode(_KINDS[kind], item.body or b"")):
            fields = _defused(message)
            fields["time"] = fields["time"] if 0 < fields["time"] < 2**33 else item.stored
            events.append({"type": kind, "host": host, **fields, "stored": item.stored})
        else:
            unknown_hosts.add(host)
    for host in sorted(unknown_hosts):
        notice(f"a message from {host} is not understood: it may run a newer underwatch")
    return events


def _defused(value: Any) -> Any:
    if isinstance(value, str):
        return defused(value)
    if isinstance(value, int | float | None):
        return value if not isinstance(value, float) or math.isfinite(value) else 0.0
    if isinstance(value, list):
        return list(map(_defused, value))
    return {key: _defused(item) for key, item in _events.fields(value).items()}
