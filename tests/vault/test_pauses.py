"""Copies of a disk while its guest is stopped and resumed, as each trap on a stock QEMU does."""

import random
import time
from contextlib import closing

import pytest

from underwatch._hypervisor.machine import Machine
from underwatch._hypervisor.target import Target
from underwatch._lab import Spec, boot
from underwatch._vault import capture
from underwatch._vault.qemu import backup, cleanup, drives, files

_WRITERS = (
    "echo a line > f; sync f",
    "dd if=/dev/zero of=g bs=4k count=300 oflag=direct,dsync conv=notrunc status=none",
)


@pytest.mark.endurance
def test_a_copy_that_ends_as_the_guest_is_stopped_neither_aborts_qemu_nor_hangs_the_disk():
    """If QEMU 7.2 is left to end the jobs, one in a few hundred does either."""
    rng = random.Random(1)
    with boot(Spec()) as guest, closing(Machine(Target(qmp=guest.qmp))) as machine:
        for writer in _WRITERS:
            guest.start(f"cd /home; while :; do {writer}; done")
        qmp = machine.execute
        [drive] = (it for it in drives.query(qmp) if it.name == "home")
        backup.start(qmp, [backup.add_bitmap(drive.node, "changes")])
        for _ in range(1000):
            layer = capture._new_layer(drive)
            with files.in_memory() as file:
                job = backup.Backup(qmp, layer, file)
                backup.start(qmp, [job.action(drive.node, "changes")])
                for command in ("stop", "cont") * 2:
                    time.sleep(rng.uniform(0, 0.002))
                    qmp(command)
                job.wait()
            cleanup.remove_backup(qmp, layer.name)
            qmp("block-dirty-bitmap-clear", {"node": drive.node, "name": "changes"})
        assert guest.run("cd /home; echo written > h; sync h; cat h", 30).output == "written\n"
