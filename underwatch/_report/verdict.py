"""The verdict and its reasons. What was not seen to its end is never called clean."""

import errno
import os
import re
from collections import Counter
from collections.abc import Sequence

from underwatch._report.evidence import Fact
from underwatch._report.formatting import count, seconds, sentence

VERDICTS = ("ransomware", "wiped", "suspicious", "inconclusive", "clean")
"""Gravest first."""
_FAULTS = ("SIGSEGV", "SIGILL", "SIGBUS", "SIGFPE", "SIGABRT", "SIGSYS", "SIGTRAP")
_COMPLAINT = re.compile(
    r"^.*(error while loading shared libraries|version `\S+' not found|symbol lookup error"
    r"|ModuleNotFoundError|ImportError|SyntaxError|IndentationError|[Ss]yntax error"
    r"|Can't locate \S+ in @INC|CPU ISA level is lower|kernel too old).*$",
    re.MULTILINE,
)
_SHELL_COMPLAINT = re.compile(
    r"^.*(not found|No such file|Permission denied|cannot execute).*$", re.MULTILINE
)
_MISSING = re.compile(
    r"^.*(: (command )?not found$|error while loading shared libraries.*)", re.MULTILINE
)
# As Python, Go, Rust and Perl say that an error has ended a program.
_UNCAUGHT = re.compile(
    r"^(Traceback \(most recent call last\):|panic: .*|thread '.*' panicked at .*"
    r"|.* at \S+ line \d+\.$)",
    re.MULTILINE,
)
_ADD_IT = "If it lacks a library or a program, add that with --package or --file, or use --image."


def decide(report: Fact, notable: Sequence[Fact], doubts: list[str]) -> Fact:
    """The verdict, headline and reasons of a report."""
    if report["members"]:
        return _of_archive(report, doubts)
    run, behaviours = report["run"], report["findings"]
    refusal = run and _refusal(run, notable)
    unfinished = [sentence(run["detail"])] if run and run["ending"] != "exited" else []
    unfinished = [refusal] if refusal else unfinished
    listed = list(map(reason, behaviours))
    if critical := [it for it in behaviours if it["severity"] == "critical"]:
        return _damaged(report, critical[0]["name"], [*listed, *unfinished])
    if any(it["suspicious"] for it in behaviours):
        return _verdict("suspicious", _headline(behaviours), [*listed, *unfinished])
    if refusal:
        return _verdict("inconclusive", "The sample could not start.", unfinished)
    if unfinished:
        headline = "It was still running" if run["ending"] == "timeout" else "The run was cut short"
        headline += ", so what it would have done next is not known."
        return _verdict("inconclusive", headline, [*unfinished, *listed])
    if run and (failure := _failure(report)):
        return _verdict("inconclusive", "The sample failed before it showed what it does.", failure)
    if not report["calls"]["count"]:
        doubts = [*doubts, "The trace holds no calls and no file operations."]
    if doubts:
        return _verdict("inconclusive", "Too little was seen for a verdict.", doubts)
    headline = "It ran to its end, and did nothing of note."
    headline = headline if run else "Nothing suspicious was seen in this trace."
    return _verdict("clean", headline, [*_all_clear(report), *listed])


def _verdict(word: str, headline: str, reasons: list[str]) -> Fact:
    return {"verdict": word, "headline": headline, "reasons": reasons}


def _of_archive(report: Fact, doubts: list[str]) -> Fact:
    """An archive is as grave as its gravest program."""
    members = sorted(report["members"], key=lambda it: VERDICTS.index(it["verdict"]))
    counts = Counter(it["verdict"] for it in members)
    words = [*counts, *["inconclusive"] * bool(doubts)]
    words += ["suspicious" for it in report["findings"] if it["suspicious"]]
    totals = ", ".join(f"{number} {word}" for word, number in counts.items())
    headline = f"{count(len(members), 'program')} of this archive ran: {totals}."
    reasons = [*map(reason, report["findings"]), *doubts, *map(member_reason, members)]
    return _verdict(min(words, key=VERDICTS.index), headline, reasons)


def member_reason(member: Fact) -> str:
    """The line among the reasons that stands for a program of an archive."""
    return f"{member['name']}: {member['verdict']}. {member['headline']}"


