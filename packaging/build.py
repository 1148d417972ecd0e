"""Builds the portable wheel and the Debian package. `make wheel` and `make deb` run this.

One package serves Debian 12 and 13. Their Python libraries are too old for underwatch, so it
bundles those of requirements.lock in a virtual environment of its own, /usr/lib/underwatch.
"""

import email.utils
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

import click

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PYTHONS = "3.11", "3.13"
"""Those of Debian 12 and 13. debian/control must allow the same."""
GLIBC_MINOR = 36
"""That of Debian 12, which no bundled library may exceed."""
_PACKAGES = "usr/lib/underwatch/packages"
_COMPLETIONS = {
    "bash": "usr/share/bash-completion/completions/underwatch",
    "fish": "usr/share/fish/vendor_completions.d/underwatch.fish",
    "zsh": "usr/share/zsh/vendor-completions/_underwatch",
}
_COPIES = {
    "packaging/config.toml": "etc/underwatch/config.toml",
    "packaging/logrotate.conf": "etc/logrotate.d/underwatch",
    "requirements.lock": "usr/share/underwatch/extras/requirements.lock",
    "CHANGELOG.md": "usr/share/doc/underwatch/CHANGELOG.md",
    "README.md": "usr/share/doc/underwatch/README.md",
}


def _run(*line: str | Path, cwd: Path = ROOT) -> None:
    subprocess.run(line, cwd=cwd, check=True)


def _module(*arguments: str | Path) -> None:
    _run(sys.executable, "-m", *arguments)


def _output(*line: str | Path, **environment: str) -> str:
    return subprocess.check_output(line, cwd=ROOT, env=os.environ | environment, text=True)


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def _publish(built: Path) -> None:
    """Moves a file to build/, where it is then the only one of its kind."""
    for earlier in BUILD.glob(f"underwatch[-_]*{built.suffix}"):
        earlier.unlink()
    print(Path(shutil.move(built, BUILD)).relative_to(ROOT))


def _copy_crate_licenses(into: Path) -> None:
    """Copies the licence texts of the crates that are linked into the binaries."""
    manifest = "--locked", "--manifest-path=vmi-core/Cargo.toml"
    tree = "--workspace", "--edges=normal,no-proc-macro", "--prefix=none"
    linked = {
        tuple(it.split()[:2]) for it in _output("cargo", "tree", *manifest, *tree).split("\n")
    }
    platform = "--filter-platform=x86_64-unknown-linux-gnu"
    metadata = _output("cargo", "metadata", *manifest, platform, "--format-version=1")
    for crate in json.loads(metadata)["packages"]:
        if crate["source"] and (crate["name"], f"v{crate['version']}") in linked:
            folder = into / f"{crate['name']}-{crate['version']}"
            facts = (f"{key}: {crate[key]}\n" for key in ("authors", "license", "repository"))
            _write(folder / "ABOUT", "".join(facts))
            for file in Path(crate["manifest_path"]).parent.iterdir():
                if file.is_file() and file.name.upper().startswith(("LICEN", "COPY", "NOTICE")):
                    shutil.copyfile(file, folder / file.name)


def _install_libraries(wheel: Path, packages: Path, scratch: Path) -> None:
    """Installs underwatch for each Python into one folder. A compiled module's name has its ABI."""
    locked = "--quiet", f"--constraint={ROOT}/requirements.lock"
    # pip cannot build for another Python, and some libraries of pure Python publish no wheel.
    _module("pip", "wheel", *locked, f"--wheel-dir={scratch}/wheels", wheel)
    platforms = ["manylinux2014", *(f"manylinux_2_{it}" for it in range(17, GLIBC_MINOR + 1))]
    for python in PYTHONS:
        _module(
            *("pip", "install", *locked, "--no-compile", "--only-binary=:all:"),
            *("--no-warn-conflicts", "--root-user-action=ignore", f"--python-version={python}"),
            *(f"--platform={it}_x86_64" for it in platforms),
            f"--find-links={scratch}/wheels",
            f"--target={scratch / python}",
            wheel,
        )
        shutil.copytree(scratch / python, packages, dirs_exist_ok=True)
    shutil.rmtree(packages / "bin")
    # Only PyPy uses these.
    for unused in packages.glob("zstandard/_cffi.*"):
        unused.unlink()
    # underwatch/_extras.py tells a packaged installation by its installer.
    for facts in packages.glob("*.dist-info"):
        (facts / "INSTALLER").write_text("dpkg\n")
        for name in ("RECORD", "direct_url.json"):
            (facts / name).unlink(missing_ok=True)


