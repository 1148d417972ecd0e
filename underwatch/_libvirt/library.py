"""The few calls of libvirt's C library that we make.

It is loaded at run time, so underwatch needs neither its headers nor a compiler for it.
"""

import ctypes
import functools
import itertools
import os
import threading
from collections.abc import Callable, Sequence
from ctypes import byref, c_char_p, c_int, c_uint, c_void_p
from typing import Any, NamedTuple

from underwatch._errors import GuestError

_NO_DOMAIN = 42
_LIFECYCLE = 0
_NOT_RUNNING = 2**32 - 1
_Listener = Callable[[], object]
_listeners: dict[int, _Listener] = {}
_tickets = itertools.count(1)
_loading = threading.Lock()


class Failure(GuestError):
    """libvirt has refused a call, or could not be reached."""

    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.is_no_domain = code == _NO_DOMAIN


class Listed(NamedTuple):
    name: str
    uuid: str
    run: int | None
    """libvirt's id, which is new for each QEMU process. `None` if the domain is shut off."""


def _heard(*arguments: Any) -> int:
    if listener := _listeners.get(arguments[-1]):
        listener()
    return 0


_QUIET = ctypes.CFUNCTYPE(None, c_void_p, c_void_p)(lambda *_: None)
_ON_LIFECYCLE = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_int, c_int, c_void_p)(_heard)
_ON_MONITOR = ctypes.CFUNCTYPE(
    c_int, c_void_p, c_void_p, c_char_p, ctypes.c_longlong, c_uint, c_char_p, c_void_p
)(_heard)


@functools.cache
def _library() -> ctypes.CDLL:
    """libvirt-qemu links libvirt, so this handle finds the functions of both."""
    try:
        library = ctypes.CDLL("libvirt-qemu.so.0")
    except OSError as error:
        raise Failure(
            "libvirt is not installed here: install it, or name the guest's QMP socket"
        ) from error
    for name in (
        "virConnectOpen",
        "virDomainLookupByName",
        "virDomainLookupByUUIDString",
        "virDomainGetXMLDesc",
    ):
        getattr(library, name).restype = c_void_p
    library.virGetLastErrorMessage.restype = library.virDomainGetName.restype = c_char_p
    library.virDomainGetID.restype = c_uint
    library.virSetErrorFunc(None, _QUIET)
    library.virEventRegisterDefaultImpl()

    def deliver() -> None:
        while library.virEventRunDefaultImpl() == 0:
            pass

    threading.Thread(target=deliver, name="libvirt", daemon=True).start()
    return library


def _call(name: str, *arguments: object) -> Any:
    with _loading:
        library = _library()
    if not hasattr(library, name):
        raise Failure(f"this libvirt lacks {name}: upgrade it to 8.2 or later")
    result = getattr(library, name)(*arguments)
    if result in (None, -1):
        message = library.virGetLastErrorMessage().decode(errors="replace")
        raise Failure(" ".join(message.split()), library.virGetLastErrorCode())
    return result


def _taken(text: c_void_p) -> str:
    """A string that is ours to free."""
    try:
        return ctypes.string_at(text).decode(errors="replace")
    finally:
        _library().free(text)


def _listed(domain: c_void_p) -> Listed:
    uuid = ctypes.create_string_buffer(37)
    _call("virDomainGetUUIDString", domain, uuid)
    run = _call("virDomainGetID", domain)
    name = os.fsdecode(_call("virDomainGetName", domain))
    return Listed(name, uuid.value.decode(), None if run == _NOT_RUNNING else run)


class Connection:
    """An empty `uri` is libvirt's default, as for virsh. Close it only when no call is running."""

    def __init__(self, uri: str) -> None:
        with _loading:
            _library()
        try:
            self._handle = c_void_p(_call("virConnectOpen", os.fsencode(uri) or None))
        except Failure as error:
            raise Failure(
                f"cannot reach libvirt ({error}): start libvirtd, run as root, or set "
                "LIBVIRT_DEFAULT_URI"
            ) from error
        self._releases: list[Callable[[], object]] = []

    def is_alive(self) -> bool:
        return bool(_library().virConnectIsAlive(self._handle) == 1)

    def domains(self) -> list[Listed]:
        array = ctypes.POINTER(c_void_p)()
        count = _call("virConnectListAllDomains", self._handle, byref(array), 0)
        handles = [c_void_p(array[at]) for at in range(count)]
        try:
            return [_listed(handle) for handle in handles]
        finally:
            for handle in handles:
                _library().virDomainFree(handle)
            _library().free(array)

    def find(self, name: str, *, by_uuid: bool) -> "Handle":
        how = "virDomainLookupByUUIDString" if by_uuid else "virDomainLookupByName"
        domain = c_void_p(_call(how, self._handle, os.fsencode(name)))
        self._releases.append(lambda: _library().virDomainFree(domain))
        return Handle(domain)

    def on_lifecycle(self, listener: _Listener) -> None:
        """Listeners run on libvirt's one thread, and must not block."""
        self._listen("virConnectDomainEvent{}Any", listener, None, _LIFECYCLE, _ON_LIFECYCLE)

    def on_reset(self, domain: "Handle", listener: _Listener) -> None:
        calls = "virConnectDomainQemuMonitorEvent{}"
        self._listen(calls, listener, domain.pointer, b"RESET", _ON_MONITOR)

    def _listen(self, calls: str, listener: _Listener, *what: object) -> None:
        ticket = next(_tickets)
        number = _call(calls.format("Register"), self._handle, *what, c_void_p(ticket), None, 0)
        _listeners[ticket] = listener
        deregister = getattr(_library(), calls.format("Deregister"))
        self._releases += [lambda: _listeners.pop(ticket), lambda: deregister(self._handle, number)]

    def close(self) -> None:
        while self._releases:
            self._releases.pop()()
        _library().virConnectClose(self._handle)


class Handle:
    """A domain, for as long as its connection is open."""

    def __init__(self, pointer: c_void_p) -> None:
        self.pointer = pointer
        self.listed = _listed(pointer)

    def xml(self) -> str:
        return _taken(c_void_p(_call("virDomainGetXMLDesc", self.pointer, 0)))

    def suspend(self) -> None:
        _call("virDomainSuspend", self.pointer)

    def resume(self) -> None:
        _call("virDomainResume", self.pointer)

    def command(self, request: str, fds: Sequence[int]) -> str:
        reply, text = c_void_p(), request.encode()
        if fds:
            passed = len(fds), (c_int * len(fds))(*fds), None, None
            how = "virDomainQemuMonitorCommandWithFiles"
            _call(how, self.pointer, text, *passed, byref(reply), 0)
        else:
            _call("virDomainQemuMonitorCommand", self.pointer, text, byref(reply), 0)
        return _taken(reply)
