"""What `doctor` says of a guest that is reached through Xen or LibVMI."""

from collections.abc import Iterator, Mapping
from typing import Any

from underwatch._checks import Check


def of_driver(facts: Mapping[str, Any]) -> Iterator[Check]:
    driver = facts["other"]
    found = f"{driver['version']}; vCPUs: {facts['vcpus']}"
    if driver["untried"]:
        yield Check("driver", "limited", f"{found}; {driver['untried']} is experimental")
    else:
        yield Check("driver", "ok", found)
    mib = facts["memory"] // 2**20
    if facts["shared"]:
        yield Check("RAM", "ok", f"{mib} MiB, mapped")
    else:
        finding = f"{mib} MiB, read through LibVMI, so polling misses more short calls"
        yield Check("RAM", "limited", finding, "use --qmp or --xen, which map it")
    yield _traps(driver)
    if driver["only_reads"]:
        finding = "not through a file, so an alarm can only be logged"
        yield Check("pause and kill", "limited", finding, "use --qmp")
    else:
        yield Check("pause and kill", "ok", "both work")
    finding = "none: they need QEMU's block layer, so --vault and `recover` cannot be used"
    fix = "take snapshots of the guest's disks in their storage, such as LVM or ZFS"
    yield Check("restore points", "limited", finding, fix)


def _traps(driver: Mapping[str, Any]) -> Check:
    if driver["abandoned"]:
        finding = "an underwatch that was killed has left traps, and a hit freezes the guest"
        return Check("traps", "failed", finding, "run `trace` or `protect` on it, which lifts them")
    if driver["no_traps"]:
        return Check("traps", "limited", driver["no_traps"])
    finding = "int3, which every process hits while one is trapped; do not save or migrate then"
    return Check("traps", "ok", finding)
