"""The sandbox, from Python."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from underwatch import _extras

_Path = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True, slots=True)
class Finding:
    """Something that a sample did, by one behaviour rule."""

    name: str
    title: str
    severity: str
    """`critical`, `high`, `medium` or `low`."""
    attack: str | None
    """The id of its MITRE ATT&CK technique."""
    evidence: tuple[str, ...]


@dataclass(frozen=True, kw_only=True, slots=True)
class Indicator:
    """A value to search for on other machines. It is not defanged."""

    type: str
    """`url`, `domain`, `address`, `path`, `sha256`, `sha1` or `md5`."""
    value: str
    context: str


@dataclass(frozen=True, kw_only=True, slots=True)
class Report:
    """The result of a run in the sandbox."""

    verdict: str
    headline: str
    findings: tuple[Finding, ...]
    indicators: tuple[Indicator, ...]
    folder: Path
    data: Mapping[str, Any] = field(repr=False)
    """All of report.json."""


def sandbox(
    sample: _Path,
    report: _Path,
    *,
    arguments: Iterable[str] = (),
    timeout: float = 60,
    user: str = "root",
    network: str = "none",
    serve: Mapping[str, _Path] | None = None,
    password: str = "infected",
    files: Mapping[str, _Path] | None = None,
    packages: Iterable[str] = (),
    image: _Path | None = None,
    kernel: str = "6.1",
    rules: _Path | Iterable[_Path] = (),
    yara: _Path | Iterable[_Path] = (),
    model: _Path | None = None,
    memory: int = 1024,
    max_disk: int = 1024,
    max_trace: int = 256,
) -> Report:
    """Runs a program, a script or an archive in a throwaway guest, as `underwatch sandbox` does.

    The report is written in the folder `report`. `files` has the host's file for each path in the
    guest, and `serve` for each pattern of URLs.
    """
    _extras.require("sandbox")
    # Imported late, so that `import underwatch` stays quick.
    from underwatch._classifier import SHIPPED_MODEL
    from underwatch._sandbox import SandboxSettings, run_sample

    settings = SandboxSettings(
        arguments=_listed(arguments),
        timeout=timeout,
        user=str(user),
        network=network,
        serve={pattern: Path(it) for pattern, it in (serve or {}).items()},
        password=password,
        files={target: Path(it) for target, it in (files or {}).items()},
        packages=_listed(packages),
        image=Path(image) if image else None,
        kernel=kernel,
        behaviour_rules=list(map(Path, _listed(rules))),
        rules=list(map(Path, _listed(yara))),
        model=Path(model or SHIPPED_MODEL),
        memory_mib=memory,
        disk_mib=max_disk,
        trace_mib=max_trace,
    )
    settings.check_network()
    run_sample(Path(sample), Path(report), settings)
    data = json.loads(Path(report, "report.json").read_bytes())
    return Report(
        verdict=data["verdict"],
        headline=data["headline"],
        findings=tuple(map(_finding, data["findings"])),
        indicators=tuple(Indicator(**it) for it in data["indicators"]),
        folder=Path(report),
        data=data,
    )


def _listed(values: _Path | Iterable[_Path]) -> list[str]:
    """One text stands for a list of one, and not for its letters."""
    listed = [values] if isinstance(values, str | os.PathLike) else values
    return [os.fspath(it) for it in listed]


def _finding(behaviour: Mapping[str, Any]) -> Finding:
    named = {key: behaviour[key] for key in ("name", "title", "severity", "attack")}
    return Finding(**named, evidence=tuple(it["text"] for it in behaviour["evidence"]))
