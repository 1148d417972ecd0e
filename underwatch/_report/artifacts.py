"""Saves dropped files, notes and memory beside the report, where nothing will run them."""

import posixpath
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from underwatch import _core
from underwatch._report import content, files
from underwatch._report.evidence import Evidence, Fact
from underwatch._vault import storage

FOLDERS = ("dropped", "notes", "memory")
MAX_FILES = 500
MAX_BYTES = 256 << 20
_PREVIEW = 2048
_LONGEST_NOTE = 64 << 10
_NOT_DROPPED = re.compile(r"/home/[^/]+/[^.]|/var/log/")
_THREATS = re.compile(rb"\b(encrypted|locked|scrambled|stolen|ransom)", re.IGNORECASE)
_DEMANDS = re.compile(
    rb"\b(decrypt|recover|restore|bitcoin|btc\b|monero|wallet|pay\b|payment|onion\b)", re.IGNORECASE
)
_NOTE_NAMES = re.compile(r"read.?me|decrypt|ransom|restore|recover|how.?to", re.IGNORECASE)


def copy(source: Path, folder: Path, name: str) -> str:
    """Copies a file into the report, for its owner to read and for nobody to execute."""
    (folder / name).parent.mkdir(exist_ok=True)
    with source.open("rb") as data, open(folder / name, "xb", opener=storage.private) as file:
        shutil.copyfileobj(data, file)
    return name


def dropped(
    evidence: Evidence, entries: Sequence[Fact], requests: Sequence[Fact], folder: Path
) -> list[Fact]:
    """Saves and describes the files that were dropped, with one entry for each content."""
    found: dict[str, Fact] = {}
    for path, entry in _candidates(evidence, entries):
        source = evidence.contents.get(path) or evidence.contents.get(entry.get("made_as", ""))
        if source and source.stat().st_size:
            hashes = content.hashes(source)
            first = found.setdefault(hashes["sha256"], {**hashes, "paths": [], "source": source})
            first["paths"].append(path)
            first.setdefault("entry", entry)
    described = sorted(map(_describe, found.values()), key=_interest)
    room, urls = MAX_BYTES, {it["answer_sha256"]: it["url"] for it in reversed(requests)}
    for number, it in enumerate(described):
        source, it["saved_as"] = it.pop("source"), None
        it["downloaded_from"] = urls.get(it["sha256"])
        if number < MAX_FILES and it["size"] <= room:
            room -= it["size"]
            # No name of the guest's choosing may decide which program opens the file.
            name = f"{it['sha256'][:12]}-{storage.safe_name(posixpath.basename(it['paths'][0]))}"
            place = f"notes/{name}.txt" if it["is_note"] else f"dropped/{name}.bin"
            it["saved_as"] = copy(source, folder, place)
    if unsaved := sum(not it["saved_as"] for it in described):
        evidence.caveats.append(
            f"{unsaved} dropped files were neither saved nor scanned: the limit is {MAX_FILES} "
            f"files and {MAX_BYTES >> 20} MiB."
        )
    return described


def _candidates(evidence: Evidence, entries: Sequence[Fact]) -> Iterator[tuple[str, Fact]]:
    """A user's damaged files are victims, and are left out."""
    damaged = files.replacements(entries)
    for entry in entries:
        path = files.last_path(entry)
        is_new = "created" in entry["changes"] and path not in damaged
        is_rewritten = "changed" in entry["changes"] and entry["outcome"] != "same"
        if is_new or (is_rewritten and not _NOT_DROPPED.match(path)):
            yield path, entry
    # What lives in RAM alone has no entry.
    known = {entry[key] for entry in entries for key in ("path", "new_path", "made_as")}
    yield from ((path, {}) for path in evidence.contents if path not in known)


def _describe(found: Fact) -> Fact:
    entry, head = found.pop("entry"), content.head(found["source"], content.ENTROPY_BYTES)
    kind, is_text = _core.format_name(head), _core.is_text(head)
    is_named = _NOTE_NAMES.search(posixpath.basename(found["paths"][0]))
    text = head if kind == "text" and found["size"] <= _LONGEST_NOTE else b""
    signs = _THREATS.search(text), _DEMANDS.search(text), is_named, len(found["paths"]) > 2
    return {
        **found,
        "type": kind,
        "entropy": content.entropy(head),
        "time": entry.get("time"),
        "pid": entry.get("pid"),
        "deleted": "deleted" in entry.get("changes", ()),
        "is_note": any(signs[:2]) and sum(map(bool, signs)) >= 3,
        "preview": content.lines(head[:_PREVIEW]) if is_text else None,
    }


def _interest(dropped: Fact) -> tuple[bool, bool, bool]:
    is_program = dropped["type"] in ("ELF program", "script")
    return not dropped["is_note"], not is_program, dropped["paths"][0].startswith("/home/")


def memory(evidence: Evidence, folder: Path) -> list[Fact]:
    """Saves and describes the core dumps."""
    return [
        {
            "pid": core.pid,
            "name": core.name,
            "size": core.file.stat().st_size,
            "saved_as": copy(core.file, folder, f"memory/{number}-{core.pid}.core"),
        }
        for number, core in enumerate(evidence.cores, 1)
    ]
