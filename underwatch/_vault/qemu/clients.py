"""Connects to the NBD server of a QEMU that runs a guest, without hanging it."""

import itertools
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from underwatch._disk import nbd
from underwatch._disk.nbd import NbdClient
from underwatch._errors import GuestError
from underwatch._hypervisor.machine import Qmp

_CONNECTING_SECONDS = 0.25


@contextmanager
def connected(
    qmp: Qmp, address: Path, exports: Sequence[tuple[str, str]]
) -> Iterator[list[NbdClient]]:
    """A client for each export and kind of block status, once QEMU has shown that it still runs.

    A newer QEMU hangs, with its guest, if a client arrives while it waits for a disk's requests to
    end, and stays so until that client leaves.
    """
    for attempt in itertools.count():
        with ExitStack() as cleanup:
            connections = [cleanup.enter_context(nbd.connect(address)) for _ in exports]
            with _cut_off(connections, _CONNECTING_SECONDS * 2**attempt) as is_late:
                pairs = zip(connections, exports, strict=True)
                clients = [nbd.handshake(connection, *export) for connection, export in pairs]
                with suppress(GuestError):
                    qmp("query-status")
            if not is_late.is_set():
                yield clients
                return


@contextmanager
def _cut_off(connections: Sequence[socket.socket], seconds: float) -> Iterator[threading.Event]:
    """Shuts connections down if the block takes longer than `seconds`.

    The event that it gives is then set, and any `OSError` from the block is suppressed.
    """
    is_late = threading.Event()

    def shut_down() -> None:
        is_late.set()
        for connection in connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    timer = threading.Timer(seconds, shut_down)
    timer.start()
    try:
        yield is_late
    except OSError:
        if not is_late.is_set():
            raise
    finally:
        timer.cancel()
        timer.join()
