"""The `underwatch` command on the nested host of each module's `kvm` fixture."""

from contextlib import ExitStack

import pytest


@pytest.fixture
def underwatch(kvm):
    """A command that watches is handed over once it has begun, with the right driver."""
    with ExitStack() as cleanup:
        cleanup.callback(kvm.operator, "cont")

        def start(name, *arguments):
            command = kvm.underwatch(name, *arguments)
            cleanup.callback(command.close)
            if name in ("trace", "protect"):
                assert command.expect("ready")["driver"] == kvm.driver
            return command

        yield start
