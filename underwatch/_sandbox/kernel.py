"""Asks things of the guest's kernel itself, since no process in a sandbox can be trusted."""

import time
from contextlib import suppress

from underwatch import _core
from underwatch._errors import Error
from underwatch._sandbox.vm import SandboxVm

_LONGEST_LOG = 32 << 20
_TIMEOUT = 60
_KEY_TIMEOUT = 5
_DONE = {
    "i": b"Kill All Tasks",
    "s": b"Emergency Sync complete",
    "u": b"Emergency Remount complete",
}


def has_panicked(guest: _core.Guest) -> bool:
    """Whether the kernel has panicked, by its own variable."""
    address = guest.symbol("panic_cpu")
    return address is not None and guest.read(None, address, 4) != b"\xff" * 4


def system_state(guest: _core.Guest) -> int | None:
    """The kernel's own variable, whose numbers differ from one version to the next."""
    address = guest.symbol("system_state")
    return None if address is None else int.from_bytes(guest.read(None, address, 4), "little")


def is_shutting_down(guest: _core.Guest, running: int | None) -> bool:
    """Whether it is halting, powering off or restarting: the three states after `running`."""
    return running is not None and 0 < (system_state(guest) or 0) - running <= 3


def _log(guest: _core.Guest) -> bytes:
    """The ring of messages, whatever the console's level lets through."""

    def number(name: str, size: int) -> int:
        return int.from_bytes(guest.read(None, guest.symbol(name) or 0, size), "little")

    return guest.read(None, number("log_buf", 8), min(number("log_buf_len", 4), _LONGEST_LOG))


def _press(vm: SandboxVm, key: str, by_serial: bool) -> None:
    # QEMU takes no keys for a stopped guest, so a family gets the moment between the two commands.
    vm.operator("cont")
    if by_serial:
        vm.operator("chardev-send-break", {"id": "console"})
        vm.console.send(key.encode())
        return
    keys = [{"type": "qcode", "data": name} for name in ("alt", "sysrq", key)]
    strokes = [*((it, True) for it in keys), *((it, False) for it in reversed(keys))]
    events = [{"type": "key", "data": {"key": it, "down": down}} for it, down in strokes]
    vm.operator("input-send-event", {"events": events})


def _sysrq(vm: SandboxVm, guest: _core.Guest, key: str, by_serial: bool, timeout: float) -> bool:
    """Presses a key, and waits for the kernel to log that it is done."""
    message, before = _DONE[key], _log(guest)
    _press(vm, key, by_serial)
    deadline = time.monotonic() + timeout
    # The ring may wrap meanwhile, which lowers a count but also moves the last place.
    while (log := _log(guest)).count(message) <= before.count(message):
        if message in log and log.rfind(message) != before.rfind(message):
            break
        if time.monotonic() > deadline or has_panicked(guest):
            return False
        time.sleep(0.01)
    return True


def flush(vm: SandboxVm, guest: _core.Guest) -> bool:
    """Kills every process and writes every file system out, with SysRq. False if that failed."""
    with suppress(Error):
        for by_serial in (False, True):
            if _sysrq(vm, guest, "i", by_serial, _KEY_TIMEOUT):
                return all(_sysrq(vm, guest, key, by_serial, _TIMEOUT) for key in ("s", "u"))
    return False
