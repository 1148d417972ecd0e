"""Reads behaviour rules: the analyst's, and those of rules.toml, whose head has the format."""

import difflib
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from underwatch import _core
from underwatch._errors import InputError
from underwatch._text import defused, shown

SEVERITIES = ("critical", "high", "medium", "low")
"""Gravest first. Only damage to many files is critical."""
PATTERNS = ("writes", "removes", "reads", "command", "url", "call", "unless_by")
MAX_BYTES = 1 << 20
_BUILT_IN = Path(__file__).with_name("rules.toml")
_KEYS = ("title", "severity", "trace_severity", "attack", "calls", "fallback", *PATTERNS)
_MATCHERS = {*PATTERNS, "calls"} - {"call", "unless_by"}
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_CALL_NAME = re.compile(r"[a-z0-9_]{1,40}")
_ATTACK_ID = re.compile(r"T\d{4}(\.\d{3})?")
# tomllib's work grows with the square of the parts of a dotted key.
_LONGEST_LINE = 4000


@dataclass(frozen=True, kw_only=True)
class BehaviourRule:
    """A behaviour, and the patterns that show it. One with none is applied by our own code."""

    name: str
    title: str
    severity: str
    trace_severity: str
    attack: tuple[str | None, ...]
    """The id, name and tactic of its ATT&CK technique."""
    calls: frozenset[str]
    patterns: Mapping[str, re.Pattern[str]]
    fallback: bool


def load(places: Sequence[Path], model: _core.Model) -> dict[str, BehaviourRule]:
    """Each place is a file or a folder. A rule with a known name changes only the keys it gives."""
    tables = tomllib.loads(_BUILT_IN.read_text(encoding="utf-8"))
    rules = {name: _rule(name, table) for name, table in tables.items()}
    for path in (path for place in places for path in _files(place)):
        for name, table in _read(path).items():
            try:
                _check(name, table, is_new=name not in tables)
                tables[name] = tables.get(name, {}) | table
                rules[name] = _rule(name, tables[name])
                if rules[name].calls:
                    _core.Digest(None, model, ",".join(rules[name].calls), False)
            except (ValueError, InputError) as error:
                problem = f"{shown(path)}, rule [{name[:64]}]: {str(error)[:500]}"
                raise InputError(defused(problem)) from None
    return rules


def _files(place: Path) -> Iterator[Path]:
    if not place.is_dir():
        yield place
    elif found := sorted(it for it in place.rglob("[!.]*") if it.suffix.lower() == ".toml"):
        yield from found
    else:
        raise InputError(f"{shown(place)} holds no .toml file: give the rules' file or folder")


def _read(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES >> 20} MiB")
        text = data.decode("utf-8-sig")
        if any(len(line) > _LONGEST_LINE for line in text.split("\n")):
            raise ValueError(f"it has a line of over {_LONGEST_LINE:,} characters")
        if tables := tomllib.loads(text):
            return tables
        why = "it holds no rule"
    except OSError as error:
        why = str(error.strerror)
    except UnicodeDecodeError:
        why = "it is not UTF-8 text, so save it as that"
    except RecursionError:
        why = "it is nested too deeply"
    except ValueError as error:
        why = str(error)
    raise InputError(f"cannot read the rules in {shown(path)}: {defused(why)}")


def _check(name: str, table: object, is_new: bool) -> None:
    if not isinstance(table, dict) or not _NAME.fullmatch(name):
        raise ValueError("a rule begins with a line such as [my-rule], of letters, digits, - and _")
    for key, value in table.items():
        if key not in _KEYS:
            close = difflib.get_close_matches(key.lower(), _KEYS, 1) or _KEYS
            raise ValueError(f"there is no key {key!r}: use {', '.join(close)}")
        if key.endswith("severity") and value not in SEVERITIES[1:]:
            raise ValueError(f'{key} is "low", "medium" or "high", not {value!r}')
        if key in ("title", *PATTERNS) and not (isinstance(value, str) and value.strip()):
            raise ValueError(f"{key} must be a text in quotes, and not empty")
        # In double quotes TOML reads \b as a backspace, which no subject holds.
        if key in PATTERNS and not value.isprintable():
            raise ValueError(f"{key} has a control character: put it on one line, in single quotes")
    if not isinstance(table.get("fallback", False), bool):
        raise ValueError("fallback is true or false")
    if "calls" in table and not all(map(_CALL_NAME.fullmatch, _texts(table["calls"]) or [""])):
        raise ValueError('calls is a list of system calls, such as ["mount", "umount2"]')
    attack = _texts(table.get("attack"))
    if "attack" in table and not (len(attack) == 3 and _ATTACK_ID.fullmatch(attack[0])):
        raise ValueError('attack is an id, a name and a tactic, as in ["T1105", "Name", "tactic"]')
    if is_new and (missing := [it for it in ("title", "severity") if it not in table]):
        raise ValueError(f"a new rule needs a {missing[0]}")
    if is_new and not _MATCHERS & table.keys():
        raise ValueError(f"a new rule needs one of {', '.join(sorted(_MATCHERS))}")


def _texts(value: object) -> list[str]:
    is_right = isinstance(value, list) and all(isinstance(it, str) for it in value)
    return value if isinstance(value, list) and is_right else []


def _rule(name: str, table: Mapping[str, Any]) -> BehaviourRule:
    patterns = {}
    for key in filter(table.__contains__, PATTERNS):
        try:
            patterns[key] = re.compile(table[key])
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"{key} is not a regular expression: {error}") from None
    if "call" in table and "calls" not in table:
        raise ValueError("call needs calls, the list of the system calls that it is tried on")
    return BehaviourRule(
        name=name,
        title=defused(table["title"].strip()),
        severity=table["severity"],
        trace_severity=table.get("trace_severity", table["severity"]),
        attack=tuple(map(defused, table["attack"])) if "attack" in table else (None,) * 3,
        calls=frozenset(table.get("calls", ())),
        patterns=patterns,
        fallback=table.get("fallback", False),
    )
