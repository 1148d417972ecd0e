"""What `ps` lists, against the guest's own /proc."""

import dataclasses
import json
import re
from contextlib import ExitStack

import pytest
from guests import eventually, one_error, start_trace

import underwatch as uw
from inspection import proc
from inspection.holders import holding, ps

ID = "0123456789abcdef" * 4
# A container as a runtime makes one: namespaces of its own, a cgroup, and overlayfs for its root.
CONTAINER = f"""
mountpoint -q /sys/fs/cgroup || mount -t cgroup2 none /sys/fs/cgroup
mkdir -p /sys/fs/cgroup/docker-{ID}.scope && echo $$ > /sys/fs/cgroup/docker-{ID}.scope/cgroup.procs
mkdir -p /dev/shm/{{upper,work,root}}
exec unshare --net --mount --pid --fork sh -ec '
    cd /dev/shm
    mount -t overlay none -o lowerdir=/,upperdir=upper,workdir=work root
    cd root; mount -t proc proc proc; mkdir -p old; busybox pivot_root . old; exec holder hold'
"""


def child_of(guest, pid):
    return int(guest.run(f"pgrep -P {pid}").output)


def test_files_sockets_mappings_and_modules_are_those_of_proc(any_guest):
    guest = any_guest
    with ExitStack() as cleanup:
        lines = [
            "exec holder hold",
            CONTAINER,
            "exec unshare --net holder orphan",
            "echo ready; read",
        ]
        plain, runtime, orphan, shell = (cleanup.enter_context(holding(guest, it)) for it in lines)
        # The first thread of this one has ended, and its own folder in /proc is empty.
        eventually(lambda: b") Z " in guest.get(f"/proc/{orphan.pid}/stat"))
        thread = max(map(int, guest.run(f"ls /proc/{orphan.pid}/task").output.split()))
        folders = {
            pid: f"/proc/{pid}" for pid in (plain.pid, child_of(guest, runtime.pid), shell.pid)
        }
        folders[orphan.pid] = f"/proc/{thread}"
        ours = uw.attach(qmp=guest.qmp)
        files, maps, sockets = ours.files(), ours.maps(), ours.sockets()
        for pid, folder in folders.items():
            own = {(it.fd, it.path, it.position) for it in files if it.pid == pid}
            assert own == proc.files(guest, folder)
            assert {(it.fd, f"socket:[{it.inode}]", 0) for it in sockets if it.pid == pid} == {
                it for it in own if it[1].startswith("socket:")
            }
            areas = [dataclasses.astuple(it)[2:] for it in maps if it.pid == pid]
            assert areas == proc.maps(guest, folder)
            namespace = int(guest.run(f"stat -Lc %i {folder}/ns/net").output)
            inside = {proc.as_in_proc(it) for it in sockets if it.namespace == namespace}
            assert inside == proc.sockets(guest, folder)
    assert len({it.namespace for it in sockets if it.pid in folders}) == 3
    assert {(it.protocol, it.state) for it in sockets if it.pid is None} == {
        (protocol, state) for protocol in ("tcp", "tcp6") for state in ("TIME_WAIT", "ESTABLISHED")
    }
    by_inode = {it.inode: it for it in sockets}
    peers = [(it, by_inode[it.peer_inode]) for it in sockets if it.peer_inode]
    assert len(peers) == 3 * 7 and all(it.remote == peer.local for it, peer in peers)
    assert [
        (it.name, it.size, it.references, it.used_by, it.state, it.address, it.taints)
        for it in ours.modules()
    ] == proc.modules(guest)


def test_a_thread_that_unshares_its_descriptors_hides_none_and_doubles_none(guest):
    with holding(guest, "exec holder unshare") as job:
        thread = max(map(int, guest.run(f"ls /proc/{job.pid}/task").output.split()))
        shown, private = (proc.files(guest, f"/proc/{it}") for it in (job.pid, thread))
        ours = uw.attach(qmp=guest.qmp)
        files, sockets = ours.files(pid=job.pid), ours.sockets(pid=job.pid)
    assert len(private - shown) == 2
    assert [(it.fd, it.path, it.position) for it in files] == sorted(private)
    assert "udp" in {it.protocol for it in sockets}


def test_a_process_has_its_executable_environment_cgroup_and_container(any_guest):
    guest = any_guest
    deleted = r"cp /usr/local/bin/holder /tmp/x; exec env -i A=$'1\n2' B= /tmp/x hold"
    with ExitStack() as cleanup:
        lines = [deleted, "exec holder memfd", CONTAINER, "exec unshare --pid --fork holder hold"]
        gone, memfd, runtime, bare = (cleanup.enter_context(holding(guest, it)).pid for it in lines)
        guest.run("rm /tmp/x")
        ours = uw.attach(qmp=guest.qmp)
        found = {it.pid: it for it in ours.processes()}
        assert ours.environment(gone) == [r"A=1\x0a2", "B="] and ours.environment(2) == []
        contained, unnamed = found[child_of(guest, runtime)], found[child_of(guest, bare)]
        assert unnamed.container == guest.run(f"readlink /proc/{unnamed.pid}/ns/pid").output.strip()
    assert found[gone].executable == "/tmp/x (deleted)"
    assert found[memfd].executable == "/memfd:payload (deleted)"
    assert (found[gone].cgroup, found[gone].container, found[gone].container_pid) == (
        "/",
        None,
        None,
    )
    assert (contained.cgroup, contained.container) == (f"/docker-{ID}.scope", ID[:12])
    assert (contained.container_pid, contained.executable) == (1, "/usr/local/bin/holder")


