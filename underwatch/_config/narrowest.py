"""Works out the narrowest allow rule under which an incident would have raised no alarm."""

import dataclasses
import os
import posixpath
import re
from collections.abc import Callable
from pathlib import Path

from underwatch._config.schema import Rule
from underwatch._config.tables import SettingError, decode
from underwatch._errors import InputError
from underwatch._proto.vault_pb2 import Incident, Process
from underwatch._text import escaped

_INTERPRETER = re.compile(
    rb"""(
        (r?ba|da|a|[mlo]?k|z|t?c|fi|ya|pw|tcl|wi)?sh | python | pypy | perl | j?ruby | php
        | node(js)? | deno | bun | lua(jit)? | R | julia | guile | expect
    )([-.\d].*)?""",
    re.VERBOSE,
)
# Other programs that run anything, and then tools that encrypt or destroy what they are given.
_TOOL = re.compile(
    rb"""(
        busybox | toybox | coreutils | ld | [gmn]?awk | java | dotnet | mono | beam | wine | vim
        | emacs | sed | find | xargs | g?make | parallel | env | su | sudo | runuser | flock
        | timeout | gpg | openssl | r?age | ccrypt | 7z[arz]? | zip | rar | tar | dd | shred | rm
        | rsync
    )([-.\d].*)?""",
    re.VERBOSE,
)
# Anyone can put a script here, or it is no file at all.
_OPEN_FOLDERS = (b"/tmp/", b"/var/tmp/", b"/dev/", b"/proc/")
# Units that run the commands of any job or login, or that are named anew for each run.
_SHARED_UNIT = re.compile(
    rb"(ana|f)?cron.*|atd|sshd?|dropbear|.*getty|user|rc-local|docker|containerd|run-.*"
)
_SYSTEM_USERS = range(1, 1000)
_WIDE_FOLDERS = frozenset(b"/ /etc /home /media /mnt /opt /srv /usr /var /var/lib".split())


class TooWide(InputError):
    """Nothing that a rule can name sets a part of an incident apart from an attack."""


def rule_for(incident: Incident, warn: Callable[[str], None]) -> Rule:
    """The rule for an incident.

    It must have the part that the alarm's own detector reads. If the other detector's part cannot
    be had, `warn` is told why.
    """
    if incident.source == "files":
        needed, other, loss = _folder_rule, _process_rule, "the rule names no process"
    else:
        needed, other, loss = _process_rule, _folder_rule, "the rule names no folder"
    rule = needed(incident)
    try:
        extra = other(incident)
    except TooWide as error:
        if incident.pid:
            warn(f"{loss}, since {error}")
        return rule
    return dataclasses.replace(rule, **{key: getattr(extra, key) for key in extra.given()})


def _folder_rule(incident: Incident) -> Rule:
    paths = [it.path for it in incident.originals] + [it.path for it in incident.losses]
    # A restore point can catch a job's own lock or temporary file, which may lie anywhere.
    own = {it.path for it in incident.case.changes if not it.existed}
    paths = [it for it in paths if it not in own] or paths
    paths += [it.path.rstrip(b"/") + b"/" for it in incident.trees]
    if not paths or not all(path.startswith(b"/") for path in paths):
        raise TooWide("the paths of the damaged files are not known")
    folder = posixpath.commonpath([posixpath.dirname(path) for path in paths])
    if folder in _WIDE_FOLDERS:
        raise TooWide(f"no folder narrower than {escaped(folder)} holds the damaged files")
    return Rule(folder=_path("folder", folder))


def _process_rule(incident: Incident) -> Rule:
    blamed = [it for it in incident.case.processes if it.guilty and it.pid == incident.pid]
    if not blamed or not blamed[-1].executable:
        raise TooWide("the blamed process is not known, or had ended before it could be read")
    process = blamed[-1]
    cgroup, script = _lasting(process.cgroup), _script(process)
    is_set_apart = script or _is_one_jobs(cgroup) or process.uid in _SYSTEM_USERS
    if _is_general_purpose(process, incident) and not is_set_apart:
        raise TooWide(
            f"{escaped(process.executable)} does whatever it is told, and neither its user "
            f"({process.uid}) nor its cgroup ({escaped(process.cgroup) or 'not known'}) belongs to "
            "this job alone: put the job in a script outside /tmp and start that by its whole "
            "path, or give it a systemd unit (`systemd-run --wait --unit=NAME`) or a system account"
        )
    return Rule(
        executable=_path("executable", process.executable),
        sha256=frozenset([_sha256(process, incident)]),
        script=_path("script", script) if script else None,
        user=process.uid,
        cgroup=_path("cgroup", cgroup) if cgroup else None,
    )


def _interprets(process: Process) -> bool:
    """The kernel names a script's process after the script, and passes that as an argument."""
    name = posixpath.basename(process.executable)
    scripts = {posixpath.basename(it)[:15] for it in process.argv[1:3]} - {name[:15]}
    return _INTERPRETER.fullmatch(name) is not None or process.comm in scripts


def _script(process: Process) -> bytes | None:
    """The file that an interpreter runs, if that was given by a whole path in a private place."""
    first = next((it for it in process.argv[1:] if not it.startswith(b"-")), b"")
    # With a space it may be the command of `sh -c`, which can hold a password.
    is_path = re.fullmatch(rb"/\S+", first) and first == posixpath.normpath(first)
    is_private = is_path and not first.startswith(_OPEN_FOLDERS)
    return first if is_private and _interprets(process) else None


def _is_general_purpose(process: Process, incident: Incident) -> bool:
    """Whether its program is known as such, runs a script, or has other programs do the work."""
    children = (it for it in incident.case.processes if it.guilty and it.ppid == process.pid)
    return (
        _interprets(process)
        or _TOOL.fullmatch(posixpath.basename(process.executable)) is not None
        or any(it.comm != process.comm and it.executable != process.executable for it in children)
    )


def _lasting(cgroup: bytes) -> bytes:
    """The part of a cgroup that the next run will have too. It is empty for the root."""
    return re.sub(rb"/([^/]*\.scope|run-[^/]*|[^/]*@\d+-[^/]*)(/.*)?$", b"", cgroup).rstrip(b"/")


def _is_one_jobs(cgroup: bytes) -> bool:
    """Whether it is a service that runs one command, or a cgroup that was made by hand."""
    units = [it for it in cgroup.split(b"/") if it.endswith((b".service", b".slice"))]
    if not units:
        return bool(cgroup)
    name, _, kind = units[-1].rpartition(b".")
    return kind == b"service" and not _SHARED_UNIT.fullmatch(name.partition(b"@")[0])


def _sha256(process: Process, incident: Incident) -> str:
    """A program that several of the family ran is kept once, under the pid of any of them."""
    hashes = {it.name: it.sha256.hex() for it in incident.artifacts}
    for it in (process, *incident.case.processes):
        if it.executable == process.executable and (found := hashes.get(f"program-{it.pid}")):
            return found
    raise TooWide(f"the incident has no copy of {escaped(process.executable)} to take a hash from")


def _path(key: str, path: bytes) -> str:
    """A guest's path, if the configuration would read it back as exactly that."""
    text = os.fsdecode(path)
    try:
        if decode(Rule, {"folder": text}, (), Path()).folder == text:
            return text
    except SettingError:
        pass
    raise TooWide(f'the configuration cannot name the {key} "{escaped(path)}": rename it')
