"""Debian's packages, through apt with private lists: no root, and nothing is installed."""

import logging
import os
import re
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from underwatch._errors import InputError
from underwatch._lab import cache, tools

_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
_DEBIAN_SUITE = r"(bullseye|bookworm|trixie|forky|sid|(old|un)?stable|testing)"
_HOST_SETTINGS = re.compile(r"^Acquire::(?:https?::|Check-).*$", re.MULTILINE | re.IGNORECASE)
_LISTS_LIFETIME = 24 * 3600
_log = logging.getLogger(__name__)


def source_lines(suite: str, kind: str) -> str:
    """The sources.list of a suite, on the host's mirror."""
    if mirror := os.environ.get("UNDERWATCH_MIRROR", "").rstrip("/"):
        mirrors = {"": mirror, "-security": f"{mirror}-security"}
    else:
        targets = tools.run(
            "apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI) $(RELEASE)"
        )
        mirrors = {
            pocket: found[1]
            for pocket in ("", "-security")
            if (found := re.search(rf"^(\S*debian\S*) {_DEBIAN_SUITE}{pocket}$", targets, re.M))
        }
    if "" not in mirrors:
        raise InputError("apt knows no Debian mirror: set UNDERWATCH_MIRROR to the URL of one")
    if not _KEYRING.exists():
        raise InputError(
            "lab guests need Debian's keys: run `sudo apt-get install debian-archive-keyring`"
        )
    return "".join(
        f"{kind} [signed-by={_KEYRING}] {url} {suite}{pocket} main\n"
        for pocket, url in mirrors.items()
    )


class Archive:
    """One Debian suite, as seen from a machine with nothing installed."""

    def __init__(self, suite: str, *, sources: bool = False, architecture: str = "amd64") -> None:
        self._suite, self._architecture = suite, architecture
        self._kind = "deb-src" if sources else "deb"
        name = suite if architecture == "amd64" else f"{suite}-{architecture}"
        self._home = cache.folder(f"apt/{name}-sources" if sources else f"apt/{name}")

    def unpack(self, names: Sequence[str], *, dependencies: bool = True) -> list[Path]:
        """A folder for each package, holding `files` and `control`."""
        with cache.locked(self._home):
            self._require_lists()
            self._require_known([name for name in names if not name.startswith("?")])
            try:
                debs = self._download(names, dependencies)
            except tools.ToolError:
                # Mirrors drop a package when an update replaces it.
                self._update()
                debs = self._download(names, dependencies)
        return [cache.entry("packages", deb.stem, partial(_extract, deb)) for deb in debs]

    def dependency(self, metapackage: str) -> str:
        """The package that a metapackage stands for today."""
        with cache.locked(self._home):
            self._require_lists()
            found = re.search(r"Depends: (\S+)", self._apt("apt-cache", "depends", metapackage))
        if not found:
            raise InputError(f"Debian {self._suite} has no {metapackage} on this mirror")
        return found[1]

    def source_version(self, name: str) -> str:
        """The version of a source package that `source` would fetch."""
        with cache.locked(self._home):
            self._require_lists()
            empty = self._home / "empty"
            listing = self._apt("apt-get", "source", "--print-uris", name, cwd=empty)
        found = re.search(r"^'\S+' [^_]+_(\S+)\.dsc ", listing, re.MULTILINE)
        if not found:
            raise InputError(f"Debian {self._suite} has no source of {name} on this mirror")
        return found[1]

    def source(self, name: str, into: Path) -> Path:
        """A source package's tree, with Debian's patches applied."""
        with cache.locked(self._home):
            self._update()
            self._apt("apt-get", "source", name, cwd=into)
        return next(path for path in into.glob(f"{name}-*") if path.is_dir())

    def _apt(self, tool: str, *arguments: str, cwd: Path | None = None) -> str:
        config = {"APT_CONFIG": str(self._home / "apt.conf")}
        return tools.run(tool, "-qq", *arguments, cwd=cwd or self._home / "archives", env=config)

    def _require_lists(self) -> None:
        stamp = self._home / "updated"
        if not stamp.exists() or time.time() - stamp.stat().st_mtime > _LISTS_LIFETIME:
            self._update()

    def _require_known(self, names: Sequence[str]) -> None:
        """Raises for an unknown name, which apt would take for a pattern and fetch matches of."""
        known = set(self._apt("apt-cache", "pkgnames", "--all-names").split())
        if unknown := [name for name in names if name not in known]:
            raise InputError(f"Debian {self._suite} has no package {', '.join(unknown)}")

    def _update(self) -> None:
        _log.info("Reading the package lists of Debian %s", self._suite)
        home = self._home
        for name in ("lists/partial", "archives/partial", "empty"):
            (home / name).mkdir(parents=True, exist_ok=True)
        (home / "status").touch()
        (home / "sources.list").write_text(source_lines(self._suite, self._kind))
        settings = {
            "Dir::State": home,
            "Dir::State::status": home / "status",
            "Dir::Cache": home,
            "Dir::Etc::main": home / "status",
            "Dir::Etc::preferences": home / "status",
            "Dir::Etc::sourcelist": home / "sources.list",
            **{f"Dir::Etc::{x}parts": home / "empty" for x in ("", "source", "preferences")},
            "APT::Architecture": self._architecture,
            "APT::Architectures": self._architecture,
            "APT::Install-Recommends": "false",
            "APT::Sandbox::User": "root",
            "Acquire::Languages": "none",
            "Acquire::Retries": "3",
            "Debug::NoLocking": "true",
        }
        lines = [f'{name} "{value}";' for name, value in settings.items()]
        lines += _HOST_SETTINGS.findall(tools.run("apt-config", "dump"))
        (home / "apt.conf").write_text("\n".join(lines) + "\n")
        self._apt("apt-get", "update", "--error-on=any")
        (home / "updated").touch()

    def _download(self, names: Sequence[str], dependencies: bool) -> list[Path]:
        if dependencies:
            plan = self._apt("apt-get", "install", "--simulate", "--", *names)
            names = re.findall(r"^Inst (\S+)", plan, re.MULTILINE)
        # apt lists only what is missing from its folder, so ask from an empty one.
        listing = self._apt("apt-get", "download", "--print-uris", *names, cwd=self._home / "empty")
        debs = re.findall(r"^'\S+' (\S+) (\d+)", listing, re.MULTILINE)
        missing = [
            name.split("_")[0]
            for name, size in debs
            if not (path := self._home / "archives" / name).exists()
            or path.stat().st_size != int(size)
        ]
        if missing:
            _log.info("Downloading %d of Debian's packages", len(missing))
            self._apt("apt-get", "download", *missing)
        return [self._home / "archives" / name for name, _ in debs]


def _extract(deb: Path, into: Path) -> None:
    tools.run("dpkg-deb", "--extract", deb, into / "files")
    tools.run("dpkg-deb", "--control", deb, into / "control")


def check_names(names: Sequence[str]) -> None:
    """Raises for a name that no Debian package could have."""
    for name in names:
        if not re.fullmatch(r"[a-z0-9][a-z0-9+.-]+", name):
            raise InputError(f"{name!r} is not the name of a Debian package")
