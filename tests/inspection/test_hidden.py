"""`ps --hidden`. What only a kernel could do is done to a copy of the guest's RAM."""

import random
import subprocess
from contextlib import ExitStack

import pytest
from guests import eventually

import underwatch as uw
from inspection.holders import holding, ps
from inspection.kernels import NEWEST

FRAME = 0xF_FFFF_FFFF_F000


class Copy:
    """A copy of a guest's RAM, whose words can be changed by their kernel addresses."""

    def __init__(self, guest, path):
        guest.operator("stop")
        subprocess.run(["cp", "--sparse=always", guest.ram, path], check=True)
        guest.operator("cont")
        self.path, self.guest, self._originals = path, uw.attach(dump=path), {}
        self._direct = self.word(self.guest.symbol("page_offset_base"))
        self._top = self.guest.symbol("init_top_pgt")

    def word(self, address):
        return int.from_bytes(self.guest.read(address, 8), "little")

    def put(self, address, value):
        table = self._top
        for shift in (39, 30, 21, 12):
            entry = self.word(table + (address >> shift & 511) * 8)
            table = self._direct + (entry & FRAME)
            if entry & 0x80:
                break
        at = (entry & FRAME) >> shift << shift | address % (1 << shift)
        self._originals.setdefault(at, self.word(address))
        self._write(at, value)

    def _write(self, at, value):
        with self.path.open("r+b") as file:
            file.seek(at)
            file.write(value.to_bytes(8, "little"))

    def swap_out(self, mm, address):
        """Turns the entry of a process's page into one that names a place in swap."""
        table = self.word(mm + self.guest.offset("mm_struct.pgd"))
        for shift in (39, 30, 21):
            table = self._direct + (self.word(table + (address >> shift & 511) * 8) & FRAME)
        self.put(table + (address >> 12 & 511) * 8, 0x1234_5000)

    def undo(self):
        while self._originals:
            self._write(*self._originals.popitem())

    def entries(self, head, member):
        link = head
        while (link := self.word(link)) != head:
            yield link - self.guest.offset(member)

    def unlink(self, entry, member):
        link = entry + self.guest.offset(member)
        after, before = self.word(link), self.word(link + 8)
        self.put(before, after)
        self.put(after + 8, before)

    def task(self, pid):
        head = self.guest.symbol("init_task") + self.guest.offset("task_struct.tasks")
        at = self.guest.offset("task_struct.pid")
        tasks = self.entries(head, "task_struct.tasks")
        return next(it for it in tasks if self.guest.read(it + at, 4) == pid.to_bytes(4, "little"))

    def found(self):
        return [(it.kind, it.pid, it.name, it.reason) for it in self.guest.hidden()]


@pytest.fixture
def held(any_guest, tmp_path):
    """A holder's PID, and a copy of the RAM while it ran."""
    with holding(any_guest) as job:
        copy = Copy(any_guest, tmp_path / "ram")
    yield job.pid, copy
    copy.path.unlink()


def test_a_disguise_and_a_mount_are_marked(underwatch, any_guest):
    guest = any_guest
    assert "Nothing hidden" in ps(underwatch, guest, "--hidden").stdout
    with ExitStack() as cleanup:
        lines = [
            "printf kworker/7:7 > /proc/$$/comm; echo ready; read",
            "exec -a '[flush-8:0]' holder hold",
            "mount --bind /etc /proc/$$ && echo ready; read; umount /proc/$$",
            "exec unshare -m sh -c 'mount --bind /dev/null /proc/$$/cmdline; echo ready; read x'",
            "exec -a '[celeryd: worker]' holder hold",
        ]
        pids = [cleanup.enter_context(holding(guest, line)).pid for line in lines]
        assert str(pids[2]) not in guest.run("ps -eo pid=,comm=").output.split()
        found = ps(underwatch, guest, "--hidden", "--json").events()
    kinds = ["false_kernel_thread"] * 2 + ["covered_by_mount"] * 2
    assert [(it["pid"], it["kind"]) for it in found] == list(zip(pids, kinds, strict=False))
    assert "/usr/local/bin/holder" in found[1]["reason"]
    assert f"/proc/{pids[3]}/cmdline" in found[3]["reason"]


def test_a_task_that_is_taken_off_lists_is_reported_and_can_still_be_examined(held):
    pid, copy = held
    task, files = copy.task(pid), copy.guest.files(pid=pid)
    assert copy.found() == []
    copy.unlink(task, "task_struct.tasks")
    missing = "it is missing from the list of processes"
    assert copy.found() == [("unlinked_task", pid, "holder", missing)]
    number = copy.word(task + copy.guest.offset("task_struct.thread_pid"))
    copy.put(number + copy.guest.offset("pid.tasks"), 0)
    assert copy.found() == [("unlinked_task", pid, "holder", f"{missing} and the table of PIDs")]
    # Only its other thread, which still has a number, leads to it now.
    copy.unlink(task, "task_struct.sibling")
    assert copy.found()[0][3] == f"{missing} and the table of PIDs and its parent's children"
    assert copy.guest.files(pid=pid) == files


