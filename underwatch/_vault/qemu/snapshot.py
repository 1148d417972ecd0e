"""Holds a disk as it was, for as long as a copy takes, and serves it over NBD.

A copy-before-write filter saves what the guest overwrites meanwhile. If that fails or is too slow,
the snapshot is lost and the guest's write goes ahead.
"""

import socket
import tempfile
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from underwatch._disk import copying, nbd
from underwatch._disk.copying import Clusters
from underwatch._disk.nbd import NbdClient
from underwatch._disk.qcow2.layout import CLUSTER, covering
from underwatch._errors import Refused
from underwatch._hypervisor.machine import Qmp
from underwatch._vault.qemu import backup, clients, drives, files
from underwatch._vault.qemu.drives import Busy, Drive
from underwatch._vault.qemu.names import Role, layer_of

# One discard can be 2 GiB, all of which is saved first. A guest gives a disk 30 s to answer.
_SAVING_SECONDS = 25
_GREETING_SECONDS = 5
# So many reads are under way at once. A range no longer than that is read without asking about it.
_READERS = 8
_LISTENER = "underwatch-nbd"


def is_listening(qmp: Qmp, address: Path) -> bool:
    """Whether QEMU's NBD server is the one that we started."""
    # A crash may have left QEMU with the socket, and with no server to answer on it.
    with suppress(Refused):
        qmp("closefd", {"fdname": _LISTENER})
    try:
        with nbd.connect(address) as probe:
            probe.settimeout(_GREETING_SECONDS)
            # A client that leaves in any other way gets a line in QEMU's log.
            probe.recv(18)
            probe.sendall(b"\0\0\0\3IHAVEOPT\0\0\0\2\0\0\0\0")
            return bool(probe.recv(20))
    except TimeoutError:
        return any(layer_of(it["id"]) for it in qmp("query-block-exports"))
    except OSError:
        return False


def stop_stray_server(qmp: Qmp, address: Path) -> None:
    """Stops a server that we started at another address, as for another vault.

    Only its exports tell it from the operator's, so this must come before they are removed.
    """
    exports = [it["id"] for it in qmp("query-block-exports")]
    if exports and all(map(layer_of, exports)) and not is_listening(qmp, address):
        qmp("nbd-server-stop")


def start_server(qmp: Qmp, address: Path) -> None:
    """Starts QEMU's one NBD server, unless we have. It is refused if the operator has."""
    if is_listening(qmp, address):
        return
    stop_stray_server(qmp, address)
    address.unlink(missing_ok=True)
    with socket.create_server(str(address), family=socket.AF_UNIX) as listener:
        qmp("getfd", {"fdname": _LISTENER}, [listener.fileno()])
    try:
        listener_fd = {"type": "fd", "data": {"str": _LISTENER}}
        qmp("nbd-server-start", {"addr": listener_fd, "max-connections": 0})
    except Refused:
        with suppress(Refused):
            qmp("closefd", {"fdname": _LISTENER})
        raise


def take(qmp: Qmp, drive: Drive, layer: str, since: str | None, scratch: Path) -> None:
    """Holds the clusters that the bitmap `since` marks, or all of them, and starts a new bitmap.

    A write that comes before the filter is in is not held back, but the new bitmap has it.
    """
    name, wanted = Role.FILTER.of(layer), Role.WANTED.of(layer)
    # In qcow2, what a trim makes the filter save of unused space takes no room.
    with tempfile.TemporaryFile(dir=scratch) as file:
        target = files.qcow2_node(qmp, file, drive.size, name)
    actions = [backup.add_bitmap(drive.node, Role.BITMAP.of(layer))]
    if since:
        merge = {"node": drive.node, "target": wanted, "bitmaps": [since]}
        actions.append(backup.add_bitmap(drive.node, wanted, disabled=True))
        actions.append({"type": "block-dirty-bitmap-merge", "data": merge})
    backup.start(qmp, actions)
    options = {
        "driver": "copy-before-write",
        "node-name": name,
        "file": (*drive.filters, drive.node)[0],
        "target": target,
        "discard": "unmap",
        "on-cbw-error": "break-snapshot",
        "cbw-timeout": _SAVING_SECONDS,
        **({"bitmap": {"node": drive.node, "name": wanted}} if since else {}),
    }
    qmp("blockdev-add", options)
    # No mirror can begin beneath the filter. One that began earlier would miss the guest's writes.
    if drives.has_operator_acted(qmp, [drive]):
        raise Busy
    qmp("qom-set", {"path": drive.device, "property": "drive", "value": name})


