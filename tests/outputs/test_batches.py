"""Sandbox batches, over real workers and a real broker."""

import hashlib
import json
import os
import random
import signal
import zipfile

import pytest
from guests import eventually, one_error

from underwatch import InputError
from underwatch._eval.outputs.brokers import with_broker
from underwatch._fleet import files, streams
from underwatch._proto import fleet_pb2


def stored(broker, stream):
    async def count(it):
        async with it.session() as jetstream:
            return (await jetstream.stream_info(stream)).state

    return with_broker(broker, count)


def shorten_the_lease(broker):
    async def change(it):
        async with it.session() as jetstream:
            await jetstream.add_consumer(streams.JOBS, durable_name=streams.WORKERS, ack_wait=3)

    with_broker(broker, change)


def test_a_batch_outlasts_a_worker_and_the_broker(broker, underwatch, tmp_path):
    """Only the script needs a guest: the sandbox refuses the others at a glance."""
    shorten_the_lease(broker)
    (samples := tmp_path / "samples").mkdir()
    (samples / "a.sh").write_text('#!/bin/sh\nsleep 4; echo "given $1" > /home/user/dropped\n')
    for name in ("b", "c \x1b[2J*>", os.fsdecode(b"d\xff")):
        (samples / name).write_bytes(b"\x89PNG" + random.Random(ascii(name)).randbytes(3 << 20))
    address, out = ("--nats", broker.url), tmp_path / "out"
    batch = underwatch(
        "fleet", "sandbox", samples, *address, "--report", out, "--json", "--", "--x"
    )
    eventually(lambda: stored(broker, streams.JOBS).messages == 4)
    killed = underwatch("worker", *address)
    killed.expect_text("running a.sh")
    killed.stop(signal.SIGKILL)
    broker.kill()
    broker.start()
    workers = [underwatch("worker", *address, "--memory", 256) for _ in range(2)]

    assert batch.wait(120) == 4, batch.stdout + batch.stderr
    verdicts = batch.events("verdict")
    assert sorted(it["sha256"] for it in verdicts) == sorted(
        hashlib.sha256(path.read_bytes()).hexdigest() for path in samples.iterdir()
    )
    assert sorted(it["verdict"] for it in verdicts) == ["clean", *["inconclusive"] * 3]
    assert b"given --x\n" in [path.read_bytes() for path in out.glob("a.sh/*/*")]
    assert len(json.loads((out / "index.json").read_text())["reports"]) == 4
    assert [worker.stop(signal.SIGTERM) for worker in workers] == [0, 0]
    said = "".join(worker.stderr for worker in workers)
    assert said.count("running") == 4 and "\x1b" not in said
    assert stored(broker, streams.JOBS).messages == 0
    assert stored(broker, f"OBJ_{streams.FILES}").bytes < 1 << 20


def test_an_interrupted_batch_withdraws_its_jobs(broker, underwatch, tmp_path):
    (sample := tmp_path / "sample").write_text("true")
    arguments = "fleet", "sandbox", sample, "--nats", broker.url, "--report", tmp_path / "out"
    batch = underwatch(*arguments)
    batch.expect_text("no worker")
    eventually(lambda: stored(broker, streams.JOBS).messages == 1)
    assert batch.stop() == 4, batch.stderr
    assert stored(broker, streams.JOBS).messages == 0
    assert "not empty" in one_error(underwatch(*arguments), 2)


def test_a_worker_outlives_jobs_that_make_no_sense(broker, underwatch):
    jobs = [
        fleet_pb2.Job(batch="ab", name=b"../x"),
        fleet_pb2.Job(batch="ab", number=1, name=b"gone"),
        fleet_pb2.Job(batch="a.>"),
    ]
    for body in (*(job.SerializeToString() for job in jobs), b"\xff"):
        with_broker(broker, lambda it, body=body: it.publish(f"{streams.JOB}.ab", body, None))
    worker = underwatch("worker", "--nats", broker.url)
    eventually(lambda: stored(broker, streams.JOBS).messages == 0)
    assert worker.stop() == 0
    assert "no file's name" in worker.stderr and "no longer on the broker" in worker.stderr
    assert stored(broker, streams.RESULTS).messages == 2


def test_a_report_unpacks_only_into_its_folder(tmp_path):
    (top := tmp_path / "top").mkdir()
    with zipfile.ZipFile(archive := tmp_path / "zip", "w") as packed:
        packed.writestr("../up", "")
        link = zipfile.ZipInfo("link")
        link.external_attr = 0o120777 << 16
        packed.writestr(link, "..")
    files.unpack(archive, top / "report")
    assert sorted(it.name for it in top.rglob("*") if it.is_file()) == ["link", "up"]
    assert [it.name for it in top.iterdir()] == ["report"]
    archive.write_bytes(archive.read_bytes()[:-30])
    with pytest.raises(InputError, match="damaged"):
        files.unpack(archive, top / "other")
