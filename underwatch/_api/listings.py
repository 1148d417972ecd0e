"""The engine's listings as plain values, for `ps` and the API."""

from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any, Literal

from google.protobuf.message import Message

from underwatch import _core
from underwatch._proto.guest_pb2 import Listing
from underwatch._tracing import check_pid

Subject = Literal[
    "processes", "environments", "open_files", "sockets", "mappings", "modules", "hidden"
]
Row = dict[str, Any]


def read(
    guest: _core.Guest, subject: Subject, pids: Sequence[int]
) -> tuple[Iterator[Row], list[Row]]:
    """The rows of a subject, and the gaps in them. With no `pids`, those of the whole guest."""
    listing = Listing.FromString(guest.listing(subject, [check_pid(pid) for pid in pids]))
    return _rows(getattr(listing, subject)), list(_rows(listing.gaps))


def _rows(messages: Sequence[Message]) -> Iterator[Row]:
    """There may be millions, so the schema is looked at only once."""
    if not messages:
        return
    fields = messages[0].DESCRIPTOR.fields
    names = [it.name for it in fields]
    optional = [it.name for it in fields if it.has_presence]
    repeated = [it.name for it in fields if it.is_repeated]
    values = attrgetter(*names)
    for message in messages:
        row = dict(zip(names, values(message), strict=True))
        for name in optional:
            if not (row[name] or message.HasField(name)):
                row[name] = None
        for name in repeated:
            row[name] = tuple(row[name])
        yield row
