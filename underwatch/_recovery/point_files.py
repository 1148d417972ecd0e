"""Takes files and folders out of a restore point's tree."""

import functools
import stat
from collections.abc import Callable, Iterator, Sequence

from underwatch._disk.reader.client import DiskReader, Entry, Unreadable, is_folder
from underwatch._disk.tree import PLACEHOLDER, FileTree, NotOnDisk
from underwatch._proto.history_pb2 import Point
from underwatch._recovery import paths
from underwatch._recovery.doubts import Doubt
from underwatch._recovery.files import File, Lost, Piece, is_within, names, parents
from underwatch._text import escaped
from underwatch._vault.neighbours import Neighbours
from underwatch._vault.reading import PointReader

_BLOCK, _CHUNK = 4096, 1 << 20
_Found = tuple[bytes, Entry | None, bool]
"""A path, its entry, and whether it was asked for."""
_Confirm = Callable[[bytes, Entry], bool]


def data(reader: DiskReader, entry: Entry) -> Iterator[Piece]:
    """A file's content without its holes, or a symbolic link's target."""
    may_have_holes = stat.S_ISREG(entry.mode) and entry.size > _BLOCK
    extents = reader.extents(entry) if may_have_holes else [(0, entry.size)]
    if sum(length for _, length in extents) > reader.volumes()[entry.volume].size:
        raise Unreadable("the file system is damaged: it has less room than this file has data")
    ranges = (
        (offset, min(_CHUNK, start + length - offset))
        for start, length in extents
        for offset in range(start, start + length, _CHUNK)
    )
    yield from reader.read_each(entry, ranges)


def identity(reader: DiskReader, entry: Entry) -> bytes:
    """What the names of a file have in common, if it has several."""
    if entry.links < 2 or is_folder(entry):
        return b""
    return f"{reader.volumes()[entry.volume].name}:{entry.number}:".encode()


def of_point(
    points: PointReader, point: Point, typed: Sequence[str], notify: Callable[[str], None]
) -> Iterator[File | Lost]:
    """As `files`, with a doubt on each that its point alone cannot vouch for."""
    confirm = functools.partial(Neighbours(points).confirm, point)
    return files(points.tree(point), typed, notify, confirm)


def files(
    tree: FileTree,
    typed: Sequence[str],
    notify: Callable[[str], None],
    confirm: _Confirm = lambda *_: True,
) -> Iterator[File | Lost]:
    """All that is at and below these paths, with the folders above, in the order of `names`."""
    for found in _entries(tree, typed, notify):
        yield from [found] if isinstance(found, Lost) else _file(tree, *found, confirm)


def _entries(
    tree: FileTree, typed: Sequence[str], notify: Callable[[str], None]
) -> Iterator[_Found | Lost]:
    wanted: dict[bytes, Entry] = {}
    on_the_way: dict[bytes, Entry] = {}
    for text in typed:
        try:
            if losses := list(_only_images(tree, paths.normal(paths.spellings(text)[0]))):
                yield from losses
                if losses[0].path != b"/":
                    continue
            path, entry, links = paths.resolve(tree, text)
            if entry and stat.S_ISLNK(entry.mode):
                notify(
                    f"{escaped(path)} is a symbolic link to {escaped(paths.target(tree, entry))}: "
                    "end the path with a slash for what it leads to"
                )
        except Unreadable as error:
            yield Lost(paths.normal(paths.spellings(text)[0]) or b"/", str(error))
            continue
        if entry:
            wanted[path] = entry
            on_the_way |= links
        else:
            yield Lost(
                path or b"/", "this restore point lacks it: `--list --path` shows which have it"
            )
    last, done = None, set[bytes]()
    for path, entry in sorted((on_the_way | wanted).items(), key=lambda it: names(it[0])):
        if last is not None and is_within(path, last):
            continue
        last = path
        for folder in (it for it in parents(path) if it not in done):
            done.add(folder)
            is_needed = any(is_within(it, folder) for it in wanted)
            yield folder, tree.find(folder), is_needed
        yield path, entry, path in wanted
        if is_folder(entry):
            yield from _below(tree, path, notify)


def _only_images(tree: FileTree, path: bytes) -> Iterator[Lost]:
    """The volumes whose files cannot be read: all for the root, or else the one that is named."""
    for at, it in enumerate(tree.reader.volumes()):
        if not it.is_understood() and path in (b"", tree.folder_of(at)):
            what = f"only a whole image can show {it.name}, which is {it.kind}"
            yield Lost(path or b"/", f"{what}: `recover --point WHEN` writes one")


def _below(tree: FileTree, top: bytes, notify: Callable[[str], None]) -> Iterator[_Found | Lost]:
    for path, found in tree.entries(top):
        if isinstance(found, Entry):
            yield path, found, True
        elif isinstance(found, NotOnDisk) and path != top:
            notify(f"passed over {escaped(path)}: {found}")
        else:
            yield Lost(path or b"/", str(found))


def _file(
    tree: FileTree,
    path: bytes,
    entry: Entry | None,
    is_asked_for: bool,
    confirm: _Confirm,
) -> Iterator[File | Lost]:
    """Nothing for the root, which OUT stands for, nor for a folder that is on no volume."""
    if not (path and entry) or entry is PLACEHOLDER:
        return
    try:
        attributes = tree.attributes(path, entry)
    except Unreadable as error:
        yield Lost(path, f"its attributes cannot be read: {error}")
        return
    has_data = stat.S_ISREG(entry.mode) or stat.S_ISLNK(entry.mode)
    yield File(
        path=path,
        mode=entry.mode,
        uid=entry.uid,
        gid=entry.gid,
        mtime=entry.mtime,
        atime=entry.atime,
        size=entry.size if has_data else 0,
        data=functools.partial(data, tree.reader, entry) if has_data and entry.size else tuple,
        device=entry.device,
        attributes=attributes,
        links=entry.links,
        identity=identity(tree.reader, entry),
        is_asked_for=is_asked_for,
        doubt="" if not stat.S_ISREG(entry.mode) or confirm(path, entry) else Doubt.UNCONFIRMED,
    )
