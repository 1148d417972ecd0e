"""Traces the sample from its first execve until it ends or meets a limit."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from underwatch import _core, _events
from underwatch._errors import Error
from underwatch._hypervisor.target import Target
from underwatch._proto.events_pb2 import Counters, Coverage, Notice
from underwatch._proto.guest_pb2 import Processes
from underwatch._report.evidence import Ending, Evidence, Fact
from underwatch._sandbox import kernel
from underwatch._sandbox.clock import GuestClock, SleepSkipper
from underwatch._sandbox.overlays import OverlayDisk
from underwatch._sandbox.settings import SandboxSettings
from underwatch._sandbox.vm import SHUT_DOWN, SandboxVm
from underwatch._tracing import PrintOptions, Trace, TraceOptions, chunks

MAX_PROCESSES = 200
MAX_THREADS = 2000
_STRING_LIMIT = 512
_CHECK_INTERVAL = 0.1

_Ended = tuple[Ending, str]


@dataclass
class Execution:
    """The traced run of a sample in a guest that has booted."""

    vm: SandboxVm
    disks: Sequence[OverlayDisk]
    settings: SandboxSettings
    trace: Path
    artifacts: Path
    evidence: Evidence
    stop: threading.Event
    uptime: int
    """How far the guest's clock is moved before the sample starts."""
    awaits_network: Callable[[], bool]

    def run(self, pid: int) -> _Ended:
        """Runs the sample, and leaves the disks flushed as far as the guest's kernel still can."""
        how = TraceOptions(
            pids=[pid],
            follow=True,
            mode="trap",
            string_limit=_STRING_LIMIT,
            paths=True,
            origin="caller",
            record=self.trace,
            artifacts=self.artifacts,
        )
        trace = Trace(Target(qmp=self.vm.qmp), how, PrintOptions(format="silent"))
        guest, finished, lost = trace.watch.guest(), threading.Event(), list[str]()
        assert guest
        with ThreadPoolExecutor(1) as reader:
            reading = reader.submit(self._read, trace.feed, finished, lost)
            try:
                ended = self._wait(trace.watch, guest, finished, lost)
                if ended[0] != "exited":
                    self._pause()
                # The stub of a guest that has shut down would keep the watch waiting.
                if ended[0] == "crashed":
                    self.vm.kill()
            finally:
                trace.watch.stop()
        reading.result()
        if (error := trace.finish()[1]) and ended[0] in ("exited", "timeout"):
            ended = "lost", f"the trace was lost: {error}"
        if ended[0] == "crashed" or not kernel.flush(self.vm, guest):
            self.evidence.doubts.append(
                "The guest did not write its last changes to disk, so what is said of files "
                "rests on the trace, and the content of some may be missing."
            )
        return ended

    def _pause(self) -> None:
        """Keeps the family from running on unseen. QEMU ignores a stop during a trap."""
        with suppress(Error):
            for _ in range(2000):
                self.vm.operator("stop")
                if self.vm.status() not in ("running", "debug"):
                    return

    def _read(self, feed: _core.Feed, finished: threading.Event, lost: list[str]) -> None:
        try:
            for _, event in chunks(feed):
                if isinstance(event, Coverage) and event.state == Coverage.STATE_LOST:
                    lost.append(event.reason)
                elif isinstance(event, Notice):
                    self.evidence.doubts.append(f"While tracing: {event.message}.")
        finally:
            finished.set()

    def _wait(
        self, watch: _core.Watch, guest: _core.Guest, finished: threading.Event, lost: list[str]
    ) -> _Ended:
        settings, clock = self.settings, GuestClock(self.vm, guest)
        if self.uptime:
            clock.move_to_present(self.uptime)
        assert self.evidence.run
        sleeps = SleepSkipper(self.vm, clock, self.evidence.run)
        deadline = time.monotonic() + settings.timeout
        most_bytes = sum(disk.used() for disk in self.disks) + (settings.disk_mib << 20)
        now = others = _processes(guest)
        running = kernel.system_state(guest)
        self.vm.start_sample()
        while True:
            is_finished = finished.wait(min(_CHECK_INTERVAL, max(0, deadline - time.monotonic())))
            # A shutdown loses the trace too, so it is looked for after this.
            is_lost = bool(lost)
            try:
                if kernel.has_panicked(guest):
                    return "crashed", "the guest's kernel panicked"
                why = self.vm.stop_reason()
                if why == SHUT_DOWN or kernel.is_shutting_down(guest, running):
                    self.evidence.run.was_shut_down = True
                    return "crashed", SHUT_DOWN
                if why:
                    return "crashed", why
                calls = Counters.FromString(watch.counters()).calls.seen
                sleeps.look(-1 if is_finished else calls, self.awaits_network())
            except Error as error:
                return "crashed", str(error)
            if is_lost:
                return "lost", f"the trace was lost: {lost[0]}"
            with suppress(Error):
                now = _processes(guest)
            # A whole system starts processes of its own accord.
            if not settings.image:
                old = {it["pid"] for it in others}
                self.evidence.new_processes = [it for it in now if it["pid"] not in old]
            if is_finished and not lost:
                return "exited", "the sample and all that it started had ended"
            if self.stop.is_set():
                return "interrupted", "the run was interrupted"
            if _threads(now) > _threads(others) + MAX_THREADS:
                return "processes", f"it had over {MAX_THREADS} threads running at once"
            if len(now) > len(others) + MAX_PROCESSES:
                return "processes", f"it had over {MAX_PROCESSES} processes running at once"
            if sum(disk.used() for disk in self.disks) > most_bytes:
                return "disk", f"it wrote more than {settings.disk_mib} MiB to disk (--max-disk)"
            if self.trace.stat().st_size > settings.trace_mib << 20:
                return "trace", f"its trace grew past {settings.trace_mib} MiB (--max-trace)"
            if time.monotonic() >= deadline:
                return "timeout", f"it was still running after {settings.timeout:g} s (--timeout)"


def _processes(guest: _core.Guest) -> list[Fact]:
    """Raises if the list could not be read whole."""
    listed = Processes.FromString(guest.processes()).processes
    return [_events.fields(it) for it in listed if not it.kernel_thread]


def _threads(processes: Sequence[Fact]) -> int:
    return sum(it["threads"] for it in processes)