def test_the_command_prints_what_the_api_gives_and_secrets_only_when_asked(underwatch, guest):
    with holding(guest, "TOKEN=$((6 * 7))secret holder hold; true") as job:
        pid = child_of(guest, job.pid)
        every = "--long", "--files", "--sockets", "--maps", "--modules"
        printed, text = (ps(underwatch, guest, *every, *it) for it in (["--json"], ["--tree"]))
        environment = ps(underwatch, guest, "--env", "-p", pid).stdout
        ours = uw.attach(qmp=guest.qmp)
        for kind, rows in {
            "open_file": ours.files(pid=pid),
            "socket": ours.sockets(pid=pid),
            "mapping": ours.maps(pid=pid),
            "module": ours.modules(),
        }.items():
            expected = [{"type": kind, **dataclasses.asdict(it)} for it in rows]
            found = [it for it in printed.events(kind) if it.get("pid", pid) == pid]
            assert found and found == json.loads(json.dumps(expected))
    assert "TOKEN=42secret" in environment and "42secret" not in printed.stdout + text.stdout
    assert re.search(
        rf"\n *{job.pid} .* \\_ .*\n *{pid} .*/usr/local/bin/holder +\\_ holder", text.stdout
    )
    assert re.search(rf"\n *{pid} holder .* tcp6 +LISTEN +\[::1\]:\d+ +\[::\]:0\n", text.stdout)
    assert r"/tmp/a \x1b[2J\xff" in text.stdout and "\x1b" not in text.stdout
    for listing in ("--tree", "--modules", "--hidden"):
        absent = underwatch("ps", "--qmp", guest.qmp, listing, "-p", 99999)
        assert "no process 99999" in one_error(absent, 2)


def test_huge_command_lines_crowd_no_later_process_out(guest, caplog):
    crowd = """exec perl -e 'exec "perl", "-e", q{
        fork or <STDIN>, exit for 1 .. 12; $| = 1; print "ready"; <STDIN>}, ("") x 100000'"""
    with holding(guest, crowd), holding(guest) as later:
        found = {it.pid: it.argv for it in uw.attach(qmp=guest.qmp).processes()}
    lengths = [len(it) for it in found.values() if it[:1] == ("perl",)]
    assert len(lengths) == 13 and max(lengths) == 100_003 and sum(lengths) < 1_100_000
    assert found[later.pid] == ("holder", "hold") and "end of the command line" in caplog.text


@pytest.mark.lengthy
def test_a_busy_guest_shows_nothing_hidden_and_no_wrong_row(guest):
    jobs = [guest.start("exec holder churn") for _ in range(2)]
    ours = uw.attach(qmp=guest.qmp)
    eventually(lambda: sum(it.comm == "holder" for it in ours.processes()) > 2)
    for _ in range(30):
        assert ours.hidden() == []
        assert {it.protocol for it in ours.sockets() if it.comm == "holder"} <= {"unix"}
        assert {it.pid for it in ours.maps() if it.path == "[stack]"} >= {it.pid for it in jobs}
    for job in jobs:
        job.kill()
        job.wait()


@pytest.mark.parametrize("holder", ["trace --mode poll", "trace --mode trap", "protect"])
def test_ps_and_dump_work_while_another_command_has_the_guest(underwatch, guest, tmp_path, holder):
    with holding(guest) as job:
        if holder == "protect":
            other = underwatch("protect", "--qmp", guest.qmp, "--json")
            other.expect("ready")
        else:
            other = start_trace(underwatch, guest, "-p", job.pid, *holder.split()[1:])
        assert ps(underwatch, guest, "--sockets", "--json", "-p", job.pid).events("socket")
        dump = underwatch("dump", "--qmp", guest.qmp, "-p", job.pid, "-o", tmp_path / "core")
        assert dump.wait() == 0, dump.stderr
        if holder != "protect":
            other.expect("blocked", name="read", ret=None)
            eventually(lambda: job.send(b"x") or other.events("syscall"))
        assert other.stop() == 0 and not guest.paused


def test_a_program_can_walk_the_kernels_structures_itself(guest):
    ours = uw.attach(qmp=guest.qmp)
    link = ours.symbol("init_task") + ours.offset("task_struct.tasks.next")
    first = int.from_bytes(ours.read(link, 8), "little") - ours.members("task_struct")["tasks"]
    assert ours.read(first + ours.offset("task_struct.comm"), 5) == b"init\0"
    assert (ours.size("list_head"), ours.members("list_head")) == (16, {"next": 0, "prev": 8})
    assert ours.members("mm_struct")["pgd"] == ours.offset("mm_struct.pgd")
    assert ours.constant("TCP_LISTEN") == 10
    for look_up in (ours.offset, ours.size, ours.members, ours.constant):
        for name in ("task_struct.absent", "task_struct.", ""):
            with pytest.raises(uw.InputError, match="has no"):
                look_up(name)
