"""What the guest does while it is measured. Runs are short, so that there can be many."""

from dataclasses import dataclass
from pathlib import Path

from underwatch._eval.paired import timed
from underwatch._lab import LabGuest, program
from underwatch._lab.monitor import monitoring

_TIMEOUT = 600


@dataclass(frozen=True)
class TimedWorkload:
    """Lines for bash, run in a folder of the workload's own. Only `run` is timed."""

    name: str
    run: str
    prepare: str = ":"
    """Once, in a new guest."""
    cleanup: str = ":"
    """After each run, so that the next one finds what this one found."""

    def seconds(self, guest: LabGuest) -> float:
        """Times one run, then cleans up."""
        took = timed(lambda: self._bash(guest, self.run))
        self._bash(guest, f"{self.cleanup}; sync")
        return took

    def calls(self, guest: LabGuest) -> int:
        """How many system calls a run makes, by a polled trace."""
        with monitoring("trace", "--qmp", guest.qmp) as trace:
            self._bash(guest, self.run)
        self._bash(guest, f"{self.cleanup}; sync")
        return int(trace.summary["seen"] + trace.summary["missed"])

    def install(self, guest: LabGuest) -> None:
        """Prepares it and runs it once, which fills the guest's caches and the emulator's."""
        guest.run(f"rm -rf work/{self.name}; mkdir -p work/{self.name}")
        self._bash(guest, self.prepare)
        self.seconds(guest)

    def line(self, commands: str) -> str:
        """A line for bash that runs `commands` in the workload's folder."""
        return f"set -e; cd /home/user/work/{self.name}; {commands}"

    def _bash(self, guest: LabGuest, commands: str) -> None:
        guest.run(self.line(commands), _TIMEOUT)


_SOME_TEXTS = (
    "find /home/user/documents -size -16k -type f | sort | head -60 | xargs -d '\\n' cp -t ."
)
WORKLOADS = (
    TimedWorkload(
        "fio",
        "fio --name=mixed --filename=data --size=8M --io_size=48M --rw=randrw --bs=4k "
        "--invalidate=0 --end_fsync=1 --thread --clocksource=clock_gettime --minimal",
        prepare="head -c 8M /dev/zero > data",
    ),
    TimedWorkload(
        "tar",
        "tar -cf all.tar -C /home/user documents; tar -xf all.tar",
        cleanup="rm -r all.tar documents",
    ),
    TimedWorkload(
        "git",
        "git init -q --template=; git add .; "
        "git -c user.name=lab -c user.email=lab@example.org commit -qm documents",
        prepare=_SOME_TEXTS,
        cleanup="rm -r .git",
    ),
    TimedWorkload(
        "sqlite",
        "sqlite3 orders.db < orders.sql",
        prepare="{ echo 'create table orders (id integer primary key, note);'; seq 100 "
        "| sed 's/.*/insert into orders values (&, hex(randomblob(200)));/'; } > orders.sql",
        cleanup="rm orders.db",
    ),
    TimedWorkload(
        "compile",
        "gcc -O1 -o hello hello.c",
        prepare="""printf '#include <stdio.h>\\nint main(void) { puts("hello"); }\\n' > hello.c""",
        cleanup="rm hello",
    ),
)
QUICK_WORKLOADS = tuple(it for it in WORKLOADS if it.name in ("git", "sqlite"))
PACKAGES = ("fio", "gcc", "git", "libc6-dev", "net-tools", "pciutils", "sqlite3", "strace")


def load() -> Path:
    """Compiles `load`, the program that makes calls to order."""
    return program([Path(__file__).with_name(name) for name in ("load.c", "operations.c")])
