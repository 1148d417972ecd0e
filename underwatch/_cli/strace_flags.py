"""strace's flags for `trace`. Each means what it does in strace, or is refused with another way."""

import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import click

_Command = Callable[..., None]

_REFUSED = {
    "-a --columns": "results are aligned at column 40; use --json for fields",
    "-A --output-append-mode --output": "redirect the lines with > or >>; -o records a trace",
    "--output-separately": "use -f, whose lines begin with the thread's id",
    "-b --detach-on": "end the trace with Ctrl-C",
    "-D --daemonize -E --env -u --user": "trace starts no program; start it in the guest",
    "-d --debug": "`underwatch doctor` says what works",
    "-I --interruptible": "SIGINT and SIGTERM always detach",
    "-k --stack-trace --stack-traces": "--origin shows which code made a call",
    "-n --syscall-number": "-e trace= takes numbers, and a call without a name shows its own",
    "-O --summary-syscall-overhead -S --summary-sort-by -U --summary-columns": (
        "the table has one form; count the lines of --json for another"
    ),
    "-q --quiet --silent": "messages go to standard error; use 2>/dev/null",
    "-v --no-abbrev": "-s N shows more of strings and arrays",
    "-X --const-print-style --raw": "--json has the raw arguments beside the decoded ones",
    "-Y --decode-pids": "--json has each process's name",
    "--inject --fault": "trace changes no call; use strace in the guest",
    "--read --write": "-s N with -xx shows the bytes",
    "--signal": "signals are not shown; use -e trace=%signal for their calls",
    "--seccomp-bpf": "the default mode stops no call",
}
_CLOCKS = {"none": 0, "time": 1, "s": 1, "s,time": 1, "us": 2, "time,us": 2, "unix,us": 3}
_DESCRIPTORS = {"none": 0, "path": 1, "all": 2, "dev,path,socket": 2}
_HEX = {"none": 0, "non-ascii": 1, "all": 2}


@dataclass(frozen=True, kw_only=True)
class StraceFlags:
    """What the flags ask for. A number is how often the short flag would be given."""

    follow: bool
    expressions: list[str]
    wanted_paths: list[bytes]
    string_limit: int
    descriptors: int
    hex: int
    clock: int
    relative: bool
    durations: bool
    addresses: bool
    has_status: bool
    has_table: bool
    has_lines: bool


def _refuse(flag: str, other_way: str) -> NoReturn:
    raise click.UsageError(f"strace's {flag} is not supported: {other_way}")


def _refusal(flag: str, other_way: str) -> Callable[[_Command], _Command]:
    """It takes what follows it as its value, if anything does, so that any spelling gets here."""

    def refuse(_context: click.Context, _option: object, value: str | None) -> None:
        if value is not None:
            _refuse(flag, other_way)

    return click.option(
        flag, is_flag=False, flag_value="", hidden=True, expose_value=False, callback=refuse
    )


def _long_form(
    flag: str, usual: str, levels: Mapping[str, int], text: str
) -> Callable[[_Command], _Command]:
    """A flag with an optional list of words, which stands for a short flag given so many times."""

    def level(_context: click.Context, _option: object, value: str | None) -> int:
        words = sorted({it.rpartition(":")[2] for it in (value or "").split(",")})
        if value is not None and ",".join(words) not in levels:
            _refuse(f"{flag.split()[0]}={value}", f"use {' or '.join(levels)}")
        return levels.get(",".join(words), 0)

    return click.option(
        *flag.split(), is_flag=False, flag_value=usual, callback=level, metavar="[HOW]", help=text
    )


