import subprocess
import sys
from pathlib import Path

import pytest
from guests import traced, with_calls

import underwatch as uw

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def guest(shared_guest):
    return shared_guest(**with_calls())


def example(name, *arguments):
    command = [sys.executable, EXAMPLES / name, *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def test_a_calls_argument_can_be_read_from_its_process(guest):
    job = guest.start("echo ready; read; echo marker; read", stdin=None)
    job.expect("ready")
    with uw.attach(qmp=guest.qmp) as it:
        assert it.kernel == guest.run("uname -r").output.strip()
        with it.calls(pid=job.pid, mode="trap", only="write") as calls:
            job.send(b"\n")
            call = next(calls)
            assert (call.name, call.pid, call.ret) == ("write", job.pid, 7)
            assert call.decoded == ("1", r'"marker\n"', "7")
            assert it.read(call.args[1], 7, pid=job.pid) == b"marker\n"
            assert job.pid in [process.pid for process in it.processes()]
            job.kill()
            assert list(calls) == []
        assert calls.stop() == uw.Summary(seen=1, missed=0, dropped=0, trapped=1)


def test_what_cannot_be_had_raises_the_packages_own_errors(guest, tmp_path):
    with pytest.raises(uw.GuestError, match="no socket"):
        uw.attach(qmp=tmp_path / "qmp")
    with pytest.raises(uw.InputError, match="one guest"):
        uw.attach()
    with uw.attach(qmp=str(guest.qmp)) as it:
        for attempt, cause in (
            (lambda: it.read(0x10, 8, pid=1), "not mapped"),
            (lambda: it.read(0, 8, pid=99_999), "no process"),
            (lambda: it.read(0, 2**40), "1 GiB"),
            (lambda: it.symbol("no_such_symbol"), "no symbol"),
            (lambda: it.calls(mode="fast"), "poll, trap, hybrid"),
        ):
            with pytest.raises(uw.InputError, match=cause):
                attempt()


def test_a_recorded_trace_reads_back_as_it_was_shown(underwatch, guest, tmp_path):
    path = tmp_path / "calls.trace"
    arguments = ("--comm", "calls", "--mode", "trap", "-o", path)
    shown, _ = traced(underwatch, guest, "calls pwrite 50", *arguments)
    read = [(call.text, list(call.args), call.time) for call in uw.read_trace(path)]
    assert read == [(call["text"], call["args"], call["time"]) for call in shown]
    assert example("top_calls.py", path).communicate()[0].startswith("50 pwrite64\n")
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(uw.InputError, match="cut off"):
        list(uw.read_trace(path))


def test_the_examples_run(guest):
    listing = example("processes.py", guest.qmp).communicate()[0]
    assert listing.startswith("b'Linux version 6.1") and "\n1 /init\n" in listing
    opens = example("failed_opens.py", guest.qmp, "cat")
    opens.stdout.readline()
    guest.run("cat /absent", check=False)
    assert '"/absent", O_RDONLY' in opens.communicate()[0]
