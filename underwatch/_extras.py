"""The optional parts of an installation, and how to install one that is missing.

underwatch is not on PyPI, so the advice never gives its bare name, which anybody could register.
"""

import importlib.metadata
import importlib.util
import json
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from underwatch._errors import InputError

_LAB = ("numpy", "PIL")
_SANDBOX = (*_LAB, "cryptography", "dpkt", "elftools", "h11", "py7zr", "pyzipper", "yara_x")
_TRAIN = ("numpy", "optuna", "sklearn")
MODULES = {
    "lab": _LAB,
    "sandbox": _SANDBOX,
    "train": _TRAIN,
    "eval": (*_SANDBOX, *_TRAIN, "matplotlib", "scipy"),
}
"""What each extra of pyproject.toml brings."""
RECORDINGS = "classifier/corpus/recordings"
"""The folder of the repository from which the recordings are installed."""
_INSTALL_EXTRA = "/usr/lib/underwatch/bin/install-extra"


@dataclass(frozen=True)
class InstallSource:
    """Where underwatch was installed from, as the installer noted it (PEP 610)."""

    clone: Path | None = None
    editable: bool = False
    archive: str | None = None
    git: str | None = None
    is_debian_package: bool = False


def origin() -> InstallSource:
    """This installation's source, which is empty if none was noted or its file has gone."""
    try:
        distribution = importlib.metadata.distribution("underwatch")
        if distribution.read_text("INSTALLER") == "dpkg\n":
            return InstallSource(is_debian_package=True)
        noted = json.loads(distribution.read_text("direct_url.json") or "{}")
        url = urlsplit(noted["url"])
        path = Path(unquote(url.path))
        if "vcs_info" in noted:
            # Debian 12's pip refuses `NAME @ URL` if the URL has no host.
            address = noted["url"].replace("file:///", "file://localhost/")
            return InstallSource(git=f"git+{address}@{noted['vcs_info']['commit_id']}")
        if url.scheme == "file" and not path.exists():
            return InstallSource()
        if "dir_info" in noted:
            return InstallSource(clone=path, editable=bool(noted["dir_info"].get("editable")))
        return InstallSource(archive=noted["url"])
    except (ImportError, KeyError, OSError, ValueError):
        return InstallSource()


def require(extra: str, what: str = "") -> None:
    """Raises unless the extra is installed. `what` needs it, by default the command of its name."""
    if all(map(importlib.util.find_spec, MODULES[extra])):
        return
    source = origin()
    if source.is_debian_package:
        fix = f"`sudo {_INSTALL_EXTRA} {extra}`"
    elif url := source.git or source.archive:
        fix = _pip(f"underwatch[{extra}] @ {url}")
    elif source.clone:
        fix = _pip(*["--editable"] * source.editable, f"{source.clone}[{extra}]")
    else:
        fix = f"{_pip(f'.[{extra}]')} in a clone of underwatch"
    raise InputError(f"{what or f'`{extra}`'} needs the extra [{extra}]: run {fix}")


def missing_recordings() -> InputError:
    """The error that says how to install the corpus's recordings."""
    if git := origin().git:
        fix = _pip(f"{git}#subdirectory={RECORDINGS}")
    else:
        fix = f"{_pip(f'./{RECORDINGS}')} in a clone of underwatch"
    return InputError(f"the corpus's recordings are a package of their own: run {fix}")


def _pip(*arguments: str) -> str:
    return f"`{shlex.join([sys.executable, '-m', 'pip', 'install', *arguments])}`"
