"""Reads the configuration file, and works out each guest's settings from it."""

import dataclasses
import functools
import glob
import os
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from underwatch import _core
from underwatch._config.outputs import OutputSettings
from underwatch._config.schema import VERSION, ConfigFile, Rule, Settings
from underwatch._config.source import ConfigSource
from underwatch._config.tables import SettingError, at_key, decode, regular_file
from underwatch._errors import InputError
from underwatch._hypervisor import proxmox
from underwatch._hypervisor.target import check_uri, default_uri

# Matching takes time with the square of a pattern's length.
_LONGEST_PATTERN = 255


@dataclass(frozen=True)
class Override:
    """What `[defaults]`, or one `[[guest]]`, changes for the guests that it names."""

    names: Sequence[str]
    changes: dict[str, Any]
    allow: tuple[Rule, ...]


@dataclass(frozen=True, kw_only=True)
class Config:
    """The service's configuration. By default it has no guests and no outputs."""

    cpu_budget: float = ConfigFile.cpu_budget
    uri: str | None = None
    """`None` without libvirt."""
    domains: Sequence[str] = ("*",)
    sockets: Sequence[Path] = ()
    overrides: Sequence[Override] = ()
    outputs: OutputSettings = field(default_factory=OutputSettings)

    def of(self, guest: str) -> Settings:
        """A guest's settings. Later tables overrule earlier ones, and allow rules add up."""
        found = Settings()
        for override in self.overrides:
            if matches(guest, override.names):
                found = dataclasses.replace(
                    found, allow=found.allow + override.allow, **override.changes
                )
        return found

    def meaning(self) -> Iterator[tuple[str, Mapping[str, object]]]:
        """What the file was taken to say of guests."""
        yield "host", {"cpu_budget": self.cpu_budget}
        if self.uri is not None:
            yield "libvirt", {"uri": self.uri or "default", "domains": self.domains}
        if self.sockets:
            yield "qmp", {"sockets": self.sockets}
        for override in self.overrides:
            changes = {key: it for key, it in override.changes.items() if key != "model_version"}
            yield "guests", {"name": override.names, **changes}
            for rule in override.allow:
                yield "allow", rule.given()

    @property
    def vaults(self) -> set[Path]:
        """Every vault that a table names."""
        return {vault for override in self.overrides if (vault := override.changes.get("vault"))}


def matches(name: str, patterns: Sequence[str]) -> bool:
    """Whether a name is one of the patterns or fits one, however its accents are stored."""
    name, *patterns = (unicodedata.normalize("NFC", text) for text in (name, *patterns))
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def _override(table: Settings, given: Mapping[str, Any], names: Sequence[str]) -> Override:
    keys = given.keys() - {"name", "allow"}
    return Override(names, {key: it for key, it in vars(table).items() if key in keys}, table.allow)


def _model_version(model: Path) -> int:
    """Also checks the model."""
    _core.Model(regular_file(model))
    return hash(model.read_bytes())


def _check_files(changes: dict[str, Any], model_version: Callable[[Path], int]) -> None:
    """Also notes the version of the model."""
    version = None
    if model := changes.get("model"):
        with at_key("model"):
            version = model_version(model)
    # `Path.is_file` raises for a name that is too long.
    if (profile := changes.get("profile")) and not os.path.isfile(profile):  # noqa: PTH113
        raise SettingError(("profile",), f"there is no file {profile}")
    if model:
        changes["model_version"] = version


def _check_patterns(patterns: Sequence[str]) -> None:
    if any(len(pattern) > _LONGEST_PATTERN for pattern in patterns):
        raise InputError(f"a name or a pattern may have at most {_LONGEST_PATTERN} characters")


def _sockets(given: Sequence[str], base: Path) -> list[Path]:
    _check_patterns(given)
    patterns = [Path(glob.escape(str(base)), pattern) for pattern in given]
    for pattern in patterns:
        proxmox.check_socket(pattern)
    if not all(str(pattern).isprintable() and pattern != base for pattern in patterns):
        raise InputError('must be paths, such as ["/run/guests/*.qmp"]')
    return patterns


def _check_version(version: object) -> None:
    """It comes first, since a later version's keys would be taken for mistakes."""
    if type(version) is not int or version < 1:
        raise SettingError(("version",), f"must be {VERSION}, without quotes")
    if version > VERSION:
        problem = f"the file is for a newer underwatch, and this one reads {VERSION}: upgrade it"
        raise SettingError(("version",), problem)


def _config(
    values: Mapping[str, Any], base: Path, on_bad_file: Callable[[SettingError], None]
) -> Config:
    _check_version(values.get("version", 1))
    file = decode(ConfigFile, values, (), base)
    if not (file.libvirt or file.qmp):
        raise SettingError((), "it names no guests: add a line [libvirt], or [qmp] with sockets")
    uri, domains = None, Config.domains
    if file.libvirt:
        uri, domains = file.libvirt.uri or default_uri(), file.libvirt.domains
        with at_key("libvirt", "uri"):
            check_uri(uri)
        with at_key("libvirt", "domains"):
            _check_patterns(domains)
    with at_key("qmp", "sockets"):
        sockets = _sockets(file.qmp.sockets if file.qmp else (), base)
    overrides = [_override(file.defaults, values.get("defaults", {}), ["*"])]
    model_version = functools.cache(_model_version)
    with at_key("defaults"):
        _check_files(overrides[0].changes, model_version)
    for at, guest in enumerate(file.guest):
        with at_key("guest", str(at), "name"):
            _check_patterns(guest.name)
        overrides.append(_override(guest, values["guest"][at], guest.name))
        try:
            with at_key("guest", str(at)):
                _check_files(overrides[-1].changes, model_version)
        except SettingError as error:
            on_bad_file(error)
    return Config(
        cpu_budget=file.cpu_budget,
        uri=uri,
        domains=domains,
        sockets=sockets,
        overrides=overrides,
        outputs=file.outputs,
    )


def load(path: Path, notice: Callable[[str], None] | None = None, ending: bytes = b"") -> Config:
    """Reads and checks the file, as if `ending` followed it, and changes nothing on the host.

    With a `notice`, a `[[guest]]` whose model or profile cannot be had is reported, not refused:
    at the start there are no old settings to keep, and the other guests must be watched.
    """
    source = ConfigSource(path, ending)

    def on_bad_file(error: SettingError) -> None:
        if not notice:
            raise error
        notice(f"{source.error_at(error.key, error.problem)}; its guests wait for that file")

    try:
        return _config(source.values, path.absolute().parent, on_bad_file)
    except SettingError as error:
        raise source.error_at(error.key, error.problem) from None
