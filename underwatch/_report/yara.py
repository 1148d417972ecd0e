"""Compiles the analyst's YARA rules, and has the confined parser scan with them."""

import base64
import io
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import yara_x

from underwatch._errors import InputError
from underwatch._parser import client
from underwatch._report import content
from underwatch._report.evidence import Fact
from underwatch._report.formatting import count
from underwatch._text import escaped, shown

_SUFFIXES = (".yar", ".yara")
_FILES_PER_PROCESS = 200
_MAX_FAILURES = 3
_LONGEST_MATCH = 80

_Target = tuple[str, Path]
"""A name for the report, and a file."""


class YaraRules:
    """Compiled YARA rules."""

    def __init__(self, places: Sequence[Path]) -> None:
        """Each place is a file of rules, or a folder of such files."""
        compiler = yara_x.Compiler(relaxed_re_syntax=True)
        for path in (path for place in places for path in _sources(place)):
            try:
                data = path.read_bytes()
                is_wide = data.startswith((b"\xff\xfe", b"\xfe\xff"))
                compiler.add_include_dir(str(path.parent))
                compiler.new_namespace(shown(path))
                source = data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")
                compiler.add_source(source, origin=shown(path))
            except OSError as error:
                raise InputError(f"cannot read the rules {path}: {error.strerror}") from error
            except yara_x.CompileError as error:
                message = content.lines(str(error).encode())[:2000]
                raise InputError(f"the YARA rules in {path} do not compile:\n{message}") from error
        compiled = io.BytesIO()
        compiler.build().serialize_into(compiled)
        self._rules = base64.b64encode(compiled.getvalue()).decode()

    def scan(self, targets: Sequence[_Target], doubts: list[str]) -> list[Fact]:
        """The matches in the targets. Each that could not be scanned adds a doubt."""
        matches, done, failures = list[Fact](), 0, 0
        while done < len(targets) and failures < _MAX_FAILURES:
            first = done
            try:
                for found in self._scan_together(targets[done : done + _FILES_PER_PROCESS]):
                    matches += found
                    done += 1
            except client.ParserFailed as error:
                # The files before it may have used up the time, so it gets a process of its own.
                if done == first:
                    doubts.append(f"YARA could not finish scanning {targets[done][0]}: {error}.")
                    done, failures = done + 1, failures + 1
        if done < len(targets):
            doubts.append(f"YARA then left {count(len(targets) - done, 'file')} unscanned.")
        return matches

    def _scan_together(self, targets: Sequence[_Target]) -> Iterator[list[Fact]]:
        """The matches of each target in turn, from one confined process."""
        with closing(client.parse([path for _, path in targets], "yara", self._rules)) as messages:
            for target in targets:
                found = []
                try:
                    while message := next(messages):
                        found.append(_match(message, *target))
                except (StopIteration, LookupError, TypeError, ValueError, AttributeError, OSError):
                    raise client.ParserFailed("its parser gave a senseless answer") from None
                yield found


def _sources(place: Path) -> Iterator[Path]:
    if not place.is_dir():
        yield place
    elif found := sorted(it for it in place.rglob("*") if it.suffix.lower() in _SUFFIXES):
        yield from found
    else:
        raise InputError(f"{place} holds no .yar or .yara file: give the rules' file or folder")


def _match(said: Any, target: str, path: Path) -> Fact:
    """One of report.json's `yara`, from what the parser said."""
    with path.open("rb") as file:
        strings = [
            {
                "pattern": escaped(pattern.encode()),
                "offset": file.seek(offset),
                "text": escaped(file.read(max(0, min(length, _LONGEST_MATCH)))),
            }
            for pattern, offset, length in said["strings"]
        ]
    about = said["description"]
    return {
        "rule": escaped(said["rule"].encode()),
        "tags": [escaped(it.encode()) for it in said["tags"]],
        "description": None if about is None else escaped(about.encode()),
        "target": target,
        "strings": strings,
    }
