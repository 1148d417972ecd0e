"""QMP for a domain whose socket libvirt owns."""

import json
import os
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, unquote, urlsplit

from underwatch._errors import GuestError, InputError, NotRunning
from underwatch._libvirt import library

# No socket can lie here, so such a path can stand wherever a QMP socket's is kept.
_ADDRESSES = Path("/dev/null/libvirt")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
# libvirt numbers its own sets from 0 without asking QEMU, and would add its files to one of ours.
_FIRST_FDSET = 1 << 20
_RESUMING_SECONDS = 20


def default_uri() -> str:
    return os.environ.get("LIBVIRT_DEFAULT_URI", "")


def check_uri(uri: str) -> None:
    try:
        parts = urlsplit(uri)
    except ValueError as error:
        raise InputError(f"{uri!r} is not a URI: use one such as qemu:///system") from error
    if parts.netloc or parts.scheme not in ("", "qemu", "qemu+unix") or "\0" in uri:
        raise InputError(
            f"{uri!r} is not this host's QEMU driver, and a guest's memory can be read only on its "
            "own host: use one such as qemu:///system"
        )


class Domain:
    """One run of a domain, on a connection of its own: libvirt serves only five calls at a time on
    each, so a domain that hangs would otherwise hold up the rest. It outlasts a restart of libvirt.
    """

    def __init__(self, uri: str, name: str) -> None:
        check_uri(uri)
        if not name or "\0" in name:
            raise InputError("that is no domain's name: `virsh list` shows them")
        self.uri = uri
        self._lock = threading.RLock()
        self._on_reset: Callable[[], object] | None = None
        self._connection: library.Connection | None = library.Connection(uri)
        self._is_closed = False
        try:
            self._handle = self._find(self._connection, name)
        except BaseException:
            self.close()
            raise
        self.name, self.uuid, self._run = self._handle.listed

    @staticmethod
    def _find(connection: library.Connection, name: str) -> library.Handle:
        for by_uuid in (True, False) if _UUID.fullmatch(name) else (False,):
            try:
                handle = connection.find(name, by_uuid=by_uuid)
            except library.Failure as error:
                if error.is_no_domain:
                    continue
                raise
            if handle.listed.run is None:
                raise NotRunning(f"the domain {handle.listed.name!r} is shut off: start it first")
            return handle
        raise NotRunning(f"libvirt has no domain {name!r}: `virsh list` shows those that it has")

    @classmethod
    def at(cls, address: Path) -> Self | None:
        """`None` for the path of a socket."""
        if not address.is_relative_to(_ADDRESSES):
            return None
        return cls(unquote(address.parent.name).removeprefix("uri="), address.name)

    @property
    def address(self) -> Path:
        return _ADDRESSES / f"uri={quote(self.uri, safe='')}" / self.uuid

    @contextmanager
    def _held(self) -> Iterator[library.Handle]:
        with self._lock:
            if self._is_closed:
                raise NotRunning(f"the domain {self.name!r} has stopped")
            if not (self._connection and self._connection.is_alive()):
                self._reconnect()
            yield self._handle

    def _reconnect(self) -> None:
        self._disconnect()
        self._connection = library.Connection(self.uri)
        try:
            self._handle = self._find(self._connection, self.uuid)
            if self._handle.listed.run != self._run:
                raise NotRunning(f"the domain {self.name!r} has been stopped and started")
            if self._on_reset:
                self._connection.on_reset(self._handle, self._on_reset)
        except GuestError:
            self._disconnect()
            raise

    def tend(self) -> None:
        """Connects again if libvirt has restarted, so that resets are heard."""
        with suppress(GuestError), self._held():
            pass

    def on_reset(self, listener: Callable[[], object]) -> None:
        with self._held() as handle:
            assert self._connection
            self._connection.on_reset(handle, listener)
            self._on_reset = listener

    def xml(self) -> str:
        with self._held() as handle:
            return handle.xml()

    def raw(self, command: str, arguments: object = None, fds: Sequence[int] = ()) -> Any:
        """QEMU's whole answer."""
        request = json.dumps({"execute": command, "arguments": arguments or {}})
        with self._held() as handle:
            return json.loads(handle.command(request, fds))

    def answer(self, command: str, arguments: Any = None, fds: Sequence[int] = ()) -> Any:
        """As `raw`, but pauses through libvirt: it gives up a domain's disk leases whenever QEMU
        stops, and takes them again only when it resumes the domain itself.
        """
        if command == "cont":
            self._resume()
            return {"return": {}}
        with self._held() as handle:
            if command == "stop":
                handle.suspend()
                return {"return": {}}
            if command == "add-fd" and "fdset-id" not in arguments:
                arguments = {**arguments, "fdset-id": self._free_fdset()}
            return self.raw(command, arguments, fds)

    def _resume(self) -> None:
        """Keeps trying, since libvirt may restart just after we have paused the domain."""
        deadline = time.monotonic() + _RESUMING_SECONDS
        while True:
            try:
                with self._held() as handle:
                    return handle.resume()
            except library.Failure:
                # Unlike QEMU, libvirt takes resuming a running domain for an error.
                with suppress(library.Failure):
                    if self.is_running():
                        return
                if time.monotonic() > deadline:
                    raise
            time.sleep(0.25)

    def is_running(self) -> bool:
        status: Mapping[str, bool] = self.raw("query-status").get("return", {})
        return status.get("running", False)

    def _free_fdset(self) -> int:
        used = [it["fdset-id"] for it in self.raw("query-fdsets").get("return", ())]
        return int(max([_FIRST_FDSET - 1, *used]) + 1)

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._disconnect()
