"""What a report is made from. Every path and name here is already escaped."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

Fact = dict[str, Any]
"""An object of report.json."""

PLACEHOLDER_MARK = "/run/.stage"
"""The script that the fake network serves tries to read this, which shows that it ran."""

Ending = Literal[
    "exited", "timeout", "refused", "crashed", "processes", "disk", "trace", "interrupted", "lost"
]


@dataclass(frozen=True)
class State:
    """A name on a disk, before or after a run."""

    kind: Literal["file", "folder", "link", "other"]
    mode: int
    size: int
    entropy: float | None = None
    fingerprint: bytes | None = None
    """Equal for equal content, and None if that could not be read."""
    target: str | None = None
    outcome: str | None = None
    """What became of its content, if it is from before a run and both disks were read."""
    is_doubtful: bool = False
    """Whether that outcome cannot be told from damage."""


@dataclass(frozen=True)
class CoreDump:
    """The saved memory of one process."""

    pid: int
    name: str
    file: Path


@dataclass(kw_only=True)
class SandboxRun:
    """How a sample was run, and how the run ended."""

    command: list[str]
    path: str
    """Of the sample, in the guest."""
    interpreter: str | None = None
    is_emulated: bool = False
    user: str
    network: str
    image: str | None
    timeout: float
    ending: Ending = "refused"
    detail: str = ""
    """A clause that says why it ended so."""
    was_shut_down: bool = False
    """Whether the guest was halted, powered off or rebooted while the sample ran."""
    output: bytes = b""
    sleeps: list[Fact] = field(default_factory=list)
    """The time at which each sleep that was cut short ended, and the seconds that were skipped."""
    skipped: int = 0
    """Seconds by which the clock was moved on, also for waits that never ended."""
    busy: float = 0
    """Seconds for which the guest's processor was not idle."""


@dataclass(kw_only=True)
class Request:
    """What one connection sent to the fake network, decrypted, and what it was answered."""

    address: str
    port: int
    is_tls: bool = False
    server_name: str | None = None
    tls_failure: str | None = None
    method: str | None = None
    """None if it is not HTTP. Then all that was sent is the body."""
    url: str | None = None
    head: bytes = b""
    body: bytearray = field(default_factory=bytearray)
    size: int = 0
    """Of the body as it was sent, which may be more than was kept."""
    is_whole: bool = True
    answer: bytes = b""
    served: str | None = None
    """The name of the analyst's file, if that was the answer."""


@dataclass(kw_only=True)
class Evidence:
    """All that is known of a sandbox run, a trace or an incident."""

    kind: Literal["sandbox", "trace", "incident"]
    subject: Fact
    sample: Path | None = None
    trace: Path | None = None
    run: SandboxRun | None = None
    differences: dict[str, tuple[State | None, State | None]] = field(default_factory=dict)
    """Before and after, for each path at which the disks differ."""
    originals: dict[str, tuple[State, str]] = field(default_factory=dict)
    """What a vault has of each damaged file, and how it was damaged."""
    contents: dict[str, Path] = field(default_factory=dict)
    """The last known content of new and changed files."""
    cores: list[CoreDump] = field(default_factory=list)
    capture: Path | None = None
    conversations: list[Fact] = field(default_factory=list)
    lookups: list[Fact] = field(default_factory=list)
    requests: list[Request] = field(default_factory=list)
    secrets: dict[str, bytes] = field(default_factory=dict)
    """For each decoy, bytes that only it holds."""
    static: Fact | None = None
    archive: Fact | None = None
    """The archive that the sample came in."""
    members: list[Path] = field(default_factory=list)
    """If the subject is an archive of several programs, the folders of their reports."""
    incident: Fact | None = None
    caveats: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    """Caveats grave enough that the verdict cannot be clean."""
    new_processes: list[Fact] = field(default_factory=list)
    """The processes that began during a run and were still there at its end."""
