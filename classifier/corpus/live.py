"""Running workloads under `protect`, and holding the outcome against the targets."""

import statistics
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from underwatch._classifier.corpus.catalogue import Workload
from underwatch._classifier.corpus.guests import DOCUMENT_COUNT
from underwatch._classifier.corpus.record import SETTLE
from underwatch._classifier.corpus.run import TIMEOUT, WorkloadRun
from underwatch._lab import LabGuest
from underwatch._lab.load import busy_loops
from underwatch._lab.monitor import monitoring

_MEDIAN_DAMAGED = 15
_WORST_DAMAGED = 60
_TRAPPED_SHARE = 0.015
# An attack that was too fast has its alarm from the files a moment after its end.
_COMPARING_SECONDS = 3


@dataclass(frozen=True)
class Conditions:
    """What differs from an idle host, no vault, and documents that are on the disk."""

    vault: bool = False
    dirty: bool = False
    busy_host: bool = False


@dataclass(frozen=True)
class LiveOutcome:
    """What `protect` did during one run of a workload."""

    workload: str
    seed: int
    attack: bool
    frozen: bool
    alarm: bool
    caught: bool
    """The alarm came during an attack, and blamed one of its processes."""
    pid: int | None
    comm: str | None
    damaged: int | None
    seen: int
    missed: int
    trapped: int


class Totals:
    """The sums of several live runs, which are held against the targets."""

    def __init__(self, outcomes: Sequence[LiveOutcome]) -> None:
        damage = [outcome.damaged for outcome in outcomes if outcome.damaged is not None]
        benign = [outcome for outcome in outcomes if not outcome.attack]
        seen = sum(outcome.seen for outcome in benign)
        self.attacks = len(outcomes) - len(benign)
        self.caught = sum(outcome.caught for outcome in outcomes)
        self.median_damaged = statistics.median(damage) if damage else None
        self.worst_damaged = max(damage, default=None)
        self.benign = len(benign)
        self.false_alarms = sum(outcome.alarm for outcome in benign)
        self.benign_trapped_share = sum(x.trapped for x in benign) / seen if seen else None

    def missed_targets(self) -> list[str]:
        """The targets that these totals do not meet."""
        median, worst = self.median_damaged or 0, self.worst_damaged or 0
        trapped = self.benign_trapped_share or 0
        met = {
            "every attack is caught": self.caught == self.attacks,
            f"the median damage is at most {_MEDIAN_DAMAGED} documents": median <= _MEDIAN_DAMAGED,
            f"the worst damage is at most {_WORST_DAMAGED} documents": worst <= _WORST_DAMAGED,
            "no benign run raises an alarm": not self.false_alarms,
            f"at most {_TRAPPED_SHARE:.1%} of benign calls are trapped": trapped <= _TRAPPED_SHARE,
        }
        return [target for target, held in met.items() if not held]


def protect(
    guest: LabGuest, workload: Workload, options: Sequence[object], conditions: Conditions
) -> LiveOutcome:
    """Runs a workload until it ends or `protect`, given `options`, pauses the guest."""
    count = DOCUMENT_COUNT if workload.attack else None
    run = WorkloadRun(guest, workload, count, conditions.dirty)
    with ExitStack() as cleanup:
        if conditions.vault:
            options = [*options, "--vault", cleanup.enter_context(tempfile.TemporaryDirectory())]
        arguments = "protect", "--qmp", guest.qmp, "--on-alarm", "pause", *options
        monitor = cleanup.enter_context(monitoring(*arguments))
        if conditions.vault:
            monitor.until(lambda: monitor.events("point"), TIMEOUT)
        if conditions.busy_host:
            cleanup.enter_context(busy_loops(in_own_groups=True))
        run.start()
        monitor.until(lambda: monitor.events("alarm") or run.job.poll(), TIMEOUT)
        is_awaited = conditions.vault and not monitor.events("alarm")
        time.sleep(_COMPARING_SECONDS if is_awaited else SETTLE)
    alarm, summary = next(iter(monitor.events("alarm")[::-1]), {}), monitor.summary
    if alarm:
        halt(guest, run)
    else:
        run.verify()
    # The guest's processes are numbered in order, and nothing else starts during a run.
    blames_run = bool(alarm) and (alarm["pid"] or 0) >= run.job.pid
    return LiveOutcome(
        workload=workload.name,
        seed=run.seed,
        attack=workload.attack,
        frozen=workload.frozen,
        alarm=bool(alarm),
        caught=workload.attack and blames_run and alarm["time"] * 1e9 >= (run.attack_begins or 0),
        pid=alarm.get("pid"),
        comm=alarm.get("comm"),
        damaged=run.damaged() if workload.attack else None,
        seen=summary["seen"],
        missed=summary["missed"],
        trapped=summary["trapped"],
    )


def halt(guest: LabGuest, run: WorkloadRun) -> None:
    """Resumes a paused guest with a SIGKILL for the run already waiting at its agent.

    Whatever the run does before the signal arrives counts as damage, so any error is against us.
    """
    run.job.kill()
    time.sleep(SETTLE)
    guest.operator("cont")
    run.job.wait(TIMEOUT)
