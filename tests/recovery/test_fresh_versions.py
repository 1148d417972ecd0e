"""What a real guest saved a moment before an attack comes back, with no trap and no point."""

import time
from pathlib import Path

import pytest

from recovery.attacks import SCRAMBLE, digests, protect, recover
from recovery.test_routes import hashes, unseen
from underwatch._classifier.corpus.guests import DOCUMENTS
from underwatch._lab import Spec, boot, program
from underwatch._lab.load import busy_loops
from underwatch._vault import fresh

SAVE = rf"""
set -e; cd {DOCUMENTS}; mkdir fresh
for n in {{1..20}}; do seq $n 900 > fresh/$n.txt; done
find . -name '*.txt' ! -path './fresh/*' | sort | head -12 | while read -r file; do
    case $((n++ % 4)) in
        0) echo a line >> "$file";;
        1) truncate -s +7 "$file";;
        2) sed -i 's/e/E/' "$file";;
        3) echo synced >> "$file"; sync "$file";;
    esac
done
"""


def _saved_and_attacked(guest, underwatch, folder, attack):
    vault, out = folder / "vault", folder / "out"
    monitor = protect(underwatch, guest, "--escalate", "poll", "--vault", vault)
    monitor.expect("point")
    guest.run(SAVE)
    before = hashes(guest)
    guest.run(f"sleep 0.2; {SCRAMBLE} {attack}", 300)
    monitor.expect("alarm")
    command = recover(underwatch, vault, "--to", out, status=0)
    assert digests(out) == before and not command.events("file") and monitor.stop() == 0


@pytest.mark.parametrize(
    "attack",
    [
        "",
        *(
            pytest.param(it, marks=pytest.mark.endurance)
            for it in (
                "--route copy",
                "--suffix ''",
                "--route mmap",
                "--rename-first --fsync",
                "; sync",
            )
        ),
    ],
)
def test_files_that_were_just_made_or_edited_come_back(attack, attacked, underwatch, tmp_path):
    _saved_and_attacked(attacked, underwatch, tmp_path, attack)


@pytest.mark.endurance
@pytest.mark.parametrize("kernel", ["5.10", "6.12"])
def test_they_do_on_a_busy_host_whose_guest_shares_no_ram(kernel, attacked, underwatch, tmp_path):
    spec = Spec(kernel=kernel, shared_ram=False, files=attacked.spec.files, documents=150)
    with boot(spec) as guest, busy_loops(in_own_groups=True):
        _saved_and_attacked(guest, underwatch, tmp_path, "")


@pytest.mark.parametrize("route", ["--route copy", pytest.param("", marks=pytest.mark.endurance)])
def test_an_edit_comes_back_though_a_point_shows_the_file_after_its_name_has_gone(
    route, attacked, underwatch, tmp_path
):
    """The guest commits no journal, and a direct write to another file brings about each point."""
    vault, out = tmp_path / "vault", tmp_path / "out"
    poke = "head -c 4k /dev/urandom | dd of=~/poke bs=4k oflag=direct conv=notrunc status=none"
    attacked.run(f"{poke}; sync; mount -o remount,commit=600 /home")
    monitor = protect(underwatch, attacked, "--escalate", "poll", "--vault", vault)
    monitor.expect("point")
    try:
        attacked.run(f"find {DOCUMENTS} -name '*.txt' -print0 | xargs -0 truncate -s +7; sleep 1")
        before = hashes(attacked)
        unseen(monitor, attacked, f"{SCRAMBLE} {route}; {poke}")
        monitor.expect("alarm")
        monitor.expect("point")
    finally:
        attacked.run("sync; mount -o remount,commit=5 /home")
    recover(underwatch, vault, "--to", out, status=0)
    assert digests(out) == before and monitor.stop() == 0


@pytest.mark.endurance
def test_a_new_file_that_a_point_shows_empty_comes_back_before_its_deletion_is_on_the_disk(
    attacked, underwatch, tmp_path
):
    vault, out, folder = tmp_path / "vault", tmp_path / "out", f"{DOCUMENTS}/fresh"
    attacked.run("sync; mount -o remount,commit=600 /home")
    monitor = protect(underwatch, attacked, "--escalate", "poll", "--vault", vault)
    monitor.expect("point")
    try:
        attacked.run(
            f"mkdir {folder}; for n in {{1..20}}; do seq $n 900 > {folder}/$n.txt; done; "
            f"sleep 1; sync {folder}"
        )
        monitor.expect("point")
        before = hashes(attacked)
        unseen(monitor, attacked, f"{SCRAMBLE} --route copy")
        monitor.expect("alarm")
        recover(underwatch, vault, "--to", out, status=0)
    finally:
        attacked.run("sync; mount -o remount,commit=5 /home")
    assert digests(out) == before and monitor.stop() == 0


