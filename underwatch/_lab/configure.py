"""What maintainer scripts would do to a root file system, done quickly from the host."""

import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from underwatch._lab import recipe, tools

_ALTERNATIVE = re.compile(r"--(?:install|slave)\s+(/[\w/.+-]+)\s+\S+\s+(/[\w/.+-]+)\s")
_PRIORITY = re.compile(r"--install\s+\S+\s+\S+\s+\S+\s+(-?\d+)")


def apply(tree: Path, packages: Mapping[Path, Sequence[str]]) -> None:
    """`packages` lists the files of each unpacked package."""
    for name in recipe.ROOT["directories"]:
        inside(tree, name).mkdir(parents=True, exist_ok=True)
    for name in ("run/lock", "run/postgresql"):
        inside(tree, name).chmod(0o1777)
    for name, text in recipe.ROOT["files"].items():
        _write(tree, name, text)
    _write(tree, "etc/profile", (tree / "usr/share/base-files/profile").read_text())
    _link(tree, "etc/mtab", "/proc/mounts")
    for name, target in (("var/run", "/run"), ("var/lock", "/run/lock")):
        shutil.rmtree(tree / name, ignore_errors=True)
        _link(tree, name, target)
    _add_users(tree)
    _record_packages(tree, packages)
    _add_alternatives(tree, packages)
    tools.run(tree / "usr/sbin/ldconfig", "-r", tree)
    for applet in _run_from(tree, tree / "usr/bin/busybox", "--list").split():
        if not os.path.lexists(tree / "usr/sbin" / applet):
            _link(tree, f"usr/bin/{applet}", "busybox")
    _compile_python(tree)


def inside(tree: Path, name: str) -> Path:
    """Where the guest would find `name`: an absolute link on the way must not reach the host."""
    *folders, last = name.strip("/").split("/")
    path = tree
    for folder in folders:
        path = path / folder if folder != ".." else (path if path == tree else path.parent)
        while path.is_symlink():
            path = inside(tree, str(path.parent.relative_to(tree) / path.readlink()))
    return path / last


def _write(tree: Path, name: str, text: str) -> None:
    path = inside(tree, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    # The old file is a hard link that other root file systems share.
    path.unlink(missing_ok=True)
    path.write_text(text, encoding="utf-8", errors="surrogateescape")
    path.chmod(0o644)


def _link(tree: Path, name: str, target: str) -> None:
    path = inside(tree, name)
    if path.parent.is_dir() and not os.path.lexists(path):
        path.symlink_to(target)


def _add_users(tree: Path) -> None:
    passwd = (tree / "usr/share/base-passwd/passwd.master").read_text()
    group = (tree / "usr/share/base-passwd/group.master").read_text()
    for name, user in recipe.ROOT["users"].items():
        passwd += f"{name}:*:{user['id']}:{user['id']}::{user['home']}:/bin/bash\n"
        group += f"{name}:*:{user['id']}:\n"
    _write(tree, "etc/passwd", passwd)
    _write(tree, "etc/group", group)


def _record_packages(tree: Path, packages: Mapping[Path, Sequence[str]]) -> None:
    status = []
    for package, names in packages.items():
        control = (package / "control/control").read_text(encoding="utf-8").strip()
        status.append(f"{control}\nStatus: install ok installed\n\n")
        name = package.name.split("_")[0] + (":amd64" if "\nMulti-Arch: same" in control else "")
        _write(tree, f"var/lib/dpkg/info/{name}.list", "".join(f"/{n}\n" for n in [".", *names]))
    _write(tree, "var/lib/dpkg/info/format", "1\n")
    _write(tree, "var/lib/dpkg/status", "".join(status))


def _add_alternatives(tree: Path, packages: Iterable[Path]) -> None:
    choices = [(0, name, target) for name, target in recipe.ROOT["links"].items()]
    for script in (package / "control/postinst" for package in packages):
        text = script.read_text(errors="replace") if script.exists() else ""
        for line in text.replace("\\\n", " ").splitlines():
            if "update-alternatives" in line and (priority := _PRIORITY.search(line)):
                for name, target in _ALTERNATIVE.findall(f"{line} "):
                    choices.append((int(priority[1]), name, target))
    for _, name, target in sorted(choices, reverse=True):
        if os.path.lexists(inside(tree, target)):
            _link(tree, name, target)


def _run_from(tree: Path, binary: Path, *arguments: str | Path) -> str:
    """Runs a program of the tree on the host, with the tree's own libraries."""
    libraries = tree / "usr/lib/x86_64-linux-gnu"
    loader = libraries / "ld-linux-x86-64.so.2"
    home = {"PYTHONHOME": str(tree / "usr"), "PYTHONPATH": "", "PYTHONPYCACHEPREFIX": ""}
    return tools.run(loader, "--library-path", libraries, binary, *arguments, env=home)


def _compile_python(tree: Path) -> None:
    # Some packages ship files that are not meant to compile, so failures are not errors.
    # An absolute link, as sitecustomize.py is, would lead to a file of the host.
    script = (
        "import compileall, sys\n"
        "tree = sys.argv[1]\n"
        "for folder in sys.argv[2:]:\n"
        "    compileall.compile_dir(\n"
        "        folder, stripdir=tree, prependdir='/', limit_sl_dest=tree, quiet=2\n"
        "    )"
    )
    for python in tree.glob("usr/bin/python3.*[0-9]"):
        _run_from(tree, python, "-BSc", script, tree, *tree.glob("usr/lib/python3*"))
