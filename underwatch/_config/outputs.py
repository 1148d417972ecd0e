"""The `[outputs]` tables of the configuration. packaging/config.toml describes each key."""

import base64
import re
import socket
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, NamedTuple, get_args
from urllib.parse import SplitResult, urlsplit

from underwatch._config.tables import (
    at_key,
    choice,
    decode,
    integer,
    path,
    regular_file,
    text,
    texts,
)
from underwatch._credentials import Tls, is_loopback, read_secret
from underwatch._errors import InputError
from underwatch._events import Event, type_of
from underwatch._fleet.access import HOST_NAME, Access, Login
from underwatch._proto import events_pb2 as pb

# The transport, and a socket's path or a host and port.
_SyslogAddress = tuple[str, str | tuple[str, int]]
_Types = frozenset[type[Event]]
_TYPES: dict[str, type[Event]] = {type_of(kind()): kind for kind in get_args(Event)}
# A busy guest gives several points a minute, so an output takes them only if it lists them.
_USUAL: _Types = frozenset(_TYPES.values()) - {pb.Point}
INCIDENT_EVENTS: _Types = frozenset({pb.Alarm, pb.VaultReport, pb.Decision})
_TROUBLE: _Types = INCIDENT_EVENTS | {pb.Coverage, pb.BlindSpot, pb.GuestChange, pb.DiskChange}

_FACILITIES = {"user": 1, "daemon": 3, "auth": 4, "authpriv": 10} | {
    f"local{number}": 16 + number for number in range(8)
}
_SYSLOG_PORTS = {"udp": 514, "tcp": 514, "tls": 6514, "relp": 2514, "relps": 2514}
_SHORTEST_KEY = 16


def _event_types(names: list[str]) -> _Types:
    if not all(name.lower() in _TYPES for name in names):
        raise InputError(f"may list only {', '.join(sorted(_TYPES))}")
    return frozenset(_TYPES[name.lower()] for name in names)


def _url(
    given: str, schemes: Collection[str] = ("https", "http"), forms: str = "https://HOST/PATH"
) -> SplitResult:
    with suppress(ValueError):
        url = urlsplit(given)
        if "@" in url.netloc:
            raise InputError("must hold no user or password: secrets go in files")
        is_plain = re.fullmatch(r"[!-~]+", given)
        if is_plain and url.scheme in schemes and url.hostname and url.port != 0:
            return url
    raise InputError(f"must be {forms}, in ASCII and without spaces")


def _syslog_address(given: str) -> _SyslogAddress:
    if given.startswith("/"):
        return "unix", given
    forms = "a socket's path, or tcp://HOST:PORT or the like with udp, tls, relp or relps"
    url = _url(given, _SYSLOG_PORTS, forms)
    return url.scheme, (url.hostname or "", url.port or _SYSLOG_PORTS[url.scheme])


def _signing_key(secret: str) -> bytes:
    key = secret.encode()
    if secret.startswith("whsec_"):
        try:
            key = base64.b64decode(secret.removeprefix("whsec_") + "==")
        except ValueError:
            raise InputError("what follows whsec_ must be base64") from None
    if len(key) < _SHORTEST_KEY:
        raise InputError(f"the secret must have at least {_SHORTEST_KEY} bytes")
    return key


def _header_value(secret: str) -> str:
    if not (secret.isascii() and secret.isprintable()):
        raise InputError("must hold one line, such as Bearer TOKEN")
    return secret


def _listen_address(given: str) -> str:
    address = given.strip("[]")
    if address.count(":") == 1 or "/" in address:
        raise InputError("must be an address alone: the port is a setting of its own")
    if not address.isascii():
        raise InputError("must be in ASCII")
    return address


def _host_name(name: str) -> str:
    if not HOST_NAME.fullmatch(name):
        raise InputError("must be a host name: letters, digits, - and _, parted by dots")
    return name


def _own_name() -> str:
    return ".".join(re.findall(r"[\w-]+", socket.gethostname(), re.ASCII)) or "localhost"


_Events = Annotated[_Types, texts, _event_types]
_Format = Annotated[str, choice(("json", "ocsf"))]
_File = Annotated[Path | None, path, regular_file]


@dataclass(frozen=True, kw_only=True)
class _TlsFiles:
    ca_file: _File = None
    cert_file: _File = None
    key_file: _File = None

    @property
    def tls(self) -> Tls:
        return Tls(self.ca_file, self.cert_file, self.key_file)

    def _check_tls(self, lacking: str | None) -> None:
        """`lacking` says what TLS would need, if this destination is without it."""
        if given := [name for name in ("ca_file", "cert_file", "key_file") if getattr(self, name)]:
            with at_key(given[0]):
                if lacking:
                    raise InputError(f"needs {lacking}")
                Tls(self.ca_file).context()
            with at_key(given[-1]):
                self.tls.context()


