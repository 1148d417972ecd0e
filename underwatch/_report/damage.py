"""The findings about damage to files. The comparison of versions decides wherever there was one."""

import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence

from underwatch._report import content, files
from underwatch._report.evidence import Fact
from underwatch._report.formatting import count

MANY_FILES = 20


def find(report: Fact, traced_files: Sequence[Fact]) -> Iterator[tuple[str, Fact, str]]:
    """Each rule that applies, with the first file that shows it and what happened."""
    entries = report["files"]["changes"]
    judged = [it for it in entries if it["outcome"]]
    yield from _compared(judged, traced_files)
    for it in (it for it in entries if it["kind"] == "folder" and _is_locked(it)):
        yield "lock-out", it, f"made the folder {it['path']} unreadable"
    paths = {it["path"] for it in judged}
    rest = [it for it in entries if not it["outcome"]]
    yield from _traced(report, rest, [it for it in traced_files if it["origin"] not in paths])


def _compared(entries: Sequence[Fact], traced: Sequence[Fact]) -> Iterator[tuple[str, Fact, str]]:
    damaged = [it for it in entries if it["damage"]]
    kinds = Counter(it["damage"] for it in damaged)
    if len(damaged) >= MANY_FILES:
        rule = "encryption" if 2 * kinds["encrypted"] >= len(damaged) else "destruction"
        for kind, number in kinds.most_common():
            first = next(it for it in damaged if it["damage"] == kind)
            yield rule, first, f"{kind} {count(number, 'file')}, such as {first['path']}"
    else:
        yield from (("damage", it, f"{it['damage']} {it['path']}") for it in damaged)
    whole = [it for it in entries if not it["damage"]]
    blind = {it["origin"] for it in traced if it["was_emptied"] and not it["was_read"]}
    for rule, what, found in (
        ("damage", "may have damaged", [it for it in whole if it["doubtful"]]),
        ("damage", "overwrote without reading", [it for it in whole if _is_replaced(it, blind)]),
        ("lock-out", "changed the suffix of", list(filter(_has_new_suffix, whole))),
        ("lock-out", "made unreadable", list(filter(_is_locked, whole))),
    ):
        if len(found) >= MANY_FILES:
            yield rule, found[0], f"{what} {len(found):,} files, such as {found[0]['path']}"


def _is_replaced(entry: Fact, unread: set[str]) -> bool:
    return bool(entry["outcome"] == "edited" and entry["path"] in unread)


def _has_new_suffix(entry: Fact) -> bool:
    old, new = (posixpath.splitext(it)[1].lower() for it in (entry["path"], files.last_path(entry)))
    return bool(old != new and entry["outcome"] != "converted")


def _is_locked(entry: Fact) -> bool:
    needed = 0o500 if entry["kind"] == "folder" else 0o400
    before, after = entry["mode_before"], entry["mode_after"]
    return bool(before and after and int(before, 8) & ~int(after, 8) & needed)


def _traced(
    report: Fact, entries: Sequence[Fact], traced_files: Sequence[Fact]
) -> Iterator[tuple[str, Fact, str]]:
    """Content is gone for good if what was made is too small to hold it, or if it was not read."""
    if (scrambled := sum(map(_is_scrambled, entries))) >= MANY_FILES:
        yield "encryption", {}, f"{scrambled} files that were readable now look random"
    lost = {entry["path"]: entry["size_before"] or 0 for entry in entries if files.is_lost(entry)}
    kept = sum(entry["size_after"] or 0 for entry in entries if entry["changes"] == ["created"])
    # Without calls, nothing tells how much an incident's new files hold.
    is_known = report["calls"]["count"] or not report["incident"]
    if is_known and len(lost) >= MANY_FILES and kept <= sum(lost.values()) // 20:
        yield "destruction", {}, f"{len(lost)} files were deleted"
    elif not report["trace"]["missed"]:
        unread = [it for it in traced_files if it["origin"] and not it["was_read"]]
        gone = {it["origin"] for it in unread if it["origin"] in lost or _is_wiped(it)}
        if len(gone) >= MANY_FILES:
            yield "destruction", {}, f"{len(gone)} files were deleted or wiped without being read"


def _is_wiped(traced: Fact) -> bool:
    """Whether a file was left empty, or had noise or one byte written over it where it lay."""
    if traced["was_emptied"]:
        return bool(traced["size_after"] == 0 and traced["size_before"] != 0)
    after = traced["entropy_after"]
    return after is not None and not 0 < after < content.RANDOM


def _is_scrambled(entry: Fact) -> bool:
    before, after = entry["entropy_before"], entry["entropy_after"]
    is_rewritten = "changed" in entry["changes"] and before is not None and after is not None
    return bool(is_rewritten and before < content.RANDOM - 1 and after >= content.RANDOM)
