"""Gives up the points that `retention` names, and frees the space that only they needed."""

from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import closing
from functools import partial

from underwatch._disk import copying
from underwatch._disk.qcow2.layout import DamagedImage
from underwatch._disk.stack import Stack
from underwatch._proto.history_pb2 import Index, Layer, Point
from underwatch._vault import history, retention, storage
from underwatch._vault.history import History
from underwatch._vault.space import Space


def _needed(index: Index) -> set[str]:
    """The layers that a point names, that a copy in progress builds on, or that the next will."""
    named = {name for point in index.points for name in point.layers.values()}
    disks = {disk for point in index.points for disk in point.layers}
    newest = {it.disk: it.name for it in index.layers if it.disk in disks}
    unstored = [it for it in index.layers if it.state != Layer.STATE_STORED]
    return {*named, *newest.values(), *(it.parent for it in unstored)}


def prune(
    points: History,
    space: Space,
    age: int,
    pinned: Callable[[Index], Collection[str]],
    is_short: bool,
    step: Callable[[], None] = lambda: None,
) -> None:
    """Thins and expires the points. `step` is called often during a merge, and may raise."""

    def surplus(index: Index) -> set[str]:
        """The ids of the points that can go.

        Durable points are thinned apart from the others, which may yet be lost.
        """
        durable, groups = history.durable(index), defaultdict[bool, list[Point]](list)
        for point in index.points:
            groups[point.id in durable].append(point)
        rules = points.clock(), age, pinned(index), is_short
        return {it for group in groups.values() for it in retention.surplus(group, *rules)}

    if surplus(points.index):
        with points.changing() as index:
            dropped = surplus(index)
            storage.keep(index.points, lambda it: it.id not in dropped)
            used = history.ancestors(index, _needed(index))
            storage.keep(index.layers, lambda it: it.name in used)
    index = points.index
    sizes = {it.name: storage.used([points.path(it.name)]) for it in index.layers}
    damage = None
    for run in retention.mergeable(index.layers, _needed(index), sizes, is_short):
        try:
            if sum(sizes[it.name] for it in run) < space.free():
                _merge(points, run, step)
        except DamagedImage as error:
            damage = error
    if damage:
        raise damage


def _merge(points: History, run: list[Layer], step: Callable[[], None]) -> None:
    """Replaces a run of layers, newest first, with one file.

    That has the top layer's name and shows the same disk, so the layers above need no change.
    """
    top, beneath = run[0], {it.name for it in run[1:]}
    with closing(history.LayerFiles(points.guest)) as layers:
        files = [it for it in layers.chain(top.name)[0] if it.name in (top.name, *beneath)]
        parent = files[-1].backing.removesuffix(history.SUFFIX)
        merged = Layer(name=top.name, size=top.size, parent=parent)
        fill = partial(copying.write_merged, Stack(files), is_base=not parent, step=step)
        points.write_layer(merged, fill, history.MERGING)
    with points.changing() as index:
        for layer in (it for it in index.layers if it.name == top.name):
            layer.parent = parent
        # A crash may have come between an earlier merge and its index.
        used = history.ancestors(index, [*_needed(index), top.name])
        storage.keep(index.layers, lambda it: it.name in used or it.name not in beneath)
