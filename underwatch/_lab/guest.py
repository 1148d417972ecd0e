"""Booting a lab guest, and working in it."""

import dataclasses
import io
import shlex
import socket
import tarfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

from underwatch._errors import GuestError, InputError
from underwatch._lab import data_disk, disk, documents, qemu, recipe, root, scratch
from underwatch._lab.agent import Agent, CommandTimeout, Job, OutputCallback, Result
from underwatch._lab.spec import Spec
from underwatch._text import defused

_BOOT_TIMEOUT = 300
_TRANSFER_TIMEOUT = 600


class LabGuest:
    """A running lab guest. Commands run in bash, as root unless told otherwise, in /home/user."""

    def __init__(self, spec: Spec, folder: Path, cleanup: ExitStack) -> None:
        self.spec = spec
        self.qmp = spec.qmp or folder / "qmp"
        self.console = folder / "console.log"
        self._operator = folder / "operator"
        qemu.check_socket_path(self._operator, "set TMPDIR to a shorter path")
        binary = qemu.binary(spec.qemu)
        home = documents.generate(spec.documents, spec.seed)
        self.documents = home.manifest
        """The SHA-256 of each generated document, by its absolute path in the guest."""
        self._format = data_disk.FORMATS[spec.file_system] if spec.file_system else None
        if self._format:
            home = documents.generate(0, spec.seed)
            spec = dataclasses.replace(
                spec,
                modules=[*spec.modules, *self._format.modules],
                packages=[*spec.packages, *data_disk.PACKAGES],
            )
        images = {"root": root.image(spec.packages), "home": home.image()}
        disks = {name: disk.overlay(x, folder / f"{name}.qcow2") for name, x in images.items()}
        if self._format:
            disks["data"] = disk.blank(data_disk.SIZE, folder / "data.qcow2")
        self.console.touch()
        ours, theirs = socket.socketpair()
        self._agent = Agent(ours, self.check)
        cleanup.callback(self._agent.close)
        with theirs:
            monitors = [self.qmp, self._operator]
            arguments = qemu.arguments(spec, disks, monitors, self.console, theirs.fileno())
            self._qemu = qemu.QemuProcess(
                [binary, *arguments], [theirs.fileno()], folder / "qemu.log"
            )
        cleanup.callback(self.qmp.unlink, missing_ok=True)
        cleanup.callback(self._qemu.kill)
        self.pid = self._qemu.pid
        self._console_start = 0

    @property
    def ram(self) -> Path:
        """The file behind shared RAM."""
        for descriptor in Path(f"/proc/{self.pid}/fd").iterdir():
            with suppress(FileNotFoundError):
                if "memfd:memory-backend" in str(descriptor.readlink()):
                    return descriptor
        raise InputError("this guest's RAM is not shared")

    def check(self) -> None:
        """Raises if QEMU has exited or the kernel has panicked."""
        self._qemu.check()
        with self.console.open("rb") as console:
            console.seek(max(self._console_start, self.console.stat().st_size - 65536))
            log = console.read().decode(errors="replace")
        if (at := log.find("Kernel panic")) >= 0 and "\n" in log[at:]:
            lines = log[: log.index("\n", at)].splitlines()[-8:]
            raise GuestError("the guest's kernel panicked:\n" + "\n".join(map(defused, lines)))

    def operator(self, command: str, arguments: Mapping[str, object] | None = None) -> Any:
        """Runs a QMP command as the VM's operator would, leaving `qmp` free."""
        return qemu.execute(self._operator, command, arguments or {})

    @property
    def paused(self) -> bool:
        """Whether QEMU says that the guest is not running."""
        return not self.operator("query-status")["running"]

    def start(
        self,
        command: str,
        *,
        user: str | None = None,
        stdin: bytes | None = b"",
        stdout: OutputCallback | None = None,
        stderr: OutputCallback | None = None,
        terminal: bool = False,
    ) -> Job:
        """Starts a command, even in a paused guest. Output goes to the sinks, or the result."""
        if user:
            name = shlex.quote(user)
            command = (
                f"USER={name} exec setpriv --reuid {name} --regid {name} --init-groups "
                f"bash -c {shlex.quote(command)}"
            )
        job = self._agent.start(command, terminal, stdout, stderr)
        if stdin is not None:
            job.send(stdin)
            job.close_input()
        return job

    def run(
        self,
        command: str,
        timeout: float | None = 60,
        check: bool = True,
        *,
        user: str | None = None,
        stdin: bytes = b"",
    ) -> Result:
        """Runs a command to its end, and kills it on a timeout."""
        job = self.start(command, user=user, stdin=stdin)
        try:
            return job.wait(timeout, check=check)
        except CommandTimeout:
            job.kill()
            raise

    def put(self, path: str, data: bytes | str | Path, mode: int = 0o644) -> None:
        """Writes a file. A `Path` is a file or folder of the host, and keeps its own modes."""
        if isinstance(data, Path):
            self._unpack(_archive({str(PurePosixPath(recipe.HOME, path)): data}))
            return
        target, folder = shlex.quote(path), shlex.quote(str(PurePosixPath(path).parent))
        self.run(
            f"mkdir -p -- {folder} && cat > {target} && chmod {mode:o} -- {target}",
            _TRANSFER_TIMEOUT,
            stdin=data.encode() if isinstance(data, str) else data,
        )

    def get(self, path: str) -> bytes:
        """The contents of a file in the guest."""
        return self.run(f"cat -- {shlex.quote(path)}", _TRANSFER_TIMEOUT).stdout

    def damaged(self) -> list[str]:
        """The documents that are missing or changed."""
        listing = self.run(
            "xargs -0r sha256sum --zero",
            _TRANSFER_TIMEOUT,
            check=False,
            stdin="\0".join(self.documents).encode(),
        )
        found = {line[66:]: line[:64] for line in listing.output.split("\0")}
        return [path for path, digest in self.documents.items() if found.get(path) != digest]

    def restore_documents(self, seed: int | None = None) -> None:
        """Replaces the documents folder with a pristine one."""
        home = documents.generate(self.spec.documents, self.spec.seed if seed is None else seed)
        self.run(f"rm -rf {documents.FOLDER}", _TRANSFER_TIMEOUT)
        self._unpack(home.archive.read_bytes())
        self.documents = home.manifest

    def reboot(self, *, sync: bool = True) -> None:
        """Resets the machine and waits until it answers. A paused one cannot sync."""
        if sync:
            self.run("sync", _TRANSFER_TIMEOUT)
        boots = self._agent.boots
        self._console_start = self.console.stat().st_size
        self.operator("system_reset")
        self.operator("cont")
        self._await_boot(boots + 1)
        if self._format:
            self.run(data_disk.command(self._format.mount), _TRANSFER_TIMEOUT)

    def _fill_data_disk(self) -> None:
        if self._format:
            owner = f"chown {recipe.USER_ID}:{recipe.USER_ID} $folder"
            script = f"{self._format.make}; {self._format.mount}; {owner}"
            self.run(data_disk.command(script), _TRANSFER_TIMEOUT)
            self.restore_documents()
            # A FUSE driver passes no `sync` on, but does pass on that of one file.
            self.run(f"sync {recipe.HOME}; sync", _TRANSFER_TIMEOUT)

    def _await_boot(self, number: int) -> None:
        if not self._agent.until(lambda: self._agent.boots >= number, _BOOT_TIMEOUT):
            lines = self.console.read_text(errors="replace").splitlines()[-8:]
            log = "\n".join(map(defused, lines))
            raise GuestError(f"the guest did not boot within {_BOOT_TIMEOUT} s:\n{log}")

    def _unpack(self, archive: bytes) -> None:
        command = "tar -xf - -b 128 -C / --keep-directory-symlink --warning=no-timestamp"
        self.run(command, _TRANSFER_TIMEOUT, stdin=archive)


def _archive(files: Mapping[str, Path]) -> bytes:
    def as_root(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid = member.gid = 0
        member.uname = member.gname = "root"
        return member

    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w", format=tarfile.GNU_FORMAT) as archive:
        for target, source in files.items():
            try:
                archive.add(source.resolve(), target.strip("/"), filter=as_root)
            except OSError as error:
                raise InputError(f"cannot put {source} in the guest: {error.strerror}") from error
    return data.getvalue()


@contextmanager
def boot(spec: Spec) -> Iterator[LabGuest]:
    """A running guest. It ends with the block, and everything it wrote is thrown away."""
    if spec.qmp:
        qemu.check_socket_is_free(spec.qmp)
    files = _archive(spec.files)
    with ExitStack() as cleanup:
        folder = cleanup.enter_context(scratch.folder())
        guest = LabGuest(spec, folder, cleanup)
        guest._await_boot(1)
        guest._fill_data_disk()
        if spec.files:
            guest._unpack(files)
        yield guest
