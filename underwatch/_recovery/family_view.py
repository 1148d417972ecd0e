"""Translates between a family's paths and those of findings.

A finding names a file where its file system is mounted whole. A family may have reached it through
a bind mount, or in a container.
"""

from collections.abc import Iterable, Sequence

from underwatch._proto.vault_pb2 import Case, Mount
from underwatch._recovery.files import is_within


class FamilyView:
    """A family's mounts, beside `mounts`, which are those of the guest's first process."""

    def __init__(self, case: Case, mounts: Sequence[Mount]) -> None:
        self._places = {it.path: _usual_place(it, mounts) for it in case.mounts}
        self.calls = {self.usual_path(it.path): it for it in case.changes}
        """What the family was seen to change, by the paths of findings."""
        used = {_holder(it.path, self._places) for it in case.changes}
        shared = (it for it in case.mounts if it.path in used and it in mounts and not it.layers)
        self._binds = {self._places[it.path]: it.path for it in shared}

    def usual_path(self, path: bytes) -> bytes:
        """A path of the family's as a finding has it."""
        mount = _holder(path, self._places)
        return path if mount is None else self._places[mount] + path[len(mount) :]

    def own_path(self, path: bytes) -> bytes:
        """A finding's path as the family had it, if that is good outside its container too."""
        place = _holder(path, self._binds)
        return path if place is None else self._binds[place] + path[len(place) :]


def _holder(path: bytes, folders: Iterable[bytes]) -> bytes | None:
    return max((it for it in folders if is_within(path, it)), key=len, default=None)


def _usual_place(mount: Mount, mounts: Sequence[Mount]) -> bytes:
    if mount.layers:
        return mount.layers[0] + mount.root
    same = [it for it in mounts if (it.uuid, it.device) == (mount.uuid, mount.device)]
    same = [
        it for it in same if any(it.uuid) and not it.is_contained and is_within(mount.root, it.root)
    ]
    best = min(same, key=lambda it: (len(it.root), len(it.path)), default=None)
    return best.path + mount.root[len(best.root) :] if best else mount.path
