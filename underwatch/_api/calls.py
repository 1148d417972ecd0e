"""Streams of calls, from a guest or from a file."""

import json
import logging
import os
import threading
from collections.abc import Iterator
from typing import Self

from underwatch import _core, _events, _tracing
from underwatch._api.records import Call, Origin, Summary
from underwatch._proto.events_pb2 import BlindSpot, Coverage, Notice

_log = logging.getLogger("underwatch")


def _calls(feed: _core.Feed) -> Iterator[Call]:
    for lines, event in _tracing.chunks(feed):
        for line in map(json.loads, lines.splitlines()):
            if line["type"] == "syscall":
                line["args"], line["decoded"] = tuple(line["args"]), tuple(line["decoded"])
                origin = line.get("origin")
                line["origin"] = origin and Origin(kind=origin.pop("class"), **origin)
                yield Call(**{name: line[name] for name in Call.__slots__})
        if isinstance(event, Notice):
            _log.warning("notice: %s", event.message)
        elif isinstance(event, Coverage | BlindSpot):
            _log.warning("%s: %s", _events.type_of(event), event.reason)


class Calls:
    """The calls of a running guest, each once it has ended. `Guest.calls` makes one.

    Iteration ends after `stop`, or when every PID that was named has exited. The guest never
    waits for the reader: what does not fit in the queue is counted as dropped.
    """

    def __init__(self, trace: _tracing.Trace) -> None:
        self._trace = trace
        self._calls = _calls(trace.feed)
        self._stopping = threading.Lock()
        self._summary: Summary | None = None
        self._error: BaseException | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Call:
        if (call := next(self._calls, None)) is not None:
            return call
        self.stop()
        error, self._error = self._error, None
        raise error or StopIteration

    def stop(self) -> Summary:
        """Detaches, from any thread. The calls seen so far can still be read."""
        self._trace.watch.stop()
        with self._stopping:
            if self._summary is None:
                totals, self._error = self._trace.finish()
                self._summary = Summary(**_events.fields(totals))
            return self._summary

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.stop()


def read_trace(path: str | os.PathLike[str]) -> Iterator[Call]:
    """The calls in a file that `underwatch trace -o` wrote.

    A cut-off file gives every whole call, and then raises `InputError`.
    """
    feed = _core.Feed.of_file(path)

    def calls() -> Iterator[Call]:
        yield from _calls(feed)
        if error := feed.finish(None)[1]:
            raise error

    return calls()
