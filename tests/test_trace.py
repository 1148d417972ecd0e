import re
from collections import Counter

import pytest
from guests import TRAP, named, one_error, start_trace, traced, with_calls

POLL = ("--comm", "calls", "--mode", "poll")


@pytest.fixture
def guest(shared_guest):
    return shared_guest(**with_calls())


def test_polling_accounts_for_every_write_and_repeats_none(underwatch, guest):
    calls, summary = traced(underwatch, guest, "calls pwrite 100000", *POLL)
    writes = named(calls, "pwrite64")
    offsets = {call["args"][3] for call in writes}
    assert len(offsets) > 50_000 and offsets <= set(range(100_000))
    assert len(writes) - len(offsets) <= 100
    assert {(call["args"][0], call["args"][2]) for call in writes} == {(3, 8)}
    assert {call["ret"] for call in writes} <= {8, None}
    assert len(writes) + summary["missed"] == pytest.approx(100_000, abs=100)
    assert (summary["seen"], summary["dropped"], summary["trapped"]) == (len(calls), 0, 0)


def test_traps_see_every_call_in_order_from_the_execve(underwatch, guest):
    calls, summary = traced(underwatch, guest, "calls pwrite 3000", *TRAP)
    assert [(call["args"][3], call["ret"]) for call in named(calls, "pwrite64")] == [
        (offset, 8) for offset in range(3000)
    ]
    assert calls[0]["text"].startswith('execve("/usr/local/bin/calls", ["calls", "pwrite", "3000"]')
    assert (calls[-1]["name"], calls[-1]["ret"]) == ("exit_group", None)
    assert summary | {"type": ""} == {
        "type": "",
        "seen": len(calls),
        "missed": 0,
        "dropped": 0,
        "trapped": len(calls),
    }


@pytest.mark.parametrize("count", [1000, pytest.param(12_500, marks=pytest.mark.lengthy)])
def test_eight_threads_on_two_vcpus_are_counted_exactly(underwatch, shared_guest, count):
    guest = shared_guest(**with_calls(vcpus=2))
    calls, _ = traced(underwatch, guest, f"calls getppid {count} 8", *TRAP, timeout=500)
    by_thread = {}
    for call in named(calls, "getppid"):
        by_thread.setdefault(call["tid"], []).append(call["args"][0])
    assert list(by_thread.values()) == [list(range(count))] * 8


@pytest.mark.parametrize("vcpus", [1, 2])
def test_a_polled_call_that_sleeps_counts_once(underwatch, shared_guest, vcpus):
    guest = shared_guest(**with_calls(vcpus=vcpus))
    calls, _ = traced(underwatch, guest, "calls sleep 300", *POLL)
    assert 150 < len(named(calls, "clock_nanosleep")) <= 300


@pytest.mark.parametrize("vcpus", [1, 2])
def test_calls_that_return_enosys_are_trapped_once_each(underwatch, shared_guest, vcpus):
    guest = shared_guest(**with_calls(vcpus=vcpus))
    calls, _ = traced(underwatch, guest, "calls enosys 500 & calls enosys 500; wait", *TRAP)
    for name in ("afs_syscall", "syscall_0x3e8"):
        seen = Counter((call["args"][0], call["ret"]) for call in named(calls, name))
        assert seen == {(index, -38): 2 for index in range(500)}


def test_a_signal_handler_adds_only_its_return(underwatch, guest):
    calls, _ = traced(underwatch, guest, "calls signal 100", *TRAP)
    assert (len(named(calls, "tgkill")), len(named(calls, "rt_sigreturn"))) == (100, 100)


def test_each_child_is_trapped_from_its_first_call(underwatch, guest):
    job = guest.start("echo ready; read; calls fork 30; true", stdin=None)
    job.expect("ready")
    command = start_trace(underwatch, guest, "--pid", job.pid, "-f", "--mode", "trap")
    job.send(b"\n")
    assert command.wait() == 0
    asked = [
        call for call in named(command.events("syscall"), "getppid") if call["comm"] == "calls"
    ]
    assert [call["args"][0] for call in asked] == list(range(30))
    assert [it["status"] for it in command.events("exit")] == [7 << 8] * 30 + [0, 0]


