"""`underwatch doctor`"""

import dataclasses
import json
import sys
import textwrap
from collections.abc import Iterator
from contextlib import closing

import click

from underwatch._cli import options
from underwatch._doctor import checks, libvirt, privileges
from underwatch._doctor.disks import of_disks, of_points, of_relayed_points
from underwatch._errors import Error, GuestError, exit_status
from underwatch._hypervisor import eligibility, proxmox
from underwatch._hypervisor.machine import Machine, open_guest
from underwatch._hypervisor.target import Target
from underwatch._proto.guest_pb2 import Facts


@click.command()
@options.target(dumps=True, required=False)
@options.as_json
def command(target: Target | None, as_json: bool) -> None:
    """Say what works on this host and guest, and how to fix what does not.

    Each check is ok, limited (it works, but less well than it could) or failed. With --json each
    is an object of the type check, with name, state, finding and fix.
    """

    def show(check: checks.Check) -> None:
        if as_json:
            click.echo(json.dumps({"type": "check", **dataclasses.asdict(check)}))
            return
        click.echo(f"{check.state:<8}{check.name}: {check.finding}")
        if check.fix:
            click.echo(textwrap.indent(f"fix: {check.fix}", " " * 8))

    for check in (privileges.check(), *checks.of_host(), *(() if target else libvirt.of_host())):
        show(check)
    try:
        for check in _of_guest(target) if target else ():
            show(check)
    except Error as error:
        show(checks.Check("guest", "failed", str(error)))
        sys.exit(exit_status(error))


def _of_guest(target: Target) -> Iterator[checks.Check]:
    if target.qmp:
        proxmox.check_socket(target.qmp)
    if target.dump:
        yield from checks.of_guest(Facts.FromString(open_guest(target).facts()))
        return
    with closing(Machine(target)) as machine:
        try:
            eligibility.check_memory(machine)
            facts = Facts.FromString(machine.guest().facts())
        except GuestError as error:
            if not machine.address:
                raise
            # This fails too if it is QEMU that cannot be reached.
            machine.execute("query-status")
            yield checks.disk_only(str(error))
            yield from libvirt.of_label(machine) if machine.domain else ()
        else:
            yield from [checks.FULL_PROTECTION] if machine.address else ()
            yield from (
                libvirt.of_domain(machine, facts) if machine.domain else checks.of_guest(facts)
            )
        if machine.address:
            yield from (of_relayed_points if machine.relay else of_points)(machine.execute)
            yield from of_disks(machine.execute)
        else:
            yield from checks.of_driver(facts)
