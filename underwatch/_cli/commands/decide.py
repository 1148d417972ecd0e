"""`underwatch resume`, `kill` and `allow`"""

import json
from contextlib import nullcontext, suppress
from pathlib import Path

import click

from underwatch import _control
from underwatch._cli import options, vaults
from underwatch._errors import InputError


def _dismiss(vault: Path | None, incident: str) -> _control.Message:
    """An alarm whose guest no `protect` has just now is dismissed in its vault."""
    # Imported here, since a paused guest should not wait for the readers of disks to load.
    from underwatch._recovery import access
    from underwatch._vault import incidents

    folder, incident = incidents.find(vaults.folders(vault, None, several=True), incident)
    access.dismiss(folder, incidents.load(folder, incident))
    return {"type": "decision", "id": incident, "decision": "allow", "paused": None, "waiting": []}


def _decide(verb: str, outcome: str, incident: str, as_json: bool, vault: Path | None) -> None:
    answer = _control.ask({"verb": verb, "incident": incident.strip().removesuffix(":")})
    if answer is None and verb == "allow":
        with nullcontext() if vault else suppress(InputError):
            answer = _dismiss(vault, incident)
    if answer is None:
        raise InputError(
            f"no running `protect` of this user has raised the alarm {incident!r}: check the "
            "id, or if `protect` has ended, resume the guest with `virsh resume`, or without "
            "libvirt with the monitor command `cont`"
            + "; `allow --vault DIR` dismisses it in its vault"
            * (verb == "allow")
        )
    state = "is still paused" if answer["paused"] else "runs"
    state = "is not under `protect`, and is left as it is" if answer["paused"] is None else state
    if answer["waiting"]:
        state += f", until you decide on {', '.join(answer['waiting'])}"
    click.echo(json.dumps(answer) if as_json else f"{outcome}; the guest {state}")


@click.command()
@click.argument("incident")
@options.as_json
def resume(incident: str, as_json: bool) -> None:
    """Let a guest run on after an alarm, and go on keeping originals."""
    _decide("resume", "the family is left alone", incident, as_json, None)


@click.command()
@click.argument("incident")
@options.as_json
def kill(incident: str, as_json: bool) -> None:
    """Kill the family of an alarm, and let the guest run on."""
    _decide("kill", "killed", incident, as_json, None)


@click.command()
@click.argument("incident")
@click.option("--rule", is_flag=True, help="Also add the narrowest rule that allows it from now.")
@click.option(
    "--config",
    type=options.PATH,
    metavar="FILE",
    help="The configuration that gets the rule.  [default: the service's]",
)
@vaults.vault
@options.as_json
def allow(
    incident: str, rule: bool, config: Path | None, vault: Path | None, as_json: bool
) -> None:
    """Dismiss an alarm as false, and let the guest run on.

    With --rule, the rule is added to the configuration whose vault has the incident, and only if
    that then loads. With no configuration, give --vault, and the rule is only printed.

    A shell, an interpreter or a tool such as gpg gets a rule only if it ran a script by its whole
    path outside /tmp, or had a cgroup of its own or a system account (1 to 999). The cgroups of
    cron, sshd and logins are shared, and `systemd-run --wait --unit=NAME COMMAND` gives a job its
    own. For a cgroup that is new at each run, the rule names the one above it.

    The rule's folder is the deepest that holds every damaged file that the job did not make
    itself, and is left out if that is /, /home, /var or the like. An alarm with no process gives a
    rule with only a folder. A path that has * or is not printable UTF-8 cannot be in a rule.
    """
    if config and not rule:
        raise click.UsageError("--config needs --rule")
    if rule:
        # Imported here, as in `_dismiss`.
        from underwatch._cli import allow_rule

        # The rule comes first, so that a paused job runs on under it.
        new = allow_rule.add(incident, vault, config)
        click.echo(json.dumps(new.facts()) if as_json else f"{new.toml}\n{new.outcome()}")
        vault = new.vault
    _decide("allow", "the family is allowed", incident, as_json, vault)
