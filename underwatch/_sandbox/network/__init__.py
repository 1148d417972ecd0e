"""A network that answers everything and leads nowhere.

QEMU hands the guest's Ethernet frames to us over a socket pair, and `responder` makes up the
answers. No other socket is involved, so there is no route by which a packet could leave.
"""

import select
import socket
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import dpkt

from underwatch._report import content
from underwatch._report.addresses import GATEWAY, GUEST
from underwatch._report.evidence import Evidence
from underwatch._sandbox.network.responder import FakeNetwork
from underwatch._sandbox.network.stages import Stages
from underwatch._sandbox.setup_disk import SetupDisk

__all__ = ["FakeNetwork", "Stages", "join", "serving"]

MAX_CAPTURE_BYTES = 64 << 20
_LONGEST_FRAME = 65535
_LENGTH = struct.Struct(">I")

# Debian's, Red Hat's, and SUSE's.
_TRUSTED = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
)


def join(steps: SetupDisk, responder: FakeNetwork) -> None:
    """Gives the guest its address and its name server, and has it trust the network's servers."""
    steps.write("/etc/resolv.conf", f"nameserver {GATEWAY}\n".encode())
    steps.join_network(str(GUEST), str(GATEWAY))
    for bundle in _TRUSTED:
        steps.append(bundle, responder.server.authority.certificate)


@contextmanager
def serving(responder: FakeNetwork, capture: Path, evidence: Evidence) -> Iterator[socket.socket]:
    """Serves the network, and yields QEMU's end. Afterwards `evidence` has what was received."""
    ours, theirs = socket.socketpair()
    with ours, theirs, capture.open("wb") as file:
        pcap = dpkt.pcap.Writer(file, snaplen=_LONGEST_FRAME)

        def record(frame: bytes) -> None:
            if file.tell() < MAX_CAPTURE_BYTES:
                pcap.writepkt(frame, time.time())

        def serve() -> None:
            with suppress(OSError):
                for frame in _frames(ours):
                    if frame:
                        record(frame)
                    for answer in responder.answer(frame, time.monotonic()):
                        record(answer)
                        ours.sendall(_LENGTH.pack(len(answer)) + answer)

        server = threading.Thread(target=serve, daemon=True)
        server.start()
        try:
            yield theirs
        finally:
            ours.shutdown(socket.SHUT_RDWR)
            server.join()
        if file.tell() >= MAX_CAPTURE_BYTES:
            evidence.caveats.append(
                f"The capture has only the first {MAX_CAPTURE_BYTES >> 20} MiB."
            )
    if left_out := responder.server.left_out:
        evidence.caveats.append(f"{left_out:,} more requests were answered, but not kept.")
    evidence.capture, evidence.requests = capture, responder.server.requests
    evidence.lookups = [{"name": name, "address": str(it)} for name, it in responder.names.items()]
    evidence.conversations = [
        {"protocol": protocol, "address": str(address), "port": port, "sent": content.lines(sent)}
        for (protocol, address, port), sent in responder.received.items()
    ]


def _frames(connection: socket.socket) -> Iterator[bytes]:
    """An empty one stands for a quiet moment."""
    waiting = select.poll()
    waiting.register(connection, select.POLLIN)
    while True:
        if not waiting.poll(250):
            yield b""
            continue
        header = connection.recv(_LENGTH.size, socket.MSG_WAITALL)
        if len(header) < _LENGTH.size or (size := _LENGTH.unpack(header)[0]) > 2 * _LONGEST_FRAME:
            return
        yield connection.recv(size, socket.MSG_WAITALL)[:_LONGEST_FRAME]
