import base64
import json
import socket
import subprocess
import threading

import pytest
from guests import eventually, one_error, with_calls


def listed(underwatch, *target):
    command = underwatch("ps", "--json", *target)
    assert command.wait() == 0, command.stderr
    return {it["pid"]: it for it in command.events("process")}


def lasting(name):
    return name != "ps" and not name.startswith("kworker")


def own_listing(guest):
    lines = guest.run("ps -eo pid=,ppid=,uid=,comm=").output.splitlines()
    rows = [line.strip().split(maxsplit=3) for line in lines]
    # /proc adds to the 15 bytes that are a kernel thread's name.
    return {(int(p), int(pp), int(u), c[:15].strip()) for p, pp, u, c in rows if lasting(c)}


@pytest.mark.parametrize("kernel", ["6.1", "6.12", "5.10"])
def test_ps_agrees_with_the_guests_own(underwatch, shared_guest, kernel):
    guest = shared_guest(**with_calls(kernel=kernel))
    job = guest.start("sleep 600", user="user")
    eventually(lambda: "sleep" in guest.run(f"cat /proc/{job.pid}/comm").output)
    # Kernel threads such as ext4lazyinit end by themselves, so the guest lists before and after.
    for _ in range(5):
        theirs = own_listing(guest)
        ours = listed(underwatch, "--qmp", guest.qmp)
        if own_listing(guest) == theirs:
            break
    job.kill()
    fields = [(it["pid"], it["ppid"], it["uid"], it["comm"]) for it in ours.values()]
    assert {row for row in fields if lasting(row[3])} == theirs
    assert (ours[job.pid]["uid"], ours[job.pid]["argv"]) == (1000, ["sleep", "600"])


def test_a_name_with_terminal_escapes_stays_text(underwatch, guest):
    job = guest.start(r"printf 'a\033[2J\r\377' > /proc/$$/comm; echo named; read", stdin=None)
    job.expect("named")
    command = underwatch("ps", "--qmp", guest.qmp)
    assert command.wait() == 0
    job.kill()
    assert r"a\x1b[2J\x0d\xff" in command.stdout
    assert "\x1b" not in command.stdout


def test_both_kinds_of_dump_list_the_processes_of_the_guest(underwatch, guest, tmp_path):
    guest.operator("stop")
    live = listed(underwatch, "--qmp", guest.qmp)
    guest.operator("dump-guest-memory", {"paging": False, "protocol": f"file:{tmp_path}/elf"})
    subprocess.run(["cp", "--sparse=always", guest.ram, tmp_path / "raw"], check=True)
    for name in ("elf", "raw"):
        assert listed(underwatch, "--dump", tmp_path / name) == live
    assert "--qmp" in one_error(underwatch("trace", "--dump", tmp_path / "raw"), 2)
    for dump in tmp_path.iterdir():
        dump.unlink()


def test_a_file_that_is_no_dump_is_bad_input(underwatch, tmp_path):
    (tmp_path / "notes").write_bytes(b"words " * 500_000)
    assert "notes" in one_error(underwatch("ps", "--dump", tmp_path / "notes"), 2)


@pytest.mark.parametrize("name", ["ps", "trace", "protect"])
def test_a_missing_socket_is_one_error(underwatch, tmp_path, name):
    assert "no socket" in one_error(underwatch(name, "--qmp", tmp_path / "qmp"), 3)


def serve(path, answer):
    """Listens on `path`, and hands the first connection to `answer`."""
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(path))
    listener.listen()

    def accept():
        with listener, listener.accept()[0] as client, client.makefile("rwb", 0) as stream:
            answer(stream)
            stream.read()

    threading.Thread(target=accept, daemon=True).start()


@pytest.mark.parametrize(
    "greeting", [b"", b"SSH-2.0-OpenSSH\r\n", b"QEMU 7.2 monitor\r\n(qemu) ", b'{"a": 1}\n']
)
def test_a_socket_that_is_not_qmp_is_one_error(underwatch, tmp_path, greeting):
    serve(tmp_path / "s", lambda stream: stream.write(greeting))
    assert "not a QMP socket" in one_error(underwatch("ps", "--qmp", tmp_path / "s"), 3)


def test_an_encrypted_guest_is_named_as_such(underwatch, tmp_path):
    """Emulation has no SEV, so a stand-in gives QEMU's answers."""

    def answer(stream):
        answers = {"query-target": {"arch": "x86_64"}, "query-sev": {"enabled": True}}
        stream.write(b'{"QMP": {"version": {"qemu": {"major": 9, "minor": 0, "micro": 0}}}}\n')
        for request in map(json.loads, stream):
            reply = {"id": request["id"], "return": answers.get(request["execute"], "")}
            stream.write(json.dumps(reply).encode() + b"\n")

    serve(tmp_path / "s", answer)
    assert "encrypted" in one_error(underwatch("ps", "--qmp", tmp_path / "s"), 3)


@pytest.mark.parametrize("held", [["-S"], []])
def test_a_guest_that_has_not_booted_is_one_error(underwatch, tmp_path, held):
    qmp = tmp_path / "qmp"
    arguments = ["-accel", "tcg", "-display", "none", "-nic", "none", *held]
    arguments += ["-qmp", f"unix:{qmp},server=on,wait=off"]
    with subprocess.Popen(["qemu-system-x86_64", *arguments]) as qemu:
        try:
            eventually(qmp.exists)
            assert "not booted" in one_error(underwatch("protect", "--qmp", qmp), 3)
        finally:
            qemu.kill()


def test_a_profile_of_another_build_is_refused_naming_both(underwatch, guest, tmp_path):
    banner = base64.b64encode(b"Linux version 1.2.3 (builder) #1").decode()
    symbols = {"linux_banner": {"address": 0xFFFFFFFF82000000, "constant_data": banner}}
    types = {"base_types": {"pointer": {"size": 8}}, "user_types": {}, "enums": {}}
    (tmp_path / "isf.json").write_text(json.dumps({**types, "symbols": symbols}))
    error = one_error(underwatch("ps", "--qmp", guest.qmp, "--profile", tmp_path / "isf.json"), 2)
    assert "1.2.3" in error and guest.run("uname -r").output.strip() in error
