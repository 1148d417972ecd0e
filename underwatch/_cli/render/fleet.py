"""The fleet's hosts, guests and incidents, as lines for people."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence

from underwatch._cli.render import disks
from underwatch._cli.render.units import count, span, table
from underwatch._fleet.overview import Entry
from underwatch._outputs import PROTECTED, DiskStatus

_WIDEST = 40


def overview(events: Sequence[Entry], days: float) -> str:
    """The tables of disks, guests, hosts and incidents, and a line that sums them up."""
    hosts, guests, incidents = (
        [event for event in events if event["type"] == kind]
        for kind in ("host", "guest", "incident")
    )
    states = Counter(host["state"] for host in hosts)
    trouble = "".join(
        f", {states[state]} {state}" for state in ("silent", "stopped") if states[state]
    )
    watched = sum(guest["state"] in PROTECTED for guest in guests)
    degraded = sum(_state(guest) == "degraded" for guest in guests)
    of_them = f", {degraded} of them degraded" if degraded else ""
    headline = (
        f"{count(len(hosts), 'host')}{trouble}; {watched} of {count(len(guests), 'guest')} "
        f"watched{of_them}; {count(len(incidents), 'incident')} in {count(days, 'day')}"
    )
    # What needs a person comes last, where a long listing leaves it in view.
    hosts.sort(key=lambda host: host["state"] != "alive")
    guests.sort(key=lambda guest: _state(guest) not in PROTECTED or bool(guest["waiting"]))
    parts = (
        _table(f"GUEST,HOST,{disks.HEADS}", [row for it in guests for row in _disk_rows(it)]),
        _table("GUEST,HOST,STATE,ON ALARM,POINTS,NOTE", list(map(_guest, guests))),
        _table("HOST,STATE,HEARD,WATCHED,UNSENT,DROPPED,VERSION", list(map(_host, hosts))),
        _table("TIME,HOST,GUEST,INCIDENT,PROCESS,OUTCOME", list(map(_incident, incidents))),
        headline,
    )
    return "\n\n".join(filter(None, parts))


def line(event: Entry) -> str:
    """An alarm or an incident's summary, for `--follow`."""
    when, host, guest, incident, process, outcome = _incident(event)
    label = "ALARM" if event["type"] == "alarm" else "incident"
    return f"{when} {label} {incident} in {guest} on {host}: {process}: {outcome}"


def _state(guest: Entry) -> str:
    return disks.state(guest["state"], guest["points"])


def _disks(guest: Entry) -> list[DiskStatus]:
    return [DiskStatus(**disk) for disk in guest["disks"]]


def _disk_rows(guest: Entry) -> Iterator[Sequence[object]]:
    stale = "as last heard" if guest["state"] == "unknown" else ""
    for *cells, note in map(disks.row, _disks(guest)):
        yield guest["name"], guest["host"], *cells, ": ".join(filter(None, (stale, note)))


def _guest(guest: Entry) -> Sequence[object]:
    paused = f"paused by {', '.join(guest['waiting'])}" if guest["waiting"] else ""
    problem = disks.problem(_disks(guest)) if _state(guest) == "degraded" else ""
    note = "; ".join(filter(None, (paused, problem, guest["reason"])))
    return guest["name"], guest["host"], _state(guest), guest["action"], guest["points"], note


def _host(host: Entry) -> Sequence[object]:
    heard, watched = f"{span(host['quiet_seconds'])} ago", f"{host['watched']}/{host['guests']}"
    counts = host["waiting"], host["dropped"]
    return host["name"], host["state"], heard, watched, *counts, host["version"]


def _incident(it: Entry) -> Sequence[object]:
    outcome = [
        it["files"] and f"at least {count(it['files'], 'file')} damaged",
        {"kill": "killed", "pause": "paused", "log": "logged"}.get(it["action"], it["action"]),
        it.get("kept") is not None and f"{it['kept']} kept, {it['lost']} lost",
        it.get("decision") and f"a person chose to {it['decision']}",
    ]
    return (
        time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(it["time"])),
        *(it[key] for key in ("host", "guest", "id")),
        "?" if it["pid"] is None else f"{it['comm']} (pid {it['pid']})",
        ", ".join(part for part in outcome if part),
    )


def _table(heads: str, rows: Sequence[Sequence[object]]) -> str:
    return table(heads, rows, _WIDEST) if rows else ""
