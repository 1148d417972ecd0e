"""A libvirtd of the tests' own, and lab guests as its domains.

Its sockets and folders are in one scratch folder, so a libvirtd of the host is never touched.
Under root its QEMU runs as another user, who can open none of underwatch's files.
"""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from xml.sax.saxutils import escape

from guests import eventually

from underwatch._doctor.libvirt import SHARED_RAM
from underwatch._lab import LabGuest, Spec, disk, documents, kernel, qemu, root
from underwatch._lab.agent import Agent

_NOBODY = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
_DOMAIN = """\
<domain type='qemu'>
  <name>{name}</name>
  <memory unit='MiB'>{memory}</memory>
  {backing}
  <os><type arch='x86_64' machine='pc'>hvm</type>{boot}</os>
  <features><acpi/></features>
  <cpu mode='custom' check='none'>
    <model>qemu64</model><feature policy='require' name='rdrand'/>
  </cpu>
  <devices>
    <emulator>{emulator}</emulator>
    <controller type='usb' model='none'/><memballoon model='none'/>
    {devices}
  </devices>
  {extra}
</domain>"""
_DISK = """<disk type='file'><driver name='qemu' type='qcow2' cache='unsafe'/>
<source file='{}'/><target dev='{}' bus='virtio'/></disk>"""
_PORTS = """<serial type='file'><source path='{}' append='on'/></serial>
<channel type='unix'><source mode='connect' path='{}'/>
<target type='virtio' name='agent'/></channel>"""
# The daemon sees these folders of its own, and neither the host's network nor its cgroups.
_ISOLATION = """
set -e
umount --recursive --lazy /sys/fs/cgroup
mount --bind libvirt /etc/libvirt
for name in etc/passwd etc/group run var/cache var/lib var/log; do mount --bind $name /$name; done
# No /dev/kvm: libvirt probes QEMU again at every step if only root may open it.
mount -t tmpfs -o mode=755 dev dev
cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/fd /dev/std* dev
umount --recursive --lazy /dev
mount --move dev /dev
mount --bind -o ro "$0" /run/qemu-tree
exec "$@"
"""


class VirshError(Exception):
    """virsh ended with a status other than 0."""