def test_a_command_line_that_is_swapped_out_is_a_gap_and_no_disguise(underwatch, held):
    pid, copy = held
    mm = copy.word(copy.task(pid) + copy.guest.offset("task_struct.mm"))
    copy.swap_out(mm, copy.word(mm + copy.guest.offset("mm_struct.arg_start")))
    listed = underwatch("ps", "--dump", copy.path, "--json")
    assert listed.wait() == 4 and f"the command line of process {pid}" in listed.stderr
    assert [it["pid"] for it in listed.events("gap")] == [pid]
    assert pid in [it["pid"] for it in listed.events("process")] and copy.found() == []


def test_a_process_does_not_escape_by_ending_its_first_thread(any_guest, tmp_path):
    line = "cp /usr/local/bin/holder /tmp/kthreadd; exec /tmp/kthreadd orphan"
    with holding(any_guest, line) as job:
        eventually(lambda: b") Z " in any_guest.get(f"/proc/{job.pid}/stat"))
        copy = Copy(any_guest, tmp_path / "ram")
    assert [it[:2] for it in copy.found()] == [("false_kernel_thread", job.pid)]
    copy.unlink(copy.task(job.pid), "task_struct.tasks")
    assert copy.found()[0][:2] == ("unlinked_task", job.pid)
    assert job.pid in [it.pid for it in copy.guest.processes()]
    copy.path.unlink()


def test_a_module_that_is_taken_off_lists_and_a_changed_call_table_are_reported(
    underwatch, held, any_guest
):
    pid, copy = held
    of_one = "ps", "--dump", copy.path, "--hidden", "--pid", pid
    assert (command := underwatch(*of_one)).wait() == 0 and "Nothing hidden" not in command.stdout
    modules = copy.guest.modules()
    newest, name = next(copy.entries(copy.guest.symbol("modules"), "module.list")), modules[0].name
    copy.unlink(newest, "module.list")
    copy.unlink(newest, "module.mkobj.kobj.entry")
    missing = "it is missing from the list of modules and /sys/module"
    assert copy.found() == [("unlinked_module", None, name, missing)]
    assert (command := underwatch(*of_one)).wait() == 0 and missing in command.stdout
    assert set(copy.guest.modules()) == set(modules)
    # The newest kernel has no table: its code switches on a call's number.
    if any_guest.spec.kernel != NEWEST:
        copy.put(copy.guest.symbol("sys_call_table") + 217 * 8, modules[0].address)
        hooked = f"entry 217 points to {modules[0].address:#x}, in the module {name}"
        assert copy.found()[1:] == [("call_table", None, "sys_call_table", hooked)]


def test_a_list_that_cannot_be_read_is_a_gap_and_not_an_all_clear(underwatch, held):
    pid, copy = held
    copy.put(copy.task(pid) + copy.guest.offset("task_struct.tasks"), 0xDEAD)
    command = underwatch("ps", "--dump", copy.path, "--hidden", "--tree")
    assert command.wait() == 4 and "the list of processes could not be read" in command.stderr
    assert "holder hold" in command.stdout and "Nothing hidden" not in command.stdout


def test_damage_to_a_real_kernels_objects_does_no_harm(held, tmp_path):
    """Each round changes pointers that lead from the holder or from a table, and then undoes it."""
    pid, copy = held
    roots = ["modules", "module_kset", "mod_tree", "init_pid_ns", "tcp_hashinfo"]
    task, draws = copy.task(pid), random.Random(1)
    members = ["mm", "files", "thread_pid", "signal", "nsproxy"]
    starts = [copy.word(task + copy.guest.offset(f"task_struct.{it}")) for it in members]
    starts += map(copy.guest.symbol, roots)

    def some_pointer():
        address, found = draws.choice(starts), []
        for _ in range(draws.randrange(1, 7)):
            try:
                words = memoryview(copy.guest.read(address, 256)).cast("Q")
            except uw.InputError:
                break
            pointers = [
                (address + 8 * at, it) for at, it in enumerate(words) if it >> 47 == 0x1FFFF
            ]
            found += draws.sample(pointers, min(1, len(pointers)))
            address = found[-1][1] & ~7 if found else address
        return found[-1] if found else some_pointer()

    def everything():
        it = copy.guest
        (tmp_path / "core").unlink(missing_ok=True)
        core = lambda: it.save_core(pid, tmp_path / "core")  # noqa: E731
        for read in (it.processes, it.files, it.sockets, it.maps, it.modules, it.hidden, core):
            try:
                yield read()
            except uw.Error as error:
                yield str(error)

    sound, noticed = list(everything()), 0
    for _ in range(10):
        places = [some_pointer() for _ in range(12)]
        for address, old in places:
            copy.put(
                address, draws.choice([0, address, old + 8 & 2**64 - 1, draws.choice(places)[1]])
            )
        noticed += list(everything()) != sound
        copy.undo()
    assert noticed and list(everything()) == sound
