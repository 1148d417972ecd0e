"""Syslog: RFC 5424 over RELP, TLS, TCP or UDP, or the local socket. Each message is JSON."""

import os
import socket
import ssl
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from datetime import UTC, datetime

from underwatch._config.outputs import Syslog
from underwatch._errors import Error
from underwatch._outputs.records import Record, render, syslog_severity
from underwatch._outputs.sinks import relp
from underwatch._outputs.sinks.base import Sink

# rsyslog cuts a message off at 8,096 bytes, unless it is told otherwise.
_LONGEST = 8000
_TIMEOUT = 10


class SyslogSink(Sink):
    """Sends each record as one syslog message."""

    def __init__(self, settings: Syslog) -> None:
        self._settings = settings
        self._transport, self._address = settings.address
        self.batch = 1 if self._transport in ("unix", "udp") else 64

    def send(self, records: Sequence[Record]) -> None:
        """Sends the records over the configured transport."""
        address, messages = self._address, list(map(self._message, records))
        try:
            if isinstance(address, str):
                _datagram(socket.AF_UNIX, address, messages[0])
            elif self._transport == "udp":
                family, *_, peer = socket.getaddrinfo(*address, type=socket.SOCK_DGRAM)[0]
                _datagram(family, peer, messages[0])
            else:
                self._stream(address, messages)
        except OSError as error:
            name = address if isinstance(address, str) else f"{address[0]} port {address[1]}"
            raise Error(f"cannot send to {name} ({error.strerror or error})") from None

    def _message(self, record: Record) -> bytes:
        priority = self._settings.facility * 8 + syslog_severity(record)
        if self._transport == "unix":
            # journald does not read RFC 5424.
            head = f"<{priority}>underwatch[{os.getpid()}]: "
        else:
            when = datetime.fromtimestamp(record["time"], UTC).isoformat(timespec="microseconds")
            head = f"<{priority}>1 {when} {record['host']} underwatch - {record['type']} - "
        return head.encode() + render(record, self._settings.format, _LONGEST - len(head))

    def _stream(self, address: tuple[str, int], messages: Sequence[bytes]) -> None:
        with ExitStack() as cleanup:
            connection = cleanup.enter_context(socket.create_connection(address, _TIMEOUT))
            if self._transport in ("tls", "relps"):
                connection = cleanup.enter_context(self._secured(connection, address[0]))
            if self._transport in ("relp", "relps"):
                relp.deliver(connection, messages)
            else:
                connection.sendall(b"".join(map(self._frame, messages)))
                _await_close(connection)

    def _frame(self, message: bytes) -> bytes:
        """No guest can put a newline into a message: `render` gives only printable ASCII."""
        if self._settings.framing == "newline":
            return message + b"\n"
        return b"%d %s" % (len(message), message)

    def _secured(self, connection: socket.socket, name: str) -> ssl.SSLSocket:
        began = time.monotonic()
        secured = self._settings.tls.context().wrap_socket(connection, server_hostname=name)
        # In TLS 1.3 a server refuses our certificate only after our half of the handshake, and
        # once we have sent and closed, its refusal looks like its closing in turn.
        secured.settimeout(0.25 + 2 * (time.monotonic() - began))
        try:
            secured.recv(1)
            raise OSError("it hung up: check the client certificate")
        except TimeoutError:
            secured.settimeout(_TIMEOUT)
            return secured
        except OSError:
            secured.close()
            raise


def _await_close(connection: socket.socket) -> None:
    """Syslog has no receipt, but a receiver closes in turn only once it has read it all."""
    if isinstance(connection, ssl.SSLSocket):
        with suppress(ssl.SSLEOFError):
            connection.unwrap()
    else:
        connection.shutdown(socket.SHUT_WR)
        if connection.recv(1):
            raise OSError("it answered, which a plain syslog server never does")


def _datagram(family: int, address: str | tuple[object, ...], message: bytes) -> None:
    with socket.socket(family, socket.SOCK_DGRAM) as connection:
        connection.settimeout(_TIMEOUT)
        connection.connect(address)
        connection.send(message)