def _damaged(report: Fact, behaviour: str, findings: list[str]) -> Fact:
    entries, incident = report["files"]["changes"], report["incident"]
    alarm = next(iter(report["detector"]["alarms"]), None)
    damaged = sum(bool(it["damage"]) for it in entries)
    if not any(it["outcome"] for it in entries):
        damaged = sum(it["kind"] == "file" and "created" not in it["changes"] for it in entries)
        damaged += len(incident["lost"]) if incident else 0
        # Points count a file each time that it is damaged, so the list is the better figure.
        if alarm and not (damaged and alarm["source"] == "files"):
            damaged = max(damaged, alarm["files"])
    word, does = ("wiped", "wipes") if behaviour == "destruction" else ("ransomware", "encrypts")
    trees = len(incident["trees"]) if incident else 0
    parts = [count(*it) for it in ((damaged, "file"), (trees, "whole folder")) if it[0]]
    extent = f": {' and '.join(parts)} damaged" if parts else ""
    raised = [_raised(report, alarm)] if alarm else []
    # They count the files up to the alarm, and a sandbox lets the sample go on.
    raised += map(sentence, alarm["reasons"] if alarm and not report["run"] else ())
    return _verdict(word, f"It {does} files in bulk{extent}.", [*raised, *findings])


def _raised(report: Fact, alarm: Fact) -> str:
    who = (alarm["comm"] or "a process") + f" (process {alarm['pid']})" * bool(alarm["pid"])
    who += " and its descendants" * (alarm.get("scope") == "family")
    if alarm["source"] == "files":
        blamed = f"It is tied to {who}." if alarm["pid"] else "No process is known."
        return f"The damage was found by comparing restore points. {blamed}"
    after = f" after {seconds(alarm['time'])}" * bool(report["calls"]["count"])
    return f"The ransomware detector raised its alarm on {who}{after}."


def _headline(behaviours: Sequence[Fact]) -> str:
    clauses = [it["title"][0].lower() + it["title"][1:] for it in behaviours if it["suspicious"]]
    if len(clauses) > 3:
        return f"It {', '.join(clauses[:3])}, and more."
    *most, last = clauses
    return f"It {', '.join(most)}{' and ' * bool(most)}{last}."


def reason(behaviour: Fact) -> str:
    """The line among the reasons that stands for a finding."""
    more = f", and {behaviour['count'] - 1} more" * (behaviour["count"] > 1)
    about = ", ".join(filter(None, (behaviour["severity"], behaviour["attack"])))
    return f"{behaviour['title']} ({about}): {behaviour['evidence'][0]['text']}{more}"


def _refusal(run: Fact, notable: Sequence[Fact]) -> str | None:
    if run["ending"] == "refused":
        return sentence(run["detail"])
    first = next((call for call in notable if call["name"] == "execve"), None)
    if not first or (first["ret"] or 0) >= 0:
        return None
    if first["ret"] == -errno.ENOENT and run["interpreter"]:
        return (
            f"The guest has no {run['interpreter']}, which the sample needs to run. "
            "Add it with --package or --file, or use --image."
        )
    return f"The guest's kernel would not execute it: {os.strerror(-first['ret'])}."


def _failure(report: Fact) -> list[str]:
    """The output is the sample's to forge, which can only make its verdict less sure."""
    output = report["run"]["output"]
    for number, it in enumerate(report["processes"]):
        who = f"Its child {it['name']} (process {it['pid']})" if number else "It"
        # A parent may kill its child, but any signal keeps the first process from its end.
        if it["signal"] in _FAULTS or (it["signal"] and not number):
            advice = " If it ran out of memory, raise --memory." * (it["signal"] == "SIGKILL")
            return [
                f"{who} was killed by {it['signal']} after {count(it['calls'], 'call')}.{advice}"
            ]
        # Traps see every exit, but a process may be reaped before its signal has been read.
        if not number and it["ended"] is not None and it["exit_code"] is None and not it["signal"]:
            return [
                f"It was killed by a signal after {count(it['calls'], 'call')}: it crashed, or "
                "ran out of memory (--memory)."
            ]
        message = _COMPLAINT.search(output) if it["exit_code"] else None
        if message or it["exit_code"] in (126, 127):
            message = message or _SHELL_COMPLAINT.search(output)
            why = f": {message[0][:300]}" if message else "."
            return [f"{who} exited with status {it['exit_code']}{why}", _ADD_IT]
    if any(it["exit_code"] for it in report["processes"]) and (error := _UNCAUGHT.search(output)):
        return [f"It stopped at an error, which its output shows: {error[0][:300]}"]
    message = _MISSING.search(output)
    return [f"It printed: {message[0][:300]}", _ADD_IT] if message else []


def _all_clear(report: Fact) -> list[str]:
    done = [
        f"{word} {count(number, 'file')}"
        for word, number in report["files"]["counts"].items()
        if number
    ]
    reasons = [
        f"It {', '.join(done)}, and none was seen to be damaged." if done else "It changed no file."
    ]
    first = next(iter(report["processes"]), None)
    if report["run"] and first and first["exit_code"]:
        reasons.append(f"It exited with status {first['exit_code']}, so read its output too.")
    return reasons
