"""Whether underwatch may read any QEMU, and whether its pollers get their priority."""

import os
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from underwatch import _control
from underwatch._doctor.checks import Check
from underwatch._errors import Error

# As in vmi-core/observe/src/poll/placement.rs.
_POLLER_NAME, _POLLER_NICE = "poller", -20
# A poller gives up its priority for the moment in which a guest is being halted.
_SAMPLES, _SAMPLE_SECONDS = 5, 0.05
_CAP_DAC_OVERRIDE, _CAP_SYS_PTRACE = 1, 19
_CONSEQUENCE = "so a short attack on a busy host can go unseen"


def check() -> Check:
    """The privileges of this command, and of each `protect` that this user runs."""
    findings, fixes = [], []
    if not _can_read_any_qemu():
        yama = Path("/proc/sys/kernel/yama/ptrace_scope")
        is_restricted = yama.exists() and yama.read_text().strip() != "0"
        findings.append(f"only your own QEMU{', with shared RAM,' * is_restricted} can be read")
        fixes.append("run as root, with CAP_SYS_PTRACE and CAP_DAC_OVERRIDE")
    if not _can_raise_priority():
        findings.append(f"the poller cannot raise its priority, {_CONSEQUENCE}")
        fixes.append(
            "run with CAP_SYS_NICE, which a container must be given by its host, or with a nice "
            f"limit of {_POLLER_NICE} (`ulimit -e 40`, or `nice` in limits.conf)"
        )
    if pids := ", ".join(map(str, _monitors_without_priority())):
        findings.append(f"the running `protect` (pid {pids}) lacks its priority, {_CONSEQUENCE}")
        fixes.append(
            "with `systemctl edit underwatch`, put CapabilityBoundingSet=CAP_SYS_NICE under "
            "[Service] and restart it; or start that `protect` again with CAP_SYS_NICE"
        )
    if findings:
        return Check("privileges", "limited", "; ".join(findings), "\n".join(fixes))
    return Check("privileges", "ok", "any QEMU can be read, and the poller can raise its priority")


def _can_read_any_qemu() -> bool:
    found = re.findall(rb"^CapEff:\s*(\w+)", Path("/proc/self/status").read_bytes(), re.MULTILINE)
    return all(int(found[0], 16) >> bit & 1 for bit in (_CAP_DAC_OVERRIDE, _CAP_SYS_PTRACE))


def _can_raise_priority() -> bool:
    """Makes the poller's own call, on a thread that then ends.

    Being root proves nothing: a capability, a limit, a user namespace or seccomp may decide.
    """

    def attempt() -> None:
        os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), _POLLER_NICE)

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(attempt).exception() is None


def _monitors_without_priority() -> list[int]:
    """A service has its unit's privileges, which may be fewer than those of a root shell."""
    try:
        pids = _control.server_pids()
    except (Error, OSError):
        return []
    for _ in range(_SAMPLES):
        if pids := list(filter(_has_poller_without_priority, pids)):
            time.sleep(_SAMPLE_SECONDS)
    return pids


def _has_poller_without_priority(pid: int) -> bool:
    with suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with suppress(OSError):
                is_poller = (thread / "comm").read_bytes().strip() == _POLLER_NAME.encode()
                if is_poller and os.getpriority(os.PRIO_PROCESS, int(thread.name)) > _POLLER_NICE:
                    return True
    return False
