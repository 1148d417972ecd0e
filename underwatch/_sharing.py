"""What `protect` and `trace` offer to other commands while they hold a guest's QMP socket."""

import dataclasses
from pathlib import Path

from underwatch._hypervisor.machine import Machine
from underwatch._hypervisor.relay import Relay


def open_relay(machine: Machine, qmp: Path) -> Relay:
    """Opens the relay for the socket `qmp`, to which the machine is connected."""

    def check_points() -> object:
        # Imported here, since a trace has no other use for the vault.
        from underwatch._doctor.disks import of_points

        return [dataclasses.asdict(it) for it in of_points(machine.execute)]

    return Relay(qmp, machine.execute, machine.core.process_id(), check_points)
