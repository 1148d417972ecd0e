"""What `doctor` finds out about a host and a guest."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from underwatch._proto.guest_pb2 import Facts, Hypervisor

_LAB_TOOLS = {
    "qemu-system-x86_64": "qemu-system-x86",
    "qemu-img": "qemu-utils",
    "mke2fs": "e2fsprogs",
    "gcc": "gcc",
    "apt-get": "apt",
}


@dataclass(frozen=True)
class Check:
    """One finding of `doctor`, with its fix if it needs one."""

    name: str
    state: Literal["ok", "limited", "failed"]
    finding: str
    fix: str | None = None


_ABANDONED = Check(
    "traps",
    "failed",
    "an underwatch that was killed has left traps, and a hit freezes the guest",
    "run `trace` or `protect` on it, which lifts them",
)


FULL_PROTECTION = Check("protection", "ok", "full: by its calls, and with a vault by its disks too")


def disk_only(cause: str) -> Check:
    """The check of a guest whose memory cannot be used."""
    finding = (
        f"disk-only, since {cause}. With a vault it gets restore points, alarms, `pause` and "
        "`recover`, but not `kill`"
    )
    return Check("protection", "limited", finding)


def of_host() -> Iterator[Check]:
    """The checks of the host's cores and tools."""
    cores = len(os.sched_getaffinity(0))
    if cores > 1:
        yield Check("cores", "ok", f"{cores}; polling keeps one of them busy")
    else:
        finding = "one; polling sees a call only while it runs beside the guest"
        yield Check("cores", "limited", finding, "allow underwatch a second core, or use traps")
    path = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin", "/sbin"])
    missing = [package for tool, package in _LAB_TOOLS.items() if not shutil.which(tool, path=path)]
    if missing:
        finding = "cannot be built here; other guests can still be watched"
        yield Check("lab guests", "limited", finding, f"apt-get install {' '.join(missing)}")
    else:
        yield Check("lab guests", "ok", "can be built")


def of_guest(facts: Facts) -> Iterator[Check]:
    """The checks of a guest's kernel, and of its QEMU if it has one."""
    qemu = facts.hypervisor
    if qemu.is_qemu:
        how = "KVM" if qemu.kvm else "emulation"
        yield Check("QEMU", "ok", f"{qemu.version} with {how}; vCPUs: {facts.vcpus}")
    yield Check(
        "kernel",
        "ok",
        f"Linux {facts.kernel}, {facts.paging_levels}-level paging; {facts.origin}",
    )
    if not qemu.is_qemu:
        return
    yield _memory(facts)
    if facts.counts_io:
        yield Check("counters", "ok", "the guest counts reads and writes, so misses are known")
    else:
        finding = "the guest does not count reads and writes, so `missed` stays 0"
        yield Check("counters", "limited", finding, "boot a kernel with CONFIG_TASK_XACCT")
    if qemu.has_abandoned_traps:
        yield _ABANDONED
    elif qemu.no_traps:
        yield Check("traps", "limited", qemu.no_traps)
    elif qemu.holds_one_vcpu:
        finding = "through the channel: any number of threads, and a hit holds only its own vCPU"
        yield Check("traps", "ok", finding)
    elif qemu.kvm:
        finding = "four threads at most, and each hit stops every vCPU, so `protect` polls instead"
        fix = "run the guest on QEMU with the channel (`make qemu`); in a lab, pass --escalate trap"
        yield Check("traps", "limited", finding, fix)
    else:
        yield Check("traps", "ok", "through QEMU's GDB stub; each hit stops every vCPU briefly")


def _memory(facts: Facts) -> Check:
    # The hole below 1 MiB is part of QEMU's figure.
    mib = -(-facts.memory // 2**20)
    if facts.shared:
        return Check("RAM", "ok", f"{mib} MiB, shared and mapped")
    return Check(
        "RAM",
        "limited",
        f"{mib} MiB, not shared: it is read through QEMU's process, which makes a sample about "
        "100 times slower, so polling misses most short calls; traps and `protect` work",
        f"at the next start, give QEMU -object memory-backend-memfd,id=ram,size={mib}M,share=on "
        "-machine memory-backend=ram",
    )


def of_driver(facts: Facts) -> Iterator[Check]:
    """The checks of a guest that is reached through Xen or LibVMI."""
    driver = facts.hypervisor
    found = f"{driver.version}; vCPUs: {facts.vcpus}"
    if driver.untried:
        yield Check("driver", "limited", f"{found}; {driver.untried} is experimental")
    else:
        yield Check("driver", "ok", found)
    mib = facts.memory // 2**20
    if facts.shared:
        yield Check("RAM", "ok", f"{mib} MiB, mapped")
    else:
        finding = f"{mib} MiB, read through LibVMI, so polling misses more short calls"
        yield Check("RAM", "limited", finding, "use --qmp or --xen, which map it")
    yield _traps_of_driver(driver)
    if driver.only_reads:
        finding = "not through a file, so an alarm can only be logged"
        yield Check("pause and kill", "limited", finding, "use --qmp")
    else:
        yield Check("pause and kill", "ok", "both work")
    finding = "none: they need QEMU's block layer, so --vault and `recover` cannot be used"
    fix = "take snapshots of the guest's disks in their storage, such as LVM or ZFS"
    yield Check("restore points", "limited", finding, fix)


def _traps_of_driver(driver: Hypervisor) -> Check:
    if driver.has_abandoned_traps:
        return _ABANDONED
    if driver.no_traps:
        return Check("traps", "limited", driver.no_traps)
    finding = "int3, which every process hits while one is trapped; do not save or migrate then"
    return Check("traps", "ok", finding)
