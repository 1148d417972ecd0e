"""Whether a guest's memory can be used: now, later or never."""

import re
from xml.etree import ElementTree

from underwatch._errors import GuestError, Unwatchable
from underwatch._hypervisor.machine import Machine, Qmp

NEEDS_VAULT = "with a vault it would be protected by its disks"
_WINDOWS = "it runs Windows, and only the memory of Linux is understood"
_ENCRYPTED = "its memory is encrypted, so the host cannot read it"
_MOVING = ("inmigrate", "restore-vm", "finish-migrate", "postmigrate", "save-vm")
# KUSER_SHARED_DATA.NtSystemRoot, on 64 and 32 bits. Its twin in user space will not do, since a
# Linux process could map one to have its guest skipped.
_SYSTEM_ROOTS = (0xFFFFF780_00000030, 0xFFDF0030)
_LONG_MODE = 1 << 10


class Moving(GuestError):
    """The guest's memory and disks are not this QEMU's just now."""


def check_definition(xml: str) -> None:
    """Checks a domain's XML. That needs no command, so a skipped domain is not tainted."""
    domain = ElementTree.fromstring(xml)
    if domain.find("launchSecurity") is not None:
        raise Unwatchable(_ENCRYPTED)
    system = domain.find("metadata/{*}libosinfo/{*}os")
    if system is not None and "microsoft.com/win" in system.get("id", ""):
        raise Unwatchable(f"{_WINDOWS} (so its libosinfo metadata says)")


def check_memory(machine: Machine) -> None:
    """Raises if there is no use in searching a guest's RAM for Linux."""
    if machine.domain:
        check_definition(machine.domain.xml())
    if machine.address and _runs_windows(machine.execute):
        raise Unwatchable(_WINDOWS)


def check_running(qmp: Qmp) -> None:
    """Raises if a guest's memory and disks are on their way to or from this QEMU."""
    status = qmp("query-status")
    migration = qmp("query-migrate").get("status", "")
    has_just_come = migration == "completed" and not (status["running"] or _has_run(qmp))
    if status["status"] in _MOVING or migration.startswith("postcopy") or has_just_come:
        raise Moving("it is being saved, restored or migrated")


def _has_run(qmp: Qmp) -> bool:
    """QEMU reports a migration as completed for good, but counts only its own I/O."""
    counts = [disk["stats"] for disk in qmp("query-blockstats")]
    return any(it["rd_operations"] or it["wr_operations"] for it in counts)


def _runs_windows(qmp: Qmp) -> bool:
    def human(line: str) -> str:
        return str(qmp("human-monitor-command", {"command-line": line}))

    efer = re.search(r"EFER=([0-9a-f]+)", human("info registers"))
    address = _SYSTEM_ROOTS[0 if efer and int(efer[1], 16) & _LONG_MODE else 1]
    units = re.findall(r" 0x([0-9a-f]{4})\b", human(f"x /10xh {address:#x}"))
    return "".join(chr(int(unit, 16)) for unit in units)[1:].lower() == ":\\windows"
