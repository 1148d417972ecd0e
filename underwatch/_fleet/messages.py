"""What crosses the broker. packaging/fleet.proto declares and explains the same messages."""

from dataclasses import dataclass, field
from typing import Annotated, TypeVar

from pure_protobuf.annotations import Field, double
from pure_protobuf.message import BaseMessage

_Message = TypeVar("_Message", bound=BaseMessage)
_ZERO = double(0)


@dataclass
class Alarm(BaseMessage):
    uid: Annotated[str, Field(1)] = ""
    time: Annotated[double, Field(2)] = _ZERO
    guest: Annotated[str, Field(3)] = ""
    id: Annotated[str, Field(4)] = ""
    pid: Annotated[int, Field(5)] = 0
    comm: Annotated[str, Field(6)] = ""
    files: Annotated[int, Field(7)] = 0
    action: Annotated[str, Field(8)] = ""
    scope: Annotated[str, Field(9)] = ""
    score: Annotated[double, Field(10)] = _ZERO
    paths: Annotated[list[str], Field(11)] = field(default_factory=list)
    reasons: Annotated[list[str], Field(12)] = field(default_factory=list)


@dataclass
class Incident(BaseMessage):
    uid: Annotated[str, Field(1)] = ""
    time: Annotated[double, Field(2)] = _ZERO
    guest: Annotated[str, Field(3)] = ""
    id: Annotated[str, Field(4)] = ""
    pid: Annotated[int | None, Field(5)] = None
    comm: Annotated[str | None, Field(6)] = None
    files: Annotated[int | None, Field(7)] = None
    action: Annotated[str | None, Field(8)] = None
    kept: Annotated[int | None, Field(9)] = None
    lost: Annotated[int | None, Field(10)] = None
    decision: Annotated[str | None, Field(11)] = None


@dataclass
class Guest(BaseMessage):
    name: Annotated[str, Field(1)] = ""
    state: Annotated[str, Field(2)] = ""
    reason: Annotated[str, Field(3)] = ""
    driver: Annotated[str, Field(4)] = ""
    kernel: Annotated[str, Field(5)] = ""
    action: Annotated[str, Field(6)] = ""
    seen: Annotated[int, Field(7)] = 0
    missed: Annotated[int, Field(8)] = 0
    points: Annotated[str, Field(9)] = ""
    waiting: Annotated[list[str], Field(10)] = field(default_factory=list)


@dataclass
class Heartbeat(BaseMessage):
    time: Annotated[double, Field(1)] = _ZERO
    version: Annotated[str, Field(2)] = ""
    interval: Annotated[int, Field(3)] = 0
    stopped: Annotated[bool, Field(4)] = False
    waiting: Annotated[int, Field(5)] = 0
    dropped: Annotated[int, Field(6)] = 0
    guests: Annotated[list[Guest], Field(7)] = field(default_factory=list)


@dataclass
class Job(BaseMessage):
    batch: Annotated[str, Field(1)] = ""
    number: Annotated[int, Field(2)] = 0
    name: Annotated[bytes, Field(3)] = b""
    arguments: Annotated[list[bytes], Field(4)] = field(default_factory=list)
    timeout: Annotated[double, Field(5)] = _ZERO
    user: Annotated[str, Field(6)] = ""
    network: Annotated[str, Field(7)] = ""


@dataclass
class Result(BaseMessage):
    number: Annotated[int, Field(1)] = 0
    worker: Annotated[str, Field(2)] = ""
    problem: Annotated[str, Field(3)] = ""
    report: Annotated[str, Field(4)] = ""


def decode(kind: type[_Message], data: bytes) -> _Message | None:
    """None for what is no such message: whoever may publish can publish anything."""
    try:
        return kind.loads(data)
    except Exception:
        return None
