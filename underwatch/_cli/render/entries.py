"""The files in restore points, their versions and their changes, as JSON objects and as lines."""

import stat
from collections import Counter
from collections.abc import Mapping
from typing import Any

from underwatch._disk.reader.client import Entry
from underwatch._disk.tree import PLACEHOLDER
from underwatch._recovery import when
from underwatch._recovery.changes import Difference, TreeChange
from underwatch._recovery.files import Lost
from underwatch._recovery.history import PathState
from underwatch._text import escaped, local_time

Item = Mapping[str, Any]
"""One object of `--json`."""

_TOTALS = (*(it.value for it in Difference), "unreadable")
_KINDS = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "folder",
    stat.S_IFLNK: "link",
    stat.S_IFIFO: "fifo",
    stat.S_IFSOCK: "socket",
    stat.S_IFCHR: "device",
    stat.S_IFBLK: "device",
}


def _facts(entry: Entry | None) -> Item:
    facts = dict.fromkeys(("kind", "mode", "uid", "gid", "size", "mtime"), None)
    if not entry or entry is PLACEHOLDER:
        return facts | {"kind": "folder" if entry else None}
    return {
        "kind": _KINDS.get(stat.S_IFMT(entry.mode), "unknown"),
        "mode": stat.filemode(entry.mode & 0xFFFF),
        "uid": entry.uid,
        "gid": entry.gid,
        "size": entry.size,
        "mtime": entry.mtime / 1e9,
    }


def entry(point: when.Dated, path: bytes, found: Entry, target: bytes) -> Item:
    """One entry of a folder, or one file, in one point."""
    return {
        "type": "entry",
        "point": point.id,
        "path": escaped(path),
        **_facts(found),
        "target": escaped(target) or None,
    }


def version(first: when.Dated, last: when.Dated, state: PathState) -> Item:
    """A path as it was from one point to another. Its kind is null where it was not there."""
    return {
        "type": "version",
        "path": escaped(state.path),
        "point": first.id,
        "time": first.time / 1e9,
        "last_point": last.id,
        "last_time": last.time / 1e9,
        **_facts(state.entry),
        "sha256": state.sha256.hex() or None,
        "target": escaped(state.target) or None,
        "problem": state.problem or None,
    }


def change(found: TreeChange) -> Item:
    """A path that differs between two points."""
    return {
        "type": "change",
        "path": escaped(found.path),
        "change": found.difference.value,
        "old": _facts(found.old) if found.old else None,
        "new": _facts(found.new) if found.new else None,
    }


def compared(old: when.Dated, new: when.Dated, counts: Counter[str]) -> Item:
    """The totals of a comparison."""
    return {
        "type": "changes",
        "from": old.id,
        "from_time": old.time / 1e9,
        "to": new.id,
        "to_time": new.time / 1e9,
        **{key: counts[key] for key in _TOTALS},
    }


def unreadable(lost: Lost) -> Item:
    """A path of which nothing can be said."""
    return {"type": "unreadable", "path": escaped(lost.path), "reason": lost.reason}


def time(seconds: float) -> str:
    """A time of an item, for people."""
    return local_time(seconds * 1e9)


def _status(item: Item) -> str:
    if not item["mode"]:
        return f"{'d?????????':<54}"
    owner = f"{item['uid']}:{item['gid']}"
    return f"{item['mode']} {owner:<11} {item['size']:>11} {time(item['mtime'])}"


def _name(item: Item) -> str:
    ending = f" -> {item['target']}" if item["target"] else "/" * (item["kind"] == "folder")
    return f"{item['path']}{ending}"


def text(item: Item) -> str:
    """An item as people read it."""
    match item["type"]:
        case "entry":
            return f"{_status(item)}  {_name(item)}"
        case "version":
            since = f"{item['point']} at {time(item['time'])}"
            if item["kind"]:
                return f"{since}  {_status(item)}  {_name(item)}"
            problem = f"cannot be read: {item['problem']}" if item["problem"] else "is not there"
            return f"{since}  {item['path']} {problem}"
        case "change":
            is_folder = (item["new"] or item["old"])["kind"] == "folder"
            return f"{item['change']:<9} {item['path']}{'/' * is_folder}"
        case "changes":
            totals = ", ".join(f"{item[key]} {key}" for key in _TOTALS if item[key])
            return (
                f"from {item['from']} at {time(item['from_time'])} to {item['to']} at "
                f"{time(item['to_time'])}: {totals or 'no file differs'}"
            )
    return f"UNREADABLE {item['path']}: {item['reason']}"
