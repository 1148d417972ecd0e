"""The values that the API returns.

Text from a guest has a backslash doubled, and each byte of a control character or of invalid
UTF-8 written as `\\xNN`, so it is safe to print and nothing is lost.
"""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True, slots=True)
class Process:
    """A process or a kernel thread of a guest."""

    pid: int
    ppid: int
    uid: int | None
    """The effective user; `None` if it could not be read."""
    comm: str
    argv: tuple[str, ...]
    """Empty for a kernel thread, and where the arguments are paged out."""
    threads: int = 1
    kernel_thread: bool = False
    executable: str | None = None
    """As `/proc/PID/exe` gives it. `None` if there is none, or it could not be read."""
    cgroup: str | None = None
    container: str | None = None
    """Its id or name, or else its PID namespace as `pid:[N]`. `None` outside containers."""
    container_pid: int | None = None
    """The PID in its own PID namespace, unless that is the guest's first."""


@dataclass(frozen=True, kw_only=True, slots=True)
class OpenFile:
    """One descriptor of a process."""

    pid: int
    comm: str
    fd: int
    path: str | None
    """As `/proc/PID/fd` gives it. `None` if it could not be read."""
    kind: str
    """`file`, `folder`, `socket`, `pipe`, `device` or `other`."""
    access: str
    """`r`, `w` or `rw`, or empty for a descriptor that is only a name."""
    position: int
    inode: int


@dataclass(frozen=True, kw_only=True, slots=True)
class Socket:
    """A socket, once for each descriptor of it."""

    pid: int | None
    """`None`, as `comm` and `fd` are, for a TCP connection that no process has open."""
    comm: str | None
    fd: int | None
    protocol: str
    """Such as `tcp`, `udp6` or `unix`."""
    kind: str
    """Such as `stream` or `dgram`."""
    state: str
    """Such as `LISTEN` or `ESTABLISHED`."""
    local: str | None
    """`host:port`, or a UNIX socket's name. `None` for a family whose addresses are not read."""
    remote: str | None
    inode: int | None
    peer_inode: int | None
    """That of the other end of a UNIX socket."""
    namespace: int
    """The inode number of its network namespace."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Mapping:
    """One line of `/proc/PID/maps`."""

    pid: int
    comm: str
    start: int
    end: int
    permissions: str
    offset: int
    inode: int
    path: str | None
    """A path, a name such as `[heap]`, or empty. `None` if it could not be read."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Module:
    """A kernel module."""

    name: str
    size: int
    address: int
    state: str
    """`live`, `loading`, `unloading` or `unformed`."""
    references: int | None
    used_by: tuple[str, ...]
    taints: str
    """The kernel's letters, such as `OE` for an unsigned module from outside its tree."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Hidden:
    """Something that hides from the guest's own tools."""

    kind: str
    pid: int | None
    name: str
    reason: str


@dataclass(frozen=True, kw_only=True, slots=True)
class Saved:
    """A file that was read out of a guest."""

    size: int
    missing: int
    """How many bytes belong in it, and were not in the guest's RAM."""
    complete: bool


@dataclass(frozen=True, kw_only=True, slots=True)
class Origin:
    """The code from which a call was made."""

    kind: str
    """The class: `libc`, `executable`, `anonymous` or `mismatch`."""
    object: str
    """The path of the file that holds the code, `[vdso]` or `[anonymous]`."""
    offset: int
    flaw: str | None
    """`None` unless the call is flagged."""
    reason: str | None


@dataclass(frozen=True, kw_only=True, slots=True)
class Call:
    """One system call."""

    time: float
    """The host's clock at entry, in seconds since 1970."""
    pid: int
    tid: int
    comm: str
    name: str
    args: tuple[int, ...]
    """The six argument registers, as signed 64-bit numbers."""
    ret: int | None
    """An error is a negative errno. `None` if the return was not seen."""
    text: str
    """The call as strace shows it."""
    decoded: tuple[str, ...] = ()
    """Each argument as `text` has it."""
    origin: Origin | None = None
    """`None` if it was not checked, or its code could not be read."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Summary:
    """The counts of a trace that has ended."""

    seen: int
    missed: int
    """Reads and writes that the guest counted and polling did not see."""
    dropped: int
    """Seen, and lost because they were not read in time."""
    trapped: int
