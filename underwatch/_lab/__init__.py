"""Throwaway QEMU guests, built from Debian's packages.

    with boot(Spec(kernel="6.12", files={"/usr/local/bin/load": program(Path("load.c"))})) as guest:
        job = guest.start("load documents")
        print(job.wait().status, guest.damaged())

tests/conftest.py has fixtures that share such guests between tests. A guest's `/` and `/home` are
ext4 behind qcow2 overlays, each with about 4 GB free. Commands are run by an agent, which sleeps
when idle and touches only pipes and a virtio port. Protection and tracing make no use of it.
"""

from underwatch._lab.agent import CommandError, Job, Result
from underwatch._lab.compiler import program
from underwatch._lab.guest import LabGuest, boot
from underwatch._lab.spec import Spec

__all__ = ["CommandError", "Job", "LabGuest", "Result", "Spec", "boot", "program"]
