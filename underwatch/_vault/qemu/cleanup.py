"""Takes our objects out of QEMU, also those that a dead underwatch left at any step."""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path

from underwatch._errors import Refused
from underwatch._hypervisor.machine import Qmp
from underwatch._vault.qemu import drives, snapshot
from underwatch._vault.qemu.names import Role, layer_of


def sweep(
    qmp: Qmp, server: Path, layers: Collection[str], bitmaps: Collection[str], is_urgent: bool
) -> bool:
    """Removes all but these bitmaps, and what serves these layers. False if it must be repeated.

    A snapshot that someone is reading stays, unless this is urgent.
    """
    remaining: list[str] = []

    def is_unwanted(name: str) -> bool:
        return layer_of(name) not in (None, *layers)

    def attempt(command: str, arguments: dict[str, str]) -> None:
        try:
            qmp(command, arguments)
        except Refused:
            remaining.append(command)

    for job in qmp("query-jobs"):
        if is_unwanted(job["id"]):
            attempt(
                "job-dismiss" if job["status"] == "concluded" else "job-cancel", {"id": job["id"]}
            )
    for name in (it["id"] for it in qmp("query-block-exports")):
        if is_unwanted(name):
            attempt("block-export-del", {"id": name, "mode": "hard" if is_urgent else "safe"})
    nodes = qmp("query-named-block-nodes", {"flat": True})
    if unwanted := [it["node-name"] for it in nodes if is_unwanted(it["node-name"])]:
        _remove_nodes(qmp, unwanted)
        nodes = qmp("query-named-block-nodes", {"flat": True})
        remaining += [it["node-name"] for it in nodes if is_unwanted(it["node-name"])]
    for node in nodes:
        for name in (it.get("name", "") for it in node.get("dirty-bitmaps", [])):
            if is_unwanted(name) and name not in bitmaps:
                attempt("block-dirty-bitmap-remove", {"node": node["node-name"], "name": name})
    in_use = {layer_of(it["node-name"]) for it in nodes}
    _close_files(qmp, lambda label: is_unwanted(label) and layer_of(label) not in in_use)
    if server.exists() and not qmp("query-block-exports"):
        if snapshot.is_listening(qmp, server):
            qmp("nbd-server-stop")
        server.unlink(missing_ok=True)
    return not remaining


def _close_files(qmp: Qmp, is_unwanted: Callable[[str], bool]) -> None:
    for fdset in qmp("query-fdsets"):
        if any(is_unwanted(fd.get("opaque", "")) for fd in fdset["fds"]):
            with suppress(Refused):
                qmp("remove-fd", {"fdset-id": fdset["fdset-id"]})


def remove_backup(qmp: Qmp, layer: str) -> None:
    """Removes what one backup job leaves when it has ended, and touches nothing else."""
    name = Role.TARGET.of(layer)
    with suppress(Refused):
        qmp("job-dismiss", {"id": name})
    _delete(qmp, [name])
    _close_files(qmp, lambda label: label == name)


def _remove_nodes(qmp: Qmp, names: list[str]) -> None:
    """Takes our filters off their devices, and deletes as many of these nodes as it can.

    A filter stays on its device while its snapshot is read, or the reader would get newer data.
    """
    _delete(qmp, (it for it in names if it == Role.SNAPSHOT.of(layer_of(it) or "")))
    # The operator's job may have a filter of its own on top, which QEMU does not list.
    if not drives.running_jobs(qmp):
        left = {it["node-name"] for it in qmp("query-named-block-nodes", {"flat": True})}
        # One filter comes off at a time, since the next cannot while that one is still on it.
        for drive in (it for it in drives.query(qmp) if it.filters):
            top, beneath = (*drive.filters, drive.node)[:2]
            layer = layer_of(top) or ""
            if top in names and Role.SNAPSHOT.of(layer) not in left:
                _delete(qmp, [Role.GUARD.of(layer)])
                qmp("qom-set", {"path": drive.device, "property": "drive", "value": beneath})
    attached = {layer_of(it) for drive in drives.query(qmp) for it in drive.filters}
    names = [it for it in names if layer_of(it) not in attached]
    # A node can go only after those above it.
    while len(refused := _delete(qmp, names)) < len(names):
        names = refused


def _delete(qmp: Qmp, names: Iterable[str]) -> list[str]:
    """Deletes nodes, and returns those that QEMU refused to delete."""
    refused = []
    for name in names:
        try:
            qmp("blockdev-del", {"node-name": name})
        except Refused:
            refused.append(name)
    return refused


def remove_bitmaps(qmp: Qmp, drive: drives.Drive) -> None:
    """Removes our bitmaps from a disk, so that its next point compares all of it."""
    for name in drive.bitmaps:
        with suppress(Refused):
            qmp("block-dirty-bitmap-remove", {"node": drive.node, "name": name})


def finish_detaching(qmp: Qmp, drive: drives.Drive) -> None:
    """Deletes the nodes of a disk that libvirt detached while we used them.

    libvirt cannot delete them then, reports success all the same, and never tries again.
    """
    _delete(qmp, (name for name in drive.nodes if name.startswith("libvirt-")))
