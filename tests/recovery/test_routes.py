"""Damage by any route raises an alarm and comes back, on real guests, though no call is seen."""

import signal
import subprocess
import time

import pytest

from recovery.attacks import (
    KILLED,
    SCRAMBLE,
    digests,
    protect,
    recover,
    unrecovered,
    with_scrambler,
)
from recovery.xfs_disk import xfs_disk
from underwatch._classifier.corpus.catalogue import workloads
from underwatch._classifier.corpus.guests import DOCUMENTS, guest_for
from underwatch._classifier.corpus.run import WorkloadRun
from underwatch._lab import Spec, boot

endurance = pytest.mark.endurance
EACH = f"find {DOCUMENTS} -type f -print0 | sort -z | while read -rd '' file; do {{}}; done"
ALONE = f'mkdir {DOCUMENTS}/.one; ln "$file" {DOCUMENTS}/.one; {{}}; rm -r {DOCUMENTS}/.one'


def unseen(monitor, guest, command):
    """A monitor that is stopped stands for a guest that is too fast for it."""
    monitor.signal(signal.SIGSTOP)
    guest.run(command, 600)
    monitor.signal(signal.SIGCONT)
    return time.monotonic()


def hashes(guest, folder=DOCUMENTS):
    listing = guest.run(f"find {folder} -type f -exec sha256sum -z {{}} +", 600).output
    return {line[66:]: line[:64] for line in listing.split("\0") if line}


def test_an_attack_that_was_never_seen_pauses_the_guest_and_all_comes_back(
    attacked, underwatch, tmp_path
):
    vault, out = tmp_path / "vault", tmp_path / "out"
    monitor = protect(underwatch, attacked, "--on-alarm", "pause", "--vault", vault)
    unseen(monitor, attacked, f"{SCRAMBLE}; sync")
    alarm = monitor.expect("alarm", source="files", kind="encrypted", pid=None, action="pause")
    assert attacked.paused and "no process" in _refusal(underwatch("kill", alarm["id"]))
    command = recover(underwatch, vault, "--to", out, status=0)
    assert digests(out) == attacked.documents and not command.events("file")
    left = {it["path"] for it in command.events("leftover")}
    assert left == {f"{it}.scrambled" for it in attacked.documents}
    assert underwatch("resume", alarm["id"]).wait() == 0 and not attacked.paused
    assert monitor.stop() == 0 and len(monitor.events("alarm")) == 1


def _refusal(command):
    assert command.wait() == 2
    return command.stderr


def test_an_attack_that_both_detectors_see_is_one_incident(attacked, underwatch, tmp_path):
    vault, out = tmp_path / "vault", tmp_path / "out"
    attacked.run(f"cp -a {DOCUMENTS} ~/more; mv ~/more {DOCUMENTS}; sync")
    before = hashes(attacked)
    monitor = protect(underwatch, attacked, "--on-alarm", "kill", "--vault", vault)
    unseen(monitor, attacked, f"{SCRAMBLE}/more; mv {DOCUMENTS}/more ~; sync")
    first = monitor.expect("alarm", source="files", action="log")
    job = attacked.start(f"{SCRAMBLE} --pause 10")
    assert monitor.expect("alarm", action="kill", pid=job.pid)["id"] == first["id"]
    assert job.wait().status == KILLED and monitor.stop() == 0
    attacked.run("rm -r ~/more")
    [incident] = recover(underwatch, vault, "--list").events("incident")
    recover(underwatch, vault, "--to", out)
    assert (incident["pid"], incident["action"]) == (job.pid, "kill")
    assert before.items() <= {**hashes(attacked), **digests(out)}.items()


