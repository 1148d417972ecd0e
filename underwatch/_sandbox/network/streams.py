"""Just enough TCP to carry a conversation, on a link that keeps its order."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from ipaddress import IPv4Address

from dpkt import ip, tcp

from underwatch._sandbox.network.server import Conversation, FakeServer

MAX_STREAMS = 4096
MAX_QUEUED_BYTES = 512 << 20
IDLE_TIMEOUT = 2.0
"""A client that waits this long for us to speak is told that we have nothing to say."""
REQUEST_TIMEOUT = 15.0
"""The same, for one that is in the middle of a request."""
_RESEND_AFTER = 1.0
_WRAP = 1 << 32
_SEGMENT = 1460
_LARGEST_SEGMENT = b"\x02\x04" + _SEGMENT.to_bytes(2)

_Ends = tuple[bytes, int, bytes, int]
"""Our address and port, then the guest's."""


def _ends(packet: ip.IP) -> _Ends:
    return packet.dst, packet.data.dport, packet.src, packet.data.sport


@dataclass
class _Stream:
    conversation: Conversation
    expected: int
    heard: float
    window: int
    acknowledged: int = 1
    """Our sequence numbers start at 0, which the SYN takes."""
    in_flight: int = 0
    queued: bytearray = field(default_factory=bytearray)
    """What the guest has not acknowledged, sent or not."""
    is_closing: bool = False
    has_closed: bool = False


class Streams:
    """The server's side of the guest's TCP connections."""

    def __init__(self, server: FakeServer) -> None:
        self._server = server
        self._streams: dict[_Ends, _Stream] = {}
        self._swept = 0.0
        self._queued = 0
        self.has_more_to_say = False
        """Whether any connection will yet get data or its end from us."""

    def is_new(self, packet: ip.IP) -> bool:
        """False for what the guest sends again."""
        stream = self._streams.get(_ends(packet))
        return not stream or stream.expected == packet.data.seq

    def answer(self, packet: ip.IP, now: float) -> Iterator[ip.IP]:
        """The segments that answer one of the guest's."""
        segment, ends = packet.data, _ends(packet)
        if segment.flags & tcp.TH_RST:
            self._forget(ends)
        elif segment.flags & tcp.TH_SYN:
            self._forget(ends)
            if len(self._streams) >= MAX_STREAMS:
                self._forget(next(iter(self._streams)))
            conversation = Conversation(self._server, IPv4Address(packet.dst), segment.dport)
            self._streams[ends] = _Stream(conversation, (segment.seq + 1) % _WRAP, now, segment.win)
            self.has_more_to_say = True
            yield self._segment(ends, tcp.TH_SYN, -1)
        elif stream := self._streams.get(ends):
            self._take(stream, segment, now)
            if self._queued > MAX_QUEUED_BYTES:
                yield self._segment(ends, tcp.TH_RST, stream.in_flight)
                self._forget(ends)
                return
            sent = list(self._send(ends))
            if not sent and (segment.data or segment.flags & tcp.TH_FIN):
                sent.append(self._segment(ends, 0, stream.in_flight + stream.has_closed))
            yield from sent

    def idle(self, now: float) -> Iterator[ip.IP]:
        """Closes only our half, so whatever the guest sends later is still taken."""
        if now - self._swept <= IDLE_TIMEOUT / 10:
            return
        self._swept = now
        for ends, stream in self._streams.items():
            silence = now - stream.heard
            if stream.in_flight and silence > _RESEND_AFTER:
                stream.in_flight, stream.has_closed, stream.heard = 0, False, now
            if silence > (REQUEST_TIMEOUT if stream.conversation.expects_more else IDLE_TIMEOUT):
                stream.is_closing = True
            yield from self._send(ends)
        self.has_more_to_say = not all(it.is_closing for it in self._streams.values())

    def _forget(self, ends: _Ends) -> None:
        if stream := self._streams.pop(ends, None):
            self._queued -= len(stream.queued)

    def _take(self, stream: _Stream, segment: tcp.TCP, now: float) -> None:
        stream.heard, stream.window = now, segment.win
        taken = (segment.ack - stream.acknowledged) % _WRAP
        if taken <= len(stream.queued) + 1:
            taken = min(taken, len(stream.queued))
            del stream.queued[:taken]
            self._queued -= taken
            stream.acknowledged += taken
            stream.in_flight = max(0, stream.in_flight - taken)
        if segment.seq != stream.expected:
            return
        is_last = bool(segment.flags & tcp.TH_FIN)
        stream.expected = (segment.seq + len(segment.data) + is_last) % _WRAP
        answer = stream.conversation.receive(bytes(segment.data)) if segment.data else b""
        if not stream.is_closing:
            stream.queued += answer
            self._queued += len(answer)
        stream.is_closing |= is_last or stream.conversation.has_ended

    def _send(self, ends: _Ends) -> Iterator[ip.IP]:
        """As much as the guest has room for, and then the end if that is due."""
        stream = self._streams[ends]
        while (at := stream.in_flight) < (end := min(len(stream.queued), stream.window)):
            stream.in_flight = min(at + _SEGMENT, end)
            yield self._segment(ends, tcp.TH_PUSH, at, bytes(stream.queued[at : stream.in_flight]))
        if stream.is_closing and not stream.has_closed and at == len(stream.queued):
            stream.has_closed = True
            yield self._segment(ends, tcp.TH_FIN, at)

    def _segment(self, ends: _Ends, flags: int, offset: int, data: bytes = b"") -> ip.IP:
        """`offset` counts from the first byte that is not acknowledged."""
        stream = self._streams[ends]
        segment = tcp.TCP(sport=ends[1], dport=ends[3], flags=flags | tcp.TH_ACK, data=data)
        segment.seq = (stream.acknowledged + offset) % _WRAP
        segment.ack, segment.win = stream.expected, 0xFFFF
        if flags & tcp.TH_SYN:
            segment.opts, segment.off = _LARGEST_SEGMENT, 6
        return ip.IP(src=ends[0], dst=ends[2], p=ip.IP_PROTO_TCP, data=segment)
