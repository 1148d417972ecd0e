"""`underwatch top`"""

import os
import select
import signal
import sys
import termios
import time
import tty
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Literal

import click
from rich.console import Console, Group
from rich.live import Live
from rich.segment import Segment, SegmentLines
from rich.table import Column, Table
from rich.text import Text

from underwatch._cli.render import columns, disks
from underwatch._cli.render.units import count
from underwatch._errors import GuestError
from underwatch._outputs import GuestStatus
from underwatch._service import status
from underwatch._text import defused

_SECONDS = 1.0
# The most urgent state comes first.
_STYLES = {
    "lost": "bold red",
    "degraded": "bold red",
    "watched": "green",
    "disk-only": "cyan",
    "skipped": "yellow",
    "stopped": "dim",
}
_MOST_SUSPECTS = 8
_Guests = Mapping[tuple[int, str], GuestStatus]


@click.command()
def command() -> None:
    """Show guests, coverage, cost, suspicious processes and disks, live. Press q to leave.

    CPU is the share of one core that watching the guest takes. CALLS/S counts the calls that were
    seen, and TRAP/S those of them that were trapped. SEEN compares them with the reads and writes
    that were missed: it is low during harmless work, through which polling sleeps.

    Into a pipe or a file, it prints one view.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    console, views = Console(), _views()
    with suppress(KeyboardInterrupt):
        if not console.is_terminal:
            if not list(status.monitors()):
                raise GuestError(columns.NOBODY)
            next(views)
            time.sleep(_SECONDS)
            Console(width=160).print(_screen(*next(views), height=sys.maxsize, width=160))
            return
        with _keys(), Live(console=console, screen=True, auto_refresh=False) as live:
            for view in views:
                live.update(_screen(*view, console.height, console.width), refresh=True)
                if _wants_to_leave():
                    return


@contextmanager
def _keys() -> Iterator[None]:
    before = termios.tcgetattr(0) if os.isatty(0) else None
    try:
        if before:
            tty.setcbreak(0)
        yield
    finally:
        if before:
            termios.tcsetattr(0, termios.TCSAFLUSH, before)


def _wants_to_leave() -> bool:
    pressed = select.select([0] if os.isatty(0) else [], [], [], _SECONDS)[0]
    return bool(pressed) and os.read(0, 1) in (b"q", b"Q", b"\x04", b"")


def _views() -> Iterator[tuple[_Guests, _Guests, float]]:
    """The guests now and at the last look, and the seconds between."""
    before, then = dict[tuple[int, str], GuestStatus](), time.monotonic()
    while True:
        guests = {(pid, it.name): it for pid, found in status.monitors() for it in found}
        now = time.monotonic()
        yield guests, before, now - then
        before, then = guests, now


def _table(*headers: str, last: str) -> Table:
    """A header that begins with > is of numbers."""
    fixed = []
    for header in headers:
        side: Literal["left", "right"] = "right" if header[0] == ">" else "left"
        fixed.append(Column(header.lstrip(">"), justify=side, no_wrap=True, max_width=20))
    rest = Column(last, no_wrap=True, ratio=1)
    look = {"box": None, "padding": (0, 1, 0, 0), "header_style": "reverse", "expand": True}
    return Table(*fixed, rest, **look)  # type: ignore[arg-type]


def _urgency(guest: GuestStatus) -> tuple[object, ...]:
    rank = list(_STYLES).index(columns.state(guest))
    return not guest.waiting, not guest.suspects, rank, guest.name


def _rates(guest: GuestStatus, before: GuestStatus | None, seconds: float) -> Sequence[str]:
    if not (before and guest.mode and guest.seen >= before.seen):
        return ["-"] * 4
    seen, trapped = guest.seen - before.seen, guest.trapped - before.trapped
    lost = max(0, guest.missed - before.missed)
    cpu = max(0, guest.cpu_seconds - before.cpu_seconds) / seconds
    share = f"{seen / (seen + lost):.0%}" if seen + lost else "idle"
    return f"{cpu:.1%}", f"{seen / seconds:.0f}", share, f"{trapped / seconds:.0f}"


def _screen(guests: _Guests, before: _Guests, seconds: float, height: int, width: int) -> Group:
    counts = Counter(map(columns.state, guests.values()))
    title = Text(f"underwatch {time.strftime('%H:%M:%S')} ", style="bold")
    for state, style in _STYLES.items():
        if counts[state]:
            title.append(f" {counts[state]} {state}", style)
    if not guests:
        return Group(title, Text("No guest is being watched by a `protect` of this user."))
    suspects = [(it, suspect) for it in guests.values() for suspect in it.suspects]
    suspects.sort(key=lambda pair: (-pair[1]["stage"], -pair[1]["score"]))
    free = height - 6 - max(1, min(len(suspects), _MOST_SUSPECTS))
    # The disks get the lines that the guests leave, and at least half of them.
    disk_lines = _disks(guests, max(free // 2, free - len(guests)), width)
    room = max(1, free - len(disk_lines))
    wide = ("WATCH", "ACTION", ">POINTS") if width >= 110 else ()
    numbers = (">CPU", ">CALLS/S", ">SEEN", ">TRAP/S", ">ALARMS")
    table = _table("GUEST", "STATE", *numbers, *wide, last="NOTE")
    for key, guest in sorted(guests.items(), key=lambda item: _urgency(item[1]))[:room]:
        state = columns.state(guest)
        more = (columns.watch(guest), guest.action, columns.points(guest)) if wide else ()
        table.add_row(
            Text(columns.name(guest)),
            Text(state, _STYLES[state]),
            *_rates(guest, before.get(key), seconds),
            Text(str(guest.alarms), "bold red" if guest.alarms else ""),
            *more,
            Text(columns.note(guest), "bold red" if guest.waiting else ""),
        )
    hidden = Text(f"and {len(guests) - room} more" if len(guests) > room else "", "dim")
    return Group(title, table, hidden, *_stages(guests, suspects), SegmentLines(disk_lines, True))


def _disks(guests: _Guests, height: int, width: int) -> list[list[Segment]]:
    """The table of disks in at most `height` lines, with those that have a problem first."""
    pairs = [(guest, disk) for guest in guests.values() for disk in guest.disks]
    if not pairs:
        return []
    pairs.sort(key=lambda pair: (not pair[1].problem, pair[1].durable, pair[0].name))
    *heads, last = disks.HEADS.split(",")
    table = _table("GUEST", *heads, last=last)
    table.columns[-1].no_wrap, table.columns[-1].overflow = False, "fold"
    for guest, disk in pairs[:height]:
        cells = map(Text, (columns.name(guest), *disks.row(disk)))
        table.add_row(*cells, style="red" if disk.problem else "")
    lines = Console(width=width).render_lines(Group(Text(), table), pad=False)
    if len(lines) > height:
        more = Segment(f"`underwatch status` shows all of {count(len(pairs), 'disk')}")
        return [*lines[: max(0, height - 1)], [more]]
    return lines


def _stages(
    guests: _Guests, suspects: Sequence[tuple[GuestStatus, Mapping[str, object]]]
) -> Iterator[Text | Table]:
    totals = Counter[int]()
    for guest in guests.values():
        totals.update(dict(enumerate(guest.stages)))
    counts = "  ".join(f"{stage}: {totals[stage]}" for stage in sorted(totals))
    yield Text.assemble(("processes by stage  ", "bold"), counts or "none")
    if suspects:
        table = _table("GUEST", ">PID", ">STAGE", ">SCORE", "WATCH", last="COMM")
        for guest, it in suspects[:_MOST_SUSPECTS]:
            facts = it["pid"], it["stage"], f"{it['score']:.2f}"
            how = "trapped" if it["needs_content"] and guest.mode != "poll" else "polled"
            comm = Text(
                defused(str(it["comm"])) + " and its descendants" * (it["scope"] == "family")
            )
            table.add_row(Text(columns.name(guest)), *map(str, facts), how, comm)
        yield table
