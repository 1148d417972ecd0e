"""Starts the confined parser on a file, and takes nothing that it says on trust."""

import json
import struct
import subprocess
import sys
import threading
from collections.abc import Generator
from pathlib import Path
from typing import IO, Any

from underwatch._errors import Error
from underwatch._text import defused

TIMEOUT = 60
_HEADER = struct.Struct("<cI")
_LONGEST_MESSAGE = 16 << 20
# Bare packages stand in for ours, whose engine the parser must not have and would wait for.
_MAIN = """
import json, sys, types
top, sys.path[:] = sys.argv[1], json.loads(sys.argv[2])
for name, folder in ("underwatch", top), ("underwatch._sandbox", top + "/_sandbox"):
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = [folder]
from underwatch._sandbox.parser.server import main
main()
"""


class ParserFailed(Error):
    """Says why a file could not be parsed to its end."""


def parse(path: Path, job: str, password: str = "") -> Generator[dict[str, Any] | bytes]:
    """The parser's messages: objects, and between them the content of an archive's members."""
    places = json.dumps([it for it in sys.path if Path(it).is_absolute()])
    command = [sys.executable, "-I", "-S", "-c", _MAIN, str(Path(__file__).parents[2]), places]
    with (
        path.open("rb") as file,
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            pass_fds=[file.fileno()],
            env={},
            process_group=0,
        ) as child,
    ):
        assert child.stdin and child.stdout
        timer = threading.Timer(TIMEOUT, child.kill)
        timer.start()
        try:
            child.stdin.write(json.dumps([job, file.fileno(), password]).encode())
            child.stdin.close()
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