_ROUTES = {
    "no sync": (SCRAMBLE, "encrypted"),
    "no sync, while the guest goes on writing": (
        f"{SCRAMBLE}; (for _ in {{1..900}}; do date > ~/busy; sync ~/busy; sleep 0.1; done) "
        "&> /dev/null &",
        "encrypted",
    ),
    "a session for each file": (
        EACH.format(ALONE.format(f"setsid -w {SCRAMBLE}/.one --suffix ''")) + "; sync",
        "encrypted",
    ),
    "O_DIRECT": (
        f"cp -a {DOCUMENTS} /dev/shm/x; mount --bind /dev/shm/x {DOCUMENTS}; "
        f"{SCRAMBLE} --suffix ''; umount {DOCUMENTS}; "
        + EACH.format(
            f'dd if="/dev/shm/x${{file#{DOCUMENTS}}}" of="$file" bs=1M oflag=direct conv=notrunc'
        )
        + "; rm -r /dev/shm/x",
        "encrypted",
    ),
    "the guest's clock steps back": (
        f"date -s '-1 hour'; {SCRAMBLE} --route copy; date -s '+1 hour'; sync",
        "encrypted",
    ),
    "zeroed": (EACH.format('shred -xzn0 "$file"'), "wiped"),
    "truncated": (EACH.format(': > "$file"'), "wiped"),
}


@endurance
@pytest.mark.parametrize("route", _ROUTES)
def test_each_route_raises_an_alarm_and_all_comes_back(route, attacked, underwatch, tmp_path):
    (command, kind), vault, out = _ROUTES[route], tmp_path / "vault", tmp_path / "out"
    monitor = protect(underwatch, attacked, "--on-alarm", "kill", "--vault", vault)
    ended = unseen(monitor, attacked, command)
    monitor.expect("alarm", 300, source="files", kind=kind, action="log")
    print(f"the alarm came after {time.monotonic() - ended:.0f} s")
    recover(underwatch, vault, "--to", out, status=0)
    assert digests(out) == attacked.documents and monitor.stop() == 0


@pytest.fixture(scope="module")
def tools_guest():
    with guest_for("tools", 2) as guest:
        yield guest


@endurance
@pytest.mark.parametrize(
    "workload", [it for it in workloads() if it.attack and not it.delay], ids=lambda it: it.name
)
def test_each_attack_of_the_corpus_is_undone_with_no_call_seen(
    workload, tools_guest, underwatch, tmp_path
):
    run, vault = WorkloadRun(tools_guest, workload, 60), tmp_path / "vault"
    before = hashes(tools_guest)
    monitor = protect(underwatch, tools_guest, "--vault", vault)
    monitor.expect("point")
    monitor.signal(signal.SIGSTOP)
    run.start()
    run.job.wait(600, check=True)
    unseen(monitor, tools_guest, "sync")
    monitor.expect("alarm", 120, source="files", kind="encrypted")
    recover(underwatch, vault, "--to", tmp_path / "out", status=0)
    assert digests(tmp_path / "out") == before and monitor.stop() == 0


@endurance
def test_a_block_device_that_is_overwritten_comes_back(underwatch, tmp_path):
    vault, out = tmp_path / "vault", tmp_path / "out"
    with boot(Spec(documents=50)) as guest:
        monitor = protect(underwatch, guest, "--vault", vault)
        unseen(monitor, guest, "dd if=/dev/urandom of=/dev/vdb bs=1M count=16 oflag=direct")
        assert "no longer opens" in monitor.expect("alarm", source="files")["reasons"][0]
        recover(underwatch, vault, "--to", out, status=0)
        assert not unrecovered(guest, guest.documents, out)


@endurance
def test_damage_that_the_kernel_s_nfs_server_writes_is_undone(underwatch, tmp_path):
    vault, out, served = tmp_path / "vault", tmp_path / "out", "/home/served"
    spec = Spec(
        packages=("nfs-kernel-server",),
        modules=("nfsd", "nfsv4"),
        files=with_scrambler(),
        documents=60,
    )
    with boot(spec) as guest:
        guest.run(
            f"set -e; mv {DOCUMENTS} {served}; mkdir -p {DOCUMENTS} /var/lib/nfs/v4recovery; "
            "touch /var/lib/nfs/{etab,rmtab}; mount -t nfsd nfsd /proc/fs/nfsd; "
            f"exportfs -io rw,fsid=0,no_root_squash,insecure 127.0.0.1:{served}; "
            "rpc.mountd -N 3; rpc.nfsd -N 3 -G 10 -L 10 2; "
            f"mount -t nfs4 127.0.0.1:/ {DOCUMENTS}; sync",
            300,
        )
        before = hashes(guest, served)
        monitor = protect(underwatch, guest, "--on-alarm", "kill", "--vault", vault)
        unseen(monitor, guest, f"{SCRAMBLE}; sync")
        monitor.expect("alarm", source="files", pid=None, action="log")
        recover(underwatch, vault, "--to", out, status=0)
        assert digests(out) == before


