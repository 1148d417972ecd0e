"""The server behind every address and port. It speaks TLS and HTTP, and listens to the rest."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import IPv4Address

import h11

from underwatch._report.evidence import Request
from underwatch._sandbox.network.stages import PLACEHOLDER, Stages
from underwatch._sandbox.network.tls import Authority, TlsSession
from underwatch._text import escaped

MAX_REQUESTS = 5000
MAX_KEPT_BYTES = 256 << 20
_LONGEST_HEAD = 32 << 10
_LONGEST_URL = 2048
_TLS = b"\x16\x03"
_WEB_PORTS = {"http": 80, "https": 443}
_REQUEST_LINE = re.compile(rb"([A-Z]{3,8}) (\S+) HTTP/1\.")
_REQUEST_START = re.compile(rb"[A-Z]{1,8}\Z|[A-Z]{3,8} [^\n]*\Z")
_END_OF_HEAD = re.compile(rb"\n\r?\n")
_HOST = re.compile(rb"\nhost: *([\w.:\[\]-]{1,260})\s", re.IGNORECASE)


@dataclass
class FakeServer:
    """What all connections share, and what they have received."""

    authority: Authority
    stages: Stages
    names: Mapping[IPv4Address, str]
    requests: list[Request] = field(default_factory=list)
    room: int = MAX_KEPT_BYTES
    left_out: int = 0

    def record(self, request: Request) -> bool:
        """Keeps a request, if there is room for one more."""
        has_room = len(self.requests) < MAX_REQUESTS
        self.requests += [request] * has_room
        self.left_out += not has_room
        return has_room


class Conversation:
    """One TCP connection, which carries at most one request."""

    def __init__(self, server: FakeServer, address: IPv4Address, port: int) -> None:
        self._server, self._address = server, address
        self._request = Request(address=str(address), port=port)
        self._is_kept: bool | None = None
        self._tls: TlsSession | None = None
        self._http: h11.Connection | None = None
        self._start: bytearray | None = bytearray()
        """What has come while the protocol is not known."""
        self.has_ended = False
        """Whether the server has said all that it will."""

    @property
    def expects_more(self) -> bool:
        """Whether the client is likely to be at work on a request, and not waiting for us."""
        is_opening = self._start is not None and (self._tls or self._start)
        return bool(self._http or is_opening or self._request.port in _WEB_PORTS.values())

    def receive(self, data: bytes) -> bytes:
        """Takes the client's next bytes, and returns the server's."""
        if self._is_kept is None:
            self._is_kept = self._server.record(self._request)
        if not self._tls and self._start is not None and (self._start + data).startswith(_TLS):
            self._tls = TlsSession(self._server.authority, self._address)
            data, self._start = bytes(self._start + data), bytearray()
        if not self._tls:
            return self._take(data)
        plain = self._tls.decrypt(data)
        name, request = self._tls.server_name, self._request
        request.is_tls, request.tls_failure = True, self._tls.failure
        request.server_name = escaped(name.lower()) if name else None
        had_ended = self.has_ended
        answer = self._take(plain) if plain else b""
        self.has_ended |= bool(self._tls.failure)
        return self._tls.encrypt(answer, is_last=self.has_ended and not had_ended)

    def _take(self, data: bytes) -> bytes:
        if self._start is None:
            return self._parse(data) if self._http else self._keep(data)
        self._start += data
        start = bytes(self._start)
        line, end = _REQUEST_LINE.match(start), _END_OF_HEAD.search(start)
        is_unsure = (line and not end) or start == _TLS[:1] or _REQUEST_START.match(start)
        if is_unsure and len(start) < _LONGEST_HEAD:
            # It stands as the body, in case nothing more comes.
            return self._keep(data)
        self._server.room += len(self._request.body)
        self._start, self._request.body, self._request.size = None, bytearray(), 0
        if not (line and end):
            return self._keep(start)
        self._request.head = start[: end.end()]
        self._request.method, self._request.url = line[1].decode(), self._url(line[2])
        self._request.is_whole = False
        self._http = h11.Connection(h11.SERVER, _LONGEST_HEAD)
        return self._parse(start)

    def _url(self, target: bytes) -> str:
        request, path = self._request, escaped(target[:_LONGEST_URL])
        if re.match(r"https?://", path):
            return path
        scheme, named = "https" if self._tls else "http", _HOST.search(request.head)
        host = named[1].decode().lower().rsplit(":", 1)[0] if named else request.server_name
        if host in (None, request.address):
            host = self._server.names.get(self._address, request.address)
        port = "" if request.port == _WEB_PORTS[scheme] else f":{request.port}"
        return f"{scheme}://{host}{port}/{path.removeprefix('/')}"

    def _keep(self, data: bytes) -> bytes:
        kept = data[: self._server.room] if self._is_kept else b""
        self._server.room -= len(kept)
        self._request.body += kept
        self._request.size += len(data)
        return b""

    def _parse(self, data: bytes) -> bytes:
        assert self._http
        http, is_first = self._http, self._http.their_state is h11.IDLE
        http.receive_data(data)
        try:
            while (event := http.next_event()) is not h11.NEED_DATA:
                if isinstance(event, h11.Data):
                    self._keep(event.data)
                elif isinstance(event, h11.EndOfMessage):
                    self._request.is_whole = True
                    self._keep(http.trailing_data[0])
                    return self._answer()
        # Samples write their requests by hand. All that follows the head is then the body.
        except h11.RemoteProtocolError:
            self._keep(data[len(self._request.head) :] if is_first else http.trailing_data[0])
            self._request.is_whole = is_first
            return self._answer()
        if http.they_are_waiting_for_100_continue:
            return http.send(h11.InformationalResponse(status_code=100, headers=[])) or b""
        return b""

    def _answer(self) -> bytes:
        request, self._http, self.has_ended = self._request, None, True
        body = b""
        if stage := self._server.stages.find(request.url or ""):
            request.served, body = stage
        elif request.method in ("GET", "HEAD"):
            body = PLACEHOLDER
        request.answer = b"" if request.method == "HEAD" else body
        head = f"HTTP/1.1 200 OK\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
        return head.encode() + request.answer
