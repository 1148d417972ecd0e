"""What a vault holds and what `recover` wrote, as JSON objects and as lines for people."""

import shlex
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from underwatch._cli.console import warn
from underwatch._cli.render import entries
from underwatch._cli.render.entries import Item
from underwatch._cli.render.units import count
from underwatch._detectors.evidence import clause
from underwatch._proto.findings_pb2 import FileFinding
from underwatch._proto.history_pb2 import Point
from underwatch._proto.vault_pb2 import Original, Tree
from underwatch._recovery import disks
from underwatch._recovery.files import File, Lost, Omission
from underwatch._text import defused, escaped
from underwatch._vault import incidents
from underwatch._vault.incidents import IncidentStore
from underwatch._vault.reading import PointReader

_IN_STREAM = "`--to -` has them for the guest"
_OMISSIONS = {
    Omission.DEVICE: f"left out the device nodes at {{}}: {_IN_STREAM}",
    Omission.PRIVILEGE: f"left out the set-ID bits and privileged attributes of {{}}: {_IN_STREAM}",
    Omission.OWNER: "could not set the owner or the mode of {}",
    Omission.ACL: "could not set the ACL of {}, so fewer users have access than in the guest",
    Omission.ATTRIBUTE: "could not set the extended attributes of {}",
    Omission.HARD_LINK: "wrote {} as a copy, since a hard link could not be made",
    Omission.OTHER_NAMES: "{} had other names too, by hard links, which were not written",
    Omission.LONG_PATH: "GNU tar cannot unpack {} of over 4,095 bytes: use a folder for --to",
}


def file(incident: str, original: Original) -> Item:
    """An original that an incident holds."""
    return {
        "type": "file",
        "incident": incident,
        "path": escaped(original.path),
        "how": original.how,
        "size": original.size,
        "sha256": original.sha256.hex(),
        "as_of": original.as_of / 1e9 or None,
        "doubt": original.doubt or None,
    }


def doubtful(it: File) -> Item:
    """A file that came straight from a restore point, and should be checked."""
    return {"type": "doubtful", "path": escaped(it.path), "doubt": it.doubt}


def lost(it: Lost) -> Item:
    """A path that cannot be given back."""
    return {"type": "lost", "path": escaped(it.path), "reason": it.reason}


def _incident(guest: str, store: IncidentStore) -> Item:
    incident = store.incident
    return {
        "type": "incident",
        "guest": guest,
        **incidents.facts(incident),
        "point": incident.point or None,
        "files": len(incident.originals),
        "lost": len(incident.losses),
        "exhibits": [
            {"path": str(store.folder / it.name), "size": it.size, "sha256": it.sha256.hex()}
            for it in incident.artifacts
        ],
    }


def listing(guest: str, stores: Sequence[IncidentStore]) -> Iterator[Item]:
    """A guest's incidents and their files, for `--list`."""
    yield {"type": "guest", "name": guest, "incidents": len(stores)}
    for store in stores:
        yield _incident(guest, store)
        yield from (file(store.incident.id, it) for it in store.incident.originals)
        yield from (lost(Lost(it.path, it.reason)) for it in store.incident.losses)
        yield from (tree(store.incident.id, it) for it in store.incident.trees)
        yield from map(leftover, store.incident.leftovers)
        yield from ({"type": "stray", "path": escaped(path)} for path in store.incident.strays)


def points(guest: str, reader: PointReader, by_disk: bool) -> Iterator[Item]:
    """A guest's restore points, oldest first: each once, or once for each of its disks."""
    for point in reader.points:
        whole = {", ".join(sorted(point.layers)): point.id}
        is_durable = reader.is_durable(point)
        for disk, name in (disks.ids(point) if by_disk else whole).items():
            yield {
                "type": "point",
                "guest": guest,
                "id": name,
                "point": point.id,
                "disk": disk,
                "time": point.time / 1e9,
                "durable": is_durable,
                "doubt": point.doubt or None,
            }


def image(point: Point, disk: str, path: Path, is_overlay: bool) -> Item:
    """A disk that was written whole."""
    return {
        "type": "image",
        "point": point.id,
        "time": point.time / 1e9,
        "disk": disk,
        "to": str(path),
        "overlay": is_overlay,
        "doubt": point.doubt or None,
    }


def leftover(path: bytes) -> Item:
    """A file that an attack left behind."""
    return {"type": "leftover", "path": escaped(path)}


def suspect(it: FileFinding) -> Item:
    """A file that looks damaged, and is in no incident."""
    facts = {"point": it.original.point, "reason": clause(it.reason)}
    return {"type": "suspect", "path": escaped(it.path), **facts}