class Libvirt:
    """A session daemon. Under root it runs as nobody."""

    _scope = "session"
    _owner = (_NOBODY.pw_uid, _NOBODY.pw_gid) if _NOBODY else None
    _daemon_settings = ""
    _qemu_settings = 'stdio_handler = "file"\n'

    def __init__(self, folder, cleanup, leases):
        self.folder, self._cleanup = self.give(folder), cleanup
        for name in ("run", "libvirt", "locks"):
            (folder / name).mkdir()
            self.give(folder / name)
        self._socket = folder / "run/libvirt/libvirt-sock"
        self.uri = f"qemu+unix:///{self._scope}?socket={self._socket}"
        (folder / "libvirt/libvirtd.conf").write_text(
            f'host_uuid = "{uuid.uuid4()}"\n{self._daemon_settings}'
        )
        locking = 'lock_manager = "lockd"\n' if leases else ""
        (folder / "libvirt/qemu.conf").write_text(f"{self._qemu_settings}max_core = 0\n{locking}")
        (folder / "libvirt/qemu-lockd.conf").write_text(
            f'auto_disk_leases = 1\nfile_lockspace_dir = "{folder}/locks"\n'
        )
        self._prepare()
        if leases:
            self._lockd = self._spawn("virtlockd")
            eventually((folder / "run/libvirt/virtlockd-sock").exists)
        cleanup.callback(self._end_domains)
        self.start()

    def give(self, path):
        """Makes a file QEMU's user's."""
        if self._owner:
            os.chown(path, *self._owner)
        return path

    def _prepare(self):
        (self.folder / "run").chmod(0o700)
        self._environment = {
            "PATH": _PATH,
            "XDG_RUNTIME_DIR": str(self.folder / "run"),
            "LIBVIRT_AUTOSTART": "0",
            **dict.fromkeys(("HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"), str(self.folder)),
        }
        self._launcher = ["setpriv", "--pdeathsig=KILL"]
        if self._owner:
            user, group = self._owner
            self._launcher += [f"--reuid={user}", f"--regid={group}", "--clear-groups"]

    def _spawn(self, program):
        with (self.folder / f"{program}.log").open("a") as log:
            process = subprocess.Popen(
                [*self._launcher, program],
                env=self._environment,
                cwd=self.folder,
                stdout=log,
                stderr=log,
            )
        self._cleanup.callback(process.wait)
        self._cleanup.callback(process.kill)
        return process

    def start(self):
        self.daemon = self._spawn("libvirtd")
        eventually(lambda: self._socket.exists() and self.virsh("version", check=False), 60)

    def stop(self):
        self.daemon.terminate()
        self.daemon.wait()

    def _end_domains(self):
        for path in (self.folder / "run/libvirt/qemu").rglob("*.pid"):
            with suppress(OSError, ValueError):
                pid = int(path.read_text())
                if self._runs(pid):
                    os.kill(pid, signal.SIGKILL)

    def _runs(self, pid):
        return os.fsencode(self.folder) in Path(f"/proc/{pid}/cmdline").read_bytes()

    def line(self, *arguments):
        return ["virsh", "-q", "-c", self.uri, *map(str, arguments)]

    def virsh(self, *arguments, check=True):
        done = subprocess.run(self.line(*arguments), capture_output=True, text=True, timeout=120)
        if check and done.returncode:
            raise VirshError(done.stderr or done.stdout)
        return done.stdout.strip()

    def leases(self):
        locks = Path("/proc/locks").read_text().splitlines()
        return sum(line.split()[4] == str(self._lockd.pid) for line in locks)

    def share(self, path):
        """A file of the lab's cache, where QEMU's user can read it."""
        copy = self.folder / f"{path.stat().st_ino}-{path.name}"
        if not copy.exists():
            try:
                # The system daemon would change the owner of the cache's own file.
                if self._scope == "system" or not path.stat().st_mode & 0o004:
                    raise PermissionError
                copy.hardlink_to(path)
            except OSError:
                subprocess.run(["cp", "--sparse=always", path, copy], check=True)
                copy.chmod(0o755)
        return copy

    def _emulator(self):
        return shutil.which("qemu-system-x86_64", path=_PATH)

    def define(self, name, *, memory=64, backing="", boot="", devices="", extra=""):
        chosen = os.environ.get("UNDERWATCH_QEMU")
        emulator = self.share(Path(chosen)) if chosen else self._emulator()
        fields = {"backing": backing, "boot": boot, "devices": devices, "extra": extra}
        xml = _DOMAIN.format(name=escape(name), memory=memory, emulator=emulator, **fields)
        (self.folder / "domain.xml").write_text(xml)
        self.virsh("define", self.folder / "domain.xml")

    @contextmanager
    def domain(self, name, **fields):
        with ExitStack() as cleanup:
            folder = self.give(Path(tempfile.mkdtemp(dir=self.folder)))
            cleanup.callback(shutil.rmtree, folder)
            yield Domain(self, name, Spec(**{"memory_mib": 192, **fields}), folder, cleanup)

    @contextmanager
    def events(self):
        """Gives the path of a file that lifecycle events are written to."""
        path = self.folder / "events"
        line = ["stdbuf", "-oL", *self.line("event", "--loop", "--event", "lifecycle")]
        with path.open("w") as log, subprocess.Popen(line, stdout=log) as listener:
            try:
                yield path
            finally:
                listener.kill()


