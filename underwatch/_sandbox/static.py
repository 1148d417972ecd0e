"""The static facts of a sample, as the confined parser gives them."""

from pathlib import Path
from typing import Any

from underwatch._parser import client
from underwatch._report.evidence import Fact
from underwatch._text import escaped

_NAMES = ("byte_order", "loader", "build_id", "packer")
_LISTS = ("libraries", "imports", "strings", "addresses", "unreadable")


def facts(path: Path) -> Fact:
    """report.json's `static`. What the parser did not get to is empty, and `unreadable` says so."""
    found: dict[str, Any] = {}
    try:
        for message in client.parse([path], "program"):
            found |= message if isinstance(message, dict) else {}
    except client.ParserFailed as error:
        found["unreadable"] = [f"the rest, since {error}".encode().decode("latin-1")]
    try:
        return _checked(found)
    except (TypeError, ValueError, AttributeError, OverflowError):
        return _checked({"unreadable": ["everything, since the parser gave a senseless answer"]})


def _text(value: str) -> str:
    return escaped(value.encode("latin-1"))


def _checked(found: dict[str, Any]) -> Fact:
    sections = [
        {
            "name": _text(name),
            "size": int(size),
            "access": _text(access),
            "entropy": None if entropy is None else round(entropy * 100) / 100,
        }
        for name, size, access, entropy in found.get("sections", ())
    ]
    go = None
    if "go_version" in found:
        go = {"version": _text(found["go_version"]), "build": list(map(_text, found.get("go", ())))}
    return {
        **{key: int(found[key]) if key in found else None for key in ("machine", "bits")},
        **{key: _text(found[key]) if found.get(key) else None for key in _NAMES},
        "sections": sections,
        "go": go,
        **{key: list(map(_text, found.get(key, ()))) for key in _LISTS},
    }
