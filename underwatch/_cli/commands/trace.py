"""`underwatch trace`"""

import os
import time
from pathlib import Path
from typing import Any

import click

from underwatch._cli import options, signals
from underwatch._cli.event_stream import EventStream
from underwatch._cli.pids import pid_option
from underwatch._cli.strace_flags import StraceFlags, strace_flags
from underwatch._hypervisor.target import Target
from underwatch._tracing import PrintOptions, Trace, TraceOptions, chunks


@click.command()
@options.target(dumps=False)
@pid_option("-p", "--pid", "--attach", help="Trace this process and its threads. Repeatable.")
@click.option(
    "--comm",
    "names",
    multiple=True,
    metavar="NAME",
    help="Trace processes of this name (its first 15 bytes), also those that start later. "
    "Repeatable.",
)
@click.option(
    "--mode",
    type=click.Choice(["poll", "trap", "hybrid"]),
    default="poll",
    show_default=True,
    help="Polling never stops the guest and can miss calls; traps see every one. hybrid polls, and "
    "traps a process for 200 calls after one was missed.",
)
@click.option(
    "--baseline",
    is_flag=True,
    hidden=True,
    help="Unsupported. On Xen, trap only the entry to do_syscall_64. That shows no results and no "
    "i386 calls, and a call appears when its thread makes the next.",
)
@strace_flags
@click.option("--file-operations", is_flag=True, help="Give file operations in place of calls.")
@click.option(
    "--origin",
    type=click.Choice(["address", "number", "caller"]),
    is_flag=False,
    flag_value="caller",
    help="Check where each call came from. Each method includes those before it; "
    "the flag alone means caller.",
)
@click.option(
    "-o",
    "record",
    type=options.PATH,
    metavar="FILE",
    help="Record a trace for `replay`, `report` or `train`, and print no text.",
)
@options.as_json
def command(
    target: Target,
    names: tuple[str, ...],
    record: Path | None,
    flags: StraceFlags,
    as_json: bool,
    **fields: Any,
) -> None:
    """Show a guest's system calls, as strace would from inside.

    With neither --pid nor --comm, every process is traced. A trace by --pid follows the process
    through execs, and ends when it does.
    """
    how = TraceOptions(
        comms=[os.fsencode(name) for name in names],
        record=record,
        follow=flags.follow,
        expressions=flags.expressions,
        wanted_paths=flags.wanted_paths,
        string_limit=flags.string_limit,
        paths=flags.descriptors > 0,
        details=flags.descriptors > 1,
        **fields,
    )
    if flags.has_table and (as_json or how.file_operations):
        raise click.UsageError(
            "-c and -C count calls in a table: leave out --json and --file-operations"
        )
    if how.origin and how.file_operations:
        raise click.UsageError("--origin tells where calls came from: leave out --file-operations")
    if how.file_operations and (how.wanted_paths or flags.has_status):
        raise click.UsageError("-P, -z, -Z and status= choose calls: leave out --file-operations")
    alone = len(how.pids) == 1 and not names and not how.follow
    printing = PrintOptions(
        format="json" if as_json else "text" if flags.has_lines and not record else "silent",
        tally=flags.has_table,
        clock=flags.clock,
        zone=time.localtime().tm_gmtoff,
        durations=flags.durations,
        relative=flags.relative,
        addresses=flags.addresses,
        hex=flags.hex,
        only=how.pids[0] if alone else None,
    )
    _run(target, how, printing)


def _run(target: Target, how: TraceOptions, printing: PrintOptions) -> None:
    """Prints the trace until a signal or the guest ends it."""
    stream, is_stopping = EventStream(printing.format == "json"), False
    trace: Trace | None = None

    def stop(*_signal: object) -> None:
        nonlocal is_stopping
        is_stopping = True
        stream.hurry()
        if trace:
            trace.watch.stop()

    signals.on_ending(stop)
    trace = Trace(target, how, printing, is_shared=True)
    try:
        for lines, event in chunks(trace.feed):
            stream.write(lines)
            if event:
                stream.show(event)
            if is_stopping or stream.is_closed:
                trace.watch.stop()
            else:
                stream.warn_of_failure()
    finally:
        summary, error = trace.finish()
    stream.write((trace.feed.table() or "").encode())
    stream.show(summary)
    if error:
        raise error
