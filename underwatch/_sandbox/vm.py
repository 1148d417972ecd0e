"""The sandbox's QEMU: no privileges, its seccomp filter on, and no file but those handed to it."""

import json
import os
import re
import socket
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from underwatch._errors import GuestError, InputError
from underwatch._lab import qemu, tools
from underwatch._report import content
from underwatch._sandbox.overlays import OverlayDisk
from underwatch._sandbox.serial import Serial

NOBODY = 65534
SHUT_DOWN = "the guest was shut down or rebooted"
_SECCOMP = "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny"
# Samples are built for real processors. Emulation is slow at what is taken away.
_EMULATED_CPU = "max,la57=off,erms=off,fsrm=off"
# Emulation translates code anew for each address that it is loaded at, and is slow at retpolines.
_KERNEL_OPTIONS = "sysrq_always_enabled norandmaps mitigations=off"
# Each trap stops the guest, and QEMU would take these down and set them up again each time.
_NO_EVENTFD = "ioeventfd=off"
# A `pc` with RAM above 4 GiB leaves this much of the addresses below to its devices.
_HIGH_RAM, _HOLE = 4 << 30, 1 << 30
_BOOT_TIMEOUT = 300
_STOP_REASONS = {
    "shutdown": SHUT_DOWN,
    "suspended": "the guest was suspended",
    "guest-panicked": "the guest's kernel panicked",
    "internal-error": "QEMU could not run the guest any further",
    "io-error": "the guest's disk could not be written: make room in TMPDIR",
}
_KVM = Path("/dev/kvm")


@dataclass(frozen=True, kw_only=True)
class Hardware:
    """The devices and limits of a sandbox's guest."""

    disks: Sequence[OverlayDisk]
    memory_mib: int
    largest_file_mib: int
    kernel: tuple[Path, Path] | None = None
    """With its initramfs. Without them, the first disk is booted."""
    firmware: Path | None = None
    clock_behind: int = 0
    """By how many seconds its clock starts in the past."""
    network: socket.socket | None = None
    """Carries Ethernet frames. QEMU's own user network, which can reach the host, is never used."""


class SandboxVm:
    """A sandbox's running QEMU, with its QMP sockets and serial ports."""

    def __init__(self, hardware: Hardware, folder: Path, cleanup: ExitStack) -> None:
        self.qmp, self._operator = folder / "qmp", folder / "operator"
        qemu.check_socket_path(self._operator, "set TMPDIR to a shorter path")
        self.console, self.terminal = Serial(keep_end=True), Serial(keep_end=False)
        cleanup.callback(self.console.close)
        cleanup.callback(self.terminal.close)
        # Under stock KVM only four threads can be trapped, so it has to be asked for.
        accel = qemu.accelerator(os.environ.get("UNDERWATCH_ACCEL") or "tcg")
        self._ram = os.memfd_create("ram")
        cleanup.callback(os.close, self._ram)
        os.ftruncate(self._ram, hardware.memory_mib << 20)
        with ExitStack() as opened:
            line = _CommandLine(opened)
            line.describe(hardware, accel, self._ram)
            for name, port in (("console", self.console), ("terminal", self.terminal)):
                line.add("-chardev", f"socket,id={name},fd={line.pass_socket(port.theirs)}")
                line.add("-serial", f"chardev:{name}")
            for path in (self.qmp, self._operator):
                line.listen(path)
            # The limit also applies to the file that holds the guest's RAM.
            limit = max(hardware.largest_file_mib, hardware.memory_mib) << 20
            limited = [tools.find("prlimit"), f"--fsize={limit}", "--core=0"]
            command = [*limited, tools.find("setpriv"), *_identity(accel), qemu.binary()]
            self._qemu = qemu.QemuProcess(
                [*command, *line.words], line.descriptors, folder / "qemu.log"
            )
        cleanup.callback(self._qemu.kill)

    def operator(self, command: str, arguments: Mapping[str, object] | None = None) -> Any:
        """Runs a QMP command on the socket that the tracer does not use."""
        try:
            return qemu.execute(self._operator, command, arguments or {})
        except GuestError:
            # What QEMU said as it exited explains more than the closed socket does.
            time.sleep(0.2)
            self._qemu.check()
            raise

    def kill(self) -> None:
        """Ends QEMU."""
        self._qemu.kill()

    def stop_reason(self) -> str | None:
        """Why the guest runs no more. QEMU turns a reboot into a shutdown, and stays."""
        return _STOP_REASONS.get(self.status())

    def status(self) -> str:
        """QEMU's word for the state of the guest, such as `running` or `shutdown`."""
        return str(self.operator("query-status")["status"])

    def _human(self, line: str) -> str:
        return str(self.operator("human-monitor-command", {"command-line": line}))

    def is_idle(self) -> bool:
        """Whether the guest's processor has nothing to run just now."""
        return "HLT=1" in self._human("info registers")

    def wake(self) -> None:
        """Gives the guest an interrupt, with a key that types nothing."""
        key = {"type": "qcode", "data": "shift"}
        events = [{"type": "key", "data": {"key": key, "down": it}} for it in (True, False)]
        self.operator("input-send-event", {"events": events})

    def replace_word(self, address: int, old: bytes, new: bytes) -> bool:
        """Writes to the kernel's memory, unless that is out of reach or no longer holds `old`."""
        found = re.match(r"gpa: (0x[0-9a-f]+)", self._human(f"gva2gpa {address:#x}"))
        if not found:
            return False
        physical = int(found[1], 16)
        offset = physical - _HOLE * (physical >= _HIGH_RAM)
        if offset >= os.fstat(self._ram).st_size or os.pread(self._ram, len(old), offset) != old:
            return False
        os.pwrite(self._ram, new, offset)
        return True

    def await_starter(self, stop: threading.Event) -> int:
        """Waits until the guest is set up, and returns the PID that will be the sample's."""
        deadline = time.monotonic() + _BOOT_TIMEOUT
        while (line := self.terminal.take_line(rb"(?:ready|failed) .*", 0.25)) is None:
            if stop.is_set():
                raise GuestError("interrupted")
            printed = self.console.data()
            has_ended = b"Kernel panic" in printed or self.stop_reason()
            if has_ended or time.monotonic() > deadline:
                how = (
                    "stopped while it booted" if has_ended else f"did not boot in {_BOOT_TIMEOUT} s"
                )
                last = content.lines(b"\n".join(printed.splitlines()[-8:]))
                raise GuestError(f"the guest {how}" + (f":\n{last}" if last else ""))
        word, _, rest = content.lines(line).partition(" ")
        if word == "failed" or not rest.isdecimal():
            raise InputError(f"cannot set up the guest: {rest}")
        return int(rest)

    def start_sample(self) -> None:
        """Has the waiting starter become the sample."""
        self.terminal.send(b"\n")


