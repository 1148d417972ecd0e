"""Streams of calls, from a guest or from a file."""

import json
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Self

from underwatch import _core, _jobs
from underwatch._api.records import Call, Origin, Summary

_log = logging.getLogger("underwatch")


def _calls(feed: _core.Feed) -> Iterator[Call]:
    while (chunk := feed.read()) is not None:
        lines, report = chunk
        for event in map(json.loads, lines.splitlines()):
            if event["type"] == "syscall":
                event["args"] = tuple(event["args"])
                origin = event.get("origin")
                event["origin"] = origin and Origin(kind=origin.pop("class"), **origin)
                yield Call(**{name: event[name] for name in Call.__slots__})
        if report and (event := json.loads(report))["type"] != "ready":
            _log.warning("%s: %s", event["type"], event.get("message") or event["reason"])


class Calls:
    """The calls of a running guest, each once it has ended. `Guest.calls` makes one.

    Iteration ends after `stop`, or when every PID that was named has exited. The guest never
    waits for the reader: what does not fit in the queue is counted as dropped.
    """

    def __init__(self, watch: _core.Watch, feed: _core.Feed, way: ExitStack) -> None:
        self._way = way
        self._watch = watch
        self._feed = feed
        self._calls = _calls(feed)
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
        self._watch.stop()
        with self._stopping:
            if self._summary is None:
                totals, self._error = _jobs.finish(self._feed)
                self._summary = Summary(**totals)
                self._way.close()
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
        if error := feed.finish()[1]:
            raise error

    return calls()
