"""Debian's Xen inside an emulated guest, with underwatch in its dom0.

Xen's packages are only unpacked: installing them would change this host's boot loader.
It needs two free cores. With fewer, the poller and the guest seldom run at the same moment, and
the tests of `protect` can fail.
"""

import gzip
import json
import shlex
import shutil
import signal
import tempfile
import time
from contextlib import contextmanager
from unittest import mock

from domu import stage_domu
from drivers.testbed import TIMEOUT
from nested import nested_host, stage_underwatch

from underwatch._lab import kernel, recipe
from underwatch._lab.apt import Archive
from underwatch._lab.domu import COMMAND_LINE
from underwatch._lab.qemu import option_value

_SUITE = "bookworm"
# The lab's cloud kernels cannot be a dom0.
_KERNEL = {"6.1-dom0": {"suite": _SUITE, "package": "linux-image-amd64"}}
_XEN = "console=com1 com1=115200,8n1 dom0_mem=1024M,max:1024M spec-ctrl=0 loglvl=warning"
_PATH = "export PATH=/usr/lib/xen-4.17/bin:$PATH"
_START = """
mkdir -p /run/xen /run/xenstored /var/lib/xen /var/lib/xenstored /var/log/xen
mount -t xenfs xenfs /proc/xen &&
{ xenstored && xen-init-dom0 && xenconsoled; } > /var/log/xen/start.log 2>&1
"""
_PACKAGES = [
    *("python3", "socat", "xen-utils-4.17"),
    # For an HVM guest.
    *("qemu-system-xen", "syslinux"),
    # LibVMI links to these.
    *("libglib2.0-0", "libjson-c5"),
]


class Command:
    """An `underwatch` in dom0, with the methods of the `Command` that runs one here."""

    def __init__(self, host, arguments):
        self._errors, self._expected = bytearray(), 0
        line = shlex.join(map(str, arguments))
        settings = "PYTHONPATH=/mnt/python LD_LIBRARY_PATH=/mnt/lib"
        self._job = host.start(
            f"{_PATH}; {settings} exec python3 -m underwatch {line}", stderr=self._errors.extend
        )

    @property
    def stderr(self):
        return self._errors.decode(errors="replace")

    def events(self, kind=None):
        events = map(json.loads, self._job.output.split("\n")[:-1])
        return [event for event in events if kind in (None, event["type"])]

    def expect(self, kind, timeout, **fields):
        deadline = time.monotonic() + timeout
        while True:
            ended = self._job.poll() is not None
            for event in self.events()[self._expected :]:
                self._expected += 1
                if event.items() >= {"type": kind, **fields}.items():
                    return event
            said = f"no {kind} {fields}:\n{self._job.output[-2000:]}\n{self.stderr}"
            assert not ended and time.monotonic() < deadline, said
            time.sleep(0.1)

    def signal(self, number):
        self._job.kill(number)

    def wait(self, timeout):
        return self._job.wait(timeout).status

    def stop(self, timeout):
        self.signal(signal.SIGINT)
        return self.wait(timeout)

    def close(self):
        if self._job.poll() is None:
            self.signal(signal.SIGCONT)
            self.stop(TIMEOUT)


class Dom0:
    def __init__(self, host):
        self.host = host

    def start(self, line, **options):
        return self.host.start(f"{_PATH}; {line}", **options)

    def run(self, line):
        return self.start(line).wait(TIMEOUT, check=True).output

    def underwatch(self, *arguments):
        return Command(self.host, arguments)


def _stage_libvmi(folder, library):
    folder.mkdir()
    shutil.copy(library, folder / "libvmi.so.0")
    # LibVMI asks for it by the name that only Debian's libxen-dev has.
    (folder / "libxenstore.so").symlink_to("/usr/lib/x86_64-linux-gnu/libxenstore.so.4")


@contextmanager
def dom0(libvmi=None):
    """`libvmi` is a build of the library with its Xen driver, to be had in dom0."""

    def stage(tree):
        stage_underwatch(tree / "python")
        stage_domu(tree / "domu")
        if libvmi:
            _stage_libvmi(tree / "lib", libvmi)

    (package,) = Archive(_SUITE).unpack(["xen-hypervisor-4.17-amd64"], dependencies=False)
    with mock.patch.dict(recipe.KERNELS, _KERNEL), tempfile.NamedTemporaryFile() as xen:
        xen.write(gzip.decompress((package / "files/boot/xen-4.17-amd64.gz").read_bytes()))
        xen.flush()
        (name,), modules = _KERNEL, ["xen_evtchn", "xen_privcmd", "xenfs", "xen_gntdev"]
        linux = f"{option_value(kernel.image(name))} {COMMAND_LINE}"
        with nested_host(
            stage,
            kernel=name,
            cpu="qemu64,+svm,+npt,+rdrand",
            modules=modules,
            packages=_PACKAGES,
            # These come last, and so replace the lab's own.
            extra=[
                *("-kernel", xen.name, "-append", _XEN),
                *("-initrd", f"{linux},{option_value(kernel.initramfs(name, modules))}"),
            ],
        ) as host:
            running = Dom0(host)
            running.run(_START)
            yield running
