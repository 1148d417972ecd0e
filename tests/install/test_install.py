"""underwatch as a user installs it, far from the checkout. `make test-install` runs these."""

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from underwatch._classifier import corpus
from underwatch._lab import Spec, boot

pytestmark = pytest.mark.timeout(1500)
ROOT = Path(__file__).parents[2]
OPTIONAL = {"dpkt", "matplotlib", "numpy", "optuna", "PIL", "scipy", "sklearn", "yara_x"}


def run(*arguments, **options):
    return subprocess.run(list(map(str, arguments)), check=True, **options)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        target = tmp_path_factory.getbasetemp() / "target"
        patch.setenv("CARGO_TARGET_DIR", os.environ.get("CARGO_TARGET_DIR", str(target)))
        run("git", "clone", "--quiet", ROOT, folder := tmp_path_factory.mktemp("clone"))
        yield folder


@pytest.fixture(scope="module")
def wheel(clone):
    """Built from the sdist, which lies beside it."""
    run(sys.executable, "-m", "build", clone)
    (built,) = clone.glob("dist/*.whl")
    return built


@pytest.fixture(scope="module", params=["wheel", "git"])
def packages(request, clone, tmp_path_factory):
    """The site-packages of ./venv, which has no extra until the last test adds them."""
    is_git = request.param == "git"
    requirement = f"git+file://{clone}" if is_git else request.getfixturevalue("wheel")
    with contextlib.chdir(tmp_path_factory.mktemp(request.param)):
        run(sys.executable, "-m", "venv", "venv")
        run("venv/bin/pip", "install", "--quiet", "--no-compile", requirement)
        yield next(Path("venv/lib").glob("*/site-packages"))


def advice(*arguments):
    """The command that an `underwatch` gives, in one line, when it lacks something."""
    done = subprocess.run(
        ["venv/bin/underwatch", *arguments],
        env={**os.environ, "UNDERWATCH_CACHE": "empty-cache"},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
    return shlex.split(re.search(r"run `(.* -m pip install .*)`", done.stderr)[1])


def test_the_archives_hold_every_file_of_the_package_but_the_recordings(clone, wheel):
    folders = {"classifier": "_classifier", "eval": "_eval", "guest-profiles": "_profiles"}
    listing = run("git", "ls-files", "underwatch", *folders, cwd=clone, capture_output=True)
    sources = {it for it in listing.stdout.decode().split() if "/recordings/" not in it}
    with tarfile.open(next(clone.glob("dist/*.tar.gz"))) as sdist, zipfile.ZipFile(wheel) as built:
        in_sdist, in_wheel = {it.partition("/")[2] for it in sdist.getnames()}, built.namelist()
    assert sources <= in_sdist
    for top, _, rest in (it.partition("/") for it in sources):
        assert str(Path("underwatch", folders.get(top, ""), rest)) in in_wheel
    shared = {it.partition("/share/underwatch/")[2] for it in in_wheel}
    assert {it.name for it in clone.glob("packaging/*.*")} - shared == {"build.py"}
    for schema in clone.glob("vmi-core/proto/*.proto"):
        assert f"underwatch/_proto/{schema.stem}_pb2.py" in in_wheel
    assert not [it for it in (*in_sdist, *in_wheel) if "/recordings" in it]


def test_an_installed_protect_stops_the_scrambler_with_no_extra(packages):
    assert not {"classifier", "eval", "tests", *OPTIONAL} & set(os.listdir(packages))  # noqa: PTH208
    assert not list(packages.rglob("*.trace"))
    with boot(Spec(files={"/usr/local/bin/scrambler": corpus.scrambler()})) as guest:
        arguments = ["protect", "--qmp", guest.qmp, "--on-alarm", "pause", "--json"]
        with subprocess.Popen(["venv/bin/underwatch", *arguments], stdout=subprocess.PIPE) as it:
            try:
                events = map(json.loads, it.stdout)
                assert next(events)["type"] == "ready"
                guest.start("scrambler /home/user/documents")
                assert next(e for e in events if e["type"] == "alarm")["comm"] == "scrambler"
                assert guest.paused
            finally:
                it.send_signal(signal.SIGINT)
                it.communicate()
        assert it.returncode == 0


def test_each_command_works_once_its_own_advice_is_followed(packages, clone):
    for extra, *arguments in (["eval"], ["sandbox", "/bin/true"], ["lab"], ["train"]):
        assert f"underwatch[{extra}] @ " in advice(extra, *arguments)[-1]
    run(*advice("lab"), "--quiet", "--no-compile")
    run("venv/bin/underwatch", "lab", "--documents", 1, "--", "true")

    run(*advice("train"), "--quiet", "--no-compile")
    run(*advice("train"), "--quiet", cwd=clone)
    run("venv/bin/underwatch", "train", "--architecture", "single")
    assert Path("model.uwm").stat().st_size

    run(*advice("eval"), "--quiet", "--no-compile")
    run("venv/bin/underwatch", "eval", "--quick", "replay")
    run("venv/bin/underwatch", "sandbox", "/bin/true", "--network", "fake")
