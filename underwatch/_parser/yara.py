"""Scans with YARA rules. Their modules, such as `elf`, parse the file that is scanned."""

import base64
import datetime  # noqa: F401 (yara-x would import it only once confined)
import functools
import io
from typing import IO

import yara_x

from underwatch._parser.messages import Send

_MAX_MATCHES = 100
_MAX_PATTERNS = 5

# The first scan sets up signal handlers and random seeds, which a confined process could not do.
yara_x.compile("rule first { condition: filesize > 0 }").scan(b"")


@functools.cache
def _scanner(rules: str) -> yara_x.Scanner:
    scanner = yara_x.Scanner(yara_x.Rules.deserialize_from(io.BytesIO(base64.b64decode(rules))))
    scanner.max_matches_per_pattern(_MAX_MATCHES)
    return scanner


def parse(file: IO[bytes], rules: str, send: Send) -> None:
    """Sends each rule that matches, and then an empty object. `rules` are compiled, in base64."""
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    # Without a size, reading would hold the file in memory twice.
    for rule in _scanner(rules).scan(file.read(size)).matching_rules:
        about = dict(rule.metadata).get("description")
        strings = [
            (pattern.identifier, it.offset, it.length)
            for pattern in rule.patterns
            for it in pattern.matches[:1]
        ]
        send(
            {
                "rule": rule.identifier,
                "tags": list(rule.tags),
                "description": about if isinstance(about, str) else None,
                "strings": strings[:_MAX_PATTERNS],
            }
        )
    send({})
