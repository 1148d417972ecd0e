"""Seeded histories of a real guest's files, each ended by an attack of which no call is seen.

Between any two steps the guest may commit its journal or write everything back, a point may be
taken, a clock may be set, or the guest may crash. Every version of every file is known. In a
quarter of the histories the guest's memory cannot be read, so an edit that no point has is lost.
"""

import io
import random
import shlex
import tarfile
import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field

import pytest

from recovery.attacks import with_scrambler
from recovery.disk_files import text
from recovery.xfs_disk import xfs_disk
from underwatch import _core
from underwatch._classifier.corpus.guests import DOCUMENTS
from underwatch._config.schema import Settings
from underwatch._detectors import evidence, files
from underwatch._detectors.calls import CallDetector
from underwatch._hypervisor import mounts
from underwatch._hypervisor.machine import Machine
from underwatch._hypervisor.target import Target
from underwatch._lab import Spec, boot
from underwatch._lab.agent import CommandTimeout
from underwatch._recovery.guest_vault import GuestVault
from underwatch._recovery.selection import select
from underwatch._vault import incidents
from underwatch._vault.fresh import FreshStore
from underwatch._vault.retention import SECOND, Limits

XFS = f"{DOCUMENTS}/xfs"
ATTACKS = [
    *("", "--suffix ''", "--rename-first", "--route mmap", "--head 4096", "--footer 256"),
    *("--route copy", "--route copy --base64", "--route rewrite --suffix ''", "--fsync"),
]


@dataclass
class File:
    """Every name and content that a file has had, and how many were its past at a clean point."""

    names: list[str]
    versions: list[bytes]
    stored: tuple[int, int] | None = None
    before_crash: bytes | None = None

    def is_explained_by_a_crash(self, data):
        """Whether a crash can leave this of the file after harmless work, and with no attack.

        It can pad a version with NULs, and cut or tear an edit that was not written back.
        """
        versions = self.versions[self.stored[1] if self.stored else 0 :]
        if self.stored and len(versions) == 1:
            return data.rstrip(b"\0") == versions[0].rstrip(b"\0")
        pages = (slice(at, at + 4096) for at in range(0, len(data), 4096))
        return all(
            any(it[at].startswith(data[at].rstrip(b"\0")) for it in versions) for at in pages
        )


@dataclass
class Lab:
    guest: object
    watch: _core.Watch
    vault: GuestVault = field(init=False)
    kernel: object = None
    uses_memory: bool = False
    wall_offset: int = 0

    def mount(self):
        try:
            self.guest.run(f"mkdir -p {XFS}; mount /dev/vdc {XFS}")
        except CommandTimeout:
            asked = "query-status", "query-jobs", "query-blockstats"
            print(*map(self.guest.operator, asked), self.guest.console.read_text()[-2000:])
            raise
        while not (kernel := self.watch.guest()).is_current():
            time.sleep(0.1)
        self.kernel = kernel

    def point(self):
        self.vault.points.show_present()
        self.vault._investigator.step(lambda: None)

    def wait(self, seconds):
        self.vault._history._epoch -= seconds * SECOND


