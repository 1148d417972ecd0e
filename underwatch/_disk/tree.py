"""The files on a set of disks, by the paths that they have in the guest."""

import re
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from underwatch._disk.overlay import Overlay, without_overlay_attributes
from underwatch._disk.reader.client import DiskReader, Entry, Unreadable, VolumeInfo, is_folder
from underwatch._proto.vault_pb2 import Mount
from underwatch._text import escaped

_BY_PLACE = {
    **dict.fromkeys((b"ntfs", b"ntfs3"), ("NTFS",)),
    **dict.fromkeys((b"fat", b"vfat", b"msdos"), ("FAT",)),
    b"exfat": ("exFAT",),
    b"fuseblk": ("NTFS", "exFAT", "FAT"),
}
"""The kinds of mount for which Linux may keep no UUID, with the kinds of volume that they show."""
_READABLE = (b"ext4", b"ext3", b"ext2", b"xfs", b"btrfs", *_BY_PLACE)
_DISKLESS = (
    *(b"tmpfs", b"ramfs", b"rootfs", b"devtmpfs"),
    *(b"nfs", b"nfs4", b"cifs", b"smb3", b"ceph", b"9p", b"virtiofs"),
)
_LONGEST_VOLUME_NAME = 200
MAX_PATH = 4096
MAX_DEPTH = 4096
PLACEHOLDER = Entry._make(0 for _ in Entry._fields)._replace(volume=-1, mode=stat.S_IFDIR | 0o755)
"""A folder that is on no volume: it leads to a mount point, or what is there cannot be read."""


class UnsupportedFileSystem(Unreadable):
    """The file may be on a disk that has restore points, but only a whole image can show it."""


class NotOnDisk(Unreadable):
    """The path lies in the guest's memory or on a server, so no restore point could have it."""


