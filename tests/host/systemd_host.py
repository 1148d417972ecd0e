"""Containers with a real systemd, which runs the system libvirtd and underwatch's unit."""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import nested
from guests import eventually
from libvirtd import SystemLibvirt

from underwatch._lab import apt, cache, tools

_UNIT = Path(__file__).parents[2] / "packaging/underwatch.service"
_FILES = {
    "etc/systemd/system/host.target": (
        "[Unit]\nRequires=basic.target\nWants=virtlogd.service libvirtd.service\n"
    ),
    "etc/systemd/system/libvirtd.service": (
        "[Unit]\nAfter=virtlogd.service\n"
        "[Service]\nType=notify\nExecStart=/usr/sbin/libvirtd\nKillMode=process\n"
    ),
    "etc/systemd/system/virtlogd.service": "[Service]\nExecStart=/usr/sbin/virtlogd\n",
    "etc/systemd/system/underwatch.service": _UNIT.read_text(),
    "etc/machine-id": "",
    "etc/os-release": Path("/etc/os-release").read_text(),
    "opt/local/bin/underwatch": (
        '#!/bin/sh\nPYTHONPATH=/opt/python exec /usr/bin/python3 -S -m underwatch "$@"\n'
    ),
}
_HYPERVISOR = "systemd-sysv,dbus,libvirt-daemon-system,libvirt-clients,qemu-system-x86"


class _Container(SystemLibvirt):
    """It has no network. A subclass fills its root."""

    _qemu_settings = "cgroup_controllers = []\nnamespaces = []\nremember_owner = 0\n"
    _target = "multi-user.target"

    @property
    def root(self):
        return self.folder / "root"

    def _set_launcher(self, *mounts):
        self._environment = {"PATH": os.defpath}
        self._launcher = [
            *("setpriv", "--pdeathsig=TERM", "systemd-nspawn", "--boot", "--private-network"),
            *("--register=no", "--keep-unit", "--link-journal=no", "--console=pipe"),
            "--timezone=off",
            *(f"--machine={self.folder.name.replace('_', 'x')}", f"--directory={self.root}"),
            f"--bind={self.folder}",
            f"--bind={self._socket.parent}:/run/libvirt",
            *mounts,
        ]
        self._socket.parent.mkdir()

    def start(self):
        self._container = self._spawn(f"systemd.unit={self._target}")
        self._cleanup.callback(self._halt)
        eventually(lambda: self._socket.exists() and self.virsh("version", check=False), 120)

    def _halt(self):
        """The end of its first process is the end of all the others."""
        self.run("systemctl", "halt", "--force", "--force", check=False)
        self._container.wait(60)

    def _end_domains(self):
        """They end with the container."""

    def _emulator(self):
        return "/usr/bin/qemu-system-x86_64"

    def run(self, *line, check=True, timeout=120):
        """Runs a command in the container, and returns its standard output."""
        nspawn = self._container.pid
        [init] = Path(f"/proc/{nspawn}/task/{nspawn}/children").read_text().split()
        done = subprocess.run(
            ["nsenter", "--all", "--target", init, *map(str, line)],
            env={"PATH": "/usr/local/bin:/usr/sbin:/usr/bin", "LANG": "C.UTF-8", "HOME": "/root"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert not (check and done.returncode), done.stdout + done.stderr
        return done.stdout


class SystemdHost(_Container):
    """It runs this checkout, and has of this machine only /usr, which it cannot write."""

    _target = "host.target"

    def _prepare(self):
        self._write_users(self.root / "etc")
        for name, text in _FILES.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)
        (self.root / "opt/local/bin/underwatch").chmod(0o755)
        nested.stage_underwatch(self.root / "opt/python")
        for name in ("bin", "lib", "lib64", "sbin"):
            (self.root / name).symlink_to(f"usr/{name}")
        for name in ("usr", "var/tmp"):
            (self.root / name).mkdir(parents=True)
        shutil.copytree("/etc/alternatives", self.root / "etc/alternatives", symlinks=True)
        self._set_launcher(
            "--bind-ro=/usr",
            f"--bind-ro={self.root}/opt/local:/usr/local",
            f"--bind={self.folder}/libvirt:/etc/libvirt",
        )


def debian_root(suite):
    """A new installation of Debian with libvirt and QEMU, which is built once and kept."""

    def build(into):
        tools.run(
            "mmdebstrap",
            "--variant=apt",
            f"--include={_HYPERVISOR}",
            '--aptopt=APT::Install-Recommends "false"',
            suite,
            into / "root",
            *apt.source_lines(suite, "deb").splitlines(),
        )

    return cache.entry("debian-hosts", f"{suite}-{cache.key(_HYPERVISOR)}", build) / "root"


class DebianHost(_Container):
    """A clean Debian, with libvirt as Debian packages it, and nothing of this machine."""

    def __init__(self, folder, cleanup, suite):
        self._suite = suite
        super().__init__(folder, cleanup, leases=False)

    def _prepare(self):
        tools.run("cp", "--archive", "--reflink=auto", debian_root(self._suite), self.root)
        with (self.root / "etc/libvirt/qemu.conf").open("a") as settings:
            settings.write((self.folder / "libvirt/qemu.conf").read_text())
        self._set_launcher()

    def run_with_network(self, *line):
        """Runs a command on the container's files, but with this machine's network and trust."""
        for name in ("etc/resolv.conf", "etc/ssl/certs/ca-certificates.crt"):
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(Path("/", name), self.root / name)
        tools.run("chroot", self.root, *line)

    def download_dependencies(self, *packages):
        """Fills apt's cache from Debian's archive, which the container itself cannot reach."""
        self.run_with_network("apt-get", "update", "--error-on=any")
        self.run_with_network("apt-get", "install", "--download-only", "--yes", *packages)


@contextmanager
def running(suite=None):
    """A `DebianHost` of that suite, or else a `SystemdHost`."""
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="uw-virt-")))
        if suite:
            yield DebianHost(folder, cleanup, suite)
        else:
            yield SystemdHost(folder, cleanup, leases=False)