def _lay_out(root: Path, wheel: Path, scratch: Path) -> None:
    """Fills `root` with the package's files, but for those that debian/ names itself."""
    packages = root / _PACKAGES
    _install_libraries(wheel, packages, scratch)
    (packages / "share").rename(root / "usr/share")
    recordings = "corpus/recordings"
    (packages / "underwatch/_classifier" / recordings).mkdir()
    for pattern in ("*.trace", "index.jsonl"):
        for file in (ROOT / "classifier" / recordings).glob(pattern):
            shutil.copy(file, packages / "underwatch/_classifier" / recordings)

    _write(
        packages.with_name("pyvenv.cfg"), "home = /usr/bin\ninclude-system-site-packages = false\n"
    )
    for python in PYTHONS:
        site = f"lib/python{python}/site-packages"
        # The second folder is where debian/bin/install-extra installs.
        searched = f"/{_PACKAGES}\n/usr/local/lib/underwatch/{site}\n"
        _write(packages.parent / site / "underwatch.pth", searched)
    for extra, requirements in PROJECT["optional-dependencies"].items():
        if extra != "dev":
            _write(
                root / f"usr/share/underwatch/extras/{extra}.txt", "\n".join(requirements) + "\n"
            )

    command = Path(sys.executable).with_name("underwatch")
    for shell, path in _COMPLETIONS.items():
        _write(root / path, _output(command, _UNDERWATCH_COMPLETE=f"{shell}_source"))
    for source, path in _COPIES.items():
        _write(root / path, (ROOT / source).read_text())
    shutil.copytree(ROOT / "docs", root / "usr/share/doc/underwatch/docs")


def _changelog() -> str:
    """The version has the time of the commit, so that apt takes a later build for an upgrade."""
    is_clone = (ROOT / ".git").exists()
    seconds = int(_output("git", "log", "-1", "--format=%ct") if is_clone else time.time())
    version = f"{PROJECT['version']}+{time.strftime('%Y%m%d.%H%M%S', time.gmtime(seconds))}"
    control = (ROOT / "packaging/debian/control").read_text()
    maintainer = email.message_from_string(control)["Maintainer"]
    return (
        f"underwatch ({version}) unstable; urgency=medium\n\n  * See CHANGELOG.md.\n\n"
        f" -- {maintainer}  {email.utils.formatdate(seconds).replace('-0000', '+0000')}\n"
    )


@click.group(help=__doc__)
def main() -> None:
    os.umask(0o022)
    BUILD.mkdir(exist_ok=True)


@main.command()
def wheel() -> None:
    """Builds the wheel, which auditwheel checks and tags with the oldest glibc that it runs on."""
    with tempfile.TemporaryDirectory(dir=BUILD) as name:
        scratch = Path(name)
        options = "--quiet", "--no-deps", "--no-build-isolation", f"--wheel-dir={scratch}"
        _module("pip", "wheel", *options, ROOT)
        _module("wheel", "unpack", f"--dest={scratch}/tree", *scratch.glob("*.whl"))
        [facts] = scratch.glob("tree/*/*.dist-info")
        _copy_crate_licenses(facts / "licenses/crates")
        _module("wheel", "pack", f"--dest-dir={scratch}", facts.parent)
        _module("auditwheel", "repair", f"--wheel-dir={scratch}/audited", *scratch.glob("*.whl"))
        _publish(*scratch.glob("audited/*.whl"))


@main.command()
def deb() -> None:
    """Builds the Debian package from the wheel in build/."""
    source = BUILD / "deb/underwatch"
    shutil.rmtree(source.parent, ignore_errors=True)
    shutil.copytree(ROOT / "packaging/debian", source / "debian")
    shutil.copy(ROOT / "packaging/underwatch.service", source / "debian")
    (source / "debian/changelog").write_text(_changelog())
    [built] = BUILD.glob("underwatch-*.whl")
    _lay_out(source / "root", built, source.parent)
    _run("dpkg-buildpackage", "--build=binary", "--no-sign", "--no-pre-clean", cwd=source)
    _publish(*source.parent.glob("*.deb"))
    shutil.rmtree(source.parent)


if __name__ == "__main__":
    main()