@pytest.mark.endurance
def test_a_file_that_was_made_without_a_name_is_copied_once_it_has_one(
    attacked, underwatch, tmp_path
):
    vault, out = tmp_path / "vault", tmp_path / "out"
    attacked.put("/usr/local/bin/save_unnamed", program(Path(__file__).with_name("save_unnamed.c")))
    monitor = protect(underwatch, attacked, "--escalate", "poll", "--vault", vault)
    monitor.expect("point")
    attacked.run(f"cd {DOCUMENTS}; for n in {{1..10}}; do seq $n 900 | save_unnamed $n.txt; done")
    before = hashes(attacked)
    attacked.run(f"sleep 1; {SCRAMBLE}", 300)
    monitor.expect("alarm")
    recover(underwatch, vault, "--to", out, status=0)
    assert digests(out) == before and monitor.stop() == 0


def test_an_attack_that_was_never_seen_has_its_alarm_before_it_reaches_the_disk(
    attacked, underwatch, tmp_path
):
    vault, out = tmp_path / "vault", tmp_path / "out"
    monitor = protect(underwatch, attacked, "--escalate", "poll", "--vault", vault)
    monitor.expect("point")
    attacked.run("echo 0 > /proc/sys/vm/dirty_writeback_centisecs")
    try:
        ended = unseen(monitor, attacked, f"{SCRAMBLE} --suffix ''")
        monitor.expect("alarm", source="files", kind="encrypted")
        print(f"the alarm came after {time.monotonic() - ended:.1f} s")
        recover(underwatch, vault, "--to", out, status=0)
    finally:
        attacked.run("echo 500 > /proc/sys/vm/dirty_writeback_centisecs")
    assert digests(out) == attacked.documents and monitor.stop() == 0


@pytest.mark.endurance
def test_a_flood_of_files_is_rationed_and_hides_no_attack(attacked, underwatch, tmp_path):
    vault, out = tmp_path / "vault", tmp_path / "out"
    monitor = protect(underwatch, attacked, "--escalate", "poll", "--vault", vault)
    attacked.run("mkdir ~/flood")
    flood = attacked.start(
        "cd ~/flood; seq 4000 | split -l 1 -a 4; while :; do touch *; sleep 0.3; done"
    )
    try:
        monitor.expect_text("were not copied from the guest's memory", 300)
        attacked.run(SCRAMBLE, 300)
        monitor.expect("alarm", 120)
    finally:
        flood.kill()
    recover(underwatch, vault, "--to", out, status=0)
    attacked.run("rm -r ~/flood", 300)
    assert digests(out) == attacked.documents and monitor.stop() == 0


@pytest.mark.endurance
def test_the_plain_data_of_an_encrypted_volume_never_enters_the_vault(underwatch, tmp_path):
    vault, secret = tmp_path / "vault", "a secret that only the page cache has"
    spec = Spec(
        packages=("dmsetup", "e2fsprogs"), modules=("dm-crypt", "ecb", "xts", "loop"), documents=0
    )
    with boot(spec) as guest:
        table = f"0 32768 crypt aes-xts-plain64 {'ab' * 16}{'cd' * 16} 0 /dev/loop0 0"
        guest.run(
            "set -e; truncate -s 16M ~/volume; losetup /dev/loop0 ~/volume; "
            f"dmsetup create --noudevsync plain --table '{table}'; mkfs.ext4 -q /dev/dm-0; "
            "mkdir -p /mnt; mount /dev/dm-0 /mnt; sync"
        )
        monitor = protect(underwatch, guest, "--vault", vault)
        guest.run(f"echo {secret} > /mnt/file; echo no secret > ~/file; sleep 2")
        assert monitor.stop() == 0
    [kept] = (fresh.database(it).read_bytes() for it in vault.glob("*/"))
    assert b"no secret" in kept and secret.encode() not in kept and b"/mnt/file" not in kept
