"""One run of a workload in a lab guest: setting it up, starting it, and judging what it did."""

import os
import random
import shlex
import time
from collections import Counter
from pathlib import PurePosixPath

from underwatch._classifier.corpus.catalogue import Workload
from underwatch._classifier.corpus.guests import DOCUMENTS, FIXTURES, GUEST_FIXTURES, ORIGINALS
from underwatch._errors import GuestError
from underwatch._lab import LabGuest, Result

TIMEOUT = 900
_WORK = "/home/user/work"
# A password to the other tools, and a well-formed identity to age.
_WRONG_KEY = "AGE-SECRET-KEY-1W4HXGETJWASHGCMG94KXZC36YPHX7APQW35X2GR5V4EHGGRTV4USGK5SXG"


class WorkloadError(GuestError):
    """A workload did not do what its label says."""


def script(workload: Workload) -> str:
    """The shell script of a workload. An attack's refuses to start outside a lab guest."""
    guard = (FIXTURES / "guard.sh").read_text() if workload.attack else ""
    return f"{guard}{workload.run}\n"


class WorkloadRun:
    """One run of a workload, which waits in the guest with fresh documents until `start`.

    They are on the disk by then, unless they are to stay `dirty`.
    """

    def __init__(
        self, guest: LabGuest, workload: Workload, count: int | None = None, dirty: bool = False
    ) -> None:
        self.workload, self.seed = workload, guest.spec.seed
        self._guest = guest
        self._variables = workload.variables(self.seed) | {
            "WORK": _WORK,
            "FIXTURES": GUEST_FIXTURES,
        }
        self.attack_begins: int | None = None
        self._lay_out(self._draw(count), dirty)
        self._originals = self._digests("fingerprints") if workload.attack else Counter()
        self._targets = self._digests("slices") if workload.slices else self._originals
        self.documents = int(self._step("counting", "find . -type f -printf . | wc -c").output)
        waiting = f"echo waiting; read _; exec sh -ec {shlex.quote(script(workload))}"
        self.job = guest.start(self._in_place(waiting), user="user", stdin=None)
        self.job.expect("waiting")

    def start(self) -> None:
        """Lets the waiting workload begin."""
        if self.workload.delay:
            self.attack_begins = time.time_ns() + self.workload.delay * 10**9
        self.job.close_input()

    def damaged(self) -> int:
        """How many of an attack's documents no longer exist with their content, under any name."""
        left = self._digests("slices" if self.workload.slices else "fingerprints")
        return (self._targets - left).total()

    def verify(self) -> None:
        """Raises unless the run has earned its label."""
        self._require("the run", self.job.wait(TIMEOUT))
        if not self.workload.attack:
            self._step("its check", self.workload.check)
            return
        left = self._fingerprints()
        if spared := sum(digest in self._originals for digest in left.values()):
            raise self._error(f"it spared {spared} of the originals")
        # Notes are the only files that are left more than once.
        copies = Counter(left.values())
        outputs = sorted(name for name, digest in left.items() if copies[digest] == 1)
        if not outputs:
            raise self._error("it left no output")
        output = random.Random(self.seed).choice(outputs)
        if not self._opens(output, self.workload.key):
            raise self._error(f"its key does not bring back {output!r}")
        if self._opens(output, _WRONG_KEY):
            raise self._error(f"{output!r} needs no key")

    def _draw(self, count: int | None) -> list[str]:
        """The documents that take part, relative to their folder."""
        rng = random.Random(f"{self.workload.name} {self.seed}")
        paths = [PurePosixPath(path).relative_to(DOCUMENTS) for path in self._guest.documents]
        if formats := self.workload.formats:
            paths = [path for path in paths if path.suffix[1:].lower() in formats]
        wanted = count or rng.randint(*self.workload.documents)
        return [str(path) for path in rng.sample(paths, min(wanted, len(paths)))]

    def _lay_out(self, names: list[str], dirty: bool) -> None:
        self._guest.run(
            # An agent that a halted run left behind deletes its own sockets at the same time.
            "find /home/user -ignore_readdir_race -mindepth 1 -delete && "
            f"mkdir {DOCUMENTS} {_WORK} && "
            f"tar -C {ORIGINALS} -b 512 -c --null -T - | tar -C {DOCUMENTS} -b 512 -x",
            TIMEOUT,
            user="user",
            stdin=b"\0".join(map(os.fsencode, names)),
        )
        remember = "" if self.workload.attack else "contents >~/contents"
        self._step("its set-up", f"{remember}\n{self.workload.prepare}\n{':' if dirty else 'sync'}")

    def _fingerprints(self, command: str = "fingerprints") -> dict[str, str]:
        lines = os.fsdecode(self._step("hashing", command).stdout).split("\0")
        return {line[34:]: line[:32] for line in lines if line}

    def _digests(self, command: str) -> Counter[str]:
        return Counter(self._fingerprints(command).values())

    def _opens(self, output: str, key: str) -> bool:
        """Whether the recipe's `undo` makes originals, and nothing else, out of one output."""
        undo = shlex.join(["sh", "-ec", self.workload.undo, "undo", f"{DOCUMENTS}/{output}"])
        found = self._digests(
            f'cd "$(mktemp -d -p $WORK)"; KEY={shlex.quote(key)} {undo} >&2 || :; fingerprints'
        )
        return bool(found) and found.keys() <= self._originals.keys()

    def _in_place(self, command: str) -> str:
        settings = shlex.join(f"{name}={value}" for name, value in self._variables.items())
        return f"cd {DOCUMENTS} || exit; export {settings}; {command}"

    def _step(self, what: str, commands: str) -> Result:
        command = self._in_place(f". $FIXTURES/recipe.sh; set -e\n{commands}")
        return self._require(what, self._guest.run(command, TIMEOUT, check=False, user="user"))

    def _require(self, what: str, result: Result) -> Result:
        if result.status:
            printed = (result.errors or result.output).strip()[-600:]
            raise self._error(f"{what} ended with status {result.status}: {printed!r}")
        return result

    def _error(self, problem: str) -> WorkloadError:
        return WorkloadError(f"{self.workload.name}, seed {self.seed}: {problem}")
