"""Runs a watch from the command line: prints what it finds until a signal or the guest ends it."""

import dataclasses
import json
import signal
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from underwatch import _core
from underwatch._api.calls import summarise
from underwatch._cli.narration import describe
from underwatch._cli.outlet import Outlet

if TYPE_CHECKING:
    from underwatch._response import Response

_MODES = {
    "poll": "by polling",
    "trap": "with traps",
    "hybrid": "by polling, with traps where needed",
}


def run(
    start: Callable[[], tuple[_core.Watch, _core.Feed]],
    as_json: bool,
    respond: Callable[[_core.Watch], "Response"] | None = None,
) -> None:
    """A watch with a response goes on when nobody reads its output any more."""
    outlet, watch, stopping = Outlet(), None, False

    def stop(*_signal: object) -> None:
        nonlocal stopping
        stopping = True
        outlet.hurry()
        if watch and not respond:
            watch.stop()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    watch, feed = start()
    try:
        response = respond(watch) if respond else None
    except BaseException:
        feed.finish()
        raise

    def tell_news() -> None:
        for event in response.news() if response else ():
            _tell(event, as_json, outlet)

    # A response needs the watch's QMP connection to close, and may take a while over it.
    def wind_up() -> None:
        try:
            if response:
                response.close()
        finally:
            watch.stop()

    closer, complained = threading.Thread(target=wind_up), False
    try:
        while (chunk := feed.read()) is not None:
            lines, report = chunk
            outlet.write(lines)
            if report:
                event = json.loads(report)
                if response:
                    response.hear(event)
                _tell(event, as_json, outlet)
            else:
                tell_news()
            if stopping or (outlet.is_closed and not response):
                if closer.ident is None:
                    closer.start()
            elif outlet.failure and not complained:
                complained = True
                _aside(f"cannot write the output ({outlet.failure.strerror}); still watching")
    finally:
        if closer.ident is None:
            closer.start()
        closer.join()
    tell_news()
    summary, error = summarise(feed)
    if not as_json:
        outlet.write((feed.table() or "").encode())
    summary = dataclasses.replace(summary, dropped=summary.dropped + outlet.lost_lines)
    _tell({"type": "summary", **dataclasses.asdict(summary)}, as_json, outlet)
    if error:
        raise error


def _tell(event: Mapping[str, Any], as_json: bool, outlet: Outlet) -> None:
    """A result that standard output refuses goes to standard error, with the rest."""
    if event["type"] in ("stage", "alarm"):
        line = json.dumps(event) if as_json else describe(event)
        if not outlet.write(f"{line}\n".encode()) and event["type"] == "alarm":
            _aside(describe(event))
    elif not (as_json and outlet.write(f"{json.dumps(event)}\n".encode())) or "message" in event:
        _aside(_wording(event))


def _wording(event: Mapping[str, Any]) -> str:
    match event["type"]:
        case "ready":
            vcpus = f"{event['vcpus']} vCPU{'' if event['vcpus'] == 1 else 's'}"
            slow = "" if event["shared_ram"] else " (its RAM is not shared: see `doctor`)"
            return f"watching Linux {event['kernel']} on {vcpus} {_MODES[event['mode']]}{slow}"
        case "coverage":
            return f"coverage {event['state']}: {event['reason']}"
        case "blind_spot":
            return f"blind spot in {event['comm']} (pid {event['pid']}): {event['reason']}"
        case "vault":
            kept = f"{event['kept']} original{'' if event['kept'] == 1 else 's'}"
            return f"incident {event['id']}: {kept} in the vault, {event['lost']} lost"
        case "decision":
            return f"incident {event['id']}: a person chose to {event['decision']}"
        case "summary":
            return (
                f"{event['seen']} calls seen, {event['trapped']} of them trapped; "
                f"{event['missed']} reads and writes missed; {event['dropped']} dropped"
            )
    return str(event["message"])


def _aside(text: str) -> None:
    with suppress(OSError):
        click.echo(f"underwatch: {text}", err=True)
