"""The guests of a run. Experiments that need no special one share one, which saves their boots."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from underwatch._eval.frame.pinning import Pinning
from underwatch._eval.workloads import Workload, guest_with
from underwatch._lab import Guest, Spec


class Guests(ExitStack):
    def __init__(self, pinning: Pinning | None) -> None:
        super().__init__()
        self._pinning = pinning
        self._shared: Guest | None = None
        self._installed: dict[str, str] = {}

    @contextmanager
    def own(self, workloads: Sequence[Workload], spec: Spec) -> Iterator[Guest]:
        with guest_with(workloads, spec) as guest:
            if self._pinning:
                self._pinning.hold(guest)
            yield guest

    @contextmanager
    def shared(self, workloads: Sequence[Workload]) -> Iterator[Guest]:
        """It is paused between uses, and replaced after a use that went wrong."""
        try:
            if self._shared is None:
                self._shared, self._installed = self.enter_context(self.own((), Spec())), {}
            self._shared.operator("cont")
            for workload in workloads:
                if self._installed.get(workload.name) != workload.prepare:
                    workload.install(self._shared)
                    self._installed[workload.name] = workload.prepare
            yield self._shared
            self._shared.operator("stop")
        except BaseException:
            self._shared = None
            self.close()
            raise
