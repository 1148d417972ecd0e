"""Exit 1 stands for an alarm, and nothing else gives it."""

import os
import subprocess
import sys

from underwatch._classifier import SHIPPED_MODEL

HARMLESS = SHIPPED_MODEL.parent / "corpus/recordings/tar-create.1.trace"


def test_a_reader_that_has_gone_is_no_alarm():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as output:
        line = [sys.executable, "-m", "underwatch", "replay", HARMLESS]
        done = subprocess.run(line, stdout=output, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 141 and "Error" not in done.stderr


def test_an_interrupt_is_no_alarm(underwatch, tmp_path):
    os.mkfifo(tmp_path / "config")
    command = underwatch("protect", "--config", tmp_path / "config", "--check")
    with (tmp_path / "config").open("w"):
        assert (command.stop(), command.stderr) == (130, "")
