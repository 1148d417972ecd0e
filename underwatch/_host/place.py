"""A guest as a user names it, and the way from that name to the engine."""

import fcntl
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from underwatch import _control, _core, _qmp
from underwatch._errors import GuestError, InputError
from underwatch._host import passage, proxmox, relay
from underwatch._host.domain import Domain, default_uri

_STOCK_TRAPS = (
    "warning: this QEMU has no channel, so each trap stops the whole domain: libvirt sends two "
    "lifecycle events for it, and holds none of the domain's disk leases until we detach"
)


@dataclass(frozen=True)
class Way:
    target: _core.Target
    qmp: Path | None = None
    """What `_qmp.direct` takes. That of a domain stays good after this process has ended."""
    domain: Domain | None = None
    spares_traps: bool = False
    """Whether traps would be stock ones under libvirt, which are used only if asked for."""


@dataclass(frozen=True, kw_only=True)
class Place:
    qmp: Path | None = None
    domain: str | None = None
    dump: Path | None = None
    profile: Path | None = None
    uri: str = field(default_factory=default_uri)

    def __post_init__(self) -> None:
        if sum(it is not None for it in (self.qmp, self.domain, self.dump)) != 1:
            raise InputError("name one guest: by its QMP socket, its libvirt domain or a dump")

    def _target(self, qmp: Path | None) -> _core.Target:
        return _core.Target(qmp=qmp, dump=self.dump, profile=self.profile)

    @contextmanager
    def reach(
        self, *, traps: Callable[[str], object] | None = None, owner: bool = False
    ) -> Iterator[Way]:
        """`traps` asks for traps by name, and takes the warning if they come at a price.

        An `owner` is the guest's one `protect`.
        """
        with ExitStack() as cleanup:
            if self.domain is not None:
                domain = cleanup.enter_context(closing(Domain(self.uri, self.domain)))
                if owner:
                    cleanup.enter_context(_claim(domain))
                types = _qmp.over(domain.raw)("qom-list-types", {"implements": "x-vmi-channel"})
                if traps and not types:
                    traps(_STOCK_TRAPS)
                    bridge = cleanup.enter_context(passage.for_stock_traps(domain))
                else:
                    bridge = cleanup.enter_context(passage.gentle(domain))
                yield Way(self._target(bridge), domain.address, domain, spares_traps=not types)
            elif self.qmp:
                if owner:
                    proxmox.check_socket(self.qmp)
                lent = relay.find(self.qmp)
                if lent and owner:
                    raise GuestError(_taken(repr(str(self.qmp))))
                if lent and traps:
                    raise GuestError("`protect` holds this guest and its traps: use --mode poll")
                yield Way(self._target(lent or self.qmp), lent or self.qmp)
            else:
                yield Way(self._target(None))


def _taken(guest: str) -> str:
    return f"another underwatch protects {guest} already: see `underwatch status`"


@contextmanager
def _claim(domain: Domain) -> Iterator[None]:
    """A QMP socket takes one client, but libvirt would let two of us act on each alarm."""
    path = _control.folder() / f"{domain.uuid}.lock"
    with path.open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise GuestError(_taken(repr(domain.name))) from None
        try:
            yield
        finally:
            path.unlink(missing_ok=True)
