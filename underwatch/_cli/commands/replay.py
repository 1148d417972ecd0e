"""`underwatch replay`: the detector over a recorded trace or an strace log."""

import json
import signal
import sys
from pathlib import Path

import click

from underwatch import _core, _events
from underwatch._classifier import SHIPPED_MODEL
from underwatch._cli import options
from underwatch._cli.console import echo
from underwatch._cli.render.events import describe, shortfalls
from underwatch._outputs.records import syslog_severity
from underwatch._proto.events_pb2 import Alarm, Stage

_TOTALS = ("seen", "missed", "dropped", "trapped", "operations")


@click.command("replay")
@click.argument("file", type=click.Path(allow_dash=True, path_type=Path))
@click.option(
    "--model",
    type=click.Path(path_type=Path),
    default=SHIPPED_MODEL,
    help="A model from `underwatch train`, in place of the shipped one.",
)
@options.as_json
def command(file: Path, model: Path, as_json: bool) -> None:
    """Run the detector over a recorded trace or an strace log.

    Exits 1 if it raises an alarm, and 4 if FILE holds too little to say that it would not. FILE may
    be a pipe, or - for standard input. The best log is that of `strace -f -ttt -y -s 4096 -o FILE`.
    Its lines may have a prefix, as from the journal. Join the files of -ff with strace-log-merge.
    """
    replay = _core.Replay(Path("/dev/stdin") if file == Path("-") else file, _core.Model(model))
    alarms, interrupted = 0, False
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        for event in (_events.decode(data) for batch in replay for data in batch):
            assert isinstance(event, Stage | Alarm)
            alarms += isinstance(event, Alarm)
            fields = _events.to_json(event)
            line = json.dumps(fields) if as_json else describe(event)
            echo(line, syslog_severity(fields), as_json)
    except KeyboardInterrupt:
        interrupted = True

    totals = dict(zip(_TOTALS, replay.totals(), strict=True))
    lacking, doubts = replay.shortfalls(), replay.doubts()
    if interrupted:
        doubts = []
    elif not (totals["seen"] or totals["operations"]):
        doubts.append("The trace holds no calls and no file operations.")
    for note in (*doubts, *replay.notes(), *(f"this file {line}" for line in shortfalls(lacking))):
        click.echo(f"note: {note}", err=True)
    is_inconclusive = bool(doubts) and not alarms
    if as_json:
        starved = [stage for stage, _ in lacking]
        summary = {"type": "summary", **totals, "alarms": alarms, "starved_stages": starved}
        ending = {"interrupted": interrupted, "inconclusive": is_inconclusive, "doubts": doubts}
        click.echo(json.dumps({**summary, **ending}))
    else:
        raised = f"{alarms or 'no'} alarm{'s' * (alarms > 1)}"
        raised += " before it was interrupted" * interrupted
        raised = "inconclusive, since too little was seen" if is_inconclusive else raised
        click.echo(
            f"{totals['operations']:,} file operations, {totals['missed']:,} missed: {raised}"
        )
    sys.exit(1 if alarms else 4 if is_inconclusive else 0)
