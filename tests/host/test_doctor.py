"""What `doctor` says of privileges, of a guest that another command holds, and of confinement."""

import ctypes
import re
import resource
import shutil
import subprocess
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import pytest
from guests import checks, eventually, start_trace

from underwatch._doctor import apparmor, libvirt
from underwatch._eval.outputs.servers import unpacked

PR_CAPBSET_DROP, CAP_SYS_PTRACE, CAP_SYS_NICE = 24, 19, 23


@pytest.fixture(autouse=True)
def _own_runtime(monkeypatch):
    with tempfile.TemporaryDirectory(prefix="uw-") as name:
        monkeypatch.setenv("UNDERWATCH_RUNTIME", name)
        yield


def without(capability):
    """The options that start a command without a capability, and with no limit in its place."""
    prctl = ctypes.CDLL(None).prctl

    def drop():
        resource.setrlimit(resource.RLIMIT_NICE, (0, 0))
        # Only root may do this, and only root has anything to lose by it.
        prctl(PR_CAPBSET_DROP, capability, 0, 0, 0)

    return {"preexec_fn": drop}


def privileges(underwatch, **options):
    doctor = underwatch("doctor", "--json", **options)
    found = doctor.expect("check", name="privileges")
    assert doctor.wait() == 0
    return found


def test_doctor_agrees_with_nice_on_whether_a_priority_can_be_raised(underwatch):
    reached = int(subprocess.run(["nice", "-n", "-39", "nice"], capture_output=True).stdout)
    assert ("cannot raise" in privileges(underwatch)["finding"]) == (reached != -20)


@pytest.mark.parametrize(
    ("capability", "finding", "fix"),
    [
        (CAP_SYS_NICE, "cannot raise its priority", "CAP_SYS_NICE"),
        (CAP_SYS_PTRACE, "only your own QEMU", "CAP_SYS_PTRACE"),
    ],
)
def test_being_root_is_not_enough(underwatch, capability, finding, fix):
    found = privileges(underwatch, **without(capability))
    assert found["state"] == "limited" and finding in found["finding"] and fix in found["fix"]


def test_doctor_sees_the_priority_of_a_running_protect(underwatch, guest):
    protect = underwatch("protect", "--qmp", guest.qmp, "--json", **without(CAP_SYS_NICE))
    protect.expect("ready")
    eventually(lambda: f"(pid {protect.process.pid})" in privileges(underwatch)["finding"])
    assert protect.stop() == 0

    protect = underwatch("protect", "--qmp", guest.qmp, "--json")
    protect.expect("ready")
    finding = privileges(underwatch)["finding"]
    assert ("running `protect`" in finding) == ("cannot raise" in finding)


@pytest.mark.parametrize("mode", [["--mode", "poll"], ["--mode", "trap", "-p", "1"]])
def test_a_trace_changes_nothing_that_doctor_says_of_protection(underwatch, guest, mode):
    def nodes():
        return guest.operator("query-named-block-nodes")

    alone, before = checks(underwatch, guest), len(nodes())
    trace = start_trace(underwatch, guest, *mode)
    shared = checks(underwatch, guest)
    assert trace.stop() == 0
    for name in ("protection", "kernel", "restore points", "recovery"):
        assert shared[name] == alone[name] and shared[name]["state"] == "ok"
    assert len(nodes()) == before


DROP_IN = "  include if exists <abstractions/libvirt-qemu.d>\n"
LOCAL = "local/abstractions/libvirt-qemu"


@pytest.mark.parametrize(
    ("abstraction", "place"),
    [
        pytest.param(f"  #include <{LOCAL}>\n", LOCAL, id="Debian 12"),
        pytest.param(
            f"{DROP_IN}  include if exists <{LOCAL}>\n",
            "abstractions/libvirt-qemu.d/underwatch",
            id="Debian 13",
        ),
        pytest.param(DROP_IN, "abstractions/libvirt-qemu.d/underwatch", id="libvirt 9.6"),
        pytest.param("  #include <abstractions/base>\n", "abstractions/libvirt-qemu", id="9.5"),
        pytest.param(f"  # {DROP_IN}  #include <{LOCAL}>\n", LOCAL, id="commented out"),
    ],
)
def test_apparmors_rules_go_where_the_profile_includes(tmp_path, monkeypatch, abstraction, place):
    monkeypatch.setattr(apparmor, "PROFILES", tmp_path)
    (tmp_path / "abstractions").mkdir()
    (tmp_path / "abstractions/libvirt-qemu").write_text(abstraction)
    assert apparmor.advice("/vault").splitlines()[0].endswith(f" to {tmp_path / place}:")


def test_debians_profiles_compile_with_the_advice_in_them(tmp_path, monkeypatch):
    """A rule that does not compile would keep every domain from starting."""
    root = unpacked(["apparmor", "libvirt-daemon-system"])
    profiles = shutil.copytree(root / "etc/apparmor.d", tmp_path / "profiles")
    monkeypatch.setattr(apparmor, "PROFILES", profiles)
    parts = re.findall(r" to (/[^:,]+).*\n((?:  .*\n)+)", apparmor.advice("/srv/vault"))
    for (place, rules), profile in zip(
        parts, ("libvirt/TEMPLATE.qemu", "usr.sbin.libvirtd"), strict=True
    ):
        Path(place).parent.mkdir(parents=True, exist_ok=True)
        Path(place).write_text(rules)
        line = [root / "sbin/apparmor_parser", "--skip-kernel-load", "--skip-cache"]
        line += ["--config-file=/dev/null", f"--base={profiles}", profiles / profile]
        line += [f"--features-file={root}/usr/share/apparmor-features/features"]
        subprocess.run(line, check=True)
        assert rules in subprocess.check_output([*line, "--preprocess"], text=True)


def test_each_daemon_that_has_a_profile_gets_its_rule(tmp_path, monkeypatch):
    monkeypatch.setattr(apparmor, "PROFILES", tmp_path)
    (tmp_path / "usr.sbin.virtqemud").write_text("include if exists <local/usr.sbin.virtqemud>\n")
    advice = apparmor.advice("/vault")
    assert f"{tmp_path}/local/usr.sbin.virtqemud," in advice and "sbin.libvirtd" not in advice
    (tmp_path / "usr.sbin.libvirtd").write_text("profile libvirtd {\n}\n")
    assert f"{tmp_path}/usr.sbin.libvirtd, before its last brace" in apparmor.advice("/vault")


@pytest.mark.parametrize(
    ("model", "label", "advice"),
    [
        ("apparmor", "libvirt-5c3f", "abstractions/libvirt-qemu"),
        ("selinux", "system_u:system_r:svirt_t:s0:c1,c2", "semanage fcontext"),
    ],
)
def test_doctor_names_a_label_and_its_rules(model, label, advice):
    xml = f"<domain><seclabel model='{model}'><label>{label}</label></seclabel></domain>"
    [check] = libvirt.confinement(ElementTree.fromstring(xml), takes_descriptors=False)
    assert (check.state, label in check.finding, advice in check.fix) == ("failed", True, True)
