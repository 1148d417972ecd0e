"""Frames in, frames out: ARP, DHCP, ping, DNS, and a TCP server on every address and port."""

from collections.abc import Iterator
from contextlib import suppress
from ipaddress import IPv4Address

from dpkt import arp, dhcp, dns, ethernet, icmp, ip, tcp, udp

from underwatch._report.addresses import FIRST_ANSWER, GATEWAY, GUEST
from underwatch._sandbox.network.server import FakeServer
from underwatch._sandbox.network.stages import Stages
from underwatch._sandbox.network.streams import Streams
from underwatch._sandbox.network.tls import Authority
from underwatch._text import escaped

MAX_NAMES = MAX_PEERS = 5000
_KEPT_BYTES = 512
_MAC = bytes.fromhex("525400123401")
_LEASE = {
    dhcp.DHCP_OPT_SERVER_ID: GATEWAY.packed,
    dhcp.DHCP_OPT_LEASE_SEC: (7 * 24 * 3600).to_bytes(4),
    dhcp.DHCP_OPT_NETMASK: IPv4Address("255.255.255.0").packed,
    dhcp.DHCP_OPT_ROUTER: GATEWAY.packed,
    dhcp.DHCP_OPT_DNS_SVRS: GATEWAY.packed,
}
_DHCP_ANSWERS = {dhcp.DHCPDISCOVER: dhcp.DHCPOFFER, dhcp.DHCPREQUEST: dhcp.DHCPACK}


class FakeNetwork:
    """Answers the guest's frames, and records the names and peers that it asked for."""

    def __init__(self, stages: Stages) -> None:
        self.names: dict[str, IPv4Address] = {}
        self.received: dict[tuple[str, IPv4Address, int], bytes] = {}
        """The first bytes sent to each protocol, address and port."""
        self._names_by_address: dict[IPv4Address, str] = {}
        self.server = FakeServer(Authority(), stages, self._names_by_address)
        self._streams = Streams(self.server)
        self._guest_mac = b"\xff" * 6

    def is_awaited(self) -> bool:
        """Whether the guest may be waiting for something that will come."""
        return self._streams.has_more_to_say

    def answer(self, frame: bytes, now: float) -> list[bytes]:
        """The frames that answer one. An empty frame only lets time pass."""
        packets = list(self._streams.idle(now))
        # On a malformed packet dpkt raises whatever its parsing ran into.
        with suppress(Exception):
            packets += self._replies(ethernet.Ethernet(frame), now)
        return [bytes(self._framed(packet)) for packet in packets]

    def _framed(self, packet: object) -> ethernet.Ethernet:
        kind = ethernet.ETH_TYPE_ARP if isinstance(packet, arp.ARP) else ethernet.ETH_TYPE_IP
        return ethernet.Ethernet(src=_MAC, dst=self._guest_mac, type=kind, data=packet)

    def _replies(self, frame: ethernet.Ethernet, now: float) -> Iterator[object]:
        self._guest_mac, packet = frame.src, frame.data
        if isinstance(packet, arp.ARP):
            # A probe for the guest's own address must go unanswered, or it would give that up.
            if packet.op == arp.ARP_OP_REQUEST and packet.tpa not in (GUEST.packed, packet.spa):
                asker = {"tha": packet.sha, "tpa": packet.spa}
                yield arp.ARP(op=arp.ARP_OP_REPLY, sha=_MAC, spa=packet.tpa, **asker)
        elif isinstance(packet, ip.IP) and isinstance(packet.data, tcp.TCP):
            if self._streams.is_new(packet):
                self._record("tcp", packet)
            yield from self._streams.answer(packet, now)
        elif isinstance(packet, ip.IP) and isinstance(packet.data, udp.UDP):
            yield from self._datagram(packet)
        elif isinstance(packet.data, icmp.ICMP) and packet.data.type == icmp.ICMP_ECHO:
            echo = icmp.ICMP(type=icmp.ICMP_ECHOREPLY, data=bytes(packet.data.data))
            yield _packed(ip.IP(src=packet.dst, dst=packet.src, p=ip.IP_PROTO_ICMP, data=echo))

    def _record(self, protocol: str, packet: ip.IP) -> None:
        key = protocol, IPv4Address(packet.dst), packet.data.dport
        if key in self.received or len(self.received) < MAX_PEERS:
            sent = self.received.get(key, b"") + bytes(packet.data.data)
            self.received[key] = sent[:_KEPT_BYTES]

    def _datagram(self, packet: ip.IP) -> Iterator[ip.IP]:
        asked, ends = packet.data, {"src": packet.dst, "dst": packet.src}
        if asked.dport == 53:
            answer = self._look_up(dns.DNS(asked.data))
        elif asked.dport == 67:
            answer = _lease(dhcp.DHCP(asked.data))
            ends = {"src": GATEWAY.packed, "dst": b"\xff" * 4}
        else:
            # What a system announces to its neighbours is not addressed to anyone.
            if not IPv4Address(packet.dst).is_multicast:
                self._record("udp", packet)
            return
        reply = udp.UDP(sport=asked.dport, dport=asked.sport, ulen=8 + len(answer), data=answer)
        yield _packed(ip.IP(**ends, p=ip.IP_PROTO_UDP, data=reply))

    def _look_up(self, query: dns.DNS) -> bytes:
        """Each name gets an address of its own, by which a connection is traced back to it."""
        question = query.qd[0]
        name = escaped(question.name.lower().encode())
        if len(self.names) < MAX_NAMES:
            self.names.setdefault(name, FIRST_ANSWER + len(self.names))
            self._names_by_address[self.names[name]] = name
        address = self.names.get(name, FIRST_ANSWER + MAX_NAMES)
        record = dns.DNS.RR(name=question.name, type=dns.DNS_A, ttl=3600, ip=address.packed)
        records = [record] if question.type == dns.DNS_A else []
        flags = dns.DNS_QR | dns.DNS_RD | dns.DNS_RA
        return bytes(dns.DNS(id=query.id, op=flags, qd=[question], an=records))


def _packed(packet: ip.IP) -> ip.IP:
    """Fails here, among the guest's faults, if the answer is too long for a packet."""
    bytes(packet)
    return packet


def _lease(request: dhcp.DHCP) -> bytes:
    kind = _DHCP_ANSWERS[dict(request.opts)[dhcp.DHCP_OPT_MSGTYPE][0]]
    options = [(dhcp.DHCP_OPT_MSGTYPE, bytes([kind])), *_LEASE.items()]
    asker = {"xid": request.xid, "chaddr": request.chaddr, "flags": request.flags}
    return bytes(dhcp.DHCP(op=dhcp.DHCP_OP_REPLY, yiaddr=int(GUEST), opts=options, **asker))
