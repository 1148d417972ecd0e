"""How a sample is run."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from underwatch._classifier import SHIPPED_MODEL
from underwatch._errors import InputError
from underwatch._lab import Spec

MAX_TIMEOUT = 24 * 3600
MAX_MIB = 1 << 20
MAX_ARGUMENTS = 4000
_MIN_MEMORY_MIB = 256
_LONGEST_PASSWORD = 1000


@dataclass(frozen=True, kw_only=True)
class SandboxSettings:
    """The options of `underwatch sandbox`, checked."""

    arguments: Sequence[str] = ()
    timeout: float = 60
    user: str = "root"
    network: str = "none"
    memory_mib: int = 1024
    disk_mib: int = 1024
    trace_mib: int = 256
    kernel: str = "6.1"
    packages: Sequence[str] = ()
    files: Mapping[str, Path] = field(default_factory=dict)
    """The host's file or folder for each absolute path in the guest."""
    image: Path | None = None
    serve: Mapping[str, Path] = field(default_factory=dict)
    """The host's file for each pattern of URLs."""
    password: str = "infected"
    rules: Sequence[Path] = ()
    """Of YARA."""
    behaviour_rules: Sequence[Path] = ()
    model: Path = SHIPPED_MODEL

    def __post_init__(self) -> None:
        Spec(kernel=self.kernel, files=self.files)
        if not 0 < self.timeout <= MAX_TIMEOUT:
            raise InputError(f"--timeout is above 0 and at most {MAX_TIMEOUT} seconds")
        limits = ("memory", _MIN_MEMORY_MIB), ("disk", 1), ("trace", 1)
        for name, least in limits:
            if not least <= getattr(self, f"{name}_mib") <= MAX_MIB:
                flag = name if name == "memory" else f"max-{name}"
                raise InputError(f"--{flag} runs from {least} to {MAX_MIB} MiB")
        if self.network not in ("none", "fake"):
            raise InputError(f"there is no network {self.network!r}: use none or fake")
        if not re.fullmatch(r"\d{1,9}|[A-Za-z_][\w.-]{0,31}", self.user, re.ASCII):
            raise InputError(f"{self.user!r} is neither the name nor the number of a user")
        words = list(map(os.fsencode, self.arguments))
        if len(words) > MAX_ARGUMENTS or any(b"\0" in word for word in words):
            raise InputError(f"a sample takes up to {MAX_ARGUMENTS} arguments, with no NUL in them")
        if len(self.password) > _LONGEST_PASSWORD:
            raise InputError(f"--password has at most {_LONGEST_PASSWORD} characters")
        if self.image and self.packages:
            raise InputError("--package adds to the lab guest: with --image, use --file instead")

    def check_network(self) -> None:
        """Refuses files to serve with no network. A worker learns its network with each job."""
        if self.serve and self.network != "fake":
            raise InputError("--serve needs a network to serve on: add --network fake")
