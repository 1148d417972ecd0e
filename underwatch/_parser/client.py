"""Starts the confined parser on some files, and takes nothing that it says on trust."""

import json
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Generator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

from underwatch._errors import Error
from underwatch._text import defused

TIMEOUT = 60
_HEADER = struct.Struct("<cI")
_LONGEST_MESSAGE = 16 << 20
# A bare package stands in for ours, whose engine the parser must not have and would wait for.
_MAIN = """
import json, sys, types
top, sys.path[:] = sys.argv[1], json.loads(sys.argv[2])
sys.modules["underwatch"] = types.ModuleType("underwatch")
sys.modules["underwatch"].__path__ = [top]
from underwatch._parser.server import main
main()
"""


class ParserFailed(Error):
    """Says why a file could not be parsed to its end."""


def parse(
    paths: Sequence[Path], job: str, options: object = None, began: float | None = None
) -> Generator[dict[str, Any] | bytes]:
    """The parser's messages: objects, and between them the content of an archive's members.

    `job` names a module of this package, whose `parse` gets each file in turn, with `options`.
    Calls that give the same `began`, from `time.monotonic`, share one time limit.
    """
    deadline = (time.monotonic() if began is None else began) + TIMEOUT
    places = json.dumps([it for it in sys.path if Path(it).is_absolute()])
    command = [sys.executable, "-I", "-S", "-c", _MAIN, str(Path(__file__).parents[1]), places]
    with ExitStack() as cleanup:
        descriptors = [cleanup.enter_context(it.open("rb")).fileno() for it in paths]
        child = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            pass_fds=descriptors,
            env={},
            process_group=0,
        )
        cleanup.enter_context(child)
        assert child.stdin and child.stdout
        timer = threading.Timer(deadline - time.monotonic(), child.kill)
        timer.start()
        try:
            # Closing is tried only once, so a parser that was killed already cannot fail it later.
            with child.stdin:
                child.stdin.write(json.dumps([job, descriptors, options]).encode())
            yield from _messages(child.stdout)
        except (struct.error, ValueError, RecursionError, BrokenPipeError):
            why = f"it took over {TIMEOUT} s" if timer.finished.wait(0.1) else "its parser crashed"
            raise ParserFailed(why) from None
        finally:
            timer.cancel()
            child.kill()


def _messages(pipe: IO[bytes]) -> Generator[dict[str, Any] | bytes]:
    while True:
        kind, size = _HEADER.unpack(pipe.read(_HEADER.size))
        if size > _LONGEST_MESSAGE or len(data := pipe.read(size)) < size:
            raise ValueError("a message is too long, or cut short")
        if kind == b"D":
            yield data
        elif kind == b"J" and isinstance(message := json.loads(data), dict):
            yield message
        elif kind == b"." and not data:
            return
        else:
            raise ParserFailed(defused(data[:300].decode(errors="replace")))