@dataclass(frozen=True, kw_only=True)
class JsonLines:
    """`[outputs.jsonl]`: a file of events."""

    file: Annotated[Path, "path", path] = Path("/var/log/underwatch/events.jsonl")
    events: _Events = _USUAL
    format: _Format = "json"


@dataclass(frozen=True, kw_only=True)
class Syslog(_TlsFiles):
    """`[outputs.syslog]`: a syslog server, or the local socket."""

    address: Annotated[_SyslogAddress, text, _syslog_address] = ("unix", "/dev/log")
    facility: Annotated[int, choice(tuple(_FACILITIES)), _FACILITIES.get] = _FACILITIES["daemon"]
    framing: Annotated[str | None, choice(("octet-counting", "newline"))] = None
    """How messages are told apart on tcp and tls (RFC 6587). By default their octets are counted.

    RFC 5425 requires that for TLS, and syslog-ng's `syslog()` source for both. Its `network()`
    source and Logstash need newlines, as Fluentd does by default. rsyslog takes either.
    """
    events: _Events = _USUAL - {pb.Stage}
    format: _Format = "json"

    def check(self) -> None:
        """Refuses TLS files that are unusable, and settings that this address has no use for."""
        if self.framing and self.address[0] not in ("tcp", "tls"):
            with at_key("framing"):
                raise InputError("needs a tcp:// or tls:// address")
        has_tls = self.address[0] in ("tls", "relps")
        self._check_tls(None if has_tls else "a tls:// or relps:// address")


@dataclass(frozen=True, kw_only=True, repr=False)
class Webhook(_TlsFiles):
    """`[outputs.webhook]`: a URL that gets a signed POST for each event."""

    url: Annotated[SplitResult, text, _url]
    key: Annotated[bytes, "secret_file", path, read_secret, _signing_key]
    authorization: Annotated[str | None, "authorization_file", path, read_secret, _header_value] = (
        None
    )
    events: _Events = _TROUBLE
    format: _Format = "json"

    def check(self) -> None:
        """Refuses a token without TLS, and TLS files that cannot be used."""
        has_tls = self.url.scheme == "https"
        if self.authorization and not has_tls and not is_loopback(self.url.hostname or ""):
            with at_key("url"):
                raise InputError("the token would cross the network in the clear: use https://")
        self._check_tls(None if has_tls else "an https:// URL")


@dataclass(frozen=True, kw_only=True, repr=False)
class Nats(_TlsFiles):
    """`[outputs.nats]`: the fleet's broker."""

    login: Annotated[Login, "credentials_file", path, Login.read] = field(default_factory=Login)
    servers: Annotated[list[str], texts]
    heartbeat_seconds: Annotated[int, integer(1, 60)] = 10
    events: _Types = INCIDENT_EVENTS

    @property
    def access(self) -> Access:
        """How to reach the broker."""
        return Access.checked(self.servers, self.login, self.tls)

    def check(self) -> None:
        """Refuses servers and TLS files that cannot be used."""
        self._check_tls(None)
        with at_key("servers"):
            _ = self.access


class Metrics(NamedTuple):
    """`[outputs.metrics]`: where Prometheus's metrics are served."""

    address: Annotated[str, text, _listen_address] = "127.0.0.1"
    port: Annotated[int, integer(1, 65535)] = 9753


Destination = JsonLines | Syslog | Webhook | Nats
"""The settings of an output that takes events."""


@dataclass(frozen=True, kw_only=True)
class OutputSettings:
    """`[outputs]`. By default there are none."""

    host: Annotated[str, text, _host_name] = field(default_factory=_own_name)
    spool: Annotated[Path, path] = Path("/var/lib/underwatch/spool")
    spool_megabytes: Annotated[int, integer(1, 4096)] = 64
    metrics: Metrics | None = None
    jsonl: JsonLines | None = None
    syslog: Syslog | None = None
    webhook: Webhook | None = None
    nats: Nats | None = None

    @property
    def destinations(self) -> dict[str, Destination]:
        """The outputs that take events, by name."""
        return {name: it for name, it in vars(self).items() if isinstance(it, Destination)}


def parse(values: object, base: Path) -> OutputSettings:
    """Reads `[outputs]` alone, with its secrets. Relative paths start at `base`."""
    return decode(OutputSettings, values, ("outputs",), base)
