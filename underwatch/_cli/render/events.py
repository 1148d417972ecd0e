"""Events as lines for people. The engine has already escaped the text that came from a guest."""

from collections.abc import Iterable

from underwatch._cli.render.units import count
from underwatch._events import Event, word
from underwatch._proto import events_pb2 as pb

_PATHS_SHOWN = 3
_MODES = {
    pb.MODE_POLL: "by polling",
    pb.MODE_TRAP: "with traps",
    pb.MODE_HYBRID: "by polling, with traps where needed",
}
_ACTIONS = {
    pb.ACTION_LOG: "logged only",
    pb.ACTION_PAUSE: "the guest is paused",
    pb.ACTION_KILL: "killed",
}
_CAUSES = {
    pb.Stage.CAUSE_MISSED: "polling missed most of a burst",
    pb.Stage.CAUSE_CALM: "nothing suspicious lately",
}


def describe(event: Event) -> str:
    """An event in words. Only an alarm takes more than one line."""
    match event:
        case pb.Ready(mode=pb.MODE_DISK):
            return "protecting the guest by its disks alone"
        case pb.Ready():
            vcpus = count(event.vcpus, "vCPU")
            slow = "" if event.shared_ram else " (its RAM is not shared: see `doctor`)"
            return f"watching Linux {event.kernel} on {vcpus} {_MODES[event.mode]}{slow}"
        case pb.Coverage():
            return f"coverage {word(event, 'state')}: {event.reason}"
        case pb.Stage():
            move = f"stage {event.from_stage} -> {event.to_stage}, {word(event, 'watch')}"
            return f"{_who(event)}: {move} ({_CAUSES.get(event.cause, f'score {event.score:.2f}')})"
        case pb.Alarm():
            return _alarm(event)
        case pb.BlindSpot():
            return f"blind spot in {event.comm} (pid {event.pid}): {event.reason}"
        case pb.VaultReport():
            kept, total = count(event.kept, "original"), event.kept + event.lost
            # A volume that was damaged as a whole is not counted in files.
            extent = f"{count(total, 'file')} affected so far; " if total else ""
            return f"incident {event.id}: {extent}{kept} in the vault, {event.lost} lost"
        case pb.Point():
            return f"restore point {event.id} is in the vault; later ones are not printed"
        case pb.DiskChange():
            state = f"is degraded: {event.problem}" if event.problem else "is no longer degraded"
            return f"disk {event.disk} {state}"
        case pb.Decision():
            return f"incident {event.id}: a person chose to {word(event, 'decision')}"
        case pb.Allowed():
            return f"{event.comm} (pid {event.pid}) is allowed by the rule: {event.rule}"
        case pb.GuestChange():
            return f"{event.state}: {event.reason}".removesuffix(": ")
        case pb.Summary():
            return (
                f"{event.seen} calls seen, {event.trapped} of them trapped; "
                f"{event.missed} reads and writes missed; {event.dropped} dropped"
            )
    return event.message


def _who(event: pb.Stage | pb.Alarm) -> str:
    if isinstance(event, pb.Alarm) and not event.HasField("pid"):
        return "an unknown process"
    descendants = " and its descendants" if event.scope == pb.SCOPE_FAMILY else ""
    return f"{event.comm} (pid {event.pid}){descendants}"


def _alarm(alarm: pb.Alarm) -> str:
    verb = "wiped" if alarm.kind == pb.Alarm.KIND_WIPED else "damaged"
    what = count(alarm.files, "file")
    if alarm.source == pb.Alarm.SOURCE_CALLS:
        # The detector counts only the files whose calls it saw.
        what = f"at least {what}"
    elif not alarm.files:
        what = "a whole volume"
    damage = f"{_who(alarm)} {verb} {what}"
    lines = [f"ALARM {alarm.id}: {damage}; {_ACTIONS[alarm.action]}"]
    lines += [f"  - {reason}" for reason in alarm.reasons]
    if alarm.paths:
        lines += ["  last damaged:", *(f"    {path}" for path in alarm.paths[-_PATHS_SHOWN:])]
    return "\n".join(lines)


def shortfalls(lacking: Iterable[tuple[int, str]]) -> list[str]:
    """What a file has too little for, as sentences that lack only the file's name."""
    stages: dict[str, list[str]] = {}
    for stage, why in lacking:
        stages.setdefault(why, []).append(str(stage))
    return [
        f"has too little for stage{'s' * (len(numbers) > 1)} {', '.join(numbers)}: {why}. "
        "`underwatch trace -o` and `strace -f -y -s 4096` record enough"
        for why, numbers in stages.items()
    ]
