"""Makes the pairs of versions, and judges them."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from underwatch import _core
from underwatch._eval.content import damage, files
from underwatch._eval.content.files import PackagedFile, Programs
from underwatch._eval.content.harmless import Action

TUNING, OTHER_FILES = "tuned on", "other files"
HELD_OUT_FORMATS, HELD_OUT_KINDS = "held-out formats", "held-out kinds"
GROUPS = (TUNING, OTHER_FILES, HELD_OUT_FORMATS, HELD_OUT_KINDS)
UPGRADE = "the next release"
_KINDS_FOR_EACH, _HELD_OUT_KINDS_FOR_EACH = 4, 1


class Pair(NamedTuple):
    """Two versions of a file. The second is made only when it is asked for."""

    file: PackagedFile
    kind: str
    is_damage: bool
    new_name: str
    make: Callable[[bytes], bytes | None]

    @property
    def group(self) -> str:
        """Whether the judgement was tuned on this pair, and if not, what was kept from it."""
        if self.kind in damage.HELD_OUT_KINDS:
            return HELD_OUT_KINDS
        if self.file.format in files.HELD_OUT_FORMATS:
            return HELD_OUT_FORMATS
        return OTHER_FILES if self.file.number >> 8 & 1 else TUNING


class Judged(NamedTuple):
    """A verdict, and what it cost."""

    outcome: str
    reason: str
    is_doubtful: bool
    size: int
    read: int
    seconds: float


def damaged(file: PackagedFile, programs: Programs) -> Iterator[Pair]:
    """A few kinds of damage, of which every second one also changes the file's name."""
    for kinds, count in (
        (damage.KINDS, _KINDS_FOR_EACH),
        (damage.HELD_OUT_KINDS, _HELD_OUT_KINDS_FOR_EACH),
    ):
        for turn in range(count):
            kind, change = list(kinds.items())[(file.number + 5 * turn) % len(kinds)]
            name = file.name + ".locked" * ((file.number >> 9) + turn & 1)

            def make(data: bytes, change: damage.Damage = change) -> bytes:
                return change(data, programs)

            yield Pair(file, kind, True, name, make)


def harmless(
    file: PackagedFile, programs: Programs, compressors: Sequence[Action], editors: Sequence[Action]
) -> Iterator[Pair]:
    """One compressor, and up to two of the programs that are meant for the file's format."""
    suited = [it for it in editors if file.format in it.formats.split()]
    start = file.number % max(len(suited), 1)
    for action in [compressors[file.number % len(compressors)], *(suited * 2)[start:][:2]][
        : 1 + len(suited)
    ]:
        stem = file.name if not action.formats else os.path.splitext(file.name)[0]  # noqa: PTH122
        name = f"{stem}.{action.suffix}" if action.suffix else file.name

        def make(data: bytes, action: Action = action) -> bytes | None:
            return programs.run(action.command, data, file.format)

        yield Pair(file, action.command.split()[0].rpartition("/")[2], False, name, make)


def upgraded(old: PackagedFile, new: PackagedFile) -> Pair:
    """A file and its namesake in the next release."""
    return Pair(old, UPGRADE, False, old.name, lambda _: new.path.read_bytes())


def judge(name: str, old: bytes, new_name: str, new: bytes) -> Judged:
    """Judges one pair, with no hint of which parts were written."""
    path, before, after, read = os.fsencode(name), (len(old), 1), (len(new), 2), 0
    changes = (
        [(path, before, after, None, True)]
        if name == new_name
        else [(path, before, None, None, True), (os.fsencode(new_name), None, after, None, True)]
    )

    def read_part(_: int, is_new: bool, offset: int, length: int) -> bytes:
        nonlocal read
        read += length
        return (new if is_new else old)[offset : offset + length]

    began = time.thread_time()
    outcome, reason, _, is_doubtful = _core.judge(changes, read_part)[0]
    seconds = time.thread_time() - began
    return Judged(outcome, reason, is_doubtful, len(old) + len(new), read, seconds)
