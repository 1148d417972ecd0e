"""A monitor written from qemu-patches/README.md, which can also be slow and wrong on purpose."""

import json
import mmap
import os
import socket
import struct
from itertools import count

HELLO, HOLD, HELD, RELEASE = range(1, 5)
WRITE = 2
VERSION = 1
_HEADER, _SLOT, _ANSWERED, _DROPPED = 64, 256, 192, 8


class Qmp:
    """Stays connected, so that it gets every event."""

    def __init__(self, path):
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(60)
        self._socket.connect(str(path))
        self._lines = self._socket.makefile("rb")
        self.events = []
        self.ask("qmp_capabilities")

    def ask(self, command, arguments=None, fds=()):
        """The whole reply, be it an error."""
        request = json.dumps({"execute": command, "arguments": arguments or {}}).encode()
        socket.send_fds(self._socket, [request], fds) if fds else self._socket.sendall(request)
        for message in map(json.loads, self._lines):
            if "return" in message or "error" in message:
                return message
            self.events.append(message.get("event"))
        raise EOFError("QEMU has gone")

    def status(self):
        return self.ask("query-status")["return"]["status"]

    def has_channel(self):
        objects = self.ask("qom-list", {"path": "/objects"})["return"]
        return any("x-vmi-channel" in it["type"] for it in objects)

    def close(self):
        self._lines.close()
        self._socket.close()


class RefusedError(Exception):
    pass


def message(kind, watches=(), contexts=()):
    rows = b"".join(struct.pack("3Q", *row) for row in [*watches, *contexts])
    return struct.pack("4I", kind, VERSION, len(watches), len(contexts)) + rows


class Monitor:
    _ids = count()

    def __init__(self, qmp, timeout=10_000, kind=socket.SOCK_SEQPACKET):
        self.socket, theirs = socket.socketpair(socket.AF_UNIX, kind)
        self.socket.settimeout(60)
        self.id = f"test-{next(self._ids)}"
        with theirs:
            qmp.ask("getfd", {"fdname": self.id}, [theirs.fileno()])
        options = {"qom-type": "x-vmi-channel", "id": self.id, "fd": self.id, "timeout": timeout}
        if error := qmp.ask("object-add", options).get("error"):
            self.socket.close()
            raise RefusedError(error["desc"])
        hello, (self.memory,), _, _ = socket.recv_fds(self.socket, 16, 1)
        kind, version, _capacity, self.vcpus = struct.unpack("4I", hello)
        assert (kind, version) == (HELLO, VERSION)
        self.shared = mmap.mmap(self.memory, _HEADER + _SLOT * self.vcpus)

    def hold(self):
        self.socket.send(message(HOLD))
        assert struct.unpack("4I", self.socket.recv(16))[0] == HELD

    def watch(self, address):
        self.hold()
        self.socket.send(message(RELEASE, [(address, 0, WRITE)]))

    def _read(self, layout, vcpu, offset=0):
        return struct.unpack_from(layout, self.shared, _HEADER + _SLOT * vcpu + offset)

    def held(self):
        """The address that each waiting vCPU has hit."""
        slots = {vcpu: self._read("IIQ", vcpu) for vcpu in range(self.vcpus)}
        return {
            vcpu: address
            for vcpu, (posted, _, address) in slots.items()
            if (posted,) != self._read("I", vcpu, _ANSWERED)
        }

    def registers(self, vcpu):
        legacy = ("AX", "CX", "DX", "BX", "SP", "BP", "SI", "DI")
        names = [f"R{name}" for name in (*legacy, *range(8, 16), "IP")]
        return dict(zip(names, self._read("17Q", vcpu, 24), strict=True))

    def answer(self, vcpu):
        """Wakes nobody: a sleeping vCPU must notice by itself."""
        at = _HEADER + _SLOT * vcpu + _ANSWERED
        struct.pack_into("I", self.shared, at, *self._read("I", vcpu))

    def was_dropped(self):
        """Waits for the end of the stream, and says whether QEMU blames us for it."""
        try:
            while self.socket.recv(16):
                pass
        except ConnectionResetError:
            pass
        return struct.unpack_from("I", self.shared, _DROPPED) != (0,)

    def close(self):
        self.socket.close()
        self.shared.close()
        os.close(self.memory)
