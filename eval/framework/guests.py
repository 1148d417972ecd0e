"""The guests of a run. Experiments share those that they can, which saves their boots."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace

from underwatch._classifier.corpus.guests import scrambler
from underwatch._eval.framework.settings import EvalSettings
from underwatch._eval.workloads import PACKAGES, TimedWorkload, load
from underwatch._lab import LabGuest, Spec, boot


@dataclass
class _Shared:
    guest: LabGuest
    ending: ExitStack
    prepared: dict[str, str] = field(default_factory=dict)


class Guests(ExitStack):
    """Boots the guests of a run, and ends them with it."""

    def __init__(self, settings: EvalSettings) -> None:
        super().__init__()
        self._settings = settings
        self._shared: dict[str, _Shared] = {}

    @contextmanager
    def own(self, workloads: Sequence[TimedWorkload], spec: Spec) -> Iterator[LabGuest]:
        """A new guest for one use, with the workloads ready, strace, `load` and `scrambler`."""
        chosen = self._settings
        programs = {f"/usr/local/bin/{it.name}": it for it in (load(), scrambler())}
        spec = replace(
            spec,
            packages=(*PACKAGES, *spec.packages, *chosen.packages),
            files={**programs, **spec.files, **chosen.files},
            # The emulator translates a library anew for each address that it is loaded at.
            append=f"norandmaps {spec.append}",
        )
        with boot(spec) as guest:
            for workload in workloads:
                workload.install(guest)
            if chosen.pinning:
                chosen.pinning.pin_guest(guest)
            yield guest

    @contextmanager
    def shared(self, workloads: Sequence[TimedWorkload], spec: Spec) -> Iterator[LabGuest]:
        """A guest that is paused between uses, and replaced after a use that went wrong."""
        if not (it := self._shared.pop(repr(spec), None)):
            ending = self.enter_context(ExitStack())
            it = _Shared(ending.enter_context(self.own((), spec)), ending)
        try:
            it.guest.operator("cont")
            for workload in workloads:
                if it.prepared.get(workload.name) != workload.prepare:
                    workload.install(it.guest)
                    it.prepared[workload.name] = workload.prepare
            yield it.guest
            it.guest.operator("stop")
        except BaseException:
            it.ending.close()
            raise
        self._shared[repr(spec)] = it