def _identity(accel: str) -> list[str]:
    """Options of setpriv. A change of user clears the death signal, so that is set again."""
    if os.geteuid() != 0:
        return ["--no-new-privs"]
    groups = "--clear-groups"
    if accel == "kvm":
        if not _KVM.stat().st_gid:
            raise InputError("an unprivileged QEMU needs /dev/kvm to belong to the kvm group")
        groups = f"--groups={_KVM.stat().st_gid}"
    user = [f"--reuid={NOBODY}", f"--regid={NOBODY}", groups, "--inh-caps=-all"]
    return ["--no-new-privs", *user, "--pdeathsig=KILL"]


class _CommandLine:
    """Everything is passed as a descriptor, so QEMU needs no right to any of our folders."""

    def __init__(self, opened: ExitStack) -> None:
        self._opened = opened
        self.words = ["-nodefaults", "-no-user-config", "-no-reboot", "-no-shutdown"]
        self.descriptors: list[int] = []

    def add(self, option: str, value: str) -> None:
        self.words += [option, value]

    def pass_socket(self, connection: socket.socket) -> int:
        self.descriptors.append(self._opened.enter_context(connection).fileno())
        return self.descriptors[-1]

    def listen(self, path: Path) -> None:
        listener = socket.socket(socket.AF_UNIX)
        descriptor = self.pass_socket(listener)
        listener.bind(str(path))
        listener.listen()
        self.add("-chardev", f"socket,id={path.name},fd={descriptor},server=on,wait=off")
        self.add("-qmp", f"chardev:{path.name}")

    def _disk_file(self, path: Path, writes: bool) -> str:
        file = self._opened.enter_context(path.open("r+b" if writes else "rb"))
        self.descriptors.append(file.fileno())
        self.add("-add-fd", f"fd={file.fileno()},set={file.fileno()}")
        return f"/dev/fdset/{file.fileno()}"

    def _boot_file(self, path: Path) -> str:
        """QEMU opens these by name, and a file in memory is open to whoever holds it."""
        file = self._opened.enter_context(os.fdopen(os.memfd_create(path.name), "wb"))
        file.write(path.read_bytes())
        file.flush()
        self.descriptors.append(file.fileno())
        return f"/proc/self/fd/{file.fileno()}"

    def describe(self, hardware: Hardware, accel: str, ram: int) -> None:
        self.add("-sandbox", _SECCOMP)
        self.add("-accel", accel)
        self.add("-cpu", "host" if accel == "kvm" else _EMULATED_CPU)
        self.add("-m", str(hardware.memory_mib))
        self.descriptors.append(ram)
        backend = f"id=ram,size={hardware.memory_mib}M,share=on,mem-path=/proc/self/fd/{ram}"
        self.add("-object", f"memory-backend-file,{backend}")
        started = time.gmtime(time.time() - hardware.clock_behind)
        self.add("-rtc", time.strftime("base=%Y-%m-%dT%H:%M:%S", started))
        self.add("-machine", "pc,memory-backend=ram,vmport=off")
        self.add("-display", "none")
        if hardware.kernel:
            self.add("-kernel", self._boot_file(hardware.kernel[0]))
            self.add("-initrd", self._boot_file(hardware.kernel[1]))
            self.add("-append", f"{qemu.COMMAND_LINE} {_KERNEL_OPTIONS}")
        else:
            # GRUB's graphical terminal fails without a screen.
            self.add("-device", "VGA")
        if hardware.firmware:
            self.add("-bios", self._boot_file(hardware.firmware))
        for number, disk in enumerate(hardware.disks):
            options = {"node-name": disk.name, "cache": {"no-flush": True}}
            self.add("-blockdev", json.dumps(disk.node(self._disk_file) | options))
            first = ",bootindex=1" * (number == 0 and not hardware.kernel)
            device = f"drive={disk.name},serial={disk.name},{_NO_EVENTFD}{first}"
            self.add("-device", f"virtio-blk-pci,{device}")
        if hardware.network:
            self.add("-netdev", f"socket,id=fake,fd={self.pass_socket(hardware.network)}")
            self.add("-device", f"virtio-net-pci,netdev=fake,romfile=,{_NO_EVENTFD}")
