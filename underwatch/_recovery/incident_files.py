"""The files that `recover` writes for a guest's incidents."""

import heapq
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from underwatch._disk.reader.client import Unreadable
from underwatch._errors import InputError
from underwatch._proto.vault_pb2 import Tree
from underwatch._recovery import containers, paths, point_files
from underwatch._recovery.files import File, Lost, names
from underwatch._recovery.selection import Selection, select
from underwatch._vault import reading
from underwatch._vault.incidents import IncidentStore
from underwatch._vault.reading import PointReader


def chosen(guest: Path, stores: Sequence[IncidentStore], typed: Sequence[str]) -> Selection:
    """All that these incidents have, or what lies at the paths that were typed.

    An incident has true paths. One that it lacks may lead through a symbolic link, or be typed as
    in Windows, and the point from before the attack still has the file that it means.
    """
    spellings = [[paths.normal(it) for it in paths.spellings(text)] for text in typed]
    filed = [it.incident for it in stores]
    for wanted in spellings:
        wanted += [it for path in wanted for it in containers.other_names(filed, path)]
    selection, missing = select(stores, [it for each in spellings for it in each]), {}
    if not typed:
        return selection
    for text, wanted in zip(typed, spellings, strict=True):
        if not any(map(selection.has, wanted)):
            with suppress(InputError, Unreadable), reading.opened(guest) as points:
                before = {it.incident.point for it in stores}
                for point in (
                    it for it in points.points if it.id in before or it == points.points[-1]
                ):
                    wanted.append(paths.resolve(points.tree(point), text).path)
                    points.release(point)
        if not any(map(selection.has, wanted)):
            missing[wanted[0] or b"/"] = "no incident has it: --at WHEN looks in a restore point"
    limited = selection.within([it for each in spellings for it in each])
    limited.losses.update(missing)
    return limited


def files(
    guest: Path, selection: Selection, notify: Callable[[str], None]
) -> Iterator[File | Lost]:
    """The originals, merged with the trees that stay in their points. An original is older."""
    if not selection.trees:
        yield from selection.files()
        return
    losses: list[Lost] = []

    def only_files(found: Iterator[File | Lost]) -> Iterator[File]:
        for it in found:
            if isinstance(it, Lost):
                losses.append(it)
            else:
                yield it

    with reading.opened(guest) as points:
        sources = [selection.files(), *(_of_tree(points, it, notify) for it in selection.trees)]
        last = None
        for file in heapq.merge(*map(only_files, sources), key=lambda it: names(it.path)):
            if file.path != last:
                yield file
            last = file.path
    yield from losses


def _of_tree(
    points: PointReader, tree: Tree, notify: Callable[[str], None]
) -> Iterator[File | Lost]:
    if point := next((it for it in points.points if it.id == tree.point), None):
        yield from point_files.of_point(points, point, [os.fsdecode(tree.path)], notify)
    else:
        yield Lost(tree.path, f"the restore point {tree.point} is gone")
