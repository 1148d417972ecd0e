"""Stores a layer from what QEMU gives, and does so in the background if that takes long."""

import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing

from underwatch._disk import copying
from underwatch._disk.copying import Clusters
from underwatch._disk.qcow2.layout import CLUSTER, covering
from underwatch._disk.qcow2.writer import Qcow2Writer
from underwatch._disk.stack import Stack
from underwatch._errors import Error
from underwatch._proto.history_pb2 import Layer
from underwatch._vault import history
from underwatch._vault.history import History
from underwatch._vault.space import Space

Source = Callable[[Callable[[float], None]], Generator[Clusters, None, None]]
"""Gives a layer's clusters. While it has none to give yet, it reports the part that is done."""


class Cancelled(Error):
    """A copy or a merge was told to stop."""


def store(
    points: History, space: Space, layer: Layer, runs: Iterable[Clusters], is_known: bool
) -> bool:
    """Writes a layer's file. If its parent `is_known`, only what differs is kept.

    Returns whether the layer has any cluster.
    """

    def fill(writer: Qcow2Writer) -> None:
        copying.write_changes(accounted(writer), parent, writer)

    def accounted(writer: Qcow2Writer) -> Iterator[Clusters]:
        taken = 0
        for run in runs:
            yield run
            if writer.used > taken:
                space.take(writer.used - taken, is_base=not layer.parent)
                taken = writer.used

    with closing(history.LayerFiles(points.guest)) as files:
        parent = Stack(files.whole_chain(layer.parent)) if is_known else None
        return points.write_layer(layer, fill)


class Throttle:
    """Lets one of a guest's disks be read whole at a time, at `rate` bytes a second if not 0."""

    def __init__(self, rate: int) -> None:
        self.rate, self.lock = rate, threading.Lock()


class BackgroundCopy:
    """A thread that stores one layer, and then calls `done`."""

    def __init__(
        self,
        layer: Layer,
        source: Source,
        write: Callable[[Iterable[Clusters]], object],
        throttle: Throttle | None,
        done: Callable[[], None],
    ) -> None:
        self.layer, self._source, self._write = layer, source, write
        self._throttle, self._done = throttle, done
        self._is_cancelled = threading.Event()
        self.progress, self.seconds, self.has_ended = 0.0, 0.0, False
        self.error: Exception | None = None
        self._thread = threading.Thread(target=self._run, name="vault-copy", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        try:
            with ExitStack() as cleanup:
                if self._throttle:
                    while not self._throttle.lock.acquire(timeout=0.05):
                        self._report(0)
                    cleanup.callback(self._throttle.lock.release)
                began = time.monotonic()
                try:
                    runs = cleanup.enter_context(closing(self._source(self._report)))
                    self._write(self._paced(runs))
                finally:
                    self.seconds = time.monotonic() - began
        except Exception as error:  # The owner reports it, and must learn that the copy has ended.
            self.error = error.with_traceback(None)
        self.has_ended = True
        self._done()

    def _report(self, progress: float) -> None:
        self.progress = max(self.progress, progress)
        if self._is_cancelled.is_set():
            raise Cancelled

    def _paced(self, runs: Iterable[Clusters]) -> Iterator[Clusters]:
        due, clusters = time.monotonic(), covering(self.layer.size)
        for run in runs:
            self._report(run.first / clusters)
            if run.data and self._throttle and (rate := self._throttle.rate):
                due = max(due, time.monotonic() - 0.1) + CLUSTER / rate
                if due > time.monotonic():
                    self._is_cancelled.wait(due - time.monotonic())
            yield run

    def cancel(self) -> None:
        """Stops the copy, and waits for that. It may have finished all the same."""
        self._is_cancelled.set()
        self._thread.join()
