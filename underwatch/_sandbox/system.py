"""The system that a sample runs in: the lab's, or the analyst's image with a unit added."""

import logging
import re
import secrets
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from underwatch._errors import GuestError, InputError
from underwatch._lab import documents, kernel, recipe, root
from underwatch._report import content
from underwatch._sandbox import contents, emulators, overlays, setup_disk
from underwatch._sandbox.changes import Mounts
from underwatch._sandbox.overlays import OverlayDisk
from underwatch._sandbox.settings import SandboxSettings
from underwatch._sandbox.vm import Hardware, SandboxVm

_SEED = 1
_UPTIMES = range(9 * 24 * 3600, 60 * 24 * 3600)
_INSTALLER_MODULES = ("xfs", "btrfs", "dm_mod")
_INSTALLER_TIMEOUT = 300
# Where install.sh puts them. The starter removes them before the sample runs.
_INSTALLED = (
    "/usr/bin/underwatch-starter",
    "/etc/systemd/system/underwatch-starter.service",
    "/etc/systemd/system/multi-user.target.wants/underwatch-starter.service",
)
_UEFI = ("/usr/share/ovmf/OVMF.fd", "/usr/share/qemu/OVMF.fd")
_NAME_SERVICE = "hosts: files dns"
_log = logging.getLogger("underwatch._lab")


@dataclass(frozen=True, kw_only=True)
class System:
    """The disks of a sandbox's guest, and how they boot."""

    disks: Sequence[OverlayDisk]
    mounts: Mounts
    kernel: tuple[Path, Path] | None = None
    firmware: Path | None = None
    uptime: int = 0
    """For how many seconds it should seem to have run."""

    def add_steps(self, steps: setup_disk.SetupDisk, loader: str | None) -> dict[str, bytes]:
        """Adds the set-up steps that this kind of system needs, and returns its decoys' secrets."""
        if not self.kernel:
            steps.unpack(home_documents().archive)
            for path in _INSTALLED:
                steps.remove(path)
            return {}
        # Imported late, so that `sandbox --help` and `fleet` need no cryptography.
        from underwatch._sandbox import decoys

        names = recipe.ROOT["files"]["etc/nsswitch.conf"].replace("hosts: files", _NAME_SERVICE)
        steps.write("/etc/nsswitch.conf", names.encode())
        for path in contents.REMOVED:
            steps.remove(path)
        for path in contents.FOLDERS:
            steps.folder(path, 0o755)
        emulators.register(steps, loader)
        return decoys.plant(steps)


def home_documents() -> documents.Documents:
    """The documents that every sample finds in its home folder."""
    return documents.generate(contents.DOCUMENTS, _SEED)


def _lab(version: str, packages: Sequence[str], modules: Sequence[str], folder: Path) -> System:
    images = {"root": root.image(packages), "home": home_documents().image()}
    return System(
        disks=[overlays.over_raw(name, image, folder) for name, image in images.items()],
        mounts={b"/home": "home", b"/": "root"},
        kernel=(kernel.image(version), kernel.initramfs(version, modules, setup_disk.starter())),
        uptime=secrets.choice(_UPTIMES),
    )


def prepare(settings: SandboxSettings, folder: Path, stop: threading.Event) -> System:
    """Builds the lab's system, or adds the starter to an overlay of the analyst's image."""
    if not settings.image:
        packages = [*contents.PACKAGES, *settings.packages]
        modules = [emulators.MODULE, *["virtio_net"] * (settings.network == "fake")]
        return _lab(settings.kernel, packages, modules, folder)
    disk = overlays.over_image("image", settings.image, folder)
    _log.info("Adding a unit to an overlay of the image, and booting that")
    (folder / "installer").mkdir()
    printed = _install(disk, folder / "installer", stop)
    if not re.search(r"^installed$", printed, re.MULTILINE):
        raise InputError(f"cannot start a sample in {settings.image}: {printed.strip()[-500:]}")
    mounted = re.findall(r"^mount ([0-9a-f-]+) (/\S*)$", printed, re.MULTILINE)
    mounts = {path.encode(): uuid.replace("-", "") for uuid, path in mounted}
    needs_uefi = re.search(r"^uefi$", printed, re.MULTILINE)
    return System(disks=[disk], mounts=mounts, firmware=_uefi() if needs_uefi else None)


def _uefi() -> Path:
    for path in map(Path, _UEFI):
        if path.exists():
            return path
    raise InputError("this image boots only with UEFI: run `sudo apt-get install ovmf`")


def _install(image: OverlayDisk, folder: Path, stop: threading.Event) -> str:
    """A lab guest mounts the overlay and writes the unit, so the host mounts nothing."""
    lab = _lab("6.1", ["lvm2"], _INSTALLER_MODULES, folder)
    with setup_disk.create(folder / "setup", "root", ["/bin/sh", "/install.sh"]) as steps:
        steps.copy("/install.sh", recipe.FOLDER / "install.sh")
        steps.copy("/starter", setup_disk.starter(), 0o755)
    disks = [*lab.disks, image, OverlayDisk("setup", ((folder / "setup", "raw"),))]
    with ExitStack() as cleanup:
        hardware = Hardware(disks=disks, memory_mib=512, largest_file_mib=4096, kernel=lab.kernel)
        vm = SandboxVm(hardware, folder, cleanup)
        vm.await_starter(stop)
        vm.start_sample()
        deadline = time.monotonic() + _INSTALLER_TIMEOUT
        while not (printed := vm.terminal.data()).endswith(b"finished\n"):
            has_panicked = b"Kernel panic" in vm.console.data()
            if has_panicked or vm.stop_reason() or time.monotonic() > deadline:
                raise GuestError("the image's file systems could not be mounted: check them")
            if stop.wait(0.1):
                raise GuestError("interrupted")
        vm.operator("stop")
    return content.lines(printed.removesuffix(b"finished\n"))
