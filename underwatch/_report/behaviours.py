"""The findings: what a family did, by the rules, and how grave that is."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from underwatch._report import calls, connections, damage, files, processes
from underwatch._report.evidence import PLACEHOLDER_MARK, Fact
from underwatch._report.formatting import duration
from underwatch._report.rules import SEVERITIES, BehaviourRule

_SHOWN = 5
_LONGEST = 400
_MANY_HOSTS = 20
_FEW_A_SECOND = 20
_LONG_SLEEP = 300
_STATUS = re.compile(r"/proc/(self|thread-self|\d+)(?:/task/\d+)?/status$")
_NETWORK_SOCKET = re.compile(r"socket\(AF_INET6?, .* = \d+<socket:\[(\d+)\]>$")
_ON_SOCKET = re.compile(r"\w+\(\d+<socket:\[(\d+)\]>(?:, (\d+))?")
_ACCEPTED = re.compile(r" = \d+<socket:\[(\d+)\]>$")
_INTERPRETER = re.compile(r"(ba|da|a|z|k)?sh$|(python|perl|ruby|php|node|lua)[\d.]*$")
_OUT_OF_SIGHT = re.compile(r"/dev/shm/|(/var)?/tmp/(.*/)?\.|.*/\.[^/]*$")
_BY_NUMBER = re.compile(r"/proc/|/dev/fd/|/memfd:|$")

_Sign = tuple[str, Fact, str]
"""A rule's name, something with a time and a PID, and what happened."""


def find(
    report: Fact,
    rules: Mapping[str, BehaviourRule],
    notable: Sequence[Fact],
    traced_files: Sequence[Fact],
) -> list[Fact]:
    """The behaviours, gravest first. `report` has every fact but these and the verdict."""
    signs: dict[str, dict[str, Fact]] = {name: {} for name in rules}
    matcher = _Matcher(list(rules.values()), processes.ProgramHistory(report["processes"]))
    for source in (
        _in_alarms(report),
        damage.find(report, traced_files),
        _in_files(report, matcher),
        _in_calls(report, notable, matcher),
        _in_sockets(notable),
        _in_programs(report, matcher),
        _in_network(report, matcher),
        _in_the_rest(report),
    ):
        for name, where, text in source:
            sign = {"time": where.get("time"), "pid": where.get("pid"), "text": text[:_LONGEST]}
            signs[name].setdefault(text, sign)
    alarmed = {_of_alarm(it, report) for it in report["detector"]["alarms"]}
    found = []
    for name, rule in rules.items():
        severity = rule.severity if report["run"] else rule.trace_severity
        if signs[name]:
            severity = "critical" if name in alarmed else severity
            found.append(_behaviour(rule, severity, list(signs[name].values())))
    return sorted(found, key=lambda behaviour: SEVERITIES.index(behaviour["severity"]))


def _behaviour(rule: BehaviourRule, severity: str, signs: Sequence[Fact]) -> Fact:
    return {
        "name": rule.name,
        "title": rule.title,
        **dict(zip(("attack", "technique", "tactic"), rule.attack, strict=True)),
        "severity": severity,
        "suspicious": severity != "low",
        "count": len(signs),
        "evidence": signs[:_SHOWN],
    }


@dataclass(frozen=True)
class _Matcher:
    rules: Sequence[BehaviourRule]
    programs: processes.ProgramHistory

    def matching(self, kind: str, subject: str, where: Fact, text: str) -> Iterator[_Sign]:
        rules = [
            it for it in self.rules if kind in it.patterns and it.patterns[kind].match(subject)
        ]
        return self._signs(rules, where, text)

    def matching_call(self, call: Fact) -> Iterator[_Sign]:
        named = (it for it in self.rules if call["name"] in it.calls)
        text = call["text"]
        rules = [it for it in named if "call" not in it.patterns or it.patterns["call"].match(text)]
        return self._signs(rules, call, text)

    def _signs(self, rules: Sequence[BehaviourRule], where: Fact, text: str) -> Iterator[_Sign]:
        for rule in [it for it in rules if not it.fallback] or rules:
            exempt = rule.patterns.get("unless_by")
            if not (exempt and exempt.match(self.programs.of(where))):
                yield rule.name, where, text


def _of_alarm(alarm: Fact, report: Fact) -> str:
    """Calls cannot tell noise that wipes from ciphertext, so the two versions decide."""
    kinds = [it["damage"] for it in report["files"]["changes"] if it["damage"]]
    is_wiped = len(kinds) >= damage.MANY_FILES and 2 * kinds.count("encrypted") < len(kinds)
    return "destruction" if alarm["kind"] == "wiped" or is_wiped else "encryption"


