"""What the commands that write reports share, and what they print of each."""

import json
from collections.abc import Sequence
from pathlib import Path

import click

from underwatch import _report
from underwatch._cli import options
from underwatch._vault import storage

rules_option = click.option(
    "--rules",
    "behaviour_rules",
    type=options.PATH,
    multiple=True,
    metavar="RULES",
    help="Add this file or folder of behaviour rules, in TOML. Repeatable.",
)


def default_folder(name: str) -> Path:
    """Where a report goes without --report."""
    return Path(f"{storage.safe_name(name)}.report")


def show(summary: _report.ReportSummary, as_json: bool) -> None:
    """Prints a report's verdict."""
    if not as_json:
        click.echo(summary.describe())
        return
    for alarm in summary.alarms:
        click.echo(json.dumps(alarm))
    click.echo(json.dumps(summary.event()))


def write_index(folder: Path, summaries: Sequence[_report.ReportSummary], as_json: bool) -> None:
    """Writes the index of several reports, and prints their totals."""
    path = _report.write_index(folder, summaries)
    verdicts = [summary.verdict for summary in summaries]
    counts = {verdict: verdicts.count(verdict) for verdict in sorted(set(verdicts))}
    if as_json:
        click.echo(json.dumps({"type": "index", "verdicts": counts, "report": str(path)}))
    else:
        click.echo(f"{', '.join(f'{n} {word}' for word, n in counts.items()) or 'none'}: {path}")
