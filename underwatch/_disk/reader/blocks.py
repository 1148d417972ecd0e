"""Runs of bytes on a disk."""

import bisect
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from underwatch._disk.stack import Stack

_CLUSTER, _CACHED_CLUSTERS = 64 << 10, 64

Span = tuple[int, int, int, str]
"""Part of a volume: its offset there, its length, its offset on a disk, and that disk's name."""
Logged = tuple[int, int, int, int]
"""What a journal shows in place of part of a volume: its offset, length, source and version.

It is the same at two moments if all four are, and as many bytes at the source are the same too.
"""


class Blocks:
    """A read-only run of bytes, such as a disk or a partition."""

    def __init__(
        self,
        fetch: Callable[[int, int], bytes],
        size: int,
        spans: Callable[[], Iterable[Span]] = tuple,
    ) -> None:
        self._fetch, self.size, self._find_spans = fetch, size, spans

    @functools.cached_property
    def spans(self) -> Sequence[Span]:
        """Where it lies on the disks, in order. Found on first use: a thin volume's are slow."""
        return list(self._find_spans())

    def at(self, offset: int, length: int) -> bytes:
        """The bytes at an offset, cut short at the end."""
        length = min(length, self.size - offset)
        return self._fetch(offset, length) if length > 0 and offset >= 0 else b""

    def part(self, start: int, size: int) -> "Blocks":
        """A slice, as a run of its own."""
        return Blocks(
            lambda offset, length: self.at(start + offset, length),
            size,
            lambda: self.spans_of(start, size, 0),
        )

    def spans_of(self, start: int, size: int, base: int) -> Iterator[Span]:
        """The spans of a slice, with offsets that begin at `base`."""
        spans = self.spans
        for at in range(max(0, bisect.bisect(spans, (start + 1,)) - 1), len(spans)):
            offset, length, place, disk = spans[at]
            if offset >= start + size:
                return
            if (first := max(offset, start)) < (last := min(offset + length, start + size)):
                yield base + first - start, last - first, place + first - offset, disk

    def logged(self) -> Iterator[Logged]:
        """The parts that come from a journal, in order."""
        return iter(())


class Replayed(Blocks):
    """A volume with its journal's changes in place."""

    def __init__(
        self, fetch: Callable[[int, int], bytes], size: int, logged: Callable[[], Iterable[Logged]]
    ) -> None:
        super().__init__(fetch, size)
        self._logged = logged

    def logged(self) -> Iterator[Logged]:
        return iter(self._logged())


def joined(parts: Mapping[int, Blocks]) -> Blocks:
    """Several runs as one, by the offset at which each begins."""
    starts = sorted(parts)

    def fetch(offset: int, length: int) -> bytes:
        start = starts[bisect.bisect(starts, offset) - 1]
        data = parts[start].at(offset - start, length)
        return (
            data + fetch(offset + len(data), length - len(data)) if 0 < len(data) < length else data
        )

    def spans() -> Iterator[Span]:
        return ((start + it[0], *it[1:]) for start in starts for it in parts[start].spans)

    return Blocks(fetch, starts[-1] + parts[starts[-1]].size, spans)


def put(data: bytearray, offset: int, part: bytes) -> None:
    """Overwrites `data` from an offset, leaving out what of `part` would lie outside it."""
    start, end = max(0, offset), min(len(data), offset + len(part))
    if start < end:
        data[start:end] = part[start - offset : end - offset]


def of_stack(stack: Stack, name: str, faults: set[str]) -> Blocks:
    """A whole disk. Its name is put in `faults` if its layers fail to give some of its bytes."""

    def fetch(offset: int, length: int) -> bytes:
        try:
            return stack.read(offset, length)
        except (ConnectionError, TimeoutError):
            # The NBD server is gone or stalled. An error would be reported as lasting damage,
            # whereas the client starts a new reader after a crash.
            os._exit(1)
        except OSError:
            faults.add(name)
            raise

    return _cached(Blocks(fetch, stack.size, lambda: [(0, stack.size, 0, name)]))


def _cached(disk: Blocks) -> Blocks:
    """Wraps a disk in a small cache of clusters.

    Inodes are read one by one, and each read would otherwise decompress a cluster or ask a server.
    """

    @functools.lru_cache(_CACHED_CLUSTERS)
    def cluster(number: int) -> bytes:
        return disk.at(number * _CLUSTER, _CLUSTER)

    def fetch(offset: int, length: int) -> bytes:
        number, start = divmod(offset, _CLUSTER)
        if start + length > _CLUSTER:
            return disk.at(offset, length)
        return cluster(number)[start : start + length]

    return Blocks(fetch, disk.size, lambda: disk.spans)
