"""Guests of every shape that people run, and hosts that lack something."""

import os
import socket
import subprocess
import sys

import pytest
from guests import checks, human_monitor, named, one_error, start_trace, traced, with_calls

from underwatch._lab import Spec, boot

SHAPES = {
    "ram in a file, as QEMU's manual has it": {
        "shared_ram": False,
        "extra": [
            *("-object", "memory-backend-file,id=ram,size=512M,share=on,mem-path={}/ram"),
            *("-machine", "memory-backend=ram"),
        ],
    },
    "private ram": {"shared_ram": False},
    "five-level paging": {"cpu": "max", "kernel": "6.12"},
    "six GiB on pc": {"memory_mib": 6144, "machine": "pc"},
    "six GiB on q35": {"memory_mib": 6144, "machine": "q35"},
}


def assert_both_modes_read_buffers(underwatch, guest):
    for mode, count in (("trap", 200), ("poll", 20_000)):
        line = f"calls pwrite {count}"
        calls, summary = traced(underwatch, guest, line, "--comm", "calls", "--mode", mode, "-y")
        writes = named(calls, "pwrite64")
        assert len(writes) + summary["missed"] == pytest.approx(count, rel=0.002)
        assert any('(3</tmp/calls-0>, "12345678", 8,' in call["text"] for call in writes)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_guest_of_any_shape_is_traced(underwatch, tmp_path, shape):
    fields = SHAPES[shape] | {
        "extra": [it.format(tmp_path) for it in SHAPES[shape].get("extra", ())]
    }
    with boot(Spec(**with_calls(**fields))) as guest:
        found = checks(underwatch, guest)
        assert ("5-level" in found["kernel"]["finding"]) == (shape == "five-level paging")
        assert f"{guest.spec.memory_mib} MiB" in found["RAM"]["finding"]
        assert ("share=on" in (found["RAM"]["fix"] or "")) == (shape == "private ram")
        assert_both_modes_read_buffers(underwatch, guest)
    (tmp_path / "ram").unlink(missing_ok=True)


def test_attaches_while_every_vcpu_is_in_user_mode_with_pti(underwatch):
    with boot(Spec(**with_calls(vcpus=2, append="pti=on"))) as guest:
        assert " pti" in guest.run("grep flags /proc/cpuinfo").output
        spin = "taskset -c {} bash -c 'echo busy; while :; do :; done'"
        jobs = [guest.start(spin.format(vcpu)) for vcpu in (0, 1)]
        for job in jobs:
            job.expect("busy")
        while True:
            guest.operator("stop")
            if human_monitor(guest, "info registers -a").count("CPL=3") == 2:
                break
            guest.operator("cont")
        command = start_trace(underwatch, guest, "--comm", "calls", "--mode", "trap")
        for job in jobs:
            job.kill()
        guest.operator("cont")
        guest.run("calls getppid 100")
        assert command.stop() == 0
        assert len(named(command.events("syscall"), "getppid")) == 100


@pytest.fixture(params=["6.1", "6.12", "5.10"])
def each_kernel(request, shared_guest):
    return shared_guest(**with_calls(kernel=request.param))


@pytest.mark.parametrize("mode", ["poll", "trap"])
def test_all_six_arguments_are_right(underwatch, each_kernel, mode):
    calls, _ = traced(underwatch, each_kernel, "calls six 500", "--comm", "calls", "--mode", mode)
    right = [
        it for it in named(calls, "splice") if it["args"] == [-1, 0x22, 0x33, 0x44, 0x55, 0x66]
    ]
    assert len(right) == 500 if mode == "trap" else len(right) > 0.99 * len(named(calls, "splice"))


@pytest.mark.parametrize("mode", ["poll", "trap"])
def test_i386_calls_are_named_from_their_own_table(underwatch, each_kernel, mode):
    # 300 calls are over within a millisecond, for which the poller may be off its core.
    count = 300 if mode == "trap" else 9000
    line = f"calls int80 {count}; calls32 pwrite {count}"
    names = ("--comm", "calls", "--comm", "calls32")
    calls, _ = traced(underwatch, each_kernel, line, *names, "--mode", mode)
    assert not named(calls, "writev")
    getpids = [it for it in named(calls, "getpid") if it["ret"] == it["pid"] and it["args"][0] == 7]
    writes = [it for it in named(calls, "pwrite64") if '(3, "12345678", 8,' in it["text"]]
    for found in (getpids, writes):
        assert {call["abi"] for call in found} == {"i386"}
        assert len(found) == count if mode == "trap" else len(found) <= count * 301 / 300


@pytest.mark.parametrize("mode", ["poll", "trap"])
def test_a_reused_pid_inherits_nothing(underwatch, shared_guest, mode):
    guest = shared_guest(**with_calls())
    command = start_trace(underwatch, guest, "--comm", "sleep", "-f", "--mode", mode)
    reuse = "echo 4999 > /proc/sys/kernel/ns_last_pid"
    line = f"{reuse}; sleep 60 & echo $!; calls sleep 100; kill -9 $!; wait; "
    line += f"for round in 1 2 3 4 5; do {reuse}; calls getppid 20 & echo $!; wait; done"
    assert guest.run(line).output.split() == ["5000"] * 6
    assert command.stop() == 0
    assert {call["comm"] for call in command.events("syscall")} == {"sleep"}
    assert len(command.events("exit")) == 1


def test_a_socket_that_another_client_holds_is_named(underwatch, guest):
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(str(guest.qmp))
        assert client.recv(1)
        assert "another client" in one_error(underwatch("ps", "--qmp", guest.qmp), 3)


def test_a_missing_permission_is_named_with_its_fix(guest):
    """Root gives its powers up once the program is loaded, since it may lie in root's home."""
    script = (
        "import os, underwatch._cli.commands.ps, underwatch._cli.main as cli\n"
        "os.geteuid() or os.setuid(65534)\n"
        "cli.main()"
    )

    def error_output():
        arguments = [sys.executable, "-c", script, "ps", "--qmp", guest.qmp]
        result = subprocess.run(arguments, capture_output=True, text=True)
        assert result.returncode == 3, result.stderr
        return result.stderr

    try:
        guest.qmp.chmod(0)
        assert "no permission to connect" in error_output() and "run as root" in error_output()
        if os.geteuid() == 0:
            guest.qmp.parent.chmod(0o711)
            guest.qmp.chmod(0o777)
            assert "no permission to read the memory" in error_output()
    finally:
        guest.qmp.parent.chmod(0o700)
        guest.qmp.chmod(0o755)


@pytest.mark.stock_qemu
def test_a_stub_in_use_is_left_alone_and_named(underwatch, guest, tmp_path):
    human_monitor(guest, f"gdbserver unix:{tmp_path}/gdb,server=on,wait=off")
    try:
        assert "gdbserver none" in checks(underwatch, guest)["traps"]["finding"]
        trace = underwatch("trace", "--qmp", guest.qmp, "--mode", "trap")
        assert "gdbserver none" in one_error(trace, 3)
        protect = underwatch("protect", "--qmp", guest.qmp, "--json")
        assert protect.expect("ready")["mode"] == "poll"
        assert "in use" in protect.expect("notice")["message"]
        assert protect.stop() == 0
        assert "gdb" in [it["label"] for it in guest.operator("query-chardev")]
    finally:
        human_monitor(guest, "gdbserver none")