def expose(qmp: Qmp, drive: Drive, layer: str, is_whole: bool) -> None:
    """Makes a snapshot that has been taken readable."""
    name = Role.FILTER.of(layer)
    # An external snapshot of the device would name our filter as its backing file, for good.
    # QEMU refuses that of a node which is already the backing file of another.
    with files.in_memory() as file:
        guard = files.qcow2_node(qmp, file, CLUSTER, Role.GUARD.of(layer))
    qmp("blockdev-add", {**guard, "node-name": Role.GUARD.of(layer), "backing": name})
    access = {"driver": "snapshot-access", "node-name": Role.SNAPSHOT.of(layer), "file": name}
    qmp("blockdev-add", access)
    serve(qmp, drive, layer, is_whole)


def serve(qmp: Qmp, drive: Drive, layer: str, is_whole: bool) -> None:
    """Exports a snapshot, unless it is exported already.

    The disk itself is exported too, for its bitmap and for what its backing images hold.
    """
    exported = {it["id"] for it in qmp("query-block-exports")}
    bitmaps = {} if is_whole else {"bitmaps": [Role.WANTED.of(layer)]}
    for name, options in (
        (Role.SNAPSHOT.of(layer), {"node-name": Role.SNAPSHOT.of(layer)}),
        (Role.LIVE.of(layer), {"node-name": drive.node, **bitmaps}),
    ):
        if name not in exported:
            qmp("block-export-add", {"type": "nbd", "id": name, "name": name, **options})


@contextmanager
def reader(qmp: Qmp, address: Path, layer: str) -> Iterator[NbdClient]:
    """A client of the snapshot of a whole disk, which stays in QEMU for as long as it has any."""
    with clients.connected(qmp, address, [(Role.SNAPSHOT.of(layer), nbd.ALLOCATION)]) as [client]:
        yield client


def is_broken(qmp: Qmp, address: Path, layer: str) -> bool:
    """Whether a snapshot of a whole disk can no longer be read. A slow answer does not say so."""
    try:
        with reader(qmp, address, layer) as client:
            client.read(0, 512)
    except OSError as error:
        return isinstance(error, nbd.ReadFailed)
    return False


def runs(qmp: Qmp, address: Path, layer: str, is_whole: bool) -> Generator[Clusters, None, None]:
    """What a snapshot holds."""
    held, live = Role.SNAPSHOT.of(layer), Role.LIVE.of(layer)
    exports = [(live, nbd.ALLOCATION), *[(held, nbd.ALLOCATION)] * (1 + _READERS)]
    if not is_whole:
        exports.append((live, nbd.DIRTY_BITMAP + Role.WANTED.of(layer)))
    with clients.connected(qmp, address, exports) as (now, then, *readers):
        ranges: Iterable[tuple[int, int]] = [(0, covering(then.size))]
        if not is_whole:
            marked = (it for it in readers.pop().status(0, then.size) if it[2] & nbd.IS_DIRTY)
            ranges = ((start // CLUSTER, covering(end)) for start, end, _ in marked)
        parts = (part for first, end in ranges for part in _parts(then, now, first, end))
        yield from copying.of_export(readers, parts)


def _parts(
    then: NbdClient, now: NbdClient, first: int, end: int
) -> Iterator[tuple[int, int, bool]]:
    """Splits a range of clusters into those that are known to be zeros, and the rest.

    A snapshot calls a hole all that its top image lacks, though a backing image may have it. But a
    hole has not been written since, so it was zeros if the disk says that it is zeros now.
    """
    if end - first > _READERS:
        for zeros in copying.flagged(now, first, end, nbd.READS_AS_ZEROS):
            for start, stop in copying.flagged(then, *zeros, nbd.READS_AS_ZEROS | nbd.IS_HOLE):
                yield first, start, False
                yield start, (first := stop), True
    yield first, end, False
