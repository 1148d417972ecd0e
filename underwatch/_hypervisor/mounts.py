"""The guest's table of mounts, and which of QEMU's disks each mount is on.

The two sides meet in a disk's address: the slot and function of each PCI device from the root
bus down, then its place on that controller, as in `02.0/00.0 scsi 0:1:0`. Bus numbers and names
such as `sda` are no part of it, since the guest chooses them.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from underwatch import _core
from underwatch._errors import Refused
from underwatch._hypervisor.machine import Qmp, device_path
from underwatch._proto.vault_pb2 import Mount, Mounts

MAX_MOUNTS = 400
MAX_BYTES = 128 << 10
_KERNEL_INTERFACES = frozenset(
    b"autofs binfmt_misc bpf cgroup cgroup2 configfs debugfs devpts efivarfs fusectl hugetlbfs "
    b"mqueue nfsd nsfs proc pstore rpc_pipefs securityfs selinuxfs sysfs tracefs".split()
)
_ROOT_BRIDGES = ("/machine/i440fx", "/machine/q35")
_ATA_CLASSES = (0x0101, 0x0106)
_DEVICE = re.compile(
    rb"""pci0000:00 (?P<pci> (/0000:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7])+ ) /
    ( virtio\d+/block
    | nvme/nvme\d+
    | ata(?P<port>\d+)/host\d+/target[\d:]+/\d+:0:(?P<unit>\d+):0/block
    | (virtio\d+/)?host\d+/target[\d:]+/\d+:(?P<target>\d+:\d+):(?P<lun>\d+)/block
    ) /""",
    re.VERBOSE,
)
# Linux keeps the addressing method in the top bits of a LUN that is 256 or more.
_LUN_BITS = 0x3FFF


def table(guest: _core.Guest, disks: Mapping[str, str]) -> list[Mount]:
    """The mounts of the guest's first process that hold files. `disks` is from `addresses`.

    Past `MAX_MOUNTS` or `MAX_BYTES`, those on block devices and with short paths are kept.
    """
    mounts = [
        it for it in Mounts.FromString(guest.mounts()).mounts if it.kind not in _KERNEL_INTERFACES
    ]
    ranked = sorted(enumerate(mounts), key=lambda it: (not _is_on_disk(it[1]), len(it[1].path)))
    kept, room = [], MAX_BYTES
    for at, mount in ranked[:MAX_MOUNTS]:
        if (room := room - mount.ByteSize()) >= 0:
            kept.append(at)
    mounts = [mounts[at] for at in sorted(kept)]
    name_disks(mounts, disks)
    return mounts


def _is_on_disk(mount: Mount) -> bool:
    """Btrfs may have several devices, so Linux gives its mounts none."""
    return bool(mount.device) or mount.kind == b"btrfs"


def name_disks(mounts: Iterable[Mount], disks: Mapping[str, str]) -> None:
    """Sets the `disk` of each mount whose device is at one of the addresses in `disks`."""
    names = {address: name for name, address in disks.items()}
    for mount in mounts:
        if name := names.get(_guest_address(mount.device)):
            mount.disk = name


def addresses(qmp: Qmp, devices: Mapping[str, str]) -> dict[str, str]:
    """Each disk's address by its name, given the `qdev` that `query-block` has for it.

    A disk is left out if its address cannot be told, or is not its alone.
    """
    found = {}
    for name, device in devices.items():
        with suppress(Refused):
            if address := _qemu_address(qmp, device):
                found[name] = address
    uses = Counter(found.values())
    return {name: address for name, address in found.items() if uses[address] == 1}


def _guest_address(device: bytes) -> str:
    if not (match := _DEVICE.match(device)):
        return ""
    pci = "/".join(it[-4:] for it in match["pci"].decode().split("/")[1:])
    if match["port"]:
        return f"{pci} ata {int(match['port']) - 1}:{int(match['unit'])}"
    if match["target"]:
        return f"{pci} scsi {match['target'].decode()}:{int(match['lun']) & _LUN_BITS}"
    return pci


def _qemu_address(qmp: Qmp, device: str) -> str:
    def get(path: str, name: str) -> Any:
        return qmp("qom-get", {"path": path, "property": name})

    path = device_path(device)
    slots, place = list[str](), ""
    while path not in _ROOT_BRIDGES:
        if not (bus := get(path, "parent_bus")):
            return ""
        kind = get(bus, "type")
        if kind in ("PCI", "PCIE"):
            slot, function = divmod(get(path, "addr"), 8)
            slots.insert(0, f"{slot:02x}.{function}")
        elif kind == "SCSI":
            place = f" scsi {get(path, 'channel')}:{get(path, 'scsi-id')}:{get(path, 'lun')}"
        elif kind == "IDE" and _ata_controllers(qmp("query-pci")[0]) == 1:
            # Linux numbers the ports of all controllers in one series, in the order of probing.
            place = f" ata {bus.rpartition('.')[2]}:{get(path, 'unit')}"
        elif kind not in ("virtio-pci-bus", "nvme-bus"):
            return ""
        path = bus.rpartition("/")[0]
    return "/".join(slots) + place


def _ata_controllers(bus: Mapping[str, Any]) -> int:
    return sum(
        (it["class_info"]["class"] in _ATA_CLASSES) + _ata_controllers(it.get("pci_bridge", {}))
        for it in bus.get("devices", ())
    )
