"""The one connection to a guest's hypervisor, which the engine and the vault both borrow."""

import fcntl
import hashlib
import json
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, Protocol

from underwatch import _control, _core
from underwatch._errors import GuestError
from underwatch._hypervisor import proxmox, relay
from underwatch._hypervisor.target import Target, domain_address

_FREE_SECONDS, _FREE_CHECKS = 0.05, 20
_WATCHDOG = Path(_core.__file__).with_name("_watchdog")


class Qmp(Protocol):
    """Runs a QMP command and gives its result, as `Machine.execute` does."""

    def __call__(self, command: str, arguments: object = None, fds: Sequence[int] = ()) -> Any: ...


def device_path(qdev: str) -> str:
    """A device's whole path. QEMU gives only the id of one that has it, which a bus may share."""
    return qdev if qdev.startswith("/") else f"/machine/peripheral/{qdev}"


class Machine:
    """A running guest's hypervisor. It connects when it is first used, and needs no guest kernel.

    `timeout` replaces the usual limits on the answers of a QMP socket.
    """

    def __init__(self, target: Target, timeout: float | None = None) -> None:
        self.target, self.domain, self.name = target, None, target.foreign or ""
        self.address = target.qmp
        """Where its QEMU is, in a form that stays good after this process has ended."""
        if target.domain is not None:
            self.domain = _core.Domain(os.fsencode(target.uri), os.fsencode(target.domain))
            name, uuid, _ = self.domain.listed()
            self.name, self.address = os.fsdecode(name), domain_address(target.uri, uuid)
        self.relay = relay.find(target.qmp) if target.qmp else None
        """The socket through which it is read, if a `protect` or a `trace` holds its own."""
        socket = self.relay or target.qmp
        self.core = _core.Machine(
            _WATCHDOG, socket, timeout, self.domain, target.xen, target.libvmi
        )
        self._claim = ExitStack()

    def claim(self) -> None:
        """Makes this the guest's one `protect`, until it is closed.

        A QMP socket takes one client, but libvirt or Xen would let two of us act on each alarm.
        """
        if self.target.qmp:
            proxmox.check_socket(self.target.qmp)
            if self.relay:
                raise _taken(str(self.target.qmp))
            return
        digest = hashlib.sha256(os.fsencode(self.name)).hexdigest()[:32]
        path = _control.folder() / f"{self.address.name if self.address else digest}.lock"
        try:
            fcntl.flock(self._claim.enter_context(path.open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _taken(self.name) from None
        self._claim.callback(path.unlink, missing_ok=True)

    def execute(self, command: str, arguments: object = None, fds: Sequence[int] = ()) -> Any:
        """Runs a QMP command, with one descriptor at most, and gives its result."""
        fd = fds[0] if fds else None
        return json.loads(self.core.execute(command, json.dumps(arguments or {}), fd))

    def execute_when_free(
        self, command: str, arguments: object = None, fds: Sequence[int] = ()
    ) -> Any:
        """The same, once libvirt has been free for a moment, or after a second at most.

        A command that waits for libvirt's job is sent just as that ends. If the job was a backup
        that failed, libvirtd 9.0 is then undoing it without its lock, and crashes.
        """
        if self.domain and self.domain.is_busy():
            for _ in range(_FREE_CHECKS):
                was_busy = self.domain.is_busy()
                time.sleep(_FREE_SECONDS)
                if not (was_busy or self.domain.is_busy()):
                    break
        return self.execute(command, arguments, fds)

    def guest(self) -> _core.Guest:
        """Finds the guest's kernel. No watch may be running."""
        return _core.Guest.of_machine(self.core, self.target.profile)

    def close(self) -> None:
        """Ends the connection and the watchdog. Any watch must have been stopped."""
        with self._claim:
            self.core.close()


def _taken(guest: str) -> GuestError:
    return GuestError(
        f"another underwatch protects {guest!r} already, or traces it: see `underwatch status`"
    )


def open_guest(target: Target) -> _core.Guest:
    """Finds the kernel of a dump or of a running guest, whose connection is then given back."""
    if target.dump:
        return _core.Guest.of_dump(target.dump, target.profile)
    with closing(Machine(target)) as machine:
        return machine.guest()


@contextmanager
def connected(address: Path, timeout: float | None = None) -> Iterator[Qmp]:
    """QMP to the QEMU at a socket or at a domain's address. It raises if that cannot be had."""
    with closing(Machine(Target.at(address), timeout)) as machine:
        if machine.relay:
            raise _taken(str(address))
        machine.core.process_id()
        yield machine.execute
