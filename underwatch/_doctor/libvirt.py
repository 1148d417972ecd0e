"""What `doctor` finds out about libvirt, Proxmox and the confinement of QEMU."""

import ctypes.util
import dataclasses
import shlex
import socket
from collections.abc import Iterator
from typing import Literal
from xml.etree import ElementTree

from underwatch._doctor import apparmor, checks
from underwatch._doctor.checks import Check
from underwatch._errors import GuestError
from underwatch._hypervisor import proxmox
from underwatch._hypervisor.machine import Machine, Qmp
from underwatch._proto.guest_pb2 import Facts
from underwatch._text import defused

SHARED_RAM = """\
<memoryBacking>
  <source type='memfd'/>
  <access mode='shared'/>
</memoryBacking>"""
_HUGE_PAGES = "<access mode='shared'/>"
_VAULT = "/var/lib/underwatch/vault"
_SELINUX = f"""\
label the restore points, with your vault's path, and let QEMU use our descriptors:
  semanage fcontext -a -t svirt_image_t '{_VAULT}(/.*)?' && restorecon -R {_VAULT}
  echo '(allow virt_domain unconfined_service_t (fd (use)))
  (allow virt_domain unconfined_service_t
    (unix_stream_socket (read write listen accept getattr getopt)))
  ' > underwatch.cil && semodule -i underwatch.cil"""
_SECURITY_MODULES = {"apparmor": "AppArmor", "selinux": "SELinux"}


def of_host() -> Iterator[Check]:
    """The checks of how this host runs its guests. They connect to nothing."""
    if proxmox.is_here():
        finding = "it has no libvirt, and needs each VM's QMP socket for itself"
        yield Check("Proxmox", "limited", finding, proxmox.recipe())
    elif ctypes.util.find_library("virt-qemu"):
        yield Check("libvirt", "ok", "installed: check a guest with `doctor --domain NAME`")
    else:
        finding = "not installed, so guests are named by their QMP sockets"
        yield Check("libvirt", "limited", finding, f"on Proxmox, {proxmox.recipe()}")


def of_domain(machine: Machine, facts: Facts) -> Iterator[Check]:
    """The checks of a guest, with fixes that suit its domain's definition."""
    definition, has_channel = _definition(machine), facts.hypervisor.holds_one_vcpu
    edit = f"`virsh edit {defused(shlex.quote(machine.name))}`"
    yield Check(
        "libvirt",
        "ok",
        "commands and pauses go through it; it marks the domain as tainted (custom-monitor)",
    )
    for check in checks.of_guest(facts):
        if check.name == "RAM" and check.fix:
            has_backing = definition.find("memoryBacking/hugepages") is not None
            where, lines = ("memoryBacking", _HUGE_PAGES) if has_backing else ("domain", SHARED_RAM)
            fix = f"with {edit}, put this in <{where}>, then shut the domain down and start it:"
            check = dataclasses.replace(check, fix=f"{fix}\n{lines}")
        elif check.name == "traps" and check.state != "failed" and not has_channel:
            check = Check(
                "traps",
                "limited",
                "each would send lifecycle events and drop the disk leases, so `protect` polls",
                f"install the QEMU of `make qemu`, and with {edit} put this in <devices>:\n"
                "<emulator>/usr/local/bin/qemu-system-x86_64</emulator>",
            )
        yield check
    yield from of_label(machine)


def of_label(machine: Machine) -> Iterator[Check]:
    """The checks of what confines a domain's QEMU."""
    return confinement(_definition(machine), _takes_descriptors(machine.execute))


def _definition(machine: Machine) -> ElementTree.Element:
    assert machine.domain
    return ElementTree.fromstring(machine.domain.xml())


def _takes_descriptors(qmp: Qmp) -> bool:
    """The kernel drops a descriptor that the receiver's label may not have."""
    name = {"fdname": "underwatch-doctor"}
    with socket.socket(socket.AF_UNIX) as probe:
        try:
            qmp("getfd", name, [probe.fileno()])
            qmp("closefd", name)
        except GuestError:
            return False
    return True


def confinement(definition: ElementTree.Element, takes_descriptors: bool) -> Iterator[Check]:
    """The checks of QEMU's AppArmor or SELinux label."""
    labels = {
        model: defused(label)
        for it in definition.findall("seclabel")
        if (model := it.get("model", "")) in _SECURITY_MODULES and (label := it.findtext("label"))
    }
    for model, label in labels.items():
        fix = apparmor.advice(_VAULT) if model == "apparmor" else _SELINUX
        if takes_descriptors:
            finding = "detection works; unless its rules allow them, it refuses restore points"
        else:
            finding = "it refuses our descriptors, so there are no restore points and no traps"
        state: Literal["limited", "failed"] = "limited" if takes_descriptors else "failed"
        yield Check(_SECURITY_MODULES[model], state, f"QEMU runs as {label}: {finding}", fix)
    if not labels and takes_descriptors:
        yield Check("confinement", "ok", "QEMU has no AppArmor or SELinux label")
    elif not labels:
        finding = "QEMU cannot be passed descriptors, so there are no restore points and no traps"
        yield Check("confinement", "failed", finding, "upgrade libvirt to 8.2 or later")