_OPTIONS = [
    click.option(
        "-f", "--follow-forks", "follow", count=True, help="Trace descendants too, old and new."
    ),
    click.option(
        "-e",
        "expressions",
        multiple=True,
        metavar="EXPR",
        help="Only these calls, such as trace=%file,read or trace=!futex or status=failed. trace= "
        "also takes /regex and ?name. status= takes successful, failed, unfinished, unavailable "
        "and detached; a call whose result was not seen counts as the last three.",
    ),
    click.option("--trace", "calls", metavar="SET", help="The same as -e trace=SET."),
    click.option("--status", metavar="SET", help="The same as -e status=SET."),
    click.option("-z", "--successful-only", is_flag=True, help="Only calls that succeed."),
    click.option("-Z", "--failed-only", is_flag=True, help="Only calls that fail."),
    click.option(
        "-P",
        "--trace-path",
        multiple=True,
        metavar="PATH",
        help="Only calls on this path. Links in it are not followed. Repeatable.",
    ),
    click.option(
        "-c", "--summary-only", is_flag=True, help="Print only a table of the chosen calls."
    ),
    click.option("-C", "--summary", is_flag=True, help="Print the calls, and then that table."),
    click.option("-w", "--summary-wall-clock", is_flag=True, help="It always counts wall time."),
    click.option(
        "-t", "clock", count=True, help="Show the host's time; -tt with µs, -ttt since 1970."
    ),
    _long_form(
        "--absolute-timestamps --timestamps",
        "time",
        _CLOCKS,
        "The long form of -t; =us of -tt; =unix,us of -ttt.",
    ),
    click.option("-r", "relative", is_flag=True, help="Show the time since the line before."),
    _long_form("--relative-timestamps", "us", {"us": 1}, "The long form of -r."),
    click.option("-T", "durations", is_flag=True, help="Show the time spent in each call."),
    _long_form("--syscall-times", "us", {"us": 1}, "The long form of -T."),
    click.option(
        "-i",
        "--instruction-pointer",
        is_flag=True,
        help="Show the address that each call returns to.",
    ),
    click.option(
        "-s",
        "--string-limit",
        default=32,
        show_default=True,
        metavar="N",
        help="Bytes of a buffer shown or recorded, up to 131072.",
    ),
    click.option("-x", "hex", count=True, help="Show binary strings in hex; -xx all strings."),
    _long_form("--strings-in-hex", "all", _HEX, "The long form of -xx; =non-ascii of -x."),
    click.option(
        "-y", "paths", count=True, help="Show each descriptor's path; -yy a socket's addresses."
    ),
    _long_form("--decode-fds", "path", _DESCRIPTORS, "The long form of -y; =all of -yy."),
    *(_refusal(flag, way) for flags, way in _REFUSED.items() for flag in flags.split()),
]


def _take(given: dict[str, Any]) -> StraceFlags:
    """Removes our options from a command's arguments."""
    take = given.pop
    if (follow := take("follow")) > 1:
        _refuse("-ff", "use -f, whose lines begin with the thread's id")
    shorthands = {"successful": take("successful_only"), "failed": take("failed_only")}
    statuses = [
        it for it in (take("status"), *filter(shorthands.get, shorthands)) if it is not None
    ]
    # In strace the last one holds, and click keeps no order between different options.
    expressions = take("expressions")
    by_status = [it for it in expressions if it.partition("=")[0].strip() == "status"]
    if len(statuses) + bool(by_status) > 1:
        raise click.UsageError("give one of -z, -Z, -e status= and --status, which takes a list")
    only_table, also_table, calls = take("summary_only"), take("summary"), take("calls")
    if calls is not None and len(by_status) < len(expressions):
        raise click.UsageError("--trace is the same as -e trace=: give one list of calls")
    if only_table and also_table:
        raise click.UsageError("-c prints only the table, and -C the calls too: give one of them")
    if take("summary_wall_clock") and not (only_table or also_table):
        raise click.UsageError("-w is about the table: add -c or -C")
    return StraceFlags(
        follow=bool(follow),
        expressions=[
            *expressions,
            *([] if calls is None else [f"trace={calls}"]),
            *(f"status={it}" for it in statuses),
        ],
        wanted_paths=[os.fsencode(it) for it in take("trace_path")],
        string_limit=take("string_limit"),
        descriptors=max(take("paths"), take("decode_fds")),
        hex=max(take("hex"), take("strings_in_hex")),
        clock=max(take("clock"), take("absolute_timestamps")),
        relative=any([take("relative"), take("relative_timestamps")]),
        durations=any([take("durations"), take("syscall_times")]),
        addresses=take("instruction_pointer"),
        has_status=bool(statuses or by_status),
        has_table=only_table or also_table,
        has_lines=not only_table,
    )


def strace_flags(command: _Command) -> _Command:
    """Adds the flags, and passes them on as `flags`."""

    @functools.wraps(command)
    def with_flags(**given: Any) -> None:
        flags = _take(given)
        command(flags=flags, **given)

    decorated: _Command = with_flags
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated
