"""A thin volume, whose chunks lie in a pool wherever a B-tree in the pool's metadata says."""

import bisect
import functools
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from underwatch._disk.ranges import END, Run
from underwatch._disk.reader.blocks import Blocks, Span
from underwatch._disk.reader.filesystem import Unsupported, require

_BLOCK, _SECTOR, _MAGIC = 4096, 512, 27022010
_SUPERBLOCK = struct.Struct("<32xQ280xQ8xI")
_NODE = struct.Struct("<4xIQIII4x")
_INTERNAL, _LEAF = 1, 2
# A leaf's value is a chunk of the pool, and in these low bits the time at which it was mapped.
_TIME_BITS = 24
_DEEPEST_TREE, _CACHED_NODES, _MAX_RUNS = 16, 1024, 2_000_000


class _Node(NamedTuple):
    is_leaf: bool
    keys: Sequence[int]
    values: Sequence[int]


class _Trees:
    """The B-trees of a pool's metadata, whose keys and values all have 64 bits."""

    def __init__(self, metadata: Blocks) -> None:
        self._metadata = metadata
        self._node = functools.lru_cache(_CACHED_NODES)(self._read)

    def _read(self, number: int) -> _Node:
        block = self._metadata.at(number * _BLOCK, _BLOCK).ljust(_BLOCK, b"\0")
        flags, own, count, room, width = _NODE.unpack_from(block)
        is_sound = flags in (_INTERNAL, _LEAF) and (own, width) == (number, 8)
        require(is_sound and count <= room <= (_BLOCK - _NODE.size) // 16, "a thin pool's tree")
        words = memoryview(block)[_NODE.size :].cast("Q")
        keys = words[:count].tolist()
        require(keys == sorted(set(keys)) and (keys or flags == _LEAF), "a thin pool's tree")
        return _Node(flags == _LEAF, keys, words[room : room + count])

    def leaf(self, root: int, key: int) -> tuple[_Node | None, int]:
        """The leaf in which a key belongs, or None if it is damaged, and where its keys end."""
        end = END
        try:
            for _ in range(_DEEPEST_TREE):
                if (node := self._node(root)).is_leaf:
                    return node, end
                at = max(1, bisect.bisect(node.keys, key))
                root, end = node.values[at - 1], min([end, *node.keys[at : at + 1]])
        except (ValueError, OSError):
            pass
        return None, end

    def runs(self, root: int, first: int, end: int) -> Iterator[Run]:
        """The mapped chunks between two keys. The place of those whose map is damaged is -1."""
        for _ in range(self._metadata.size // _BLOCK):
            leaf, limit = self.leaf(root, first)
            limit = min(limit, end)
            if leaf:
                start = count = place = 0
                low, high = (bisect.bisect_left(leaf.keys, it) for it in (first, limit))
                for key, value in zip(leaf.keys[low:high], leaf.values[low:high], strict=True):
                    if key != start + count or value >> _TIME_BITS != place + count:
                        yield from [(start, count, place)] if count else ()
                        start, count, place = key, 0, value >> _TIME_BITS
                    count += 1
                yield from [(start, count, place)] if count else ()
            else:
                yield first, limit - first, -1
            if (first := limit) == end:
                return
        # A tree with more leaves than there are blocks has some of them twice.
        yield first, end - first, -1


def volume(metadata: Blocks, data: Blocks, device: int, size: int) -> Blocks:
    """One device of a pool, as of the pool's last commit. What is not mapped reads as zeros."""
    magic, top, sectors = _SUPERBLOCK.unpack_from(metadata.at(0, _BLOCK))
    require(magic == _MAGIC and sectors and 0 < size < END // 2, "a thin pool")
    trees, chunk = _Trees(metadata), sectors * _SECTOR
    devices, _ = trees.leaf(top, device)
    if not devices:
        raise ValueError("a thin pool's list of devices is not valid")
    root = devices.values[devices.keys.index(device)]

    def fetch(offset: int, length: int) -> bytes:
        parts, at, end = [], offset, offset + length
        for first, count, place in trees.runs(root, offset // chunk, -(-end // chunk)):
            start, stop = max(first * chunk, offset), min((first + count) * chunk, end)
            part = data.at(start + (place - first) * chunk, stop - start) if place >= 0 else b""
            if len(part) != stop - start:
                raise OSError("a thin pool's map is damaged")
            parts += [bytes(start - at), part] if start > at else [part]
            at = stop
        return b"".join(parts).ljust(length, b"\0")

    def spans() -> Iterator[Span]:
        for number, (first, count, place) in enumerate(trees.runs(root, 0, -(-size // chunk))):
            if number == _MAX_RUNS:
                raise Unsupported("a thin volume lies in more than two million pieces")
            if place >= 0:
                length = min(count * chunk, size - first * chunk)
                yield from data.spans_of(place * chunk, length, first * chunk)

    return Blocks(fetch, size, spans)
