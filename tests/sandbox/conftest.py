"""The runs that several tests read. Each takes a boot, so each is made once."""

import shutil

import pytest

from underwatch._classifier.corpus.guests import scrambler as scrambler_program
from underwatch._eval.sandbox.turnaround import DROPPER, dynamic

from .runs import sandbox, script

RULES = """
rule cron_entry { meta: description = "A cron line" strings: $a = "* * * * root" condition: $a }
rule unpacked { strings: $a = "unpacked-31337" condition: $a }
rule absent { strings: $a = "nowhere at all" condition: $a }
"""
HOSTILE = r"""
cd /tmp
for name in '<img src=x onerror=alert(1)>' '"><script>alert(2)<' $'\e[2J\e]0;owned\a' \
    $'two\nlines' $'\xff\xfe' $'\xe2\x80\xaetxt.exe' '{{7*7}}' -rf; do
    printf '</pre></script><script>alert(3)</script>\e[31m' > "./$name"
done
printf '</pre><script>alert(4)</script>\e[2J\n'
echo '* * * * * root true' > $'/etc/cron.d/\e[2J<b>'
cp /bin/true $'<svg onload=1>\e' && ./$'<svg onload=1>\e' '</td></script><i>'
"""


@pytest.fixture(scope="session")
def dropper(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("dropper")
    (scratch / "rules.yar").write_text(RULES)
    program = dynamic(scratch, DROPPER)
    return sandbox(scratch, program, "--network", "fake", "--yara", scratch / "rules.yar")


@pytest.fixture(scope="session")
def scrambler(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("scrambler")
    return sandbox(scratch, scrambler_program(), "--json", "--", "documents")


@pytest.fixture(scope="session")
def tar(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("tar")
    return sandbox(scratch, shutil.which("tar"), "--", "cf", "/tmp/backup.tar", "documents")


@pytest.fixture(scope="session")
def hostile(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("hostile")
    return sandbox(scratch, script(scratch, HOSTILE, name="<i>\x1b[2J'\".sh"))
