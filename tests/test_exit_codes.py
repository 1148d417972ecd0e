"""Exit 1 stands for an alarm, and nothing else gives it."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from guests import eventually, one_error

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
        # Python handles a signal that comes just before a read only once that read returns.
        eventually(lambda: "(sleeping)" in Path(f"/proc/{command.process.pid}/status").read_text())
        assert (command.stop(), command.stderr) == (130, "")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_no_half_of_a_recovery(underwatch, tmp_path, number):
    vault = shutil.copytree(Path(__file__).parent / "recovery/version-1", tmp_path / "vault")
    [originals] = vault.glob("*/incidents/*/originals")
    originals.unlink()
    os.mkfifo(originals)
    command = underwatch(
        *("recover", "--vault", vault, "--to", tmp_path / "out.tar"),
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    )
    eventually(lambda: list(tmp_path.glob("out.tar.*")))
    assert command.stop(number) == 128 + number
    assert list(tmp_path.iterdir()) == [vault]


def test_an_error_that_quotes_a_path_keeps_it_as_text(underwatch, tmp_path):
    said = one_error(underwatch("recover", "--vault", tmp_path / "\x1b[2J", "--list"), 2)
    assert "\\x1b[2J" in said and "\x1b" not in said
