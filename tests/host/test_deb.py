"""The package in build/, on a clean Debian, used as docs/operating.md says."""

import json
import re
import shlex
import shutil
import subprocess
import time
from pathlib import Path

import disks
import pytest
import systemd_host
from guests import eventually
from markdown_it import MarkdownIt
from service import SCRAMBLE, attackable

pytestmark = [pytest.mark.deb, pytest.mark.timeout(1800)]
ROOT = Path(__file__).parents[2]
# A lab guest has no network, so this keeps the command and its input for the lab's agent.
_SSH = '#!/bin/sh\nshift\necho "$*" > /root/ssh-command\ncat > /root/ssh-input\n'


def guide_step(number):
    """Each command under that numbered heading of the guide, and each block of settings."""
    text = (ROOT / "docs/operating.md").read_text()
    [section] = [it for it in text.split("\n## ") if it.startswith(f"{number}. ")]
    for block in MarkdownIt().parse(section):
        if block.info == "console":
            yield from (("sh", it) for it in re.findall(r"^\$ (.*)", block.content, re.MULTILINE))
        elif block.type == "fence":
            yield block.info, block.content


class Operator:
    """Root's shell on the host, whose home holds the package."""

    def __init__(self, host):
        self.host = host
        self.config = host.root / "etc/underwatch/config.toml"
        self.vault = host.root / "var/lib/underwatch/vault"

    def run(self, script):
        """Runs commands that must succeed, but for `report`, which exits 1. Tells apt yes."""
        script = re.sub(r"underwatch report .*", r"\g<0> || test $? = 1", script)
        shell = f"cd; export DEBIAN_FRONTEND=noninteractive; exec 2>&1 <<<y; {script}"
        said = self.host.run("bash", "-e", "-o", "pipefail", "-c", shell, timeout=600)
        print(f"$ {script.strip()}", re.sub(r"\(Reading database.*\n", "", said), sep="\n")
        return said

    def follow(self, step, point=""):
        """Does a step of the guide, with `point` as the ID in it, and returns the output."""
        said = ""
        for kind, text in guide_step(step):
            if kind == "toml":
                self._set(text.splitlines())
            else:
                said += self.run(re.sub(r"--at \w+", f"--at {point}", text))
        return said

    def _set(self, lines):
        """Uncomments and changes each setting where the shipped file has it."""
        text = self.config.read_text()
        for line in lines:
            text, count = re.subn(
                rf"^#?{re.escape(line.split()[0])}( .*)?$", line, text, flags=re.M
            )
            assert count == 1, line
        self.config.write_text(text)

    def await_status(self, condition):
        """Waits until the status of the one guest meets the condition."""

        def is_met():
            time.sleep(1)
            lines = self.host.run("underwatch", "status", "--json", check=False).splitlines()
            return any(it["name"] == "web" and condition(it) for it in map(json.loads, lines))

        eventually(is_met, 300)

    def await_point(self, after):
        """Waits until the guest is watched, and each disk has a durable point from after then."""
        self.await_status(
            lambda it: (
                it["state"] == "watched"
                and it["disks"]
                and all(disk["durable"] and (disk["newest"] or 0) > after for disk in it["disks"])
            )
        )

    def service(self, name):
        return self.host.run("systemctl", "show", "--value", "-p", name, "underwatch").strip()

    def vault_hashes(self):
        return self.host.run("sh", "-c", "find /var/lib/underwatch/vault -type f | xargs sha256sum")


@pytest.fixture(scope="module")
def package():
    [built] = ROOT.glob("build/underwatch_*.deb")
    return built


@pytest.fixture(scope="module")
def next_package(package, tmp_path_factory):
    """The same files as a later version, with a mark by which to know them."""
    tree = tmp_path_factory.mktemp("next") / "tree"
    subprocess.run(["dpkg-deb", "--raw-extract", package, tree], check=True)
    control = tree / "DEBIAN/control"
    control.write_text(re.sub(r"(?m)^Version: .*", r"\g<0>+next", control.read_text()))
    (tree / "usr/share/underwatch/next").touch()
    subprocess.run(["dpkg-deb", "-Znone", "--build", tree, tree.parent], check=True)
    return next(tree.parent.glob("*.deb"))


@pytest.fixture(params=["bookworm", "trixie"])
def operator(request, package):
    with systemd_host.running(request.param) as host:
        shutil.copy(package, host.root / "root")
        host.download_dependencies(f"/root/{package.name}")
        (host.root / "usr/local/bin/ssh").write_text(_SSH)
        (host.root / "usr/local/bin/ssh").chmod(0o755)
        yield Operator(host)
        print(host.run("journalctl", "-o", "cat", "-u", "underwatch"))


