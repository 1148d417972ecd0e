"""`protect --vault` on a guest, with a record of every file that it ever took for damaged."""

import itertools
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from underwatch._detectors import evidence, files
from underwatch._detectors.findings import DAMAGE
from underwatch._lab import LabGuest
from underwatch._lab.monitor import Monitor, monitoring
from underwatch._proto.findings_pb2 import FileFinding, Findings
from underwatch._text import escaped


class Record:
    """The findings of a vault's only guest, which are read as they change since most pass."""

    def __init__(self, guest: LabGuest, monitor: Monitor, vault: Path) -> None:
        self._guest, self.monitor, self.vault = guest, monitor, vault
        self.activity = "start"
        """What the guest is doing, which is printed with each finding."""
        self.damage: set[tuple[bytes, int, str]] = set()
        self.peaks = dict.fromkeys(DAMAGE, 0.0)
        self.points: dict[str, int] = {}
        self.sampled: set[str] = set()
        self._latest, self._marks = Findings(), itertools.count()
        self._lock = threading.Lock()

    def sample(self) -> None:
        """Notes the findings of this moment, and prints the damage that is new."""
        with self._lock:
            folders = [it.parent for it in self.vault.glob("*/findings")]
            found = files.load(folders[0]) if folders else Findings()
            self.sampled.add(found.point)
            self.points |= {it.point: it.changed for it in found.timeline}
            for state in DAMAGE:
                damaged = [it for it in found.files if it.state == state and not it.is_excused]
                self.peaks[state] = max(self.peaks[state], sum(map(evidence._weight, damaged)))
                for it in damaged:
                    if (key := (it.path, state, it.original.point)) not in self.damage:
                        self.damage.add(key)
                        print(f"{self.activity}: {_described(it, found)}", flush=True)
            self._latest = found

    def catch_up(self) -> None:
        """Waits until a point that has all of the guest's writes has been compared."""
        mark = f"/home/mark-{next(self._marks)}"
        self._guest.run(f"sync /home/user; sync; date > {mark}; sync", 600)

        def is_compared() -> bool:
            time.sleep(0.3)
            return any(it.path == mark.encode() for it in self._latest.files)

        self.monitor.until(is_compared, 600)

    def report(self) -> None:
        """Prints the figures so far."""
        self.sample()
        for event in (*self.monitor.events("notice"), *self.monitor.events("alarm")):
            print(event)
        print(
            f"{len(self.points)} points were compared, of which the findings of "
            f"{len(self.sampled & self.points.keys())} were read. "
            f"{sum(self.points.values())} files changed."
        )
        for state, peak in self.peaks.items():
            count = sum(key[1] == state for key in self.damage)
            print(
                f"{FileFinding.State.Name(state)}: {count} findings, which weighed {peak:.1f} "
                f"at most. An alarm takes {evidence.ALARM_WEIGHT}.",
                flush=True,
            )


def _described(it: FileFinding, found: Findings) -> str:
    now = next((other for other in found.files if other.path == it.replacement), it).present
    replacement = f" as {escaped(it.replacement)}" if it.replacement else ""
    return (
        f"{FileFinding.State.Name(it.state)} {escaped(it.path)}{replacement}, "
        f"{it.original.size} bytes at {it.original.point} and now {now.size} "
        f"({it.reason}) at {found.point}"
    )


@contextmanager
def recorded(guest: LabGuest, vault: Path, *options: str) -> Iterator[Record]:
    """Protects the guest for the block."""
    with monitoring(
        "protect", "--qmp", guest.qmp, "--escalate", "poll", "--vault", vault, *options
    ) as run:
        record, ended = Record(guest, run, vault), threading.Event()

        def follow() -> None:
            last = None
            while not ended.wait(0.2):
                now = [it.stat().st_mtime_ns for it in vault.glob("*/findings/index")]
                if now != last:
                    last = now
                    record.sample()

        thread = threading.Thread(target=follow)
        thread.start()
        try:
            yield record
        finally:
            ended.set()
            thread.join()
