"""What a download gets: one of the analyst's files, or a script that only shows that it ran."""

import fnmatch
import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote

from underwatch._errors import InputError
from underwatch._report.evidence import PLACEHOLDER_MARK
from underwatch._text import shown

MAX_BYTES = 256 << 20
PLACEHOLDER = f"#!/bin/sh\ntrue 2>/dev/null <{PLACEHOLDER_MARK}\nexit 0\n".encode()
_SCHEME = re.compile(r"^https?://", re.IGNORECASE)


class Stages:
    """The files that are served, each for the URLs that its pattern matches."""

    def __init__(self, files: Mapping[str, Path]) -> None:
        self._files: list[tuple[str, str, bytes]] = []
        room = MAX_BYTES
        for pattern, path in files.items():
            try:
                if not path.is_file():
                    raise InputError(f"cannot serve {shown(path)}: it is not a file")
                with path.open("rb") as file:
                    data = file.read(room + 1)
            except OSError as error:
                raise InputError(f"cannot serve {shown(path)}: {error.strerror}") from error
            if (room := room - len(data)) < 0:
                raise InputError(f"the files to serve exceed {MAX_BYTES >> 20} MiB: give fewer")
            bare = "*" + pattern if pattern.startswith("/") else _SCHEME.sub("", pattern)
            self._files.append((bare, shown(path.name), data))

    def find(self, url: str) -> tuple[str, bytes] | None:
        """The name and content of the first file whose pattern fits, with or without the query."""
        bare = _SCHEME.sub("", url)
        forms = bare, unquote(bare.partition("?")[0])
        for pattern, name, data in self._files:
            if pattern in forms or any(fnmatch.fnmatchcase(it, pattern) for it in forms):
                return name, data
        return None