def test_the_guide_stops_an_attack_and_undoes_it_after_an_upgrade(operator, package, next_package):
    host = operator.host
    with host.domain("web", **attackable()) as web:
        operator.follow(1)
        assert not host.run("sh", "-c", "which cc gcc clang rustc cargo pip", check=False)
        assert operator.service("UnitFileState") == "enabled"
        operator.await_status(lambda it: (it["state"], it["action"]) == ("watched", "log"))
        assert re.search(r"web +watched .* log ", operator.follow(2))

        web.run("mkdir -p /srv/www && echo first > /srv/www/index.html && sync")
        operator.follow(3)
        operator.await_point(after=0)
        assert re.search(r"web +watched .* kill ", operator.run("underwatch status"))
        priorities = host.run("ps", "-Lo", "nice=", operator.service("MainPID")).split()
        assert min(map(int, priorities)) < 0

        assert web.run(SCRAMBLE, check=False).status == 137
        damaged = web.damaged()
        assert 0 < len(damaged) < len(web.documents)
        log = "journalctl", "-u", "underwatch"
        eventually(lambda: time.sleep(1) or "originals in the vault, 0 lost" in host.run(*log), 300)
        assert re.search(r"ALARM .* scrambler .* killed", operator.follow(4))

        points, settings = disks.points(operator.vault / "web"), operator.config.read_text()
        process, began = operator.service("MainPID"), time.time()
        (host.root / "root" / package.name).unlink()
        shutil.copy(next_package, host.root / "root")
        operator.follow(1)
        assert (host.root / "usr/share/underwatch/next").exists()
        assert operator.service("MainPID") not in ("0", process)
        assert operator.config.read_text() == settings
        operator.await_point(after=began)
        assert points and set(points) < set(disks.points(operator.vault / "web"))

        web.run("echo second > /srv/www/index.html")
        web.power_off()
        began = time.time()
        web.power_on()
        operator.await_point(after=began)
        assert web.damaged() == damaged

        operator.follow(5)
        command = (host.root / "root/ssh-command").read_text()
        assert not web.run(command, stdin=(host.root / "root/ssh-input").read_bytes()).stderr
        assert not web.damaged()

        assert points[0] in operator.follow(6, point=points[0])
        assert (host.root / "root/restored/srv/www/index.html").read_text() == "first\n"
        assert set(points) < set(disks.points(operator.vault / "web"))

        operator.run("apt-get remove underwatch")
        assert operator.service("ActiveState") == "inactive"
        assert not (host.root / "usr/lib/underwatch").exists()
        assert web.state.startswith("running") and not disks.our_nodes(web)

    kept = operator.vault_hashes()
    operator.run("apt-get purge underwatch")
    assert not operator.config.exists()
    assert ".qcow2" in kept and operator.vault_hashes() == kept
    operator.follow(1)
    operator.run("underwatch verify --vault /var/lib/underwatch/vault")


def test_completion_compiled_libraries_and_an_extra_work_as_installed(operator):
    host = operator.host
    operator.follow(1)
    complete = (
        ". /usr/share/bash-completion/completions/underwatch; COMP_WORDS=(underwatch reco);"
        "COMP_CWORD=1; _underwatch_completion underwatch; echo $COMPREPLY"
    )
    assert host.run("bash", "-c", complete) == "recover\n"
    assert "/etc/logrotate.d/underwatch" in host.run("dpkg-query", "-Wf${Conffiles}", "underwatch")
    assert "UnderwatchReloadFailed" in host.run("cat", "/usr/share/underwatch/alerts.yml")
    assert not host.run("dpkg", "--verify", "underwatch")
    nobody = "setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"
    compiled = "import _cffi_backend, google._upb._message, nacl.signing, pyfsntfs, zstandard"
    host.run(*nobody, "/usr/lib/underwatch/bin/python3", "-c", compiled)

    advice = re.search(r"run `sudo (.*)`", operator.run("underwatch train || test $? = 2"))[1]
    assert "install python3-venv" in operator.run(f"{advice} || test $? = 2")
    host.download_dependencies("python3-venv")
    operator.run("apt-get install python3-venv")
    host.run_with_network(*shlex.split(advice))
    operator.run("underwatch train --architecture single; test -s model.uwm")