def tree(incident: str, it: Tree) -> Item:
    """A volume or a folder that was damaged as a whole."""
    facts = {"point": it.point, "reason": it.reason, "doubt": it.doubt or None}
    return {"type": "tree", "incident": incident, "path": escaped(it.path), **facts}


def notes(stores: Sequence[IncidentStore]) -> Iterator[str]:
    """What may be damaged besides the files of these incidents."""
    for it in (store.incident for store in stores):
        if it.other_deletions:
            yield (
                f"{count(it.other_deletions, 'other file')} went during the incident {it.id}, with "
                f"no sign that it was the attack: see `underwatch changes --from {it.point}`"
            )
        if it.is_partial:
            yield (
                f"the incident {it.id} has the damage that has reached the guest's disks. If the "
                "attack goes on, or a paused guest is resumed, more will: run this again then"
            )


def omitted(omissions: Counter[Omission]) -> Iterator[str]:
    """The notes on what the written files lack."""
    return (
        text.format(count(omissions[it], "path"))
        for it, text in _OMISSIONS.items()
        if omissions[it]
    )


def recovered(counts: Counter[str], to: Path | None, point: Point | None) -> Item:
    """The totals of what was written to a path, or else to standard output."""
    return {
        "type": "recovered",
        **{key: counts[key] for key in ("files", "folders", "lost", "outdated")},
        "to": str(to or "-"),
        "point": point and point.id,
        "time": point and point.time / 1e9,
    }


class ProgressPrinter:
    """Prints progress once a second on a terminal, and once in five elsewhere."""

    def __init__(self, template: str) -> None:
        self._template, self._shown = template, time.monotonic()

    def __call__(self, done: int, total: int) -> None:
        if time.monotonic() - self._shown > (1 if sys.stderr.isatty() else 5):
            self._shown = time.monotonic()
            warn(self._template.format(done, total))


def _incident_lines(item: Item) -> Iterator[str]:
    who = f"{item['comm']} (pid {item['pid']})" if item["pid"] else "an unknown process"
    yield (
        f"incident {item['id']} at {entries.time(item['time'])}: files {item['kind']} by {who}, "
        f"{item['action']}; {count(item['files'], 'original')} kept, {item['lost']} lost"
    )
    yield from (f"  - {reason}" for reason in item["reasons"])
    depths: dict[int, int] = {}
    for process in item["processes"]:
        depths[process["pid"]] = depth = depths.get(process["ppid"], 0) + 1
        line = shlex.join(process["argv"]) or process["comm"]
        yield f"{'  ' * min(depth, 12)}{process['pid']} {line}{' (guilty)' * process['guilty']}"
    yield from (f"  {it['path']} (SHA-256 {it['sha256']})" for it in item["exhibits"])


def text(item: Item) -> str:
    """An item as people read it."""
    match item["type"]:
        case "guest":
            return f"guest {item['name']}: {count(item['incidents'], 'incident')}"
        case "incident":
            return "\n".join(_incident_lines(item))
        case "file":
            doubt = f"; check it: {item['doubt']}" if item["doubt"] else ""
            return f"  {item['path']} ({item['how']}, {count(item['size'], 'byte')}{doubt})"
        case "doubtful":
            return f"  {item['path']} (check it: {item['doubt']})"
        case "lost":
            return f"  LOST {item['path']}: {item['reason']}"
        case "leftover":
            return f"  {item['path']} (left behind by the attack)"
        case "suspect":
            return defused(
                f"  {item['path']} (in no incident, but {item['reason']}: --at {item['point']} "
                "has it from before)"
            )
        case "tree":
            return f"  {item['path']} (all of it, from the point {item['point']}: {item['reason']})"
        case "stray":
            return f"  {item['path']} (changed unseen, and in no restore point: it may be new)"
        case "point":
            notes = "; not durable yet" * (not item["durable"])
            notes += f"; check it: {item['doubt']}" if item["doubt"] else ""
            taken = entries.time(item["time"])
            return defused(f"restore point {item['id']} of {item['disk']} at {taken}{notes}")
        case "image":
            what = "an overlay on" * item["overlay"] or "a copy of"
            return defused(
                f"wrote {what} the disk {item['disk']} of the restore point {item['point']} at "
                f"{entries.time(item['time'])} to {item['to']}"
            )
        case "recovered":
            to = "standard output" if item["to"] == "-" else defused(item["to"])
            outdated = f", {item['outdated']} not the latest" * bool(item["outdated"])
            return (
                f"{count(item['files'], 'file')} recovered to {to}, {item['lost']} lost{outdated}"
            )
    return entries.text(item)
