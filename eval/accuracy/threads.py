"""What polling sees of programs that fork or have threads, against strace, thread by thread."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

from underwatch._eval.accuracy.sequences import longest_shared
from underwatch._eval.accuracy.transcripts import Threads, count, strace_log, watch
from underwatch._eval.framework import Figure, Harness, Result, Sample, Samples
from underwatch._eval.paired import LEAST_ROUNDS, Estimate
from underwatch._lab import LabGuest, Spec

_THREADS = """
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

_PREPARE = """
mkdir -p /tmp/tree && cd /tmp/tree && git init -q
for number in $(seq 40); do seq $((number * 50)) > $number.txt; done
git add . && git -c user.name=lab -c user.email=lab@localhost commit -qm Start
echo more >> 1.txt
"""

PROGRAMS = {
    # The checkpoint makes tar fork and exec.
    "tar": "tar cf /tmp/tree.tar --checkpoint=10 --checkpoint-action=exec=/bin/true /tmp/tree",
    "git": "git -C /tmp/tree log --stat",
    "python3": "python3 -B /tmp/threads.py",
}


def prepare(guest: LabGuest) -> None:
    """Makes the files that the programs need in the guest."""
    if guest.run("test -e /tmp/threads.py", check=False).status:
        guest.run(_PREPARE)
        guest.put("/tmp/threads.py", _THREADS)


def _in_order(made: Threads, seen: Threads, key: Callable[[str], str]) -> int:
    """How many of the calls made were seen, in their thread and in their order."""
    return sum(
        longest_shared(list(map(key, lines)), map(key, seen.get(thread, [])))
        for thread, lines in made.items()
    )


def _round(guest: LabGuest, name: str, least: int) -> Sample:
    totals: Counter[str] = Counter()
    while totals["made"] < least:
        run, made = watch(guest, name, PROGRAMS[name], "poll", strace=True), strace_log(guest)
        totals.update(
            made=count(made),
            shown=count(run.calls),
            seen=_in_order(made, run.calls, lambda line: line.partition("(")[0]),
            whole=_in_order(made, run.calls, str),
            unaccounted=int(not run.accounts_for(made)),
        )
    return totals


def measure(harness: Harness) -> None:
    """Traces each program, round by round."""
    with harness.guest(spec=harness.pick(Spec(packages=("python3-minimal",)), None)) as guest:
        prepare(guest)
        for name in harness.pick(list(PROGRAMS), ["tar"]):
            # A few hundred calls are too few to tell 99% from one pause of the poller.
            work = partial(_round, guest, name, harness.pick(2000, 1))
            harness.repeat(name, work, rounds=LEAST_ROUNDS, share=0.03)
        guest.run("rm -rf /tmp/tree /tmp/tree.tar /tmp/threads.py")


def report(samples: Samples) -> Iterator[Result]:
    """Reports the share of each program's calls that was seen."""
    for name in PROGRAMS:
        if name not in samples.series:
            continue
        runs = samples.repeated(name)
        seen = Estimate.mean(it["seen"] / it["made"] for it in runs)
        whole = Estimate.mean(it["whole"] / it["made"] for it in runs)
        never = Estimate.mean((it["shown"] - it["seen"]) / it["made"] for it in runs).value
        yield Figure(
            f"{name}, polled, with strace",
            f"seen {seen:.2%}, never made {never:.2%}, to the letter {whole.value:.2%}",
            "99%, and 0.1% never made",
            seen.value >= 0.99 and never <= 0.001,
        )
        wrong = sum(it["unaccounted"] for it in runs)
        text = f"{name}, runs that miscount their missed reads and writes"
        yield Figure(text, f"{wrong:.0f}", "none", not wrong)
