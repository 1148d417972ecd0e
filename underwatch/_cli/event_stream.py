"""Standard output for a command that watches a guest: it may stall, fill up or close."""

import errno
import json
import os
import queue
import select
import threading
import time
from syslog import LOG_WARNING

from underwatch import _events
from underwatch._cli import journal
from underwatch._cli.console import warn
from underwatch._cli.render.events import describe
from underwatch._events import Event
from underwatch._outputs.records import syslog_severity
from underwatch._proto.events_pb2 import Alarm, Notice, Point, Reload, Stage, Summary, VaultReport
from underwatch._text import defused, defused_lines, shown

_GRACE_SECONDS = 2.0
_BACKLOG = 10_000
# These events still find room when the rest no longer do.
_RESERVE, _RESERVED = 1_000, (Alarm, VaultReport, Summary)


class EventStream:
    """Prints lines and events, counts those that could not be written, and never raises.

    With `is_service`, each event also says when it came and which guest it is about.
    """

    def __init__(self, as_json: bool, is_service: bool = False) -> None:
        self._as_json, self._is_service = as_json, is_service
        self.lost_lines = 0
        self._failure: OSError | None = None
        self._is_hurried = self._has_warned = False
        self._guests_with_points: set[str | None] = set()

    def hurry(self) -> None:
        """From now on, a reader that takes nothing for two seconds is given up."""
        self._is_hurried = True

    @property
    def is_closed(self) -> bool:
        """Whether the reader has gone, or has been given up."""
        return self._failure is not None and self._failure.errno in (errno.EPIPE, errno.ETIMEDOUT)

    def write(self, lines: bytes) -> bool:
        """Writes whole lines. False if any of them was lost."""
        rest = memoryview(lines)
        try:
            while rest and not self.is_closed:
                self._await_room()
                # A pipe that has room takes this much without blocking.
                rest = rest[os.write(1, rest[: select.PIPE_BUF]) :]
        except OSError as error:
            self._failure = error
        self.lost_lines += rest.tobytes().count(b"\n")
        return not rest

    def _await_room(self) -> None:
        since = time.monotonic()
        while not select.select([], [1], [], 0.1)[1]:
            if self._is_hurried and time.monotonic() - since > _GRACE_SECONDS:
                raise OSError(errno.ETIMEDOUT, "its reader has stalled")

    def show(self, event: Event, guest: str | None = None, when: float = 0) -> None:
        """Prints an event. A result that standard output refuses goes to standard error.

        People are told only of a guest's first restore point, and by the service of no stage.
        """
        if isinstance(event, Stage) and self._is_service and not self._as_json:
            return
        if isinstance(event, Summary) and not self._is_service:
            event = Summary(**{**_events.fields(event), "dropped": event.dropped + self.lost_lines})
        fields, prefix = _events.to_json(event), ""
        if self._is_service:
            fields = {"time": round(when, 6), **fields, "guest": guest}
            prefix = f"{shown(guest)}: " if guest else ""
        text, is_result = prefix + describe(event), isinstance(event, Stage | Alarm)
        priority = syslog_severity(fields)
        line = json.dumps(fields) if self._as_json else defused_lines(text)
        line = journal.with_priority(line, priority, 1, self._as_json)
        is_written = (self._as_json or is_result) and self.write(f"{line}\n".encode())
        if isinstance(event, Point):
            if guest in self._guests_with_points:
                return
            self._guests_with_points.add(guest)
        if isinstance(event, Notice | Reload) or not (is_written or isinstance(event, Stage)):
            warn(text if is_result else defused(text), priority)

    def warn_of_failure(self) -> None:
        """Says once that the output cannot be written, if that is so."""
        if self._failure and not self._has_warned:
            self._has_warned = True
            warn(f"cannot write the output ({self._failure.strerror}); still watching", LOG_WARNING)


class QueuedEvents:
    """Prints events on a thread of its own, so that protection goes on when nobody reads them."""

    def __init__(self, stream: EventStream) -> None:
        self._stream, self._dropped = stream, 0
        self._waiting: queue.SimpleQueue[tuple[Event, str | None, float] | None]
        self._waiting = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._print, name="console", daemon=True)
        self._thread.start()

    def show(self, guest: str | None, event: Event) -> None:
        """Queues an event, or counts it as dropped. It never waits."""
        if self._waiting.qsize() < _BACKLOG + _RESERVE * isinstance(event, _RESERVED):
            self._waiting.put((event, guest, time.time()))
        else:
            self._dropped += 1

    def _print(self) -> None:
        counted = announced = 0
        while queued := self._waiting.get():
            dropped = self._dropped
            self._stream.lost_lines, counted = self._stream.lost_lines + dropped - counted, dropped
            self._stream.show(*queued)
            self._stream.warn_of_failure()
            if dropped > announced and self._waiting.empty():
                text = f"{dropped - announced} lines were dropped while the output's reader stalled"
                self._stream.show(_events.notice(text), None, time.time())
                announced = dropped

    def close(self) -> None:
        """Prints what is left, unless the reader has stalled."""
        self._stream.hurry()
        self._waiting.put(None)
        self._thread.join(10)
