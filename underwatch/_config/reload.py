"""The socket on which a running service names its configuration file, and reads it again."""

import os
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from underwatch import _control
from underwatch._errors import InputError
from underwatch._events import Event
from underwatch._proto.events_pb2 import Reload

_TOPIC = "config"
_SECONDS = 60


class ReloadServer:
    """Answers `running` and `reload` for one service, whose every event `note` must be given."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path.absolute(), threading.Lock()
        self._outcomes: queue.SimpleQueue[Reload] | None = None

    def note(self, event: Event) -> None:
        """Passes the outcome of a reload to whoever waits for it. It never blocks."""
        if isinstance(event, Reload) and (outcomes := self._outcomes):
            outcomes.put(event)

    def serve(self, begin_reload: Callable[[], None]) -> _control.ControlServer:
        """Opens the socket."""

        def handle(request: _control.Message) -> _control.Message | None:
            if request["verb"] == "path":
                return {"path": str(self._path)}
            is_ours = request["path"] == os.path.realpath(self._path)
            return self._reload(begin_reload) if is_ours else None

        return _control.serve(handle, _TOPIC)

    def _reload(self, begin: Callable[[], None]) -> _control.Message:
        with self._lock, suppress(queue.Empty):
            self._outcomes = outcomes = queue.SimpleQueue[Reload]()
            try:
                begin()
                outcome = outcomes.get(timeout=_SECONDS)
            finally:
                self._outcomes = None
            if not outcome.ok:
                raise InputError(outcome.message)
            return {}
        raise InputError(f"the service has not read {self._path} again within {_SECONDS} s")


def running() -> list[Path]:
    """The configuration file of each service of this user."""
    return [Path(it["path"]) for it in _control.answers({"verb": "path"}, _TOPIC)]


def reload(path: Path) -> bool:
    """Has the services of a file read it again, and waits for that. False if none answers."""
    request = {"verb": "reload", "path": os.path.realpath(path)}
    return bool(list(_control.answers(request, _TOPIC)))
