"""Copies a disk's clusters: from where they are, into a layer or a raw image."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import BinaryIO, NamedTuple

import zstandard

from underwatch._disk import nbd
from underwatch._disk.nbd import NbdClient
from underwatch._disk.qcow2.layout import CLUSTER, TABLE_ENTRIES, ZEROS, covering
from underwatch._disk.qcow2.reader import is_zero
from underwatch._disk.qcow2.writer import Qcow2Writer
from underwatch._disk.stack import Stack

_LEVEL = 3


class Clusters(NamedTuple):
    """One cluster with its data, or any number of clusters of zeros with none."""

    first: int
    end: int
    data: bytes | None = None


def flagged(client: NbdClient, first: int, end: int, flags: int) -> Iterator[tuple[int, int]]:
    """The ranges of whole clusters, within this one, whose status has any of these flags."""
    for start, stop, status in client.status(first * CLUSTER, end * CLUSTER):
        if status & flags and covering(start) < stop // CLUSTER:
            yield covering(start), stop // CLUSTER


def of_export(
    clients: Sequence[NbdClient], parts: Iterable[tuple[int, int, bool]]
) -> Iterator[Clusters]:
    """Reads clusters from an NBD export.

    Each of `parts` is a first cluster, an end, and whether the range is known to be zeros, in which
    case it is not read. Each client has one read under way, so that the server works while we do.
    """
    turns, step = itertools.cycle(clients), nbd.LARGEST_READ // CLUSTER
    pending = deque[tuple[int, int, NbdClient | None]]()

    def oldest() -> Iterator[Clusters]:
        first, end, client = pending.popleft()
        if not client:
            yield Clusters(first, end)
            return
        data = client.collect()
        for at, cluster in enumerate(range(first, end)):
            piece = data[at * CLUSTER : (at + 1) * CLUSTER]
            yield Clusters(cluster, cluster + 1, piece.ljust(CLUSTER, b"\0"))

    for start, stop, is_zeros in parts:
        for first in range(start, stop, stop - start if is_zeros else step):
            if len(pending) == len(clients):
                yield from oldest()
            end, client = (stop, None) if is_zeros else (min(first + step, stop), next(turns))
            if client:
                client.ask(first * CLUSTER, (end - first) * CLUSTER)
            pending.append((first, end, client))
    while pending:
        yield from oldest()


def of_files(stack: Stack) -> Iterator[Clusters]:
    """The clusters that a stack's files map."""
    for cluster, _, entry in stack.mapped():
        yield Clusters(cluster, cluster + 1, None if is_zero(entry) else stack.cluster(cluster))


def of_disk(stack: Stack) -> Iterator[Clusters]:
    """Every cluster of a stack that may hold data, whether in its files or beneath them."""
    total = covering(stack.size)
    for first in range(0, total, TABLE_ENTRIES):
        end, clusters = min(first + TABLE_ENTRIES, total), set[int]()
        if stack.bottom:
            clusters.update(range(first, end))
            for zeros in flagged(stack.bottom, first, end, nbd.READS_AS_ZEROS):
                clusters.difference_update(range(*zeros))
        for cluster in sorted(clusters.union(stack.nonzero(first, end))):
            yield Clusters(cluster, cluster + 1, stack.cluster(cluster))


def write_changes(runs: Iterable[Clusters], parent: Stack | None, writer: Qcow2Writer) -> None:
    """Writes what differs from `parent`, or everything if the parent cannot be read yet."""
    compressor = zstandard.ZstdCompressor(_LEVEL, write_checksum=True)
    for first, end, data in runs:
        if data is None or data == ZEROS:
            for cluster in parent.nonzero(first, end) if parent else range(first, end):
                writer.add_zeros(cluster)
        elif not parent or data != parent.cluster(first):
            writer.add_frame(first, compressor.compress(data))


def write_merged(
    stack: Stack, writer: Qcow2Writer, is_base: bool, step: Callable[[], None]
) -> None:
    """Writes several layers as one, with their frames as they are. `step` comes before each."""
    for cluster, file, entry in stack.mapped():
        step()
        if not is_zero(entry):
            writer.add_frame(cluster, file.frame(entry))
        elif not is_base:
            writer.add_zeros(cluster)


def write_raw(runs: Iterable[Clusters], size: int, file: BinaryIO) -> None:
    """Fills an empty file with a raw image, in which zeros are holes."""
    for first, _, data in runs:
        if data and data != ZEROS:
            file.seek(first * CLUSTER)
            file.write(data)
    file.truncate(size)
