"""`underwatch trace` or `underwatch protect`, run beside a workload as a user would run it."""

import json
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from types import TracebackType
from typing import Any, Self

from underwatch._errors import GuestError, InputError

_PATIENCE = 120
_KEPT = ("ready", "alarm", "summary")


class Watcher:
    """Is ready when its block begins, and has printed its summary when the block ends."""

    def __init__(self, arguments: Sequence[object]) -> None:
        self._arguments = [*map(str, arguments), "--json"]
        self.first: dict[str, dict[str, Any]] = {}
        """The first line of each type that matters here. `received` is added, in nanoseconds."""

    def __enter__(self) -> Self:
        self._errors = tempfile.TemporaryFile()
        self._process = subprocess.Popen(
            [sys.executable, "-m", "underwatch", *self._arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=self._errors,
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        try:
            self.until(lambda: "ready" in self.first, _PATIENCE)
        except BaseException:
            self._stop()
            self._errors.close()
            raise
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        with self._errors:
            self._stop()
            if kind is None and (self._process.returncode or "summary" not in self.first):
                raise self._failure()

    def until(self, done: Callable[[], object], timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while not done():
            if self._process.poll() is not None:
                raise self._failure()
            if time.monotonic() > deadline:
                raise GuestError(f"gave up after {timeout:g} s of `{self._arguments[0]}`")
            time.sleep(0.05)

    def _read(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in map(json.loads, lines):
                if line["type"] in _KEPT:
                    self.first.setdefault(line["type"], line | {"received": time.time_ns()})

    def _stop(self) -> None:
        self._process.send_signal(signal.SIGINT)
        try:
            self._process.wait(_PATIENCE)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._reader.join(_PATIENCE)

    def _failure(self) -> Exception:
        self._errors.seek(0)
        said = self._errors.read().decode(errors="replace").strip()[-2000:]
        status = self._process.returncode
        kind = InputError if status == 2 else GuestError
        return kind(f"`{self._arguments[0]}` ended with status {status}: {said}")
