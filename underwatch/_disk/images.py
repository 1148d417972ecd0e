"""QEMU's own tools, run on disk images."""

import json
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from underwatch._errors import InputError

Image = dict[str, Any]
"""A block node, in the form of QEMU's `json:` file names."""


def command(tool: str) -> list[str]:
    """The command line of a QEMU tool, which dies with its thread and so with a crash of ours."""
    found = [shutil.which(name) for name in ("setpriv", tool)]
    if not (found[0] and found[1]):
        raise InputError(f"{tool} and setpriv are needed: install qemu-utils and util-linux")
    return [found[0], "--pdeathsig", "KILL", found[1]]


def _run(*arguments: str | Path) -> str:
    done = subprocess.run(
        [*command("qemu-img"), *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        umask=0o077,
        process_group=0,
    )
    if done.returncode:
        raise InputError(f"qemu-img {arguments[0]} failed: {done.stderr.strip()[-300:]}")
    return done.stdout


def name(image: Image) -> str:
    """An image as a file name for QEMU's tools."""
    return "json:" + json.dumps(image)


def of_file(filename: str, kind: str) -> Image:
    """A disk, by the name that QEMU gives it."""
    if filename.startswith("json:"):
        return dict(json.loads(filename.removeprefix("json:")))
    protocol = "host_device" if Path(filename).is_block_device() else "file"
    return {"driver": kind, "file": {"driver": protocol, "filename": filename}}


def is_flushed(path: Path) -> bool:
    """Whether a qcow2 file is whole. It is not if QEMU was killed with tables in its cache."""
    try:
        file = {"driver": "file", "filename": str(path), "locking": "off"}
        image = name({"driver": "qcow2", "file": file, "backing": None})
        report = json.loads(_run("check", "--output=json", image))
    except InputError:
        return False
    return bool(path.stat().st_size <= report["image-end-offset"])


@contextmanager
def served(image: Image, address: Path) -> Iterator[None]:
    """Serves an image read-only, over NBD."""
    # Nobody reads its complaints while it serves, so a pipe could fill.
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            [*command("qemu-nbd"), "-rt", "--shared=0", f"--socket={address}", name(image)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=log,
            process_group=0,
        ) as server,
    ):
        try:
            while not _is_ready(address):
                with suppress(subprocess.TimeoutExpired):
                    server.wait(0.01)
                    log.seek(0)
                    message = log.read().decode(errors="replace").strip()
                    raise InputError(f"a disk image cannot be opened: {message[-300:]}")
            yield
        finally:
            server.kill()


def _is_ready(address: Path) -> bool:
    """Whether qemu-nbd has opened its image. It listens before that, and greets only after."""
    with socket.socket(socket.AF_UNIX) as probe, suppress(OSError):
        probe.connect(str(address))
        return bool(probe.recv(8))
    return False
