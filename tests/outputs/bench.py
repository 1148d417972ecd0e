"""What the outputs and a large fleet cost. Run it from tests/: python -m outputs.bench"""

import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from outputs import servers
from outputs.fleets import prepare, through
from outputs.hosts import Host, alarm
from underwatch._fleet import messages

HOSTS, GUESTS, IDLE_SECONDS = 1000, 50, 20
_KERNEL = "6.1.0-40-cloud-amd64"
_IDLE = f"""
import pathlib, sys, time, tomllib
from underwatch import _sinks
guests = [_sinks.GuestStatus(f"guest-{{number}}", "watched") for number in range(10)]
outputs = _sinks.Outputs(lambda: guests, print)
table = {{"spool": "spool", **tomllib.loads(sys.argv[1])}}
outputs.configure(_sinks.parse(table, pathlib.Path(sys.argv[2])))
time.sleep(2)
began = time.process_time()
time.sleep({IDLE_SECONDS})
memory = pathlib.Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0]
share = (time.process_time() - began) / {IDLE_SECONDS}
print(f"{{int(memory) / 1024:.1f}} MiB, {{share:.4%}} of a core")
"""


def idle(folder, broker, url):
    hook = f'webhook = {{url = "{url}", secret_file = "../secret"}}\n'
    local = f'jsonl.path = "events"\nsyslog.address = "{folder}/log"\n{hook}'
    tables = {
        "no output": "",
        "all but NATS": f"{local}metrics.port = {servers.free_port()}",
        "all": f'{local}metrics.port = {servers.free_port()}\nnats.servers = "{broker.url}"',
    }
    (folder / "secret").write_text("x" * 32)
    running = {}
    for name, text in tables.items():
        (folder / name).mkdir()
        command = [sys.executable, "-c", _IDLE, text, folder / name]
        running[name] = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    for name, process in running.items():
        print(f"idle, {name}: {process.communicate()[0].strip()}")


def telling(folder, urls):
    hosts = {name: Host(folder / name, name) for name in urls}
    spans = {name: [] for name in urls}
    for name, host in hosts.items():
        host.configure(f'webhook = {{url = "{urls[name]}", secret_file = "secret"}}')
    for number in range(500):
        for name, host in hosts.items():
            event, began = alarm(number), time.perf_counter()
            host.tell("web", event)
            spans[name].append(time.perf_counter() - began)
            time.sleep(0.003)
    for name, host in hosts.items():
        print(
            f"handing over an alarm, {name}: median {statistics.median(spans[name]) * 1e6:.0f} us"
        )
        host.close()


def _usage(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK"), int(fields[21]) / 256


def large_fleet(broker):
    guests = [
        messages.Guest(f"guest-{it:04}", "watched", "", "qemu-channel", _KERNEL, "kill", 10**9, 999)
        for it in range(GUESTS)
    ]
    body = bytes(messages.Heartbeat(time.time(), "0.1.0", 10, guests=guests))

    async def one_round(it):
        for number in range(HOSTS):
            await it.publish(f"underwatch.heartbeat.host-{number}", body, None)

    before, _ = _usage(broker.process.pid)
    for _ in range(3):
        through(broker, one_round)
    after, memory = _usage(broker.process.pid)
    print(f"a heartbeat of {GUESTS} guests: {len(body)} bytes")
    print(f"broker: {(after - before) / 3:.2f} s for {HOSTS} heartbeats, {memory:.0f} MiB")
    command = [sys.executable, "-m", "underwatch", "fleet", "--json", "--nats", broker.url]
    began = time.monotonic()
    lines = subprocess.check_output(command).splitlines()
    print(f"fleet: {len(lines)} lines in {time.monotonic() - began:.1f} s")


def main():
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        cleanup.callback((broker := servers.NatsServer(folder / "nats")).kill)
        cleanup.callback((receiver := servers.Receiver()).kill)
        mute = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
        broker.start()
        prepare(broker)
        idle(folder, broker, receiver.url)
        telling(
            folder, {"working": receiver.url, "hung": f"http://127.0.0.1:{mute.getsockname()[1]}"}
        )
        large_fleet(broker)


if __name__ == "__main__":
    main()