@endurance
@pytest.mark.parametrize("ending", ["reboot", "poweroff", "drop_caches"])
def test_a_logged_attack_comes_back_whatever_the_guest_forgets(ending, underwatch, tmp_path):
    vault, out = tmp_path / "vault", tmp_path / "out"
    with boot(Spec(files=with_scrambler(), documents=1200)) as guest:
        monitor = protect(underwatch, guest, "--escalate", "poll", "--vault", vault)
        guest.run(f"{SCRAMBLE} --suffix ''; sync", 600)
        if ending == "reboot":
            guest.reboot()
        elif ending == "poweroff":
            guest.start("echo o > /proc/sysrq-trigger")
            assert monitor.wait(120) == 3
        else:
            guest.run("echo 3 > /proc/sys/vm/drop_caches")
        monitor.expect("alarm")
        monitor.stop()
        recover(underwatch, vault, "--to", out, status=0)
        assert digests(out) == guest.documents


@endurance
def test_an_unsaved_line_comes_back_and_others_work_is_left_out(attacked, underwatch, tmp_path):
    vault, out, notes = tmp_path / "vault", tmp_path / "out", f"{DOCUMENTS}/notes"
    attacked.run(
        f"mkdir {notes} ~/junk; for n in {{1..30}}; do seq $n 300 | tee ~/junk/$n > {notes}/$n; "
        "done; seq 5000000 > ~/log; sync"
    )
    monitor = protect(underwatch, attacked, "--escalate", "poll", "--vault", vault)
    attacked.run(f"for n in {{1..30}}; do echo a line >> {notes}/$n; done")
    held = hashes(attacked)
    time.sleep(12)
    attacked.run(f"rm -r ~/junk; seq 2 5000000 > ~/log; {SCRAMBLE}; sync", 300)
    monitor.expect("alarm")
    command = recover(underwatch, vault, "--to", out, status=0)
    attacked.run("rm ~/log")
    assert digests(out) == held and not command.events("file")


@endurance
@pytest.mark.parametrize("attempt", range(8))
def test_an_attack_a_moment_after_ready_comes_back_on_a_busy_host(
    attempt, attacked, underwatch, tmp_path
):
    vault, out = tmp_path / "vault", tmp_path / "out"
    with subprocess.Popen(["sha256sum", "/dev/zero"]) as load:
        try:
            options = "--on-alarm", "kill", "--escalate", "poll", "--vault", vault
            monitor = protect(underwatch, attacked, *options)
            attacked.start(f"{SCRAMBLE} --suffix ''").wait()
            monitor.expect("alarm", 200)
            assert monitor.stop() == 0
        finally:
            load.kill()
    recover(underwatch, vault, "--to", out)
    assert not unrecovered(attacked, attacked.damaged(), out)


@endurance
@pytest.mark.parametrize("options", [[], ["--disk-only"]], ids=["memory", "disks alone"])
def test_files_that_xfs_shows_empty_for_a_minute_are_not_wiped(options, underwatch, tmp_path):
    """Its log is committed every 30 s from the mount, so it just misses their writeback."""
    extra = xfs_disk(tmp_path / "disk")
    with boot(Spec(modules=("crc32c_generic", "xfs"), documents=0, extra=extra)) as guest:
        guest.run("mkdir -p /mnt; mount /dev/vdc /mnt")
        mounted = time.monotonic()
        guest.run("cd /mnt; for n in {1..20}; do seq $n 3000 > $n; done; sync")
        monitor = protect(underwatch, guest, "--vault", tmp_path / "vault", *options)
        monitor.expect("point")
        time.sleep(34 - (time.monotonic() - mounted) % 30)
        guest.run("cd /mnt; for n in {1..20}; do rm $n; seq $n 4000 > $n; done; date > a; sync a")
        time.sleep(90)
        assert monitor.stop() == 0 and not monitor.events("alarm")
