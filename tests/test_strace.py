"""`trace` against strace in the guest, both watching the same run of a program.

Lines are compared whole, with `-y`, thread by thread. The only things put aside:

- the spaces before `= result`, and the order of calls of different threads;
- strace's lines for signals and exits, which are not calls;
- the split of a call into `<unfinished ...>` and `<... resumed>`, which is joined again.

Where polling misses an `execve` or its result, `missed` also holds the kernel's reads inside it.

`pytest -s -m measured` prints the share of calls that polling saw.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import pytest
from conftest import Command

from underwatch._eval.accuracy.sequences import longest_shared
from underwatch._lab import Guest, program

THREADS = """
import os, sys, threading, time

# Or most calls would be the timed waits for the interpreter's lock.
sys.setswitchinterval(1)

def work(number):
    for turn in range(10):
        path = f"/tmp/thread-{number}-{turn}"
        with open(path, "w") as file:
            file.write(path * turn)
        with open(path) as file:
            file.read()
        os.unlink(path)

threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
# A joined thread has calls left to make, which the end of the process would cut short.
while os.stat("/proc/self/task").st_nlink > 3:
    time.sleep(0.01)
"""

PREPARE = """
mkdir -p /tmp/tree && cd /tmp/tree && git init -q
for number in $(seq 40); do seq $((number * 50)) > $number.txt; done
git add . && git -c user.name=lab -c user.email=lab@localhost commit -qm Start
echo more >> 1.txt
"""

PROGRAMS = {
    "ps": "ps aux",
    "netstat": "netstat -anp",
    "lspci": "lspci -v",
    # The checkpoint makes tar fork and exec.
    "tar": "tar cf /tmp/tree.tar --checkpoint=10 --checkpoint-action=exec=/bin/true /tmp/tree",
    "git": "git -C /tmp/tree log --stat",
    "python3": "python3 -B /tmp/threads.py",
}

# The programs that check the decoders on the host: here they check what is read from the guest.
SOURCES = Path(__file__).parent.parent / "vmi-core/calls/tests/programs"
EXERCISES = [
    f"{source}-m{bits}" for source in ("files", "processes", "sockets") for bits in (64, 32)
]

# The calls that the kernel counts for each thread, unless the descriptor is bad.
COUNTED = re.compile(r"p?(read|write)(64|v|v2)?\((?!.* = -1 EBADF)")
EXEC = re.compile(r"execve\(.* = 0$")
# The kernel counts its own reads of a program and its loader, which look missed if the exec was.
READS_IN_EXEC = 6

Threads = dict[int, list[str]]


@dataclass
class Run:
    calls: Threads
    missed: int
    dropped: int


Watch = Callable[..., Run]


@pytest.fixture
def guest(shared_guest: Callable[..., Guest]) -> Guest:
    packages = ("strace", "net-tools", "pciutils", "git", "python3-minimal")
    guest = shared_guest(packages=packages, documents=0)
    if guest.run("test -e /tmp/threads.py", check=False).status:
        guest.run(PREPARE)
        guest.put("/tmp/threads.py", THREADS)
    return guest


@pytest.fixture
def watch(guest: Guest, underwatch: Callable[..., Command]) -> Watch:
    def run(name: str, mode: str, *, strace: bool) -> Run:
        command = PROGRAMS.get(name) or install(guest, name)
        options = ("--comm", name, "-f", "-y", "--mode", mode, "--json")
        tracer = underwatch("trace", "--qmp", guest.qmp, *options)
        tracer.expect("ready")
        prefix = "strace -f -y -qq -e signal=none -o /tmp/strace.log " if strace else ""
        guest.run(f"cd $(mktemp -d) && {prefix}{command} > /dev/null", timeout=120)
        assert tracer.stop() == 0, tracer.stderr
        (summary,) = tracer.events("summary")
        calls = by_thread((call["tid"], call["text"]) for call in tracer.events("syscall"))
        assert summary["seen"] == count(calls)
        return Run(calls, summary["missed"], summary["dropped"])

    return run


def install(guest: Guest, exercise: str) -> str:
    source, bits = exercise.split("-")
    built = program(SOURCES / f"{source}.c", flags=[f"-{bits}", "-w"])
    guest.put(f"/tmp/{exercise}", built, 0o755)
    return f"/tmp/{exercise}"


def by_thread(calls: Iterable[tuple[int, str]]) -> Threads:
    threads = defaultdict(list)
    for thread, line in calls:
        threads[thread].append(re.sub(r"\) +(= [^=]*)$", r") \1", line))
    return dict(threads)


def strace_log(guest: Guest) -> Threads:
    calls, begun = [], {}
    for row in guest.get("/tmp/strace.log").decode().splitlines():
        thread, line = row.split(maxsplit=1)
        if resumed := re.match(r"<\.\.\. \w+ resumed>", line):
            line = begun.pop(thread) + line[resumed.end() :]
        if line.endswith(" <unfinished ...>"):
            begun[thread] = line.removesuffix(" <unfinished ...>")
        else:
            calls.append((int(thread), line))
    assert not begun
    assert len(calls) > 40
    return by_thread(calls)


def count(threads: Threads) -> int:
    return sum(map(len, threads.values()))


def reads_and_writes(threads: Threads) -> int:
    return sum(bool(COUNTED.match(line)) for lines in threads.values() for line in lines)


def in_order(made: Threads, seen: Threads, key: Callable[[str], str]) -> int:
    """How many of the calls made were seen, in their thread and in their order."""
    return sum(
        longest_shared(list(map(key, lines)), map(key, seen.get(thread, [])))
        for thread, lines in made.items()
    )


def call_name(line: str) -> str:
    return line.partition("(")[0]


def assert_all_accounted_for(run: Run, made: Threads) -> None:
    excess = reads_and_writes(run.calls) + run.missed - reads_and_writes(made)
    assert 0 <= excess <= READS_IN_EXEC * (execs(made) - execs(run.calls))
    assert run.dropped == 0


def execs(threads: Threads) -> int:
    return sum(bool(EXEC.match(line)) for lines in threads.values() for line in lines)


@pytest.mark.parametrize("name", [*PROGRAMS, *EXERCISES])
def test_traps_give_the_calls_order_arguments_and_results_that_strace_gives(
    name: str, guest: Guest, watch: Watch
) -> None:
    run = watch(name, "trap", strace=True)
    made = strace_log(guest)
    assert run.calls.keys() == made.keys()
    for thread, lines in made.items():
        assert run.calls[thread] == lines
    assert (run.missed, run.dropped) == (0, 0)


@pytest.mark.measured
@pytest.mark.parametrize("name", PROGRAMS)
def test_polling_sees_99_percent_of_the_calls_and_counts_the_reads_and_writes_it_misses(
    name: str, guest: Guest, watch: Watch
) -> None:
    total = shown = seen = whole = 0
    # A few hundred calls are too few to tell 99% from one pause of the poller.
    while total < 2000:
        run = watch(name, "poll", strace=True)
        made = strace_log(guest)
        assert_all_accounted_for(run, made)
        total += count(made)
        shown += count(run.calls)
        seen += in_order(made, run.calls, call_name)
        whole += in_order(made, run.calls, str)
    print(f"\n{name}: {seen} of {total} calls seen, {whole} exactly as strace has them")
    assert seen >= 0.99 * total
    assert shown - seen <= 0.001 * total, "calls that were not made"


# What ps reads depends on the kernel threads of the moment, so another run is no measure for it.
@pytest.mark.parametrize("name", [name for name in PROGRAMS if name != "ps"])
def test_without_strace_polling_still_accounts_for_every_read_and_write(
    name: str, watch: Watch
) -> None:
    made = watch(name, "trap", strace=False).calls
    run = watch(name, "poll", strace=False)
    print(f"\n{name}: {count(run.calls)} calls polled, {count(made)} trapped in another run")
    assert_all_accounted_for(run, made)
