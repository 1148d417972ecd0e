"""What a host without Xen or LibVMI is told."""

import os
import subprocess

import pytest

from underwatch import _core


def test_the_package_links_to_no_hypervisors_library():
    needed = subprocess.check_output(["ldd", _core.__file__], text=True)
    assert "libc.so" in needed and "libxen" not in needed and "libvmi" not in needed


@pytest.mark.parametrize("command", ["ps", "protect"])
def test_xen_on_another_host_says_where_to_run(underwatch, command):
    run = underwatch(command, "--xen", "web")
    assert run.wait() == 3
    assert "run underwatch in the dom0" in run.stderr and run.stderr.count("\n") == 1


def test_a_libvmi_that_cannot_be_loaded_says_how_to_get_one(underwatch, tmp_path):
    # These hide a library that is installed.
    for name in ("libvmi.so.0", "libvmi.so"):
        (tmp_path / name).touch()
    ps = underwatch("ps", "--libvmi", "web", env={**os.environ, "LD_LIBRARY_PATH": str(tmp_path)})
    assert ps.wait() == 3
    assert "github.com/libvmi/libvmi" in ps.stderr and ps.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["ps", "--xen", "web", "--libvmi", "web"], "one guest"),
        (["trace", "--xen", "web", "--baseline"], "add --mode trap"),
        (["protect", "--xen", "web", "--vault", "vault"], "restore points"),
    ],
)
def test_options_that_do_not_go_together_are_refused(underwatch, tmp_path, arguments, cause):
    run = underwatch(*arguments, cwd=tmp_path)
    assert run.wait() == 2
    assert cause in run.stderr and list(tmp_path.iterdir()) == []


def test_the_baseline_is_refused_on_qemu(underwatch, guest):
    trace = underwatch("trace", "--qmp", guest.qmp, "--mode", "trap", "--baseline")
    assert trace.wait() == 2
    assert "only Xen" in trace.stderr
