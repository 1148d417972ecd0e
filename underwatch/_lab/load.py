"""Keeps the host's cores busy, for measurements under load."""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from underwatch._lab import tools


@contextmanager
def busy_loops(in_own_groups: bool = False) -> Iterator[None]:
    """Runs a busy loop for each core until the block ends.

    With `in_own_groups`, each loop gets a session, and so a scheduling group, of its own.
    """
    command = [tools.find("setpriv"), "--pdeathsig", "KILL", "sh", "-c", "while :; do :; done"]
    with ExitStack() as cleanup:
        for _ in os.sched_getaffinity(0):
            loop = cleanup.enter_context(subprocess.Popen(command, start_new_session=in_own_groups))
            cleanup.callback(loop.kill)
        # Give the scheduler time to spread the loops over the cores.
        time.sleep(0.05)
        yield