class SystemLibvirt(Libvirt):
    """The system daemon, as root, with the QEMU that is first on PATH as `libvirt-qemu`.

    It shares our process ids, as a host's does, and keeps Debian's defaults but for polkit and
    cgroups: it changes the owners of images, and gives each QEMU a /dev and a seccomp filter.
    """

    _scope = "system"
    _owner = 64055, 64055
    _daemon_settings = 'auth_unix_ro = "none"\nauth_unix_rw = "none"\nunix_sock_rw_perms = "0700"\n'
    _qemu_settings = "cgroup_controllers = []\n"

    def _prepare(self):
        self._write_users(self.folder / "etc")
        for name in ("dev", "run/qemu-tree", "var/cache", "var/lib", "var/log"):
            (self.folder / name).mkdir(parents=True)
        # QEMU's user may be unable to enter the lab's cache.
        tree = Path(shutil.which("qemu-system-x86_64")).parent.resolve().parent
        self._environment = {"PATH": f"/run/qemu-tree/bin:{_PATH}"}
        self._launcher = ["setpriv", "--pdeathsig=KILL", "unshare", "--mount", "--net"]
        self._launcher += ["sh", "-c", _ISOLATION, tree]
        self._spawn("virtlogd")
        eventually((self.folder / "run/libvirt/virtlogd-sock").exists)

    def _write_users(self, etc):
        assert os.geteuid() == 0, "the system libvirtd needs root"
        etc.mkdir(parents=True)
        for name, entry in (("passwd", "64055:64055::/:/bin/false"), ("group", "64055:")):
            known = Path("/etc", name).read_text()
            (etc / name).write_text(f"libvirt-qemu:x:{entry}\n{known}")

    def _runs(self, pid):
        return Path(f"/proc/{pid}/root/run").samefile(self.folder / "run") and (
            Path(f"/proc/{pid}").stat().st_uid == self._owner[0]
        )

    def _emulator(self):
        return "/run/qemu-tree/bin/qemu-system-x86_64"


class Domain(LabGuest):
    """A lab guest that libvirt runs."""

    def __init__(self, libvirt, name, spec, folder, cleanup):
        self.libvirt, self.name, self.spec, self.folder = libvirt, name, spec, folder
        self.console = folder / "console.log"
        self.console.touch()
        libvirt.give(self.console)
        home = documents.generate(spec.documents, spec.seed)
        self.documents = home.manifest
        disks = [
            _DISK.format(
                libvirt.give(disk.overlay(libvirt.share(image), folder / f"{at}.qcow2")), at
            )
            for at, image in (("vda", root.image(spec.packages)), ("vdb", home.image()))
        ]
        self._listener = cleanup.enter_context(socket.socket(socket.AF_UNIX))
        self._listener.bind(str(folder / "agent"))
        self._listener.listen()
        self._listener.settimeout(60)
        libvirt.give(folder / "agent")
        boot = (
            f"<kernel>{libvirt.share(kernel.image(spec.kernel))}</kernel>"
            f"<initrd>{libvirt.share(kernel.initramfs(spec.kernel, spec.modules))}</initrd>"
            f"<cmdline>{qemu.COMMAND_LINE}</cmdline>"
        )
        libvirt.define(
            name,
            memory=spec.memory_mib,
            backing=SHARED_RAM if spec.shared_ram else "",
            boot=boot,
            devices="".join(disks) + _PORTS.format(self.console, folder / "agent"),
        )
        undefine = "undefine", "--snapshots-metadata", "--managed-save"
        cleanup.callback(self.virsh, *undefine, check=False)
        cleanup.callback(self.virsh, "destroy", check=False)
        self._agent = None
        cleanup.callback(lambda: self._agent and self._agent.close())
        self.power_on()

    def virsh(self, command, *arguments, check=True):
        return self.libvirt.virsh(command, self.name, *arguments, check=check)

    def power_on(self):
        self.virsh("start")
        self.meet()
        self._await_boot(1)
        for path, source in self.spec.files.items():
            self.put(path, source)

    def power_off(self):
        """As root in the guest would."""
        self.run("sync")
        self.start("echo o > /proc/sysrq-trigger")
        eventually(lambda: self.state == "shut off (shutdown)")

    def migrate(self, there, *options):
        """The two daemons share a file system, which libvirt cannot tell: hence --unsafe."""
        route = "--migrateuri", f"unix://{there.folder}/migration"
        flags = "--live", "--unsafe", "--persistent", "--undefinesource"
        self.virsh("migrate", there.uri, *flags, *route, *options)
        self.libvirt = there
        self.meet()

    def meet(self):
        """Each new QEMU process connects to the agent's socket."""
        if self._agent:
            self._agent.close()
        self._agent = Agent(self._listener.accept()[0], self.check)

    def check(self):
        assert b"Kernel panic" not in self.console.read_bytes()

    @property
    def state(self):
        return self.virsh("domstate", "--reason")

    def reboot(self):
        self.run("sync")
        boots = self._agent.boots
        self.virsh("reset")
        self._await_boot(boots + 1)


@contextmanager
def running(leases=False, system=False):
    with ExitStack() as cleanup:
        folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="uw-virt-"))
        yield (SystemLibvirt if system else Libvirt)(Path(folder), cleanup, leases)
