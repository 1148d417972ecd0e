"""The conformance suite on QEMU: Debian's, or the one that UNDERWATCH_QEMU names."""

import pytest

from drivers import conformance
from drivers.lab import lab
from drivers.testbed import Testbed


@pytest.fixture(scope="module")
def machine():
    # A deprecated command ends this QEMU, so no test passes if one is sent.
    with lab(extra=["-compat", "deprecated-input=crash"]) as running:
        yield running


@pytest.fixture
def testbed(machine, underwatch):
    channel = machine.guest.operator("qom-list-types", {"implements": "x-vmi-channel"})
    target = ["--qmp", machine.guest.qmp]
    with Testbed("qemu-channel" if channel else "qemu", machine, underwatch, target) as ready:
        yield ready


class TestQemu(conformance.Reads, conformance.Traps, conformance.Stops):
    pass
