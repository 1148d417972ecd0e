"""A certificate authority that lasts for one run, and vouches for any server."""

import datetime
import functools
import os
import re
import ssl
from contextlib import suppress
from ipaddress import IPv4Address

import dpkt
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

# The guest's clock may be moved on by a year.
_VALID = datetime.timedelta(days=400)
_CACHED = 64
_HANDSHAKE, _SERVER_NAME = 22, 0
_LONGEST_HELLO = 32 << 10
_LONGEST_NAME = 255
_CERTIFIABLE = re.compile(rb"[!-~]+")
_SIGNS = x509.KeyUsage(True, False, False, False, False, True, True, False, False)


def _name(common: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common[:64])])


class Authority:
    """Its key is made for the run, and is never written to a disk."""

    def __init__(self) -> None:
        self._key, self._server_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
        self._name = _name("Corporate Root CA")
        own = self._draft(self._name, self._key).add_extension(_SIGNS, True)
        self.certificate = self._signed(own.add_extension(x509.BasicConstraints(True, 0), True))
        """In PEM, for the guest to trust."""
        self.context = functools.lru_cache(_CACHED)(self._context)
        """The TLS settings of the server with this name or address."""

    def _draft(self, name: x509.Name, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
        now, public = datetime.datetime.now(datetime.UTC), key.public_key()
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        serial = x509.random_serial_number()
        draft = x509.CertificateBuilder(
            self._name, name, public, serial, now - _VALID, now + _VALID
        )
        own = x509.SubjectKeyIdentifier.from_public_key(public)
        return draft.add_extension(own, False).add_extension(issuer, False)

    def _signed(self, draft: x509.CertificateBuilder) -> bytes:
        return draft.sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM)

    def _context(self, host: str | IPv4Address) -> ssl.SSLContext:
        named = x509.DNSName(host) if isinstance(host, str) else x509.IPAddress(host)
        draft = self._draft(_name(str(host)), self._server_key)
        draft = draft.add_extension(x509.SubjectAlternativeName([named]), False)
        draft = draft.add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False)
        key = self._server_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        # Samples carry old libraries, and there is nothing here to keep secret.
        context.minimum_version = ssl.TLSVersion.MINIMUM_SUPPORTED
        context.set_ciphers("ALL:@SECLEVEL=0")
        context.set_alpn_protocols(["http/1.1"])
        context.num_tickets = 0
        with os.fdopen(os.memfd_create("certificate"), "wb", buffering=0) as file:
            file.write(key + self._signed(draft))
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
        return context


def _server_name(start: bytes) -> bytes | None:
    """The name in a client's first message: empty if it has none, and None until it is whole.

    Python's own callback for the name prints a traceback for one that is not ASCII.
    """
    # On a malformed message dpkt raises whatever its parsing ran into. OpenSSL then refuses it.
    with suppress(Exception):
        records = dpkt.ssl.tls_multi_factory(start)[0]
        hello = b"".join(it.data for it in records if it.type == _HANDSHAKE)
        if len(hello) < 4 + int.from_bytes(hello[1:4]):
            can_go_on = len(start) < _LONGEST_HELLO and all(it.type == _HANDSHAKE for it in records)
            return None if can_go_on else b""
        names = dict(dpkt.ssl.TLSHandshake(hello).data.extensions)[_SERVER_NAME]
        # The list's length, and the kind and length of its one name, come first.
        return bytes(names[5:][:_LONGEST_NAME])
    return b""


class TlsSession:
    """The server's end of one TLS connection, on bytes in memory."""

    def __init__(self, authority: Authority, address: IPv4Address) -> None:
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._authority, self._address = authority, address
        self._start = b""
        self._session: ssl.SSLObject | None = None
        self.server_name: bytes | None = None
        """The name that the client asked for."""
        self.failure: str | None = None
        """OpenSSL's word for why it broke off, as when a client trusts only its own authority."""

    def _open(self, data: bytes) -> ssl.SSLObject | None:
        """Begins the handshake once it is known which certificate the client expects."""
        self._start += data
        if (name := _server_name(self._start)) is None:
            return None
        self.server_name = name
        host = name.decode() if _CERTIFIABLE.fullmatch(name) else self._address
        return self._authority.context(host).wrap_bio(self._incoming, self._outgoing, True)

    def decrypt(self, data: bytes) -> bytes:
        """Takes what came from the client, and returns the plain text in it."""
        if self.failure:
            return b""
        self._incoming.write(data)
        self._session = self._session or self._open(data)
        if not self._session:
            return b""
        plain = bytearray()
        try:
            while part := self._session.read(1 << 16):
                plain += part
        except (ssl.SSLWantReadError, ssl.SSLZeroReturnError):
            pass
        except ssl.SSLError as error:
            self.failure = str(error.reason or "error").lower().replace("_", " ")
        if self._incoming.pending > 1 << 16:
            self._incoming.read()
        return bytes(plain)

    def encrypt(self, plain: bytes, is_last: bool) -> bytes:
        """What is to be sent: any part of the handshake, this text, and perhaps the end."""
        if not self._session:
            return b""
        try:
            if plain:
                self._session.write(plain)
            if is_last:
                self._session.unwrap()
        # The client's own goodbye is not waited for, and after a failure nothing can be sent.
        except ssl.SSLError:
            pass
        return self._outgoing.read()