def _in_alarms(report: Fact) -> Iterator[_Sign]:
    for alarm in report["detector"]["alarms"]:
        text = f"the detector raised its alarm on {alarm['comm'] or 'a process'}"
        if alarm["source"] == "files":
            text = f"the restore points show {alarm['kind']} files"
        yield _of_alarm(alarm, report), alarm, text


def _in_files(report: Fact, matcher: _Matcher) -> Iterator[_Sign]:
    run = report["run"] or {}
    for entry in report["files"]["changes"]:
        path, changes = files.last_path(entry), entry["changes"]
        what, aside = entry["damage"] or " and ".join(changes), ""
        if run.get("image") and entry["seen_in"] == ["disk"]:
            aside = ", perhaps by the image's own services"
        text = f"{what} {path}{aside}"
        if changes != ["deleted"] and entry["kind"] != "folder":
            yield from matcher.matching("writes", path, entry, text)
        # A whole system's own services write their logs meanwhile.
        has_lost = entry["damage"] or {"deleted", "renamed"} & {*changes} or _has_shrunk(entry)
        if "created" not in changes and has_lost:
            lost = f"{what} {entry['path']}{aside}"
            yield from matcher.matching("removes", entry["path"], entry, lost)
        if "deleted" in changes and entry["path"] == run.get("path"):
            yield "self-deletion", entry, text


def _has_shrunk(entry: Fact) -> bool:
    return entry["size_after"] is not None and entry["size_after"] < (entry["size_before"] or 0)


def _in_calls(report: Fact, notable: Sequence[Fact], matcher: _Matcher) -> Iterator[_Sign]:
    changed = {files.last_path(entry) for entry in report["files"]["changes"]}
    made = {it["made_as"] for it in report["files"]["changes"]} | {
        it["path"] for it in report["files"]["changes"] if "created" in it["changes"]
    }
    parents = {process["pid"]: process["ppid"] for process in report["processes"]}
    moved = {it["new_path"]: it["path"] for it in report["files"]["changes"] if it["new_path"]}
    for call in notable:
        yield from matcher.matching_call(call)
        if (source := calls.named_anew(call)) and source not in made:
            yield from matcher.matching("reads", source, call, f"gave {source} another name")
        if not (opened := calls.opening(call)):
            continue
        error = calls.error(call)
        if opened.reads and opened.path not in made:
            text = f"{'tried to read' if error else 'read'} {opened.path}"
            if opened.path == PLACEHOLDER_MARK:
                yield "runs-download", call, "ran the script that the fake network had served"
            yield from matcher.matching("reads", opened.path, call, text)
            if origin := moved.get(opened.path):
                yield from matcher.matching("reads", origin, call, f"{text}, which was {origin}")
            own = ("self", "thread-self", str(call["pid"]), str(parents.get(call["pid"])))
            if (status := _STATUS.match(opened.path)) and status[1] in own:
                yield "tracer-pid", call, text
        if opened.writes and opened.path not in changed and opened.path not in made:
            text = f"opened {opened.path} for writing" + f", which failed: {error}" * bool(error)
            yield from matcher.matching("writes", opened.path, call, text)


def _in_sockets(notable: Sequence[Fact]) -> Iterator[_Sign]:
    """Programs also talk to their helpers over sockets, so only those of a network count."""
    of_network, joined = set[str](), defaultdict[int, set[str]](set)
    for call in notable:
        if made := _NETWORK_SOCKET.match(call["text"]):
            of_network.add(made[1])
        used = _ON_SOCKET.match(call["text"])
        if not used or used[1] not in of_network:
            continue
        if call["name"] == "listen":
            yield "listener", call, "waited for connections"
        elif call["name"].startswith("accept") and (accepted := _ACCEPTED.search(call["text"])):
            of_network.add(accepted[1])
        elif call["name"].startswith("dup") and used[2] in ("0", "1"):
            joined[call["pid"]].add(used[2])
            if len(joined[call["pid"]]) == 2:
                yield "remote-shell", call, "made a connection its standard input and output"


