"""At least once, within a bound, whatever happens to the process or the disk."""

import random
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from guests import eventually

from outputs.hosts import alarm, lines
from underwatch import InputError
from underwatch._outputs.store import SpoolRow, Store

OPEN = '[jsonl]\npath = "events"\n'
# A file is no folder, so this output always fails.
BLOCKED = '[jsonl]\npath = "secret/events"\n'
_PRELUDE = f"""
import os, resource, signal, sys
from pathlib import Path
sys.path.insert(0, {str(Path(__file__).parents[1])!r})
from guests import eventually
from outputs.hosts import Host, alarm
alpha = Host(Path(sys.argv[1]), "alpha")
"""


def in_a_process(folder, script):
    command = [sys.executable, "-c", _PRELUDE + script, folder]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def delivered_after_restart(host):
    alpha = host(OPEN)
    eventually(lambda: not alpha.output("jsonl").waiting)
    return lines(alpha.folder / "events")


def test_alarms_outlive_a_killed_service_and_keep_their_order(host, tmp_path):
    script = f"""
alpha.configure({BLOCKED!r})
for number in range(300):
    alpha.publish("web", alarm(number))
eventually(lambda: alpha.output("jsonl").waiting == 300)
os.kill(os.getpid(), signal.SIGKILL)
"""
    assert in_a_process(tmp_path / "alpha", script).returncode == -9
    ids = [event["id"] for event in delivered_after_restart(host)]
    assert ids == [alarm(number)["id"] for number in range(300)]


def test_a_full_disk_stops_no_delivery_and_the_spool_recovers_from_it(host, receiver, tmp_path):
    webhook = f'[webhook]\nurl = "{receiver.url}"\nsecret_file = "secret"'
    script = f"""
alpha.configure({BLOCKED + webhook!r})
resource.setrlimit(resource.RLIMIT_FSIZE, (0, -1))
alpha.publish("web", alarm(1))
eventually(lambda: alpha.output("webhook").delivered == 1)
assert not alpha.outputs.status().durable
alpha.expect_notice("wait in memory")
resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
alpha.publish("web", alarm(2))
eventually(lambda: alpha.outputs.status().durable and alpha.output("webhook").delivered == 2)
os.kill(os.getpid(), signal.SIGKILL)
"""
    done = in_a_process(tmp_path / "alpha", script)
    assert done.returncode == -9, done.stderr
    assert [it["uid"] for it in delivered_after_restart(host)] == [
        it["uid"] for it in receiver.taken
    ]


def test_a_flood_from_one_guest_stays_in_bounds_and_spares_anothers_alarm(host):
    alpha = host(f"spool_megabytes = 1\n{BLOCKED}")
    alpha.publish("quiet", alarm())
    for number in range(200):
        alpha.publish("loud", alarm(number, paths=["x" * 1000] * 32))
    eventually(lambda: (it := alpha.output("jsonl")).waiting + it.dropped == 201 and it.dropped)
    alpha.expect_notice("is full")
    alpha.close()
    assert sum(path.stat().st_size for path in (alpha.folder / "spool").iterdir()) < 1.2 * 2**20
    events = delivered_after_restart(host)
    assert (events[0]["guest"], events[-1]["id"]) == ("quiet", alarm(199)["id"])


@pytest.mark.parametrize("seed", range(5))
def test_the_store_keeps_its_bound_and_drops_what_is_vital_last(seed):
    rng, kept = random.Random(seed), {}
    with closing(Store(None)) as store:
        for number in range(1, 400):
            output, guest = rng.choice("ab"), rng.choice("xyz")
            row = SpoolRow(number, output, guest, rng.random() < 0.3, b"." * rng.randint(1, 300))
            store.add([row])
            kept[number] = row
            count = store.evict(output, 3000)
            left = store.after(output, 0, 1000)
            gone = [it for it in kept.values() if it.output == output and it not in left]
            assert len(gone) == count and len(left) == store.rows[output]
            assert sum(len(it.record) for it in left) <= 3000
            assert not any(it.vital for it in gone) or all(it.vital for it in left)
            taken = left[: rng.random() < 0.3]
            store.remove(taken + gone)
            for it in taken + gone:
                del kept[it.number]


def test_a_spool_of_version_1_is_delivered(host, tmp_path):
    shutil.copytree(Path(__file__).with_name("spool-1"), tmp_path / "alpha/spool")
    (event,) = delivered_after_restart(host)
    assert (event["type"], event["guest"], event["files"]) == ("alarm", "web", 14)


def test_a_newer_spool_is_refused_and_left_alone(host, tmp_path):
    host(OPEN).close()
    with closing(sqlite3.connect(tmp_path / "alpha/spool/spool.db")) as spool:
        spool.execute("PRAGMA user_version = 2")
    with pytest.raises(InputError, match="format 2, from a newer underwatch"):
        host(OPEN)


def test_a_damaged_spool_is_set_aside(host, tmp_path):
    (tmp_path / "alpha/spool").mkdir(parents=True)
    (tmp_path / "alpha/spool/spool.db").write_bytes(b"no database" * 100)
    alpha = host(OPEN)
    alpha.publish("web", alarm())
    alpha.close()
    assert "damaged" in alpha.notices[0] and (tmp_path / "alpha/spool/spool.damaged").exists()
    assert len(lines(alpha.folder / "events")) == 1


def test_two_services_cannot_share_a_spool(host):
    host(OPEN).close()
    host(OPEN)
    with pytest.raises(InputError, match="another underwatch uses the spool"):
        host(OPEN)


def test_a_reload_that_mends_an_output_delivers_what_waited(host):
    alpha = host(BLOCKED)
    alpha.publish("web", alarm())
    alpha.expect_notice("fails")
    alpha.configure(OPEN)
    eventually(lambda: len(lines(alpha.folder / "events")) == 1)


@pytest.mark.parametrize("change", ["", f'spool = "other"\n{OPEN}'], ids=["removed", "moved"])
def test_a_reload_that_leaves_events_behind_says_so(host, change):
    alpha = host(BLOCKED)
    alpha.publish("web", alarm())
    alpha.expect_notice("fails")
    alpha.configure(change)
    assert "stay undelivered" in alpha.notices[-1] and alpha.notices[-1].endswith(": 1")


def test_without_outputs_nothing_is_imported_started_or_written(tmp_path):
    script = """
import sys, threading, pathlib
from underwatch import _outputs
from underwatch._config.outputs import parse
from underwatch._proto import events_pb2
outputs = _outputs.Outputs(list, print)
outputs.configure(parse({"spool": "spool"}, pathlib.Path()))
outputs.publish("web", events_pb2.Alarm())
heavy = {"asyncio", "http", "nats", "prometheus_client", "sqlite3", "ssl"}
print(heavy & set(sys.modules), threading.active_count())
outputs.close()
"""
    said = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert (said, list(tmp_path.iterdir())) == ("set() 1\n", [])
