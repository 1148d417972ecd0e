"""Resumes a polled guest if underwatch dies in the moment for which a kill has stopped it."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from underwatch import _core

# It imports nothing of ours, so that it costs little for as long as it waits.
_SCRIPT = """
import os, socket, sys
sys.stdin.read()
if os.pread(int(sys.argv[1]), 1, 0) == b"\\1":
    wire = socket.socket(socket.AF_UNIX)
    wire.settimeout(30)
    wire.connect(sys.argv[2])
    wire.sendall(b'{"execute": "qmp_capabilities"}{"execute": "cont", "id": "usher"}')
    any(b'"usher"' in line for line in wire.makefile("rb"))
"""


@contextmanager
def standing_by(desk: _core.Desk, socket: Path) -> Iterator[None]:
    with os.fdopen(os.memfd_create("halted"), "rb") as mark:
        desk.mark_halts_in(f"/proc/self/fd/{mark.fileno()}")
        with subprocess.Popen(
            [sys.executable, "-IS", "-c", _SCRIPT, str(mark.fileno()), socket],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[mark.fileno()],
            start_new_session=True,
        ) as usher:
            try:
                yield
            finally:
                usher.kill()
