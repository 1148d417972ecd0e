"""What reads a sample's header and a guest's packets takes any bytes."""

import io
from ipaddress import IPv4Address
from pathlib import Path

import pytest
from dpkt import dhcp, dns, ethernet, ip, tcp, udp
from hypothesis import given, settings
from hypothesis import strategies as st

from underwatch._parser import program
from underwatch._report import calls, connections
from underwatch._report.addresses import GUEST
from underwatch._sandbox import static
from underwatch._sandbox.network.responder import FakeNetwork
from underwatch._sandbox.network.stages import Stages
from underwatch._sandbox.network.streams import REQUEST_TIMEOUT

quick = settings(derandomize=True, deadline=None, max_examples=150, database=None)
FAR = IPv4Address("192.0.2.7")


def framed(data):
    if isinstance(data, udp.UDP):
        data.ulen = len(data)
    protocol = ip.IP_PROTO_TCP if isinstance(data, tcp.TCP) else ip.IP_PROTO_UDP
    return bytes(
        ethernet.Ethernet(data=ip.IP(src=GUEST.packed, dst=FAR.packed, p=protocol, data=data))
    )


def inner(frame):
    return ethernet.Ethernet(frame).data.data


def damaged(data, changes):
    data = bytearray(data)
    for at, byte in changes:
        data[at % len(data)] = byte
    return bytes(data)


QUERY = bytes(dns.DNS(qd=[dns.DNS.Q(name="a.example")]))
DISCOVER = bytes(dhcp.DHCP(opts=[(dhcp.DHCP_OPT_MSGTYPE, b"\x01")]))
FRAMES = [
    framed(udp.UDP(dport=53, data=QUERY)),
    framed(udp.UDP(dport=67, data=DISCOVER)),
    framed(tcp.TCP(dport=80, seq=0)),
    framed(tcp.TCP(dport=80, seq=1, flags=tcp.TH_ACK, data=b"GET / HTTP/1.1\r\n")),
]
CHANGES = st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255)), max_size=6)


@quick
@given(st.lists(st.tuples(st.sampled_from(FRAMES), CHANGES, st.integers(0, 400)), max_size=8))
def test_the_network_still_answers_after_any_damaged_frames(frames):
    responder = FakeNetwork(Stages({}))
    for now, (frame, changes, length) in enumerate(frames):
        responder.answer(damaged(frame, changes)[:length], now)
    answer = dns.DNS(inner(responder.answer(FRAMES[0], 9)[-1]).data)
    assert IPv4Address(answer.an[0].ip) == responder.names["a.example"]


@quick
@given(
    st.integers(2**32 - 50, 2**32 - 1),
    st.lists(st.binary(min_size=1, max_size=40).map(b" ".__add__), max_size=6),
)
def test_every_byte_is_acknowledged_once_and_a_silent_client_is_let_go(first, parts):
    responder, at = FakeNetwork(Stages({})), first + 1
    responder.answer(framed(tcp.TCP(seq=first)), 1)
    for part in parts:
        segment = framed(tcp.TCP(seq=at % 2**32, flags=tcp.TH_ACK, data=part))
        at += len(part)
        assert [inner(it).ack for _ in range(2) for it in responder.answer(segment, 1)] == [
            at % 2**32
        ] * 2
    (last,) = responder.answer(b"", 2 + REQUEST_TIMEOUT)
    assert inner(last).flags & tcp.TH_FIN
    assert list(responder.received.values()) == [b"".join(parts)]


def test_a_whole_system_is_offered_the_guests_address():
    (offer,) = FakeNetwork(Stages({})).answer(FRAMES[1], 0)
    assert IPv4Address(dhcp.DHCP(inner(offer).data).yiaddr) == GUEST


@settings(quick, max_examples=60)
@given(
    st.lists(st.tuples(st.integers(4, 1000), st.integers(0, 255)), max_size=8), st.integers(4, 9000)
)
def test_any_elf_file_gives_its_machine_and_facts_in_printable_words(changes, length):
    found = {}
    data = damaged(Path("/bin/true").read_bytes()[:length], changes).ljust(4)
    program.parse(io.BytesIO(b"\x7fELF" + data[4:]), "", found.update)
    facts = static._checked(found)
    assert facts["machine"] is not None and "unreadable" in found
    assert not {"\x1b", "\n", "\0"} & set("".join([facts["loader"] or "", *facts["imports"]]))


@pytest.mark.parametrize(
    ("text", "path"),
    [
        ('execve("/bin/sh", ["false"], 0x1 /* 1 var */) = 0', "/bin/sh"),
        ('execveat(3</bin/sh>, "", ["false"], NULL, AT_EMPTY_PATH) = 0', "/bin/sh"),
        ('execveat(3</bin/sh>, NULL, ["false"], NULL, AT_EMPTY_PATH) = 0', "/bin/sh"),
        ('execveat(3</memfd:a>(deleted), "", ["false"], NULL, AT_EMPTY_PATH) = 0', "/memfd:a"),
        ('execveat(3</bin>, "sh", ["false"], NULL, 0) = 0', "/bin/sh"),
        ('execveat(AT_FDCWD</tmp>, "/bin/sh", ["false"], NULL, 0) = 0', "/bin/sh"),
    ],
)
def test_a_programs_path_is_never_taken_from_its_arguments(text, path):
    call = {"name": text.partition("(")[0], "text": text, "ret": 0}
    assert calls.execution(call) == (path, ["false"])


def quoted(data):
    return '"' + "".join(chr(it) if it in b"abc<>=, /()" else f"\\{it:03o}" for it in data) + '"'


@quick
@given(st.lists(st.binary(max_size=20), min_size=1, max_size=4))
def test_quoted_arguments_come_back_as_their_bytes(words):
    text = f'execveat(3</a\\"b>, {", ".join(map(quoted, words))}) = 0'
    assert calls.strings(text) == words


@quick
@given(st.text('ab"\\x07N(<>), =', max_size=30))
def test_any_line_of_a_log_can_be_read_as_a_call(rest):
    call = {"name": "openat", "text": f"openat({rest}", "ret": -1}
    assert sum(map(len, calls.strings(call["text"]))) <= len(rest)
    assert (opened := calls.opening(call)) is None or opened.path.isprintable()


def test_data_that_spells_an_address_is_no_connection():
    forged = (
        'sendto(3, "sin_port=htons(1), sin_addr=inet_addr(\\"192.0.2.7\\")", 9, 0, NULL, 0) = 9'
    )
    call = {"name": "sendto", "text": forged, "pid": 1, "ret": 9, "time": 0, "count": 1}
    assert connections.attempts([call], [], [])["connections"] == []
