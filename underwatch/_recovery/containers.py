"""Gives the files of an overlayfs the paths that people know them by.

Findings and incidents name such a file by its place in the upper folder.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from underwatch._proto.history_pb2 import Point
from underwatch._proto.vault_pb2 import Alias, Incident, Loss, Mount, Original
from underwatch._recovery.files import is_within


def aliases(mounts: Iterable[Mount], is_container: bool = False) -> list[Alias]:
    """Where these mounts show upper folders, with those that show the most first."""
    return [
        Alias(
            folder=it.layers[0] + it.root,
            path=it.path,
            is_container=is_container or it.is_contained,
        )
        for it in sorted(mounts, key=lambda it: (len(it.root), len(it.path)))
        if it.layers
    ]


def note(incident: Incident, points: Iterable[Point]) -> None:
    """Adds to an incident the aliases of its files, which the guest forgets with the container."""
    found = aliases(incident.case.mounts, is_container=True)
    found += aliases(it for point in points for it in point.mounts)
    paths = [it.path for it in _named(incident)] if found else []
    known = {(it.folder, it.is_container) for it in incident.aliases}
    for alias in found:
        if (key := (alias.folder, alias.is_container)) not in known:
            known.add(key)
            if any(is_within(it, alias.folder) for it in paths):
                incident.aliases.append(alias)


def _named(incident: Incident) -> list[Original | Loss]:
    """A tree is not among them, since it is read from its point by the path that it has."""
    return [*incident.originals, *incident.losses]


def renamed(path: bytes, by: Sequence[Alias]) -> bytes:
    """A path by the first of some aliases that shows it."""
    alias = next((it for it in by if is_within(path, it.folder)), None)
    return alias.path + path[len(alias.folder) :] if alias else path


def rename(incidents: Sequence[Incident], in_containers: bool) -> None:
    """Gives loaded incidents the paths of the guest's first process, or those of the containers.

    A container keeps the former if one of its files would take the place of another's.
    """
    every = [it for incident in incidents for it in incident.aliases]
    chosen = [it for it in every if not it.is_container]
    if in_containers and (own := [it for it in every if it.is_container]):
        paths = {it.path for incident in incidents for it in incident.originals}
        uses = Counter(renamed(it, [*own, *chosen]) for it in paths)
        clashes = [it for it in paths if uses[renamed(it, [*own, *chosen])] > 1]
        chosen[:0] = (it for it in own if not any(is_within(path, it.folder) for path in clashes))
    for incident in incidents if chosen else ():
        for it in (*_named(incident), *incident.folders):
            it.path = renamed(it.path, chosen) or b"/"
        incident.leftovers[:] = [renamed(it, chosen) for it in incident.leftovers]


def other_names(incidents: Sequence[Incident], path: bytes) -> Iterator[bytes]:
    """The other paths of a file that has this one in a container or in the guest."""
    every = [it for incident in incidents for it in incident.aliases]
    for alias in (it for it in every if is_within(path, it.path)):
        yield (stored := alias.folder + path[len(alias.path) :])
        yield from (renamed(stored, [it]) for it in every)
