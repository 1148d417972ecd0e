"""A guest's own /proc, in the terms of our listings."""

import ipaddress
import re

from underwatch._text import escaped

_STATES = [
    "-",
    "ESTABLISHED",
    "SYN_SENT",
    "SYN_RECV",
    "FIN_WAIT1",
    "FIN_WAIT2",
    "TIME_WAIT",
    "CLOSE",
    "CLOSE_WAIT",
    "LAST_ACK",
    "LISTEN",
]
_KINDS = {1: "stream", 2: "dgram", 3: "raw", 5: "seqpacket"}


def files(guest, folder):
    """The descriptor, the path and the position of each of a process's open files."""
    listed = guest.run(f"find {folder}/fd -type l -printf '%f\\0%l\\0'").stdout.split(b"\0")
    found = guest.run(f"cd {folder}/fdinfo && grep ^pos: *").output
    positions = dict(re.findall(r"(\d+):pos:\s+(\d+)", found))
    pairs = zip(listed[:-1:2], listed[1::2], strict=True)
    return {(int(fd), escaped(path), int(positions[fd.decode()])) for fd, path in pairs}


def maps(guest, folder):
    """The fields of each line but the device. `[vsyscall]` is in every process and no mapping."""
    pattern = rb"(\w+)-(\w+) (\S+) (\w+) \S+ (\d+) *(.*)"
    return [
        (int(start, 16), int(end, 16), rights.decode(), int(offset, 16), int(inode), escaped(path))
        for start, end, rights, offset, inode, path in re.findall(
            pattern, guest.get(f"{folder}/maps")
        )
        if path != b"[vsyscall]"
    ]


def modules(guest):
    rows = [line.split() for line in guest.get("/proc/modules").decode().splitlines()]
    return [
        (
            *(name, int(size), int(references), tuple(filter(None, users.strip("-").split(",")))),
            *(state.lower(), int(address, 16), "".join(taints).strip("()")),
        )
        for name, size, references, users, state, address, *taints in rows
    ]


def _address(text):
    host, port = text.split(":")
    words = re.findall("." * 8, host)
    ip = ipaddress.ip_address(b"".join(bytes.fromhex(it)[::-1] for it in words))
    return f"[{ip}]:{int(port, 16)}" if ip.version == 6 else f"{ip}:{int(port, 16)}"


def sockets(guest, folder):
    """The inode, protocol and local address of each socket in a process's network namespace, and
    what else its table has. Those that belong to the kernel itself are left out."""
    tables = "tcp tcp6 udp udp6 raw unix netlink packet"
    found = set()
    for line in guest.run(f"cd {folder}/net && grep -n '' {tables}").output.splitlines():
        protocol, number, row = line.split(":", 2)
        words = row.split(maxsplit=7 if protocol == "unix" else -1)
        if number == "1":
            continue
        if protocol == "unix":
            state = "LISTEN" if int(words[3], 16) else "ESTABLISHED" if words[5] == "03" else ""
            name, kind = "".join(words[7:]), _KINDS[int(words[4], 16)]
            # Older kernels do not count a datagram socket as connected.
            found.add((int(words[6]), protocol, name, kind, state * (kind != "dgram")))
        elif protocol == "netlink":
            if words[2] != "0":
                found.add((int(words[9]), protocol, f"{words[1]}:{words[2]}"))
        elif protocol == "packet":
            found.add((int(words[8]), protocol, f"{words[4]}:{int(words[3], 16)}"))
        else:
            state = _STATES[int(words[3], 16)].replace(
                "CLOSE", "UNCONN" if words[3] == "07" else "CLOSE"
            )
            found.add((int(words[9]), protocol, _address(words[1]), _address(words[2]), state))
    return found


def as_in_proc(it):
    """One of our sockets, as `sockets` gives them."""
    more = {
        "unix": (it.kind, it.state * (it.kind != "dgram")),
        "netlink": (),
        "packet": (),
    }.get(it.protocol, (it.remote, it.state))
    return (it.inode or 0, it.protocol, it.local, *more)
