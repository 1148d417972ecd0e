"""What a vault stores, as protobuf messages. A field's number never changes or is used again.

Times are nanoseconds since 1970, on the host's clock unless a name or a note says the guest's.
"""

from dataclasses import dataclass, field
from typing import Annotated

from pure_protobuf.annotations import Field
from pure_protobuf.message import BaseMessage


@dataclass
class Link(BaseMessage):
    """A qcow2 file with what the guest overwrote between `time` and the next link's."""

    name: Annotated[str, Field(1)] = ""
    time: Annotated[int, Field(2)] = 0
    pinned_until: Annotated[int, Field(3)] = 0
    absorbed: Annotated[bool, Field(4)] = False
    """It is no restore point any more: the link before it is being merged into it."""
    overwritten: Annotated[int, Field(5)] = 0
    """How many bytes it must hold, by QEMU's count. Known once the next link exists."""
    sha256: Annotated[bytes, Field(6)] = b""
    """Empty until the file is final and has been found whole."""
    broken: Annotated[bool, Field(7)] = False
    """QEMU gave up on a copy, and let the guest's write go ahead."""


@dataclass
class Disk(BaseMessage):
    name: Annotated[str, Field(1)] = ""
    device: Annotated[str, Field(2)] = ""
    image: Annotated[bytes, Field(3)] = b""
    format: Annotated[str, Field(4)] = ""
    size: Annotated[int, Field(5)] = 0
    links: Annotated[list[Link], Field(6)] = field(default_factory=list)
    """Oldest first."""
    image_mtime: Annotated[int, Field(7)] = 0
    """Of the image when QEMU was seen to exit. The links fit it for as long as that stays."""


@dataclass
class Points(BaseMessage):
    socket: Annotated[bytes, Field(1)] = b""
    disks: Annotated[list[Disk], Field(2)] = field(default_factory=list)


@dataclass
class Process(BaseMessage):
    pid: Annotated[int, Field(1)] = 0
    ppid: Annotated[int, Field(2)] = 0
    uid: Annotated[int, Field(3)] = 0
    comm: Annotated[bytes, Field(4)] = b""
    argv: Annotated[list[bytes], Field(5)] = field(default_factory=list)
    executable: Annotated[bytes, Field(6)] = b""
    guilty: Annotated[bool, Field(7)] = False
    """False for the family's ancestors."""


@dataclass
class Mount(BaseMessage):
    path: Annotated[bytes, Field(1)] = b""
    kind: Annotated[bytes, Field(2)] = b""
    uuid: Annotated[bytes, Field(3)] = b""
    root: Annotated[bytes, Field(4)] = b""
    """The folder of the file system that shows at `path`."""


@dataclass
class Sample(BaseMessage):
    """The first bytes that a read or a write moved."""

    offset: Annotated[int, Field(1)] = 0
    head: Annotated[bytes, Field(2)] = b""


@dataclass
class Touch(BaseMessage):
    """The first thing that a family did to a path."""

    path: Annotated[bytes, Field(1)] = b""
    how: Annotated[str, Field(2)] = ""
    guest_time: Annotated[int, Field(3)] = 0
    existed: Annotated[bool, Field(4)] = False
    """Whether it is known that there was a file to lose."""
    size: Annotated[int, Field(5)] = 0
    """Of that file, or 0 if it is not known."""
    read: Annotated[Sample | None, Field(6)] = None
    written: Annotated[Sample | None, Field(7)] = None
    intact_at: Annotated[int, Field(8)] = 0
    """When the family began to read it from the start, having changed nothing of it. Or 0."""
    written_at: Annotated[int, Field(9)] = 0
    """When the family was first seen to write it or cut it short, or 0."""
    moved_to: Annotated[bytes, Field(10)] = b""


@dataclass
class Name(BaseMessage):
    path: Annotated[bytes, Field(1)] = b""
    inode: Annotated[int, Field(2)] = 0
    """0 if nothing has this name now."""
    guest_time: Annotated[int, Field(3)] = 0
    """Of its last change, or 0 if that was neither during the attack nor a moment before."""
    is_folder: Annotated[bool, Field(4)] = False

    def has_changed(self) -> bool:
        return bool(self.guest_time or not self.inode)


@dataclass
class Change(BaseMessage):
    path: Annotated[bytes, Field(1)] = b""
    time: Annotated[int, Field(2)] = 0


