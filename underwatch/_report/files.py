"""What happened to files. The disks say how things ended, and the trace says who did it."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from underwatch._report.evidence import Evidence, Fact, State

CHANGES = ("created", "changed", "renamed", "deleted")
# Programs delete these in the course of their work.
_SCRATCH = re.compile(r"/(tmp|run|var/(tmp|cache|run|lock))/|.*/(\.cache|__pycache__)/")


def changes(traced_files: Sequence[Fact], evidence: Evidence) -> list[Fact]:
    """One entry for each file, even if it was changed and renamed, or created and deleted."""
    differences, originals = evidence.differences, evidence.originals
    before = {path: pair[0] for path, pair in differences.items() if pair[0]}
    before |= {path: state for path, (state, _) in originals.items()}
    after = {path: pair[1] for path, pair in differences.items() if pair[1]}
    entries = []
    for traced in _joined(traced_files):
        path, origin = traced["path"], traced["origin"]
        # A rename over a file that was never read shows nothing of that file.
        if origin is None and not traced["deleted"] and path in before:
            origin = path
        old = before.pop(origin, None) if origin else None
        new = None if traced["deleted"] else after.pop(path, None)
        if origin and not old and new and origin == path:
            origin = None
        entries.append(_entry({**traced, "origin": origin}, old, new))
    for folder in [it for it in entries if it["kind"] == "folder" and it["new_path"]]:
        entries += _carried(f"{folder['path']}/", f"{folder['new_path']}/", before, after)
    for path in sorted(before.keys() | after.keys()):
        old, new = before.get(path), after.get(path)
        traced = {"path": path, "origin": path if old else None, "deleted": not new}
        if path in originals:
            is_gone = originals[path][1] == "deleted"
            traced |= {"deleted": is_gone, "written": not is_gone}
        entries.append(_entry(traced, old, new))
    own = evidence.run.path if evidence.run else None
    return [{**it, "damage": _damage(it, own)} for it in entries if it["changes"]]


def _damage(entry: Fact, sample: str | None) -> str | None:
    """The outcome of the comparison, if a file that matters has lost its content."""
    outcome, path = entry["outcome"], entry["path"]
    is_spare = path == sample or not entry["size_before"] or _SCRATCH.match(path)
    return outcome if outcome in ("encrypted", "wiped", "deleted") and not is_spare else None


def _carried(
    source: str, target: str, before: dict[str, State], after: dict[str, State]
) -> Iterator[Fact]:
    """What moved with a folder that was renamed."""
    for origin in [path for path in before if path.startswith(source)]:
        if (path := target + origin.removeprefix(source)) in after:
            traced = {"path": path, "origin": origin, "deleted": False}
            yield _entry(traced, before.pop(origin), after.pop(path))


def _joined(traced_files: Sequence[Fact]) -> Iterator[Fact]:
    """A file that is deleted and made again under its name has been changed."""
    made = {it["path"]: it for it in traced_files if it["origin"] is None and not it["deleted"]}
    lost = {it["origin"]: it for it in traced_files if it["deleted"] and it["origin"] in made}
    for traced in traced_files:
        if made.get(traced["path"]) is traced and (old := lost.get(traced["path"])):
            earlier = {key: old[key] for key in ("origin", "size_before", "entropy_before")}
            yield {**traced, **earlier, "written": True}
        elif lost.get(traced["origin"]) is not traced:
            yield traced


def _entry(traced: Fact, old: State | None, new: State | None) -> Fact:
    path, origin, deleted = traced["path"], traced["origin"], traced["deleted"]
    rewritten = bool(traced.get("written"))
    if old and new:
        rewritten = old.fingerprint is None or old.fingerprint != new.fingerprint
    happened = (
        origin is None,
        origin is not None and (rewritten or bool(old and new and old.mode != new.mode)),
        origin not in (None, path),
        deleted,
    )
    state = new or old
    size_after, entropy_after = traced.get("size_after"), traced.get("entropy_after")
    return {
        "path": origin or path,
        "new_path": path if origin not in (None, path) else None,
        "made_as": traced.get("made_as"),
        "changes": [word for word, did in zip(CHANGES, happened, strict=True) if did],
        "kind": state.kind if state else "file",
        "target": new.target if new else None,
        "mode_before": f"{old.mode:04o}" if old else None,
        "mode_after": f"{new.mode:04o}" if new else None,
        "size_before": old.size if old else traced.get("size_before"),
        "size_after": new.size if new else size_after,
        "entropy_before": old.entropy if old else traced.get("entropy_before"),
        "entropy_after": new.entropy if new else entropy_after,
        "outcome": old.outcome if old else None,
        "doubtful": bool(old and old.is_doubtful),
        "time": traced.get("time"),
        "pid": traced.get("pid"),
        "seen_in": ["trace"] * ("time" in traced) + ["disk"] * bool(state),
    }


def counts(entries: Sequence[Fact]) -> dict[str, int]:
    """How many files had each kind of change."""
    counted = Counter(word for entry in entries for word in entry["changes"])
    return {word: counted[word] for word in CHANGES}


def last_path(entry: Fact) -> str:
    """A file's path after any rename."""
    return str(entry["new_path"] or entry["path"])


def is_lost(entry: Fact) -> bool:
    """Whether a file that was there before has gone."""
    changes = entry["changes"]
    return entry["kind"] == "file" and "deleted" in changes and "created" not in changes


def replacements(entries: Sequence[Fact]) -> set[str]:
    """New files that are named after a lost one, as `a.txt.gz` is after `a.txt`."""
    lost = {entry["path"] for entry in entries if is_lost(entry)}
    made = (entry["path"] for entry in entries if "created" in entry["changes"])
    return {path for path in made if posixpath.splitext(path)[0] in lost}
