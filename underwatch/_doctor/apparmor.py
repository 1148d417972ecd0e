"""The AppArmor rules that restore points and traps need, and the files that they belong in.

libvirt's profiles include `abstractions/libvirt-qemu.d` and `local/DAEMON` from version 9.6.
Debian's include `local/abstractions/libvirt-qemu` from 6.9, and Debian 13 deprecates that.
Distributions patch these files, so the installed ones are read, and no version is asked for.
"""

import re
from pathlib import Path

PROFILES = Path("/etc/apparmor.d")
_ABSTRACTION = "abstractions/libvirt-qemu"
_DAEMONS = ("usr.sbin.libvirtd", "usr.sbin.virtqemud")
_INCLUDE = re.compile(r"^\s*#?include\s+(?:if\s+exists\s+)?<([^>]+)>", re.MULTILINE)


def advice(vault: str) -> str:
    """What to add to which files of this host."""
    # AppArmor calls a nameless file `#INODE` in its folder, so the pattern covers scratch files.
    lines = [
        f"add these lines, with your vault's path, to {_place_for_qemu()}:",
        f"  {vault}/*/points/* rwk,",
        "  unix (send, receive, accept) type=stream peer=(label=unconfined),",
        "  unix (listen, getattr, getopt) type=stream,",
    ]
    for daemon in [it for it in _DAEMONS if _includes(it) is not None] or _DAEMONS[:1]:
        lines += [
            f"add this line to {_place_for_daemon(daemon)}, and run "
            f"`apparmor_parser -r {PROFILES / daemon}`:",
            "  unix (send, receive) type=stream peer=(label=unconfined),",
        ]
    return "\n".join([*lines, "then shut the domain down and start it"])


def _includes(profile: str) -> list[str] | None:
    """What a profile includes, or None if it cannot be read."""
    try:
        return _INCLUDE.findall((PROFILES / profile).read_text(errors="replace"))
    except OSError:
        return None


def _place_for_qemu() -> str:
    drop_in, local = PROFILES / f"{_ABSTRACTION}.d/underwatch", PROFILES / "local" / _ABSTRACTION
    if (included := _includes(_ABSTRACTION)) is None:
        return f"{drop_in} (or before libvirt 9.6, as on Debian 12, to {local})"
    if f"{_ABSTRACTION}.d" in included:
        return str(drop_in)
    return str(local if f"local/{_ABSTRACTION}" in included else PROFILES / _ABSTRACTION)


def _place_for_daemon(daemon: str) -> str:
    included = _includes(daemon)
    if included is None or f"local/{daemon}" in included:
        return str(PROFILES / "local" / daemon)
    return f"{PROFILES / daemon}, before its last brace"
