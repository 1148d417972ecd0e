"""What the programs' calls are: the top ten, and their categories over time."""

import tempfile
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from underwatch import _classifier
from underwatch._eval import programs
from underwatch._eval.framework import Chart, Harness, Result, Samples, Table
from underwatch._eval.framework.charts import DIM, SERIES, Canvas, panels
from underwatch._eval.runner import serving
from underwatch._lab import LabGuest
from underwatch._lab.monitor import monitoring
from underwatch._report.digest import digest

_CATEGORIES = ("file", "memory", "process", "network", "synchronisation", "time", "signal", "other")
_COLOURS = dict(zip(_CATEGORIES, (*SERIES[:7], DIM), strict=True))
_TOP = 10

_Mixes = Mapping[str, Mapping[str, Any]]


def _call_mix(guest: LabGuest, line: str) -> dict[str, Any]:
    """Polled, since traps would stretch the time between calls."""
    programs.fill(guest)
    with tempfile.TemporaryDirectory() as scratch, serving(guest) as runner:
        # The first run also fills caches.
        runner.order(f"run {line}")
        trace = Path(scratch, "trace")
        with monitoring("trace", "--qmp", guest.qmp, "--comm", line.split()[0], "-o", trace):
            runner.order(f"run {line}")
        facts = digest(trace, _classifier.SHIPPED_MODEL, from_exec=False).facts
    return {"calls": facts["names"], "timeline": facts["timeline"]}


def measure(harness: Harness) -> None:
    """Records the calls of each program once."""
    with harness.guest() as guest:
        for name, line in harness.pick(programs.PROGRAMS, programs.QUICK).items():
            harness.once(name, partial(_call_mix, guest, line))
        programs.clear(guest)


def _draw_top(mixes: _Mixes, canvas: Canvas) -> None:
    marks: dict[str, Any] = {}
    for axes, name in panels(canvas, mixes, min(3, len(mixes)), sharey=False):
        top = mixes[name]["calls"][:_TOP]
        colours = [_COLOURS[it["category"]] for it in top]
        bars = axes.barh([it["name"] for it in top], [it["calls"] for it in top], color=colours)
        marks |= dict(zip((it["category"] for it in top), bars, strict=True))
        axes.bar_label(bars, padding=2, fontsize=8)
        axes.set(title=name, ylim=(_TOP - 0.4, -0.6), xlim=(0, 1.2 * top[0]["calls"]), xticks=[])
        axes.spines["bottom"].set_visible(False)
        axes.grid(False)
    canvas.legend(list(marks.values()), list(marks), loc="outside lower center", ncols=len(marks))


def _draw_timeline(mixes: _Mixes, canvas: Canvas) -> None:
    for axes, name in panels(canvas, mixes, min(3, len(mixes))):
        step = 1000 * mixes[name]["timeline"]["step"]
        for row in mixes[name]["timeline"]["rows"]:
            spans = [(at * step, step) for at, calls in enumerate(row["calls"]) if calls]
            lane = (_CATEGORIES.index(row["category"]) - 0.35, 0.7)
            colour = _COLOURS[row["category"]]
            axes.broken_barh(spans, lane, facecolor=colour, edgecolor=colour, linewidth=0.3)
        axes.set_yticks(range(len(_CATEGORIES)), _CATEGORIES)
        axes.set(title=name, ylim=(len(_CATEGORIES) - 0.5, -0.5), xlabel="ms")


def report(samples: Samples) -> Iterator[Result]:
    """Charts what calls the programs made."""
    mixes = {name: samples.note(name) for name in programs.PROGRAMS if name in samples.notes}
    if not mixes:
        return
    inches = (9.6, 0.4 + 2.2 * -(-len(mixes) // 3))
    commonest = "Each program's commonest calls."
    yield Chart("top-ten", commonest, partial(_draw_top, mixes), inches)
    caption = "When each program made calls of each category."
    yield Chart("timeline", caption, partial(_draw_timeline, mixes), inches)
    rows = [
        (name, it["name"], it["category"], it["calls"])
        for name, call_mix in mixes.items()
        for it in call_mix["calls"][:_TOP]
    ]
    yield Table("top-ten", commonest, ("program", "call", "category", "count"), rows)
