"""Lab guests under attack, and the check that `recover` gave everything back."""

import hashlib
import signal
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from conftest import Command

from underwatch._classifier.corpus.guests import DOCUMENTS, scrambler
from underwatch._lab import LabGuest

Underwatch = Callable[..., Command]
KILLED = 128 + signal.SIGKILL
SCRAMBLE = f"scrambler {DOCUMENTS}"


def with_scrambler() -> Mapping[str, Path]:
    return {"/usr/local/bin/scrambler": scrambler()}


def protect(underwatch: Underwatch, guest: LabGuest, *options: object) -> Command:
    monitor = underwatch("protect", "--qmp", guest.qmp, "--json", *options)
    monitor.expect("ready")
    return monitor


def recover(
    underwatch: Underwatch, vault: Path, *options: object, status: int | None = None
) -> Command:
    """With no `status`, expects the one that goes with the totals that the command prints."""
    command = underwatch("recover", "--vault", vault, "--json", *options)
    found = command.wait(300)
    if status is None:
        totals = command.events("recovered")
        is_short = any(it["lost"] or it["outdated"] or not it["files"] for it in totals)
        status = 4 if is_short else 0
    assert found == status, command.stdout[-2000:] + command.stderr
    return command


def digests(folder: Path) -> dict[str, str]:
    """By path in the guest."""
    return {
        f"/{path.relative_to(folder)}": hashlib.sha256(path.read_bytes()).hexdigest()
        for path in folder.rglob("*")
        if path.is_file()
    }


def unrecovered(guest: LabGuest, damaged: Iterable[str], folder: Path) -> list[str]:
    found = digests(folder)
    return [path for path in damaged if found.get(path) != guest.documents[path]]


def has_our_nodes(guest: LabGuest) -> bool:
    nodes = guest.operator("query-named-block-nodes", {"flat": True})
    return any("underwatch" in node["node-name"] for node in nodes)
