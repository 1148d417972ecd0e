"""The fake network's server, against real clients' bytes and against noise."""

import itertools
import ssl
from ipaddress import IPv4Address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from underwatch import InputError
from underwatch._sandbox.network import server, stages
from underwatch._sandbox.network.server import Conversation, FakeServer
from underwatch._sandbox.network.tls import Authority

from .test_parsers import CHANGES, FAR, damaged, quick

AUTHORITY = Authority()
NAMED = IPv4Address("198.18.0.1")
POST = b"POST /in HTTP/1.1\r\nHost: a.example\r\nContent-Length: 5\r\n\r\nhello"
CHUNKED = (
    b"PUT /in HTTP/1.1\r\nHost: a.example\r\nTransfer-Encoding: chunked\r\n\r\n"
    b"2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n"
)


def connected(port=80, address=FAR, files=None):
    shared = FakeServer(AUTHORITY, stages.Stages(files or {}), {NAMED: "named.example"})
    return Conversation(shared, address, port), shared.requests


@quick
@given(st.sampled_from([POST, CHUNKED]), st.sets(st.integers(1, len(POST) - 1)))
def test_the_answer_comes_only_after_the_whole_request_however_it_is_split(request, cuts):
    conversation, requests = connected()
    edges = [0, *sorted(cuts), len(request)]
    *early, last = (conversation.receive(request[a:b]) for a, b in itertools.pairwise(edges))
    assert not any(early) and last.startswith(b"HTTP/1.1 200")
    assert [(it.url, it.body, it.size, it.is_whole) for it in requests] == [
        ("http://a.example/in", b"hello", 5, True)
    ]


@quick
@given(
    st.lists(
        st.tuples(st.sampled_from([POST, CHUNKED, b"\x16\x03\x01\0\5hello"]), CHANGES),
        min_size=1,
        max_size=3,
    )
)
def test_any_bytes_are_taken_and_counted_once(parts):
    conversation, requests = connected()
    sent = [damaged(*it) for it in parts]
    for part in sent:
        conversation.receive(part)
    (request,) = requests
    assert len(request.body) == request.size <= sum(map(len, sent))
    assert (request.url or "").isprintable()


def test_a_request_that_breaks_the_standard_is_answered_and_named_by_its_lookup():
    conversation, requests = connected(8080, NAMED)
    assert conversation.receive(b"GET /bot HTTP/1.1\n\n").endswith(stages.PLACEHOLDER)
    assert requests[0].url == "http://named.example:8080/bot"


def test_a_client_that_asks_first_is_told_to_continue():
    conversation, _ = connected()
    head = POST.removesuffix(b"\r\nhello") + b"Expect: 100-continue\r\n\r\n"
    assert conversation.receive(head).startswith(b"HTTP/1.1 100")
    assert conversation.receive(b"hello").startswith(b"HTTP/1.1 200")


def test_past_the_limit_a_body_is_counted_and_not_kept():
    shared = FakeServer(AUTHORITY, stages.Stages({}), {}, room=3)
    Conversation(shared, FAR, 80).receive(POST)
    assert [(it.body, it.size) for it in shared.requests] == [(b"hel", 5)]
    for _ in range(server.MAX_REQUESTS):
        Conversation(shared, FAR, 23).receive(b"\xff")
    assert (len(shared.requests), shared.left_out) == (server.MAX_REQUESTS, 1)


def client_hello(host):
    outgoing = ssl.MemoryBIO()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    with pytest.raises(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=host).do_handshake()
    return outgoing.read()


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    ("sent", "name"), [("bü".encode(), "bü.example"), (b"\xff\x1b!", "\\xff\\x1b!.example")]
)
def test_a_server_name_that_is_not_ascii_is_kept_and_answered(sent, name):
    conversation, requests = connected(443)
    answer = conversation.receive(client_hello("abc.example").replace(b"abc.", sent + b"."))
    assert answer.startswith(b"\x16\x03")
    assert (requests[0].server_name, requests[0].tls_failure) == (name, None)


def test_the_server_name_is_found_in_a_hello_of_several_records_and_segments():
    conversation, requests = connected(443)
    hello = client_hello("c2.example")[5:]
    records = b"".join(b"\x16\3\1" + len(it).to_bytes(2) + it for it in (hello[:9], hello[9:]))
    *early, last = (conversation.receive(bytes([it])) for it in records)
    assert not any(early) and last.startswith(b"\x16\x03")
    assert requests[0].server_name == "c2.example"


@quick
@given(CHANGES)
def test_any_damaged_hello_gives_a_name_that_is_safe_to_print(changes):
    conversation, requests = connected(443)
    conversation.receive(damaged(client_hello("c2.example"), changes))
    assert not set(requests[0].server_name or "") & set("\x1b\n\0")


def handshake(conversation, host, trusts):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    if trusts:
        context.load_verify_locations(cadata=AUTHORITY.certificate.decode())
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = context.wrap_bio(incoming, outgoing, server_hostname=host)
    for _ in range(3):
        try:
            client.do_handshake()
            client.write(b"NICK bot\r\n")
            return
        except ssl.SSLError:
            pass
        finally:
            incoming.write(conversation.receive(outgoing.read()))


@pytest.mark.parametrize(("host", "name"), [("c2.example", "c2.example"), (str(FAR), None)])
def test_any_protocol_inside_tls_is_kept_decrypted(host, name):
    conversation, requests = connected(6697)
    handshake(conversation, host, trusts=True)
    assert [(it.server_name, it.method, it.body) for it in requests] == [
        (name, None, b"NICK bot\r\n")
    ]


def test_a_client_that_trusts_only_its_own_authority_still_gives_the_name():
    conversation, requests = connected(443)
    handshake(conversation, "c2.example", trusts=False)
    assert requests[0].server_name == "c2.example" and "unknown ca" in requests[0].tls_failure


@pytest.mark.parametrize("pattern", ["*/x.sh", "/bins/*", "https://a.example/bins/x.sh", "*"])
def test_a_pattern_serves_a_file_whatever_the_scheme_and_the_query(tmp_path, pattern):
    (tmp_path / "file").write_bytes(b"data")
    served = stages.Stages({pattern: tmp_path / "file"})
    assert served.find("http://a.example/bins/x.sh?id=7") == ("file", b"data")
    assert pattern == "*" or served.find("http://a.example/y.sh") is None


def test_a_file_that_cannot_be_served_is_refused(tmp_path):
    with pytest.raises(InputError, match="cannot serve"):
        stages.Stages({"*": tmp_path / "absent"})
