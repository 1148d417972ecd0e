"""YARA rules, through yara-x."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import yara_x

from underwatch._errors import InputError
from underwatch._report import content
from underwatch._report.evidence import Fact
from underwatch._text import escaped, shown

_SUFFIXES = (".yar", ".yara")
_SECONDS_PER_FILE = 20
_SHOWN = 5
_LONGEST_MATCH = 80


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
        self._rules = compiler.build()

    def scan(self, targets: Sequence[tuple[str, Path]], caveats: list[str]) -> list[Fact]:
        """The matches in the targets, each of which is a name for the report and a file."""
        scanner = yara_x.Scanner(self._rules)
        scanner.set_timeout(_SECONDS_PER_FILE)
        scanner.max_matches_per_pattern(100)
        matches = []
        for name, path in targets:
            data = path.read_bytes()
            try:
                matches += [_match(it, name, data) for it in scanner.scan(data).matching_rules]
            except (yara_x.TimeoutError, yara_x.ScanError) as error:
                caveats.append(f"YARA could not finish scanning {name}: {error}.")
        return matches


def _sources(place: Path) -> Iterator[Path]:
    if not place.is_dir():
        yield place
    elif found := sorted(it for it in place.rglob("*") if it.suffix.lower() in _SUFFIXES):
        yield from found
    else:
        raise InputError(f"{place} holds no .yar or .yara file: give the rules' file or folder")


def _match(rule: yara_x.Rule, target: str, data: bytes) -> Fact:
    strings = [
        {
            "pattern": pattern.identifier,
            "offset": it.offset,
            "text": escaped(data[it.offset : it.offset + min(it.length, _LONGEST_MATCH)]),
        }
        for pattern in rule.patterns
        for it in pattern.matches[:1]
    ]
    about = dict(rule.metadata).get("description")
    return {
        "rule": rule.identifier,
        "tags": list(rule.tags),
        "description": escaped(about.encode()) if isinstance(about, str) else None,
        "target": target,
        "strings": strings[:_SHOWN],
    }
