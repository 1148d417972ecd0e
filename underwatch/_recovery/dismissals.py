"""Keeps the work behind a dismissed alarm from raising the next one as it goes on."""

import posixpath
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from underwatch._detectors import evidence
from underwatch._detectors.findings import DAMAGE, SETTLED_AFTER, FindingTable, common_folder, is_in
from underwatch._proto.findings_pb2 import FileFinding
from underwatch._vault.retention import SECOND

# The family may be a file server, whose later work is that of other people.
_LONGEST = 3600 * SECOND


@dataclass
class _Dismissal:
    prefixes: tuple[bytes, ...]
    case: str
    began: int
    damaged_at: int


class Dismissals:
    """A dismissal lasts until the damage that it excuses has stopped, or for an hour.

    It covers the folder that had been damaged, and each one in which the family is seen at work.
    `changed` gives the paths that the family of a case has changed, and `close` forgets a case.
    """

    def __init__(
        self,
        clock: Callable[[], int],
        changed: Callable[[str], Collection[bytes]],
        close: Callable[[str], None],
    ) -> None:
        self._clock, self._changed, self._close = clock, changed, close
        self._current: list[_Dismissal] = []

    def add(self, damaged: Sequence[bytes], case: str) -> None:
        """Takes over the case of a dismissed incident, which had these damaged files."""
        common = {common_folder(damaged)} - {b"/"} if damaged else set()
        folders = (common or set(map(posixpath.dirname, damaged))) - {b"/"}
        now = self._clock()
        self._current.append(_Dismissal(tuple(it + b"/" for it in folders), case, now, now))

    def excuse(self, findings: FindingTable) -> None:
        """Keeps what these families have damaged or deleted from being evidence."""
        now = self._clock()
        for dismissal in list(self._current):
            if now - dismissal.damaged_at >= SETTLED_AFTER or now - dismissal.began >= _LONGEST:
                self._current.remove(dismissal)
                self._close(dismissal.case)
            elif found := evidence.excusable(findings):
                for finding in self._covered(dismissal, found):
                    findings.amend(finding, is_excused=True)
                    if finding.state in DAMAGE:
                        dismissal.damaged_at = now

    def _covered(self, dismissal: _Dismissal, found: list[FileFinding]) -> list[FileFinding]:
        inside = [it for it in found if it.path.startswith(dismissal.prefixes)]
        outside = [it for it in found if not it.path.startswith(dismissal.prefixes)]
        used = set(map(posixpath.dirname, self._changed(dismissal.case) if outside else ()))
        return inside + [it for it in outside if is_in(it, used)]