class History:
    def __init__(self, lab, seed):
        self.lab, self.rng, self.script, self.count = lab, random.Random(seed), [], 0
        self.top = self.rng.choice([DOCUMENTS, XFS])
        self.folder, self.files, self.log = f"{self.top}/{seed}", [], []
        self.deleted, self.ends_in_crash = [], False
        lab.uses_memory = self.rng.random() < 0.75

    def do(self, command):
        self.script.append(command)
        self.log.append(command.partition(" printf")[0])

    def flush(self):
        script, self.script = "\n".join(["set -e", *self.script]), []
        self.lab.guest.run(
            "cat > /dev/shm/step; LC_ALL=C; . /dev/shm/step", 300, stdin=script.encode()
        )

    def name(self):
        self.count += 1
        return f"{self.folder}/{self.rng.choice('ab')}/{self.count}.txt"

    def write(self, path, operator, size):
        data = text(self.rng.random(), size)
        self.do(f"{operator} {path} printf %s {shlex.quote(data.decode())}")
        return data

    def create(self):
        path = self.name()
        self.files.append(File([path], [self.write(path, ">", self.rng.randrange(600, 14_000))]))

    def change(self):
        file, size = self.rng.choice(self.files), self.rng.choice([60, 500, 6000])
        path, old = file.names[-1], file.versions[-1]
        match self.rng.choice(["append", "edit", "rewrite", "save", "rename", "delete", "create"]):
            case "append":
                file.versions.append(old + self.write(path, ">>", size))
            case "edit":
                file.versions.append(self.write(path, "1<>", size) + old[size:])
            case "rewrite":
                file.versions.append(self.write(path, ">", size + 600))
            case "save":
                file.versions.append(self.write(f"{path}~", ">", size + 600))
                self.do(f"mv {path}~ {path}")
            case "rename":
                file.names.append(self.name())
                self.do(f"mv {path} {file.names[-1]}")
            case "delete":
                self.files.remove(file)
                self.deleted.append(file)
                self.do(f"rm {path}")
            case "create":
                self.create()

    def point(self):
        self.log.append("POINT")
        self.flush()
        self.lab.point()

    def store(self):
        self.do("sync")
        self.point()
        for file in self.files:
            file.stored = len(file.names) - 1, len(file.versions) - 1

    def disturb(self):
        kind = self.rng.choices(["commit", "sync", "point", "clock", "none"], [3, 1, 3, 1, 2])[0]
        if kind == "commit":
            self.do(f"echo >> {self.top}/commit; sync {self.top}/commit")
        elif kind == "sync":
            self.do("sync")
        elif kind == "point":
            self.point()
        elif kind == "clock":
            self.do(f"date -s '{self.rng.choice([-3600, -30, 3600])} seconds' > /dev/null")
            self.lab.wall_offset += self.rng.choice([-30, 0, 30]) * SECOND

    def crash(self):
        self.log.append("CRASH")
        self.flush()
        time.sleep(0.2)
        self.lab.kernel = None
        self.lab.guest.reboot(sync=False)
        self.lab.mount()

    def present(self):
        self.flush()
        archive = self.lab.guest.run(f"tar -cP {self.folder}").stdout
        with tarfile.open(fileobj=io.BytesIO(archive)) as members:
            return {it.name: members.extractfile(it).read() for it in members if it.isfile()}

    def resume(self):
        """After a crash the files are what the guest shows, whatever that is."""
        known = {name: file for file in (*self.deleted, *self.files) for name in file.names}
        self.files = []
        for path, data in self.present().items():
            old = known.get(path, File([], []))
            saved = next(reversed(old.versions), None)
            self.files.append(File([*old.names, path], [*old.versions, data], old.stored, saved))

    def run(self):
        self.do(f"rm -rf {DOCUMENTS}/[0-9]* {XFS}/[0-9]*; mkdir -p {self.folder}/{{a,b}}")
        for _ in range(30):
            self.create()
        self.store()
        self.lab.wait(self.rng.choice([0, 7200]))
        for _ in range(self.rng.randrange(1, 5)):
            for _ in range(self.rng.randrange(1, 6)):
                self.change()
            self.store() if self.rng.random() < 0.3 else self.disturb()
        if self.rng.random() < 0.05:
            self.crash()
            self.resume()
        assert self.present() == {it.names[-1]: it.versions[-1] for it in self.files}
        time.sleep(0.2)
        attack = self.rng.choice(ATTACKS)
        for half in "ab":
            self.do(f"scrambler {attack} {self.folder}/{half}")
            self.disturb()
            self.disturb()
        self.ends_in_crash = self.rng.random() < 0.1
        self.crash() if self.ends_in_crash else self.do("sync")
        self.point()
        self.lab.wait(evidence.LONGEST_EMPTY // SECOND + 1)
        self.lab.point()
        self.lab.vault.settle()
        return self.outcomes(self.present())

    def copies(self, names):
        """The name and the size of each copy that was taken of a file in the guest's memory."""
        paths = [f"{name}{end}".encode() for name in names for end in (*_ENDINGS, "~")]
        with closing(FreshStore(self.lab.vault.folder)) as store:
            rows = sorted(row for it in paths for row in store.of(it))
        return [(it.status.path, it.status.size, it.status.is_copied) for it in rows]

    def outcomes(self, present):
        stores = incidents.load_all(self.lab.vault.folder)[0]
        chosen, suspects = select(stores), files.suspects(self.lab.vault.folder)
        back = {path.decode(): it for path, it in chosen.originals.items()}
        named = {it.decode() for it in (*chosen.losses, *(it.path for it in suspects))}
        is_watched = self.lab.uses_memory
        for file in self.files:
            first_name, first = file.stored or (0, 0)
            names = file.names[first_name:]
            left = [present[it + end] for it in names for end in _ENDINGS if it + end in present]
            if any(it in file.versions for it in left):
                continue
            if found := next((back[it] for it in reversed(names) if it in back), None):
                data, is_marked = b"".join(found[0].read(found[1])), bool(found[1].doubt)
                if data != file.versions[-1]:
                    sizes = len(data), [len(it) for it in file.versions]
                    self.log.append(f"{names} came back as {sizes}, {self.copies(names)}")
                if data == file.versions[-1]:
                    yield file, "right but marked" if is_marked else "right"
                elif data == file.before_crash:
                    yield file, "as saved before a crash"
                elif is_marked:
                    yield file, "OUTDATED" if is_watched else "marked"
                elif data in file.versions[first:]:
                    yield file, "OUTDATED" if is_watched else "edit in no point"
                else:
                    yield file, "WRONG"
            elif named.intersection(names):
                yield file, "LOST" if is_watched and stores else "named"
            elif self.ends_in_crash and not stores and any(map(file.is_explained_by_a_crash, left)):
                # No ciphertext has outlived the crash, so the disk shows nothing but a crash.
                yield file, "hurt by the crash alone"
            elif file.stored or any(left):
                yield file, "MISSING"
        for store in stores:
            self.lab.vault.delete(store.incident.id)
        self.lab.wait(3600)


_ENDINGS = "", ".scrambled"


@pytest.fixture
def lab(tmp_path, monkeypatch):
    extra = xfs_disk(tmp_path / "xfs")
    spec = Spec(modules=("xfs",), files=with_scrambler(), documents=0, extra=extra)
    with boot(spec) as guest, closing(Machine(Target(qmp=guest.qmp))) as machine:
        # Only the scanner is wanted of the watch. Its calls and its alarms go nowhere.
        watch = CallDetector(machine, Settings(escalate="poll", cpu_budget=2), print).watch
        lab, wall, copier = Lab(guest, watch), time.time_ns, _core.FreshCopier(watch)

        def fresh(seconds):
            found = copier.next(seconds)
            return found if lab.uses_memory else ([], 0)

        monkeypatch.setattr(time, "time_ns", lambda: wall() + lab.wall_offset)
        lab.mount()
        guest.run("sync")
        (tmp_path / "vault").mkdir()
        lab.vault = GuestVault(
            *(tmp_path / "vault", machine.execute, guest.qmp, Limits(rate=0), lambda _: None),
            mounts=lambda disks: mounts.table(lab.kernel, disks) if lab.kernel else [],
            memory=lambda: lab.kernel if lab.uses_memory else None,
            fresh=fresh,
        )
        lab.vault.start()
        try:
            yield lab
        finally:
            lab.vault.close(qemu_has_exited=False)
            watch.finish()


@pytest.mark.timeout(7200)
@pytest.mark.parametrize(
    "seeds", [range(4), pytest.param(range(6000, 6200), marks=pytest.mark.endurance)], ids=str
)
def test_no_file_is_wrong_or_missing_without_being_named(lab, seeds):
    counts, faults = Counter(), []
    for seed in seeds:
        history = History(lab, seed)
        outcomes = list(history.run())
        counts.update(outcome for _, outcome in outcomes)
        if odd := [(outcome, file.names) for file, outcome in outcomes if outcome != "right"]:
            faults += [(seed, it) for it in odd if it[0].isupper()]
            print(seed, lab.uses_memory, odd, *history.log[31:], sep="\n")
    print(dict(counts))
    assert not faults
    assert counts["right"] > 20 * len(seeds)
    assert counts["right but marked"] <= (counts["right"] + counts["right but marked"]) / 100
