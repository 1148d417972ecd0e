"""A real QEMU with one disk and no guest. The test writes to the disk in the guest's place."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from underwatch import _qmp as qmp
from underwatch._errors import GuestError

_DEVICE = "/machine/peripheral/disk/virtio-backend"


class Bare:
    def __init__(self, process: "subprocess.Popen[bytes]", socket: Path) -> None:
        self.process, self.socket, self._connection = process, socket, ExitStack()
        for _ in range(500):
            try:
                self.connect()
                return
            except GuestError:
                time.sleep(0.02)
        raise GuestError("QEMU did not start")

    def connect(self) -> None:
        self.qmp = self._connection.enter_context(qmp.direct(self.socket))

    def disconnect(self) -> None:
        self._connection.close()

    def write(self, pattern: int, offset: int, length: int) -> None:
        line = f'qemu-io -d {_DEVICE} "write -P {pattern} {offset} {length}"'
        self.qmp("human-monitor-command", {"command-line": line})

    def our_nodes(self) -> list[str]:
        nodes = self.qmp("query-named-block-nodes", {"flat": True})
        return [node["node-name"] for node in nodes if "underwatch" in node["node-name"]]

    def quit(self) -> None:
        self.process.terminate()
        self.process.wait()


@contextmanager
def bare(image: Path, kind: str = "raw", iothread: bool = False) -> Iterator[Bare]:
    socket = image.with_name("qmp")
    options = [
        *("-accel", "tcg", "-nodefaults", "-display", "none"),
        *("-object", "iothread,id=io") * iothread,
        *("-drive", f"if=none,id=image,format={kind},file={image.name}"),
        *("-device", "virtio-blk-pci,id=disk,drive=image" + ",iothread=io" * iothread),
        *("-qmp", "unix:qmp,server=on,wait=off"),
    ]
    command = ["qemu-system-x86_64", *options]
    with subprocess.Popen(command, cwd=image.parent, stdout=subprocess.DEVNULL) as process:
        try:
            machine = Bare(process, socket)
            yield machine
            machine.disconnect()
        finally:
            process.kill()
