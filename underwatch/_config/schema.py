"""The tables of the configuration file, and the settings of one guest."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, ClassVar

from underwatch._classifier import SHIPPED_MODEL
from underwatch._config.outputs import OutputSettings
from underwatch._config.tables import SettingError, amount, choice, flag, integer, path, text, texts
from underwatch._errors import InputError
from underwatch._vault import retention
from underwatch._vault.retention import Limits

VERSION = 1
ACTIONS = ("log", "pause", "kill")
ESCALATIONS = ("auto", "trap", "poll")
POLLINGS = ("adaptive", "constant")
CPU_BUDGETS = (2, 6400)
"""The least and the most, in percent of one core."""
_LEAST_SPACE = 16 << 20
_RATES = (100 << 10, 1 << 40)


def _bytes(value: object) -> int | None:
    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?([KMGT]?)(?:I?B)?", str(value).strip().upper())
    return int(float(match[1]) * 1024 ** " KMGT".index(match[2] or " ")) if match else None


def size(value: object) -> int:
    """Reads a size such as 50G, in bytes."""
    if (number := _bytes(value) or 0) < _LEAST_SPACE:
        raise InputError("give a size of at least 16M, such as 500M or 50G")
    return number


def rate(value: object) -> int:
    """Reads a rate such as 200M or 200MB/s, in bytes a second. 0 stands for no limit."""
    number = _bytes(str(value).strip().removesuffix("/s"))
    if number is None or not (number == 0 or _RATES[0] <= number <= _RATES[1]):
        raise InputError("give bytes a second from 100K to 1T, such as 200M, or 0 for no limit")
    return number


def _cpu_budget(value: object) -> float:
    least, most = CPU_BUDGETS
    if (percent := amount(most)(value)) < least:
        raise InputError(f"must be at least {least}: it is in percent of one core")
    return percent


def _vault(value: object) -> Path | None:
    if value is True:
        raise InputError("must be a folder in quotes, or false")
    return None if value is False else path(value)


def _guest_path(given: str) -> str:
    steps = given.split("/")
    if steps[0] or ".." in steps or "*" in given:
        raise InputError("must be one whole path in the guest, from /, without * or ..")
    return "/" + "/".join(step for step in steps if step not in ("", "."))


def _hashes(given: list[str]) -> frozenset[str]:
    if not all(re.fullmatch("[0-9a-fA-F]{64}", it) for it in given):
        raise InputError("must be the 64 hexadecimal digits that `sha256sum` prints")
    return frozenset(map(str.lower, given))


def _user(value: object) -> int:
    if isinstance(value, str):
        raise InputError("must be the number that `id -u NAME` prints in the guest")
    return integer(0, 2**32 - 2)(value)


@dataclass(frozen=True, kw_only=True)
class Rule:
    """An allow rule: a process, of which every part that is given must hold, a folder, or both."""

    executable: Annotated[str | None, text, _guest_path] = None
    sha256: Annotated[frozenset[str], texts, _hashes] = frozenset()
    script: Annotated[str | None, text, _guest_path] = None
    user: Annotated[int | None, _user] = None
    cgroup: Annotated[str | None, text, _guest_path] = None
    folder: Annotated[str | None, text, _guest_path] = None
    """Damage at or below it raises no alarm of the files detector, whoever did it."""

    REFUSED: ClassVar = dict.fromkeys(
        ("name", "comm", "process"),
        "any process can take any name: allow by executable and sha256 instead",
    )

    @property
    def names_process(self) -> bool:
        """Whether it is a rule for the detector of calls."""
        return any(it is not None for it in (self.executable, self.user, self.cgroup))

    def check(self) -> None:
        """Refuses a rule that is incomplete, or that would allow every process or every file."""
        if self == Rule():
            raise InputError(
                "a rule needs an executable with its sha256, a user, a cgroup or a folder"
            )
        if self.executable and not self.sha256:
            raise SettingError(
                ("executable",), "needs a sha256 beside it: run `sha256sum` in the guest"
            )
        for key in ("sha256", "script"):
            if getattr(self, key) and not self.executable:
                raise SettingError((key,), "needs an executable beside it")
        if self.cgroup == "/" and self.executable is None and self.user is None:
            raise SettingError(("cgroup",), "would allow every process: name a cgroup below /")
        if self.folder == "/":
            raise SettingError(("folder",), "would allow damage to any file: name a folder below /")

    def given(self) -> dict[str, str | int | list[str]]:
        """The keys that are set, with their values."""
        parts = vars(self) | {"sha256": sorted(self.sha256) or None}
        return {key: value for key, value in parts.items() if value is not None}

    def __str__(self) -> str:
        return ", ".join(f"{key} {it}" for key, it in self.given().items() if key != "sha256")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How one guest is protected, whether flags or `[defaults]` and `[[guest]]` say so."""

    watch: Annotated[bool, flag] = True
    disk_only: Annotated[bool, flag] = False
    on_alarm: Annotated[str, choice(ACTIONS)] = "log"
    escalate: Annotated[str, choice(ESCALATIONS)] = "auto"
    polling: Annotated[str, choice(POLLINGS)] = "adaptive"
    model: Annotated[Path, path] = SHIPPED_MODEL
    model_version: int = 0
    """Changes when the model's file does."""
    profile: Annotated[Path | None, path] = None
    cpu_budget: Annotated[float | None, _cpu_budget] = None
    vault: Annotated[Path | None, _vault] = None
    keep_days: Annotated[float | None, amount(retention.MAX_DAYS)] = None
    keep_space: Annotated[int | None, size] = None
    keep_incident_days: Annotated[float | None, amount(retention.MAX_DAYS)] = None
    copy_rate: Annotated[int | None, rate] = None
    allow: tuple[Rule, ...] = ()

    @property
    def limits(self) -> Limits:
        """What the guest's part of the vault keeps to."""
        return Limits(
            age=int((self.keep_days or 0) * retention.DAY) or Limits.age,
            space=self.keep_space,
            incident_age=int((self.keep_incident_days or 0) * retention.DAY) or Limits.incident_age,
            rate=Limits.rate if self.copy_rate is None else self.copy_rate,
        )

    def needs_attaching(self, before: "Settings") -> bool:
        """Whether a setting differs that cannot change while a watch runs."""
        fixed = ("watch", "disk_only", "escalate", "model", "model_version", "profile", "vault")
        return any(getattr(self, name) != getattr(before, name) for name in fixed)