class FileTree:
    """The file systems of one moment, joined as a table of mounts says.

    A volume that no mount leads to is a top-level folder, which is named after it. If `mounts` are
    not the first process's, then `outer` are, by which the layers of an overlayfs are named.
    """

    def __init__(
        self, moment: int, reader: DiskReader, mounts: Sequence[Mount], outer: Sequence[Mount] = ()
    ) -> None:
        self.moment, self.reader, self._outer = moment, reader, outer or mounts
        self._mounts = {it.path: it for it in mounts if not it.is_contained}
        self._overlays: dict[bytes, Overlay] = {}
        # By UUID and then by device: the disk and start of each file system that is mounted.
        self._places: dict[bytes, dict[bytes, tuple[str, int]]] = {}
        for mount in mounts:
            if mount.kind in _READABLE:
                self._places.setdefault(mount.uuid, {})[mount.device] = _place(mount)

    @cached_property
    def without_overlays(self) -> "FileTree":
        """The first process's files, with what an overlayfs covers in its place."""
        plain = [it for it in self._outer if it.kind != b"overlay"]
        return FileTree(self.moment, self.reader, plain)

    def attributes(self, path: bytes, entry: Entry) -> dict[bytes, bytes]:
        """The extended attributes of the entry at a path."""
        found = self.reader.attributes(entry)
        if found and self._overlay(self.mount(path)):
            return without_overlay_attributes(found)
        return found

    def _overlay(self, mount: Mount | None) -> Overlay | None:
        if not (mount and mount.layers):
            return None
        if mount.path not in self._overlays:
            self._overlays[mount.path] = Overlay(self.without_overlays, mount.layers)
        return self._overlays[mount.path]

    def mount(self, path: bytes) -> Mount | None:
        """The mount that a path lies in. One is made up for a volume that has none."""
        path = _normal(path)
        with suppress(Unreadable):
            if unmounted := self._unmounted.get(_top(path)):
                return unmounted[0]
        inside = path + b"/"
        holders = (it for it in self._mounts if inside.startswith(it + b"/"))
        return self._mounts.get(max(holders, key=len, default=b""))

    def unreadable_volumes(self) -> list[VolumeInfo]:
        """The volumes that may hold files which this tree cannot show, such as LUKS."""
        return [it for it in self.reader.volumes() if not it.is_understood()]

    def mounted_paths(self, volume: int) -> Callable[[bytes], bytes | None]:
        """Gives the one path of what has a path inside a volume, or None if no mount shows it.

        The mount that shows most of the volume comes first, and then the one with the least path.
        """
        ways = []
        for mount in self._mounts.values():
            with suppress(Unreadable):
                if self._volume(mount) == volume:
                    above = (it + b"/" for it in self._mounts if it.startswith(mount.path + b"/"))
                    ways.append((_normal(mount.root), mount.path, tuple(above)))
        ways.sort(key=lambda it: (len(it[0]), len(it[1]), it[1]))

        def path_of(inner: bytes) -> bytes | None:
            for root, point, covered in ways:
                path = point + inner[len(root) :]
                if (inner + b"/").startswith(root + b"/") and not (path + b"/").startswith(covered):
                    return path or b"/"
            return None

        return path_of

    def folder_of(self, volume: int) -> bytes:
        """The top-level folder that stands for a volume where no mount shows it."""
        made_up = (path for path, (_, at) in self._unmounted.items() if at == volume)
        return next(made_up, _folder(self.reader.volumes()[volume]))

    def find(self, path: bytes) -> Entry | None:
        """The entry at a path, if there is one. It follows no symbolic link."""
        path = _normal(path)
        try:
            entry = self._stored(path) or (PLACEHOLDER if path in self._mounts else None)
        except Unreadable:
            if self._ways_to_mounts(path):
                return PLACEHOLDER
            raise
        return entry if is_folder(entry) or not self._ways_to_mounts(path) else PLACEHOLDER

    def listing(self, path: bytes) -> dict[bytes, Entry]:
        """A folder's entries, or none if the path is no folder.

        The empty name is there if some entries could not be read.
        """
        return self._listing(_normal(path), None)

    def entries(self, path: bytes) -> Iterator[tuple[bytes, Entry | Unreadable]]:
        """All that is beneath a folder, in the order of names and each folder before its content.

        A folder that cannot be listed, or only in part, comes again with the reason.
        """
        path = _normal(path)
        # For each open folder: the length of its path, the folders seen in its mount, and the rest
        # of its entries. Only the current path is held, since a deep one is long.
        stack: list[tuple[int, set[int], Iterator[tuple[bytes, Entry]]]] = []
        entry: Entry | None = None
        seen = set[int]()
        while True:
            try:
                entry = entry or self.find(path)
                if len(stack) > MAX_DEPTH:
                    raise Unreadable(f"it lies more than {MAX_DEPTH} folders deep")
                if entry and entry.number in seen and entry is not PLACEHOLDER:
                    raise Unreadable("the file system is damaged: it has this folder twice")
                seen.update([entry.number] if entry else [])
                stack.append((len(path), seen, iter(sorted(self._listing(path, entry).items()))))
            except Unreadable as error:
                yield path, error
            entry = None
            while not is_folder(entry):
                if not stack:
                    return
                length, seen, rest = stack[-1]
                name, entry = next(rest, (b"", None))
                if not entry:
                    stack.pop()
                elif name:
                    path = path[:length] + b"/" + name
                    yield path, entry
                else:
                    yield path[:length], Unreadable("some of its entries cannot be read")
                    entry = None
            if path in self._mounts or path in self._unmounted:
                seen = set()

    def _listing(self, path: bytes, folder: Entry | None) -> dict[bytes, Entry]:
        """As `listing`. Giving the folder's entry, if it is known, saves a search from the root."""
        ways = self._ways_to_mounts(path)
        try:
            if not folder or folder is PLACEHOLDER:
                folder = self._stored(path)
            if (mount := self.mount(path)) and (overlay := self._overlay(mount)):
                listing = overlay.listing(_normal(mount.root + path[len(mount.path) :]))
            else:
                listing = self.reader.listing(folder) if folder and is_folder(folder) else {}
        except Unreadable as error:
            if not ways:
                raise
            is_whole = isinstance(error, NotOnDisk) or not self._mounts
            listing = {} if is_whole else {b"": PLACEHOLDER}
        if not ways:
            return listing
        listing = dict(listing)
        for name in ways:
            try:
                listing[name] = self.find(path + b"/" + name) or PLACEHOLDER
            except Unreadable:
                listing[name] = PLACEHOLDER
        return listing

    def _ways_to_mounts(self, folder: bytes) -> set[bytes]:
        """The names in a folder that are mount points or lead to one."""
        inside = folder + b"/"
        points = self._mounts if folder else [*self._mounts, *self._unmounted]
        names = (it[len(inside) :].partition(b"/")[0] for it in points if it.startswith(inside))
        return set(names) - {b"", b".", b".."}

    def _stored(self, path: bytes) -> Entry | None:
        """The entry that a volume has at a path."""
        if unmounted := self._unmounted.get(_top(path)):
            return self.reader.find(self.reader.root_of(unmounted[1]), path[len(_top(path)) :])
        return self._mounted(self.mount(path), path)

    def _mounted(self, mount: Mount | None, path: bytes) -> Entry | None:
        if not mount:
            folders = ", ".join(map(escaped, list(self._unmounted)[:8]))
            hint = f", so its files are under {folders}" if folders else ""
            raise Unreadable(f"the guest's table of mounts could not be read{hint}")
        if overlay := self._overlay(mount):
            return overlay.find(_normal(mount.root + path[len(mount.path) :]))
        root = self.reader.root_of(self._volume(mount))
        return self.reader.find(root, mount.root + path[len(mount.path) :])

    def _volume(self, mount: Mount) -> int:
        """The index of a mount's volume."""
        if mount.kind in _DISKLESS:
            raise NotOnDisk(f"it was on {escaped(mount.kind)}, not on one of the guest's disks")
        if mount.kind not in _READABLE:
            raise UnsupportedFileSystem(
                f"it was on {escaped(mount.kind)}, which only a whole image can show"
            )
        volumes = self.reader.volumes()
        found = [at for at, it in enumerate(volumes) if _may_hold(it, mount)]
        if not found:
            raise UnsupportedFileSystem(
                "its file system is encrypted, damaged, or on no disk with restore points"
            )
        # A second mounted file system with this UUID makes it ambiguous, on whatever disk it is.
        places, place = list(self._places[mount.uuid].values()), _place(mount)
        if len(found) == 1 and (len(places) == 1 or _has_no_uuid(mount)):
            return found[0]
        for at in found:
            if (volumes[at].disk, volumes[at].start) == place and places.count(place) == 1:
                return at
        names = " or ".join(volumes[at].name for at in found[:8])
        raise UnsupportedFileSystem(
            f"its file system has the same UUID as another, and nothing shows that it is {names}"
        )

    @cached_property
    def _unmounted(self) -> dict[bytes, tuple[Mount, int]]:
        """By its folder, a mount for each readable volume that has none, and the volume's index."""
        volumes = dict(enumerate(self.reader.volumes()))
        for mount in self._mounts.values():
            with suppress(Unreadable):
                volumes.pop(self._volume(mount), None)
        kinds = {at: it.kind.lower().encode() for at, it in volumes.items()}
        volumes = {at: it for at, it in volumes.items() if kinds[at] in _READABLE}
        taken, unmounted = {_top(it) for it in self._mounts}, {}
        with suppress(Unreadable):
            if volumes and b"" in self._mounts and (root := self._mounted(self._mounts[b""], b"")):
                taken |= {b"/" + name for name in self.reader.listing(root)}
        for at, volume in volumes.items():
            path = _folder(volume)
            while path in taken:
                path += b"_"
            taken.add(path)
            unmounted[path] = Mount(path=path, kind=kinds[at], uuid=volume.uuid), at
        return unmounted


def _folder(volume: VolumeInfo) -> bytes:
    name = "-".join(re.findall(r"\w+", volume.name, re.ASCII))[:_LONGEST_VOLUME_NAME]
    return b"/" + (name or "volume").encode()


def _has_no_uuid(mount: Mount) -> bool:
    return mount.kind in _BY_PLACE and not any(mount.uuid)


def _may_hold(volume: VolumeInfo, mount: Mount) -> bool:
    if _has_no_uuid(mount):
        is_of_kind = volume.kind.partition(" ")[0] in _BY_PLACE[mount.kind]
        return is_of_kind and (volume.disk, volume.start) == _place(mount)
    return bool(mount.uuid) and volume.uuid == mount.uuid


def _place(mount: Mount) -> tuple[str, int]:
    """A mount's disk and start, as `VolumeInfo` has them."""
    return escaped(mount.disk.encode()), mount.start


def _normal(path: bytes) -> bytes:
    """A path with one slash before each name. The root is empty."""
    return b"".join(b"/" + name for name in path.split(b"/") if name)


def _top(path: bytes) -> bytes:
    """The top-level folder of a path."""
    return b"/".join(path.split(b"/", 2)[:2])
