"""A guest's writable disks, as QEMU describes them."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from underwatch._disk import images
from underwatch._disk.images import Image
from underwatch._errors import Error, Refused
from underwatch._hypervisor.machine import Qmp, device_path
from underwatch._vault.qemu.names import layer_of
from underwatch._vault.storage import safe_name

_DEVICES = ("virtio-blk-device", "scsi-hd", "ide-hd", "nvme", "nvme-ns")
_FILTERS = ("copy-before-write", "copy-on-read", "throttle")
_MIGRATION_RUN_STATES = ("inmigrate", "postmigrate", "finish-migrate", "save-vm", "restore-vm")
_NOT_MIGRATING = ("none", "completed", "failed", "cancelled")


class Busy(Error):
    """No point can be taken just now. The bitmaps keep the changes for the next."""


@dataclass(frozen=True)
class Drive:
    """A writable disk."""

    name: str
    device: str
    filters: tuple[str, ...]
    """Our nodes between the device and `node`, from the top."""
    node: str
    nodes: tuple[str, ...]
    """`node` and all that are beneath it, each before its children."""
    chain: tuple[tuple[str, str], ...]
    """The file name and the format of its image, and of each backing image."""
    size: int
    is_encrypted: bool
    writes: int
    bitmaps: Mapping[str, int]
    """How many bytes each of our bitmaps marks."""


def query(qmp: Qmp) -> list[Drive]:
    """The guest's writable disks."""
    statistics = {entry.get("qdev"): entry for entry in qmp("query-blockstats")}
    found = []
    for block in qmp("query-block"):
        device, medium = block.get("qdev"), block.get("inserted")
        if not (device and medium and device in statistics) or medium["ro"] or block["removable"]:
            continue
        if block["device"].startswith("pflash") or "flash" in device.rsplit("/", 1)[-1]:
            continue
        name = device.removesuffix("/virtio-backend").removeprefix("/machine/peripheral/")
        name = safe_name(block["device"] or name if "/" in name else name)
        found.append(_drive(qmp, name, medium, statistics[device]))
    return found


def _drive(qmp: Qmp, name: str, medium: Mapping[str, Any], top: Mapping[str, Any]) -> Drive:
    chain = list(_chain(medium["image"]))
    entry, filters = top, []
    while layer_of(entry["node-name"]):
        filters.append(entry["node-name"])
        entry = entry["parent"]
    if entry["node-name"] != medium["node-name"]:
        nodes = qmp("query-named-block-nodes", {"flat": True})
        medium = next((it for it in nodes if it["node-name"] == entry["node-name"]), {})
    bitmaps = medium.get("dirty-bitmaps", [])
    return Drive(
        name=name,
        device=device_path(top["qdev"]),
        filters=tuple(filters),
        node=entry["node-name"],
        nodes=tuple(_nodes(entry)),
        chain=tuple((it["filename"], it["format"]) for it in chain if it["format"] not in _FILTERS),
        size=chain[0]["virtual-size"],
        is_encrypted=any(it.get("encrypted") or '"luks"' in it["filename"] for it in chain),
        writes=top["stats"]["wr_operations"] + top["stats"]["unmap_operations"],
        bitmaps={it["name"]: it["count"] for it in bitmaps if layer_of(it.get("name", ""))},
    )


def _chain(image: Mapping[str, Any] | None) -> Iterator[Mapping[str, Any]]:
    while image:
        yield image
        image = image.get("backing-image")


def _nodes(entry: Mapping[str, Any] | None) -> Iterator[str]:
    while entry:
        yield entry.get("node-name", "")
        yield from _nodes(entry.get("parent"))
        entry = entry.get("backing")


def refusal(qmp: Qmp, drive: Drive) -> str:
    """Why a disk must not be copied, or nothing."""

    def get(name: str) -> Any:
        return qmp("qom-get", {"path": drive.device, "property": name})

    if drive.is_encrypted:
        return "QEMU encrypts it, and the vault would hold it in the clear, so it is not copied"
    if (kind := get("type")) not in _DEVICES:
        return f"a copy could stop the I/O of a {kind} device, so it is not copied"
    with suppress(Refused):
        if get("share-rw"):
            return "other machines may write to it (share-rw), so it is not copied"
    return ""


def is_sending(qmp: Qmp) -> bool:
    """Whether a migration or a save is under way."""
    return qmp("query-migrate").get("status", "none") not in _NOT_MIGRATING


def is_migrating(qmp: Qmp) -> bool:
    """Whether the guest is being migrated, saved or restored, or its disks are another QEMU's."""
    return is_sending(qmp) or qmp("query-status")["status"] in _MIGRATION_RUN_STATES


def has_iothread_bugs(qmp: Qmp) -> bool:
    """Whether this QEMU can abort by failing to take an I/O thread's lock, which 9.0 removed.

    It does when an NBD client leaves, and when a node is added above a request in flight.
    """
    return qmp("query-version")["qemu"]["major"] < 9 and bool(qmp("query-iothreads"))


def running_jobs(qmp: Qmp) -> list[str]:
    """The ids of the block jobs that have not ended, whoever started them."""
    return [job["id"] for job in qmp("query-jobs") if job["status"] != "concluded"]


def has_operator_acted(qmp: Qmp, disks: Iterable[Drive]) -> bool:
    """Whether the operator has begun a job or a migration, or changed one of these disks."""
    if any(not layer_of(it) for it in running_jobs(qmp)) or is_migrating(qmp):
        return True
    now = {(it.device, it.node, it.size) for it in query(qmp)}
    return any((it.device, it.node, it.size) not in now for it in disks)


def image_paths(qmp: Qmp, drive: Drive) -> list[str]:
    """The path of each image of a drive's chain. QEMU keeps a relative name as it was given."""
    paths = [name for name, _ in drive.chain]
    if any(not path.startswith("/") and ":" not in path for path in paths):
        with suppress(OSError):
            folder = Path(f"/proc/{qmp('query-cpus-fast')[0]['thread-id']}/cwd").readlink()
            return [it if ":" in it else os.path.normpath(folder / it) for it in paths]
    return paths


def live_images(qmp: Qmp) -> dict[str, Image]:
    """The writable disks by name, as their files are now. The guest may be changing them."""
    return {
        it.name: {**images.of_file(image_paths(qmp, it)[0], it.chain[0][1]), "force-share": True}
        for it in query(qmp)
        if it.chain and not it.is_encrypted
    }
