"""The main commands on each kernel, under the QEMU that is first on the PATH.

`make test-qemus` runs this once for each QEMU. Each test prints its cell of the table in
docs/results.md.
"""

import pytest
from guests import TRAP, named, traced, with_calls
from inspection import kernels
from recovery.attacks import KILLED, SCRAMBLE, protect, recover, unrecovered, with_scrambler

from underwatch._lab import Spec, boot

WRITES = 20_000


@pytest.fixture(scope="module", params=["5.10", "6.1", "6.12", kernels.NEWEST])
def guest(request):
    files = {**with_calls()["files"], **with_scrambler()}
    with kernels.known(request.param), boot(Spec(kernel=request.param, files=files)) as guest:
        qemu = guest.operator("query-version")["qemu"]
        release = guest.run("uname -r").output.strip()
        assert release.startswith(f"{request.param}.")
        print(f"\nQEMU {qemu['major']}.{qemu['minor']}.{qemu['micro']}, Linux {release}")
        yield guest


def test_ps_agrees_with_the_guests_own(underwatch, guest):
    job = guest.start("echo ready; read", stdin=None, user="user")
    job.expect("ready")
    lines = guest.run("ps --no-headers -N --ppid 2 -o pid,ppid,uid,comm").output.splitlines()
    ps = underwatch("ps", "--qmp", guest.qmp, "--json")
    assert ps.wait() == 0, ps.stderr
    job.kill()
    theirs = {tuple(line.split()) for line in lines if not line.endswith(" ps")}
    ours = [it for it in ps.events("process") if it["ppid"] != 2]
    assert {tuple(str(it[key]) for key in ("pid", "ppid", "uid", "comm")) for it in ours} == theirs
    assert job.pid in [it["pid"] for it in ours]


def test_polling_accounts_for_every_write(underwatch, guest):
    calls, summary = traced(
        underwatch, guest, f"calls pwrite {WRITES}", "--comm", "calls", "--mode", "poll"
    )
    offsets = {call["args"][3] for call in named(calls, "pwrite64")}
    print(f"polled: {len(offsets) / WRITES:.1%}")
    assert len(offsets) > WRITES / 2 and offsets <= set(range(WRITES))
    assert len(offsets) + summary["missed"] == pytest.approx(WRITES, abs=100)


def test_traps_see_every_write_in_order(underwatch, guest):
    calls, summary = traced(underwatch, guest, "calls pwrite 1000", *TRAP)
    writes = [(call["args"][3], call["ret"]) for call in named(calls, "pwrite64")]
    assert writes == [(offset, 8) for offset in range(1000)]
    assert summary["missed"] == 0


def test_an_attack_is_killed_and_its_files_come_back(underwatch, guest, tmp_path):
    vault, out = tmp_path / "vault", tmp_path / "out"
    guest.run("sync")
    monitor = protect(underwatch, guest, "--on-alarm", "kill", "--vault", vault)
    job = guest.start(SCRAMBLE)
    monitor.expect("alarm", action="kill", pid=job.pid)
    assert job.wait().status == KILLED
    assert monitor.stop() == 0
    damaged = guest.damaged()
    print(f"killed after {len(damaged)} of {len(guest.documents)} files")
    recover(underwatch, vault, "--to", out, status=0)
    assert 0 < len(damaged) < len(guest.documents)
    assert not unrecovered(guest, damaged, out)
