"""Which copy of a damaged file is its original."""

import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from underwatch._vault.damage import Victim
from underwatch._vault.reader.client import Entry, Unreadable
from underwatch._vault.retention import SECOND
from underwatch._vault.schema import Original, Sample
from underwatch._vault.trees import Tree

_CHUNK = 4 << 20
OUTDATED = "it was edited after this copy, and the edit is in no restore point"


@dataclass(frozen=True)
class Stored:
    tree: Tree
    entry: Entry

    def holds(self, sample: Sample | None) -> bool:
        if not (sample and sample.head and stat.S_ISREG(self.entry.mode)):
            return False
        return self.tree.reader.read(self.entry, sample.offset, len(sample.head)) == sample.head


@dataclass(frozen=True)
class Cached:
    """What the guest's page cache had of a file when a trapped process first read it."""

    inode: int
    mode: int
    uid: int
    gid: int
    size: int
    mtime: int
    atime: int
    ctime: int
    runs: Sequence[tuple[int, bytes]]

    def holds(self, sample: Sample | None) -> bool:
        if not (sample and sample.head):
            return False
        runs = ((sample.offset - at, data) for at, data in self.runs if at <= sample.offset)
        return any(data.startswith(sample.head, start) for start, data in runs)

    def gaps(self) -> list[tuple[int, int]]:
        ends = [0, *(at + len(data) for at, data in self.runs)]
        starts = [*(at for at, _ in self.runs), self.size]
        return [(end, start) for end, start in zip(ends, starts, strict=True) if end < start]


def is_clean(stamp: int, victim: Victim) -> bool:
    """A small ext4 inode keeps whole seconds only."""
    return stamp + (0 if stamp % SECOND else SECOND - 1) < victim.clean_before


def stored(victim: Victim, trees: Sequence[Tree], began: int) -> Stored | None:
    """The newest version on disk that is not the family's work.

    Data can reach the disk before the time stamp that tells of it. So a point from during the
    attack wins only with a newer clean version, or with the bytes that the family read.
    """
    best, failure, touch = None, None, victim.touch
    for tree in trees:
        try:
            entry = tree.find(touch.path)
            if not entry or stat.S_ISDIR(entry.mode):
                continue
            this = Stored(tree, entry)
            before = tree.moment < began
            if before or (is_clean(entry.ctime, victim) and _improves(this, best, victim)):
                best = this
        except Unreadable as error:
            failure = failure or error
    if failure and not best:
        raise failure
    return best


def _improves(new: Stored, old: Stored | None, victim: Victim) -> bool:
    touch = victim.touch
    if new.holds(touch.written) and not (old and old.holds(touch.written)):
        return False
    if not old or new.entry[:-1] != old.entry[:-1]:
        return True
    return new.holds(touch.read) and not old.holds(touch.read)


def from_disk(victim: Victim, copy: Stored) -> tuple[Original, Iterator[bytes | bytearray]]:
    entry, touch = copy.entry, victim.touch
    if touch.size and not entry.size:
        raise Unreadable("its data had not reached the disk")
    outdated = (touch.size and touch.size != entry.size) or victim.edited > entry.ctime + SECOND
    if entry.size > copy.tree.reader.volumes()[entry.volume].size:
        raise Unreadable("it is a sparse file that is larger than its file system")
    doubt = OUTDATED if outdated else ""
    if victim.clean_before and not is_clean(entry.ctime, victim):
        doubt = "its time stamp is from during the attack"
    elif copy.holds(touch.written) and not copy.holds(touch.read):
        doubt = "it holds bytes that the family wrote"
    original = _original(victim, entry, copy.tree.moment, doubt)
    return original, copy.tree.reader.chunks(entry)


def from_memory(
    victim: Victim, cached: Cached, copy: Stored | None
) -> tuple[Original, Iterator[bytes | bytearray]] | None:
    """A page that is not cached is on the disk. None if no restore point has those."""
    gaps, touch = cached.gaps(), victim.touch
    # A process can set mtime back, but not ctime. A rename moves ctime alone.
    untouched = cached.ctime < victim.clean_before or (touch.how == "renamed" and not copy)
    is_theirs = cached.holds(touch.written) and not (copy and copy.holds(touch.written))
    if is_theirs or not untouched or cached.mtime >= victim.clean_before:
        return None
    if gaps and not (copy and copy.entry.inode == cached.inode and gaps[-1][1] <= copy.entry.size):
        return None

    def chunks() -> Iterator[bytes | bytearray]:
        pieces: list[tuple[int, bytes | int]] = [*cached.runs, *gaps]
        for start, part in sorted(pieces, key=lambda piece: piece[0]):
            if isinstance(part, bytes):
                yield part
            elif copy:
                for at in range(start, part, _CHUNK):
                    yield copy.tree.reader.read(copy.entry, at, min(_CHUNK, part - at))

    if gaps and copy:
        doubt = "" if copy.entry.mtime == cached.mtime else "parts of it may be from before an edit"
        return _original(victim, cached, copy.tree.moment, doubt), chunks()
    return _original(victim, cached, 0, ""), chunks()


def _original(victim: Victim, file: Entry | Cached, as_of: int, doubt: str) -> Original:
    facts = file.mode, file.uid, file.gid, file.mtime, file.atime
    touch = victim.touch
    return Original(touch.path, touch.how, *facts, as_of=as_of, doubt=doubt, inode=file.inode)
