"""When findings add up to an alarm, or to a notice of mass deletion."""

import secrets
import stat
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

from underwatch._proto.events_pb2 import SCOPE_PROCESS, Alarm
from underwatch._proto.findings_pb2 import FileFinding
from underwatch._text import escaped
from underwatch._vault.retention import SECOND

ALARM_WEIGHT = 10
"""People encrypt or empty a file or two. Each counts 1, and 1 more for each `_LARGE` in it."""
_LARGE = 8 << 20
MANY_DELETED = 100
WRITEBACK = 40 * SECOND
"""A file that is being rewritten is empty on the disk until Linux writes it back, within 35 s."""
LONGEST_EMPTY = WRITEBACK + 30 * SECOND
"""XFS and Btrfs can take half a minute more to commit the size of a file that was written back."""
_PATHS, _REASONS = 20, 3
STATES = {
    Alarm.KIND_ENCRYPTED: FileFinding.STATE_ENCRYPTED,
    Alarm.KIND_WIPED: FileFinding.STATE_WIPED,
}


def is_confirmed(finding: FileFinding, clock: int) -> bool:
    """Whether damage is more than a passing state of the disk, which is known as of `clock`."""
    if finding.state != FileFinding.STATE_WIPED or finding.is_tree:
        return True
    # Each time that a file is made anew, its wait for the disk begins again.
    return (
        clock - (finding.first_clock if finding.present.size else finding.last_clock) >= WRITEBACK
    )


def without_refilled(
    findings: Sequence[FileFinding],
    clock: int,
    sizes: Callable[[Iterable[bytes]], Mapping[bytes, int]],
) -> list[FileFinding]:
    """Leaves out the files that are empty on the disk as of `clock`, but may not be in the guest.

    `sizes` gives those that the guest's memory shows. Only time can tell of the others.
    """
    wiped = (it for it in findings if it.state == FileFinding.STATE_WIPED and not it.is_tree)
    emptied = {it.path: it.replacement or it.path for it in wiped if not it.present.size}
    known = sizes(emptied.values())

    def may_have_data(finding: FileFinding) -> bool:
        size = known.get(emptied[finding.path])
        return clock - finding.last_clock < LONGEST_EMPTY if size is None else size > 0

    return [it for it in findings if not (it.path in emptied and may_have_data(it))]


def unreported(findings: Iterable[FileFinding], *states: FileFinding.State) -> list[FileFinding]:
    """The findings of these states that are in no incident, and are not excused."""
    return [it for it in findings if it.state in states and not (it.incident or it.is_excused)]


def excusable(findings: Iterable[FileFinding]) -> list[FileFinding]:
    """The damage and the deletions that still count as evidence."""
    return unreported(findings, *STATES.values(), FileFinding.STATE_DELETED)


def is_enough(findings: Iterable[FileFinding]) -> bool:
    """Whether this much damage is worth an alarm."""
    return sum(map(_weight, findings)) >= ALARM_WEIGHT


def may_be_enough(sizes: Iterable[int]) -> bool:
    """Whether files of these sizes would be worth an alarm, if all were encrypted."""
    return sum(map(_weight_of_size, sizes)) >= ALARM_WEIGHT


def _weight(finding: FileFinding) -> float:
    if finding.is_tree:
        return ALARM_WEIGHT
    if not finding.original.size:
        return 0
    # Emptying one large log is ordinary. Filling it with zeros is not.
    is_cut = finding.state == FileFinding.STATE_WIPED
    return _weight_of_size(finding.present.size if is_cut else finding.original.size)


def _weight_of_size(size: int) -> float:
    return 1 + size / _LARGE


def clause(reason: str) -> str:
    """A judgement's sentence as part of another."""
    return reason[:1].lower() + reason[1:].removesuffix(".")


def alarm(kind: Alarm.Kind, findings: Sequence[FileFinding]) -> Alarm:
    """The alarm for some damage. It has no process, and no action has been taken."""
    now, last = time.time(), sorted(findings, key=lambda it: (it.last_clock, it.path))[-_PATHS:]
    reasons = Counter((it.reason, it.is_tree) for it in findings).most_common(_REASONS)
    return Alarm(
        id=f"{int(now)}-0-{secrets.randbelow(10**6)}",
        time=now,
        scope=SCOPE_PROCESS,
        score=1,
        files=sum(not it.is_tree for it in findings),
        paths=[escaped(it.path) for it in last],
        reasons=[
            reason if is_tree else f"{count} {'file' if count == 1 else 'files'}: {clause(reason)}"
            for (reason, is_tree), count in reasons
        ],
        source=Alarm.SOURCE_FILES,
        kind=kind,
    )


def mass_deletion(findings: Iterable[FileFinding]) -> list[FileFinding]:
    """The deleted files that nobody has been told of, if they are many."""
    deleted = unreported(findings, FileFinding.STATE_DELETED)
    deleted = [it for it in deleted if stat.S_ISREG(it.original.mode)]
    return deleted if len(deleted) >= MANY_DELETED else []