@pytest.mark.parametrize("mode", ["poll", "trap"])
def test_without_f_the_trace_ends_with_its_process_and_has_no_child(underwatch, guest, mode):
    job = guest.start("echo ready; read; calls getppid 5; true", stdin=None)
    job.expect("ready")
    command = start_trace(underwatch, guest, "--pid", job.pid, "--mode", mode)
    job.send(b"\n")
    assert command.wait() == 0
    assert {call["pid"] for call in command.events("syscall")} == {job.pid}


def test_no_filter_traps_every_process(underwatch, guest):
    calls, _ = traced(underwatch, guest, "calls getppid 50; id", "--mode", "trap")
    assert len([it for it in named(calls, "getppid") if it["comm"] == "calls"]) == 50
    assert {"bash", "calls", "id"} <= {call["comm"] for call in calls}


def test_hybrid_traps_only_after_a_call_that_polling_could_not_show(underwatch, guest):
    hybrid = ("--comm", "calls", "--mode", "hybrid")
    calls, summary = traced(underwatch, guest, "calls unreadable 20000", *hybrid)
    assert 0 < summary["trapped"] < len(calls) / 2
    indexes = [call["args"][0] for call in named(calls, "getppid")]
    assert len(indexes) - len(set(indexes)) <= 20


def text_of(underwatch, guest, *arguments):
    command = underwatch("trace", "--qmp", guest.qmp, *TRAP, *arguments)
    command.expect_text("watching")
    guest.run("calls pwrite 3")
    assert command.stop() == 0
    return command.stdout.splitlines()


def test_straces_options_shape_the_lines(underwatch, guest):
    lines = text_of(underwatch, guest, "-tt", "-T", "-y", "-s", 4, "-e", "trace=pwrite64")
    start = r"\[pid +\d+\] \d\d:\d\d:\d\d\.\d{6} "
    call = r'pwrite64\(3</tmp/calls-0>, "1234"\.\.\., 8, 2\) += 8 <0\.\d{6}>'
    assert len(lines) == 4
    assert re.fullmatch(start + call, lines[2])
    assert re.fullmatch(start + r"\+\+\+ exited with 0 \+\+\+", lines[3])


def test_c_prints_only_the_table(underwatch, guest):
    lines = text_of(underwatch, guest, "-c", "-e", "%desc")
    assert lines[0].split() == ["%", "time", "seconds", "usecs/call", "calls", "errors", "syscall"]
    assert [line.split()[3] for line in lines if line.endswith("pwrite64")] == ["3"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--pid", "99999"], "no process 99999"),
        (["--pid", "2"], "kernel threads make no calls"),
        (["--pid", "0"], "not a PID"),
        (["-e", "trace=opnat"], "openat"),
        (["-s", "-1"], "string limit"),
        (["-o", "/nowhere/trace"], "cannot write the trace"),
    ],
)
def test_bad_input_is_one_error_and_leaves_the_guest_running(underwatch, guest, arguments, cause):
    command = underwatch("trace", "--qmp", guest.qmp, "--mode", "trap", *arguments)
    assert cause in one_error(command, 2)
    assert guest.run("echo alive").output == "alive\n"


@pytest.mark.parametrize(
    ("flags", "other_way"),
    [
        ("-ff", "use -f"),
        ("-fv", "-s N"),
        ("-k", "--origin"),
        ("-X raw", "--json"),
        ("--output=log", "redirect"),
        ("--syscall-times=ns", "use us"),
        ("--decode-fds=socket", "or all"),
        ("-z -Z", "--status"),
        ("-z -e status=failed", "give one of"),
        ("--trace=openat -e close", "give one list"),
        ("-e status=failed --file-operations", "leave out"),
        ("-c -C", "give one"),
        ("-Z --file-operations", "leave out"),
        ("-e status=fine", "successful, failed"),
    ],
)
def test_a_flag_of_straces_that_would_mean_less_is_refused(underwatch, tmp_path, flags, other_way):
    command = underwatch("trace", "--qmp", tmp_path / "qmp", *flags.split())
    assert command.wait() == 2 and other_way in command.stderr