@dataclass
class Case(BaseMessage):
    """What the engine knows of a family."""

    began: Annotated[int, Field(1)] = 0
    """The family changed nothing before this."""
    guest_began: Annotated[int, Field(2)] = 0
    """0 if the guest's clock could not be read."""
    guest_until: Annotated[int, Field(3)] = 0
    ended: Annotated[int, Field(4)] = 0
    processes: Annotated[list[Process], Field(5)] = field(default_factory=list)
    mounts: Annotated[list[Mount], Field(6)] = field(default_factory=list)
    touches: Annotated[list[Touch], Field(7)] = field(default_factory=list)
    folders: Annotated[list[bytes], Field(8)] = field(default_factory=list)
    """Those that the family listed, and those that changed during the attack."""
    cached: Annotated[list[Name], Field(9)] = field(default_factory=list)
    """From the guest's cache of names: files that changed, and the rest of changed folders."""
    others: Annotated[list[Name], Field(10)] = field(default_factory=list)
    """What other processes were seen to change, and when they last did. The inode is 0 for a
    removal, and otherwise 1."""
    has_gaps: Annotated[bool, Field(11)] = False
    """Whether the guest counted changes by the family that polling did not see."""
    visited: Annotated[list[bytes], Field(12)] = field(default_factory=list)
    """The folders that the family listed, or in which it read or changed a file."""
    earlier: Annotated[list[Change], Field(13)] = field(default_factory=list)
    """By programs that a guilty shell ran before the attack, and that took no part in it."""
    guest_noticed: Annotated[int, Field(14)] = 0
    """The family very probably changed nothing before this."""

    def resume_blind(self) -> None:
        """Nobody saw what a living family did next, so the disk alone can tell."""
        if not self.ended:
            self.guest_until = 2**63 - 1
            self.cached = [name for name in self.cached if name.has_changed()]


UNSEEN = "unseen"
EARLIER = "changed earlier"
"""Two ways for `Original.how`: by calls that polling missed, and as in `Case.earlier`."""


@dataclass
class Original(BaseMessage):
    path: Annotated[bytes, Field(1)] = b""
    how: Annotated[str, Field(2)] = ""
    mode: Annotated[int, Field(3)] = 0
    uid: Annotated[int, Field(4)] = 0
    gid: Annotated[int, Field(5)] = 0
    mtime: Annotated[int, Field(6)] = 0
    atime: Annotated[int, Field(7)] = 0
    offset: Annotated[int, Field(8)] = 0
    """In the incident's file of originals. That of a symbolic link is its target."""
    size: Annotated[int, Field(9)] = 0
    sha256: Annotated[bytes, Field(10)] = b""
    as_of: Annotated[int, Field(11)] = 0
    """The restore point's time, or 0 if it came from the guest's memory alone."""
    doubt: Annotated[str, Field(12)] = ""
    inode: Annotated[int, Field(13)] = 0


@dataclass
class Loss(BaseMessage):
    path: Annotated[bytes, Field(1)] = b""
    reason: Annotated[str, Field(2)] = ""


@dataclass
class Exhibit(BaseMessage):
    """A file in the incident's folder."""

    name: Annotated[str, Field(1)] = ""
    size: Annotated[int, Field(2)] = 0
    sha256: Annotated[bytes, Field(3)] = b""


@dataclass
class Incident(BaseMessage):
    id: Annotated[str, Field(1)] = ""
    time: Annotated[int, Field(2)] = 0
    pid: Annotated[int, Field(3)] = 0
    comm: Annotated[str, Field(4)] = ""
    """Escaped, as the reasons are."""
    action: Annotated[str, Field(5)] = ""
    reasons: Annotated[list[str], Field(6)] = field(default_factory=list)
    case: Annotated[Case, Field(7)] = field(default_factory=Case)
    originals: Annotated[list[Original], Field(8)] = field(default_factory=list)
    losses: Annotated[list[Loss], Field(9)] = field(default_factory=list)
    exhibits: Annotated[list[Exhibit], Field(10)] = field(default_factory=list)
    salvaged: Annotated[bool, Field(11)] = False
    """Whether each file of `case` is among the originals or the losses."""
    strays: Annotated[list[bytes], Field(12)] = field(default_factory=list)
    """In no point, and made unseen: by the family, or by another process just before."""

    def is_settled(self) -> bool:
        return self.salvaged and (self.case.ended > 0 or self.action in ("allow", "kill"))
