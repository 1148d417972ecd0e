"""The detector that judges a guest's system calls. The engine runs it, and takes the action."""

import threading
from collections.abc import Callable, Iterator

from underwatch import _core, _events
from underwatch._config.schema import Settings
from underwatch._detectors import allowlist
from underwatch._errors import Error
from underwatch._events import Event
from underwatch._hypervisor.machine import Machine
from underwatch._proto.events_pb2 import Counters, Hint, Summary

_TICK_SECONDS = 2


class CallDetector:
    """A watch on one guest. It has begun when this is made, and `events` must then be read."""

    def __init__(
        self,
        machine: Machine,
        settings: Settings,
        publish: Callable[[Event], None],
        evidence: _core.EvidenceStore | None = None,
    ) -> None:
        self._machine, self._settings, self._publish = machine, settings, publish
        self._policy = _core.AlarmPolicy(allowlist.PROGRAMS)
        self._set_policy()
        how = settings.model, settings.escalate, self._policy, evidence
        self.watch = _core.Watch.protect(machine.core, machine.target.profile, *how)
        self.watch.set_polling(settings.cpu_budget, settings.polling == "constant")
        self._learn_programs()

    def configure(self, settings: Settings) -> None:
        """Applies the settings that can change while the watch runs."""
        before, self._settings = self._settings, settings
        self._set_policy()
        self.watch.set_polling(settings.cpu_budget, settings.polling == "constant")
        if settings.allow != before.allow:
            self._learn_programs()

    def _set_policy(self) -> None:
        self._policy.set(self._settings.on_alarm, allowlist.for_engine(self._settings.allow))

    def _learn_programs(self) -> None:
        def learn() -> None:
            try:
                allowlist.learn_programs(self._machine.execute, self._settings.allow)
            except (Error, OSError) as error:
                what = "cannot read the allowed programs from the guest's disks"
                self._publish(_events.notice(f"{what}: {error}"))

        if any(rule.sha256 for rule in self._settings.allow):
            threading.Thread(target=learn, name="allowlist", daemon=True).start()

    def events(self) -> Iterator[Event | Hint | None]:
        """Each event until the watch has ended, and None after every two seconds without one."""
        while (data := self.watch.next_event(_TICK_SECONDS)) is not None:
            event = _events.decode(data) if data else None
            if event == Hint(kind=Hint.KIND_PROGRAM_UNKNOWN):
                self._learn_programs()
            yield event

    def counters(self) -> Counters:
        """What the watch has counted so far."""
        return Counters.FromString(self.watch.counters())

    def finish(self) -> tuple[Summary, BaseException | None]:
        """Detaches. Returns the counts, and the error that ended the watch if one did."""
        summary, error = self.watch.finish()
        return Summary.FromString(summary), error