def _in_programs(report: Fact, matcher: _Matcher) -> Iterator[_Sign]:
    entries = report["files"]["changes"]
    new = [it for it in entries if "created" in it["changes"] and it["kind"] != "folder"]
    made: dict[str, str | None] = {
        path: None for it in new for path in (it["path"], it["made_as"]) if path
    }
    made |= {path: it["downloaded_from"] for it in report["dropped"] for path in it["paths"]}
    # A relative path is known only by its last part.
    for path, url in list(made.items()):
        made[posixpath.basename(path)] = url or made.get(posixpath.basename(path))
    for process in report["processes"]:
        for program in process["programs"]:
            path, argv = program["path"], program["argv"]
            where = {"time": program["time"], "pid": process["pid"]}
            name, line = posixpath.basename(path), processes.command_line(argv)
            words = argv[1:] if name == "busybox" and argv[1:] else [name, *argv[1:]]
            yield from matcher.matching("command", " ".join(words), where, line)
            script = next((it for it in argv[1:] if not it.startswith("-")), "")
            for ran in (path, script) if _INTERPRETER.match(name) else (path,):
                key = ran if ran.startswith("/") else posixpath.basename(ran)
                if made.get(key):
                    yield "runs-download", where, f"ran {ran}, which came from {made[key]}"
                elif key in made:
                    yield "runs-dropped", where, f"ran {ran}"
            if argv and _is_false_name(path, argv[0]):
                yield "false-name", where, f"ran {path} under the name {argv[0]}"


def _is_false_name(path: str, called: str) -> bool:
    """A login shell's name begins with a dash, and a version may be left out."""
    name, claimed = posixpath.basename(path), posixpath.basename(called).removeprefix("-")
    return not (_BY_NUMBER.match(path) or (claimed and claimed in name))


def _in_network(report: Fact, matcher: _Matcher) -> Iterator[_Sign]:
    network = report["network"]
    for request in network["requests"]:
        text = f"{request['method'] or 'sent data to'} {request['url']}"
        yield "contact", {}, text
        yield from matcher.matching("url", request["url"], {}, text)
        for path in request["secrets"]:
            yield "sends-secret", {}, f"sent the content of {path} to {request['url']}"
    asked = {(it["address"], it["port"]) for it in network["requests"]}
    outward = list(filter(connections.is_outward, network["connections"]))
    for it in outward:
        if (it["address"], it["port"]) not in asked:
            yield "contact", it, f"{it['action']} to {connections.endpoint(it)}"
    reached = {it["name"] for it in outward}
    for lookup in network["lookups"]:
        if lookup["name"] not in reached:
            yield "contact", lookup, f"looked up {lookup['name']}"
    if (hosts := len({it["address"] for it in outward})) >= _MANY_HOSTS:
        yield "scan", outward[0], f"tried {hosts:,} addresses"
    for it in network["connections"]:
        if it["action"] == "bind" and it["port"]:
            yield "listener", it, f"bound port {it['port']} at {it['address']}"


def _in_the_rest(report: Fact) -> Iterator[_Sign]:
    for dropped in report["dropped"]:
        if dropped["is_note"]:
            yield "ransom-note", dropped, f"created {dropped['paths'][0]}"
        if report["run"] and dropped["sha256"] == report["subject"]["sha256"]:
            yield "self-copy", dropped, f"copied itself to {dropped['paths'][0]}"
        elif dropped["type"] in ("ELF program", "script"):
            for path in filter(_OUT_OF_SIGHT.match, dropped["paths"] * (not dropped["deleted"])):
                yield "hidden-program", dropped, f"left {path}"
    for stray in report["origins"]["flagged"]:
        yield "stray-call", stray, f"{stray['name']} {stray['reason']}"
    for match in report["yara"] or ():
        yield "yara", {}, f"the YARA rule {match['rule']} matches {match['target']}"
    if packer := report["static"] and report["static"]["packer"]:
        yield "packed", {}, f"the packer is {packer}"
    if not (run := report["run"]):
        return
    # A reboot() that succeeds never returns, so no trace holds it.
    if run["was_shut_down"]:
        yield "shutdown", {}, run["detail"]
    if run["ending"] == "processes":
        yield "fork-bomb", {}, run["detail"]
    if (slept := sum(it["seconds"] for it in run["sleeps"])) >= _LONG_SLEEP:
        yield "long-sleep", run["sleeps"][0], f"slept for about {duration(slept)}"
    if run["ending"] == "timeout" and _only_computes(report):
        yield "busy", {}, f"was busy for {duration(run['busy'])}, and hardly used a file"


def _only_computes(report: Fact) -> bool:
    """A program that is merely slow under traps goes on using files in the run's second half."""
    run, timeline = report["run"], report["calls"]["timeline"]
    half = int(run["timeout"] / 2 / timeline["step"])
    late = sum(sum(it["calls"][half:]) for it in timeline["rows"] if it["category"] == "file")
    return bool(2 * run["busy"] >= run["timeout"] and late < _FEW_A_SECOND * run["timeout"] / 2)
