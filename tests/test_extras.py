"""What an installation with no extra can do, and what it says of the rest."""

import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from nested import stage_underwatch
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from underwatch import _extras
from underwatch._report import content

ROOT = Path(__file__).parents[1]
GIT = {"url": "https://example.org/u.git", "vcs_info": {"vcs": "git", "commit_id": "1234"}}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    stage_underwatch(folder := tmp_path_factory.mktemp("base"))
    return folder


@pytest.fixture
def python(base, tmp_path):
    """Runs a Python that has only the base installation, which came from `origin`."""

    def run(*arguments, origin=None, installer="pip", **environment):
        (facts,) = base.glob("underwatch-*.dist-info")
        (facts / "INSTALLER").write_text(f"{installer}\n")
        (facts / "direct_url.json").write_text(json.dumps(origin or {}))
        own = {"PYTHONPATH": str(base), "UNDERWATCH_CACHE": "cache", **environment}
        line = [sys.executable, "-S", *map(str, arguments)]
        return subprocess.run(
            line, env=os.environ | own, cwd=tmp_path, capture_output=True, text=True
        )

    return run


def test_the_modules_that_are_looked_for_are_those_of_each_extra():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras, owners = project["optional-dependencies"], importlib.metadata.packages_distributions()
    assert extras.keys() - {"dev"} == _extras.MODULES.keys()
    for extra, modules in _extras.MODULES.items():
        named = {Requirement(it).name for it in extras[extra]}
        assert named == {canonicalize_name(owners[it][0]) for it in modules}


def test_help_and_completion_need_no_extra(python):
    assert python("-c", "import numpy").returncode
    for words in ("", "corpus", "eval", "fleet", "lab", "report", "sandbox", "train", "worker"):
        done = python("-m", "underwatch", *words.split(), "--help")
        assert done.returncode == 0 and "Usage:" in done.stdout, done.stderr
    asked = {"COMP_WORDS": "underwatch eval sta", "COMP_CWORD": "2"}
    done = python("-m", "underwatch", _UNDERWATCH_COMPLETE="bash_complete", **asked)
    assert done.stdout == "plain,stages\n", done.stderr


@pytest.mark.parametrize(
    ("words", "extra"),
    [
        ("eval --quick", "eval"),
        ("lab -- true", "lab"),
        ("report some.trace --yara rules.yar", "sandbox"),
        ("sandbox /bin/true", "sandbox"),
        ("train", "train"),
    ],
)
def test_a_command_without_its_extra_says_how_to_install_it(python, words, extra):
    done = python("-m", "underwatch", *words.split())
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert f"pip install '.[{extra}]'` in a clone" in done.stderr


@pytest.mark.parametrize(
    ("origin", "arguments"),
    [
        (GIT, "'underwatch[train] @ git+https://example.org/u.git@1234'"),
        (GIT | {"url": "file:///u"}, "'underwatch[train] @ git+file://localhost/u@1234'"),
        ({"url": "https://example.org/u.whl"}, "'underwatch[train] @ https://example.org/u.whl'"),
        ({"url": ROOT.as_uri(), "dir_info": {}}, f"'{ROOT}[train]'"),
        ({"url": ROOT.as_uri(), "dir_info": {"editable": True}}, f"--editable '{ROOT}[train]'"),
        ({"url": "file:///deleted/u.whl"}, "'.[train]'"),
    ],
)
def test_the_advice_names_where_underwatch_came_from(python, origin, arguments):
    assert f"pip install {arguments}`" in python("-m", "underwatch", "train", origin=origin).stderr


def test_the_debian_package_advises_its_own_installer(python):
    said = python("-m", "underwatch", "train", installer="dpkg").stderr
    assert "run `sudo /usr/lib/underwatch/bin/install-extra train`" in said


def test_the_recordings_are_found_in_the_clone_or_else_asked_for(python):
    count = "from underwatch._classifier import corpus; print(len(corpus.recordings()))"
    assert int(python("-c", count, origin={"url": ROOT.as_uri(), "dir_info": {}}).stdout) > 100
    assert f"@1234#subdirectory={_extras.RECORDINGS}'`" in python("-c", count, origin=GIT).stderr
    assert f"pip install ./{_extras.RECORDINGS}` in a clone" in python("-c", count).stderr


def test_an_incident_is_reported_with_no_extra(python, tmp_path):
    shutil.copytree(ROOT / "tests/recovery/version-1", tmp_path / "vault")
    done = python("-m", "underwatch", "report", "--vault", "vault", "--report", "page")
    assert done.returncode == 1 and (tmp_path / "page/report.html").exists(), done.stderr


def test_entropy_is_the_same_without_numpy(python):
    script = "from underwatch._report.content import *; print(entropy(head(Path('/bin/sh'))))"
    assert float(python("-c", script).stdout) == content.entropy(content.head(Path("/bin/sh")))
