"""Behaviour rules that an analyst writes."""

import re
from pathlib import Path

import pytest
from hypothesis import given, settings

from underwatch import InputError, _core
from underwatch._classifier import SHIPPED_MODEL
from underwatch._report import rules

from .runs import run
from .test_parsers import CHANGES, damaged, quick

MODEL = _core.Model(SHIPPED_MODEL)
MANUAL = (Path(__file__).parents[2] / "docs/report.md").read_text()
EXAMPLE = "\n".join(re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL))
NEW = '[a]\ntitle = "Does it"\nseverity = "low"\n'


def test_the_manuals_rules_work_as_windows_saves_them(tmp_path):
    (tmp_path / "mine.toml").write_bytes(EXAMPLE.replace("\n", "\r\n").encode("utf-8-sig"))
    lines = [
        'execve("/bin/bot", ["bot"], 0x1 /* 1 var */) = 0',
        'openat(AT_FDCWD, "/dev/watchdog", O_RDWR) = -1 ENOENT (No such file or directory)',
        'sethostname("owned", 5) = 0',
        'openat(AT_FDCWD, "/opt/billing/keys/a", O_RDONLY) = 3',
        'execve("/opt/billing/bin/billd", ["billd"], 0x1 /* 1 var */) = 0',
        'openat(AT_FDCWD, "/opt/billing/keys/b", O_RDONLY) = 3',
    ]
    log = "".join(f"7 1798000000.{at} {it}\n" for at, it in enumerate(lines))
    (tmp_path / "log").write_text(log)
    done = run("report", tmp_path / "report", tmp_path / "log", "--rules", tmp_path)
    assert done.outcome == (5, "suspicious")
    assert done.findings == {
        "watchdog": ["opened /dev/watchdog for writing, which failed: ENOENT"],
        "host-name": ['sethostname("owned", 5) = 0'],
        "billing-keys": ["read /opt/billing/keys/a"],
    }


def test_a_known_name_changes_only_the_keys_that_it_gives(tmp_path):
    (tmp_path / "a.toml").write_text('[cron]\nseverity = "low"\n')
    before, after = (rules.load(it, MODEL)["cron"] for it in ([], [tmp_path]))
    assert (before.severity, after.severity, after.patterns) == ("high", "low", before.patterns)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "holds no rule"),
        ("[a", "line 1|end of document"),
        ('title = "a"', r"such as \[my-rule\]"),
        ("[a]\nreads = 'a'", "needs a title"),
        (NEW, "needs one of"),
        (NEW + "read = 'a'", "no key 'read': use reads"),
        (NEW + "reads = '('", "not a regular expression"),
        (NEW + "reads = ['a']", "a text in quotes"),
        (NEW + 'reads = "\\ba"', "single quotes"),
        (NEW + "reads = 'a'\ncall = 'a'", "call needs calls"),
        (NEW + "calls = ['mountt']", "no system call"),
        (NEW + "reads = 'a'\nattack = 'T1105'", "an id, a name and a tactic"),
        ("[cron]\nseverity = 'critical'", '"low", "medium" or "high"'),
        ("a" + ".a" * 100_000, "a line of over"),
        ("#\n" * (1 << 20), "larger than 1 MiB"),
    ],
    ids=lambda it: it[-20:],
)
def test_a_mistake_is_refused_with_its_file_and_its_cause(tmp_path, text, cause):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(InputError, match=rf"a\.toml.*({cause})"):
        rules.load([tmp_path / "a.toml"], MODEL)


@settings(quick, max_examples=60)
@given(CHANGES)
def test_any_damaged_file_is_read_or_refused_in_printable_words(tmp_path_factory, changes):
    path = tmp_path_factory.getbasetemp() / "rules.toml"
    path.write_bytes(damaged(EXAMPLE.encode(), changes))
    try:
        said = "".join(it.title for it in rules.load([path], MODEL).values())
    except InputError as error:
        said = str(error)
    assert said and not set(said) & set("\x1b\n\0")


def test_the_head_of_the_built_in_rules_describes_every_key():
    head = rules._BUILT_IN.read_text()
    assert set(re.findall(r"^#   (\w+)  ", head, re.MULTILINE)) == set(rules._KEYS)