@dataclass(frozen=True, kw_only=True)
class GuestTable(Settings):
    """`[[guest]]`: settings for the guests whose names match."""

    name: Annotated[Sequence[str], texts]


@dataclass(frozen=True, kw_only=True)
class LibvirtTable:
    """`[libvirt]`: which domains are protected."""

    uri: Annotated[str | None, text] = None
    domains: Annotated[Sequence[str], texts] = ("*",)


@dataclass(frozen=True, kw_only=True)
class QmpTable:
    """`[qmp]`: patterns of the sockets whose guests are protected."""

    sockets: Annotated[Sequence[str], texts]


@dataclass(frozen=True, kw_only=True)
class ConfigFile:
    """The whole file. packaging/config.toml describes each key."""

    version: Annotated[int, integer(1, VERSION)] = 1
    cpu_budget: Annotated[float, _cpu_budget] = 100
    libvirt: LibvirtTable | None = None
    qmp: QmpTable | None = None
    defaults: Settings = field(default_factory=Settings)
    guest: tuple[GuestTable, ...] = ()
    outputs: OutputSettings = field(default_factory=OutputSettings)

    REFUSED: ClassVar = dict.fromkeys(
        Settings.__annotations__.keys() - {"model_version"},
        "belongs under [defaults] or a [[guest]]",
    )
