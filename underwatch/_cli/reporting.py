"""For the commands that write reports: their options, and what they print of each."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

import click

from underwatch import _report
from underwatch._classifier import SHIPPED_MODEL
from underwatch._cli import options
from underwatch._vault import storage

_Command = Callable[..., None]


def report_options(command: _Command) -> _Command:
    for option in (
        options.as_json,
        click.option(
            "--model",
            type=options.PATH,
            default=SHIPPED_MODEL,
            show_default=False,
            metavar="FILE",
            help="A model from `underwatch train`, in place of the shipped one.",
        ),
        click.option(
            "--yara",
            "rules",
            type=options.PATH,
            multiple=True,
            metavar="RULES",
            help="Scan dropped files and memory with this file or folder of rules. Repeatable.",
        ),
        click.option(
            "--report",
            "folder",
            type=options.PATH,
            metavar="DIR",
            help="Where to write the report.  [default: NAME.report]",
        ),
    ):
        command = option(command)
    return command


def default_folder(name: str) -> Path:
    return Path(f"{storage.safe_name(name)}.report")


def tell(summary: _report.Summary, as_json: bool) -> None:
    if not as_json:
        click.echo(summary.describe())
        return
    for alarm in summary.alarms:
        click.echo(json.dumps(alarm))
    click.echo(json.dumps(summary.event()))


def index(folder: Path, summaries: Sequence[_report.Summary], as_json: bool) -> None:
    path = _report.write_index(folder, summaries)
    verdicts = [summary.verdict for summary in summaries]
    counts = {verdict: verdicts.count(verdict) for verdict in sorted(set(verdicts))}
    if as_json:
        click.echo(json.dumps({"type": "index", "verdicts": counts, "report": str(path)}))
    else:
        click.echo(f"{', '.join(f'{n} {word}' for word, n in counts.items()) or 'none'}: {path}")
