"""`make demo`: protects a lab guest while real programs work, and then while a scrambler does."""

import queue
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

from underwatch._classifier import corpus
from underwatch._errors import Error
from underwatch._lab import LabGuest, Spec, boot, progress

_WORK = (
    "tar -cf /tmp/documents.tar documents",
    "cp -r documents /tmp/copy",
    "gzip -r /tmp/copy",
    "seq 300 | sed 's/.*/insert into t values (&, randomblob(2000));/' "
    "| sqlite3 -cmd 'create table t (id, data)' /tmp/notes.db",
)
_TIMEOUT = 120
_SOCKET = "lab.qmp"


class _ProtectOutput:
    """Shows what `underwatch protect` prints, as it comes."""

    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self._process = process
        self._lines: queue.SimpleQueue[str] = queue.SimpleQueue()
        self.alarmed = False
        self.reader = threading.Thread(target=self._show)
        self.reader.start()

    def _show(self) -> None:
        for line in self._process.stdout or ():
            print(f"  | {line}", end="", flush=True)
            self.alarmed |= line.startswith("ALARM")
            self._lines.put(line)
        self._lines.put("")

    def await_line(self, text: str, otherwise: str) -> str:
        try:
            while text not in (line := self._lines.get(timeout=_TIMEOUT)):
                if not line:
                    raise Error(otherwise)
        except queue.Empty:
            raise Error(otherwise) from None
        return line


@contextmanager
def _protected(folder: Path) -> Iterator[_ProtectOutput]:
    arguments = ["protect", "--qmp", _SOCKET, "--on-alarm", "pause", "--vault", "vault"]
    _say(f"host$ underwatch {' '.join(arguments)}")
    with subprocess.Popen(
        [sys.executable, "-m", "underwatch", *arguments],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        monitor = _ProtectOutput(process)
        try:
            monitor.await_line("watching", "`protect` did not start")
            yield monitor
        finally:
            process.send_signal(signal.SIGINT)
            monitor.reader.join()


def _say(text: str) -> None:
    print(text, flush=True)


def _work(guest: LabGuest, monitor: _ProtectOutput) -> None:
    _say("\nReal programs work on the documents.")
    for command in _WORK:
        _say(f"guest$ {command}")
        job = guest.start(command)
        while job.poll() is None:
            if monitor.alarmed:
                raise Error("real work raised an alarm")
            monitor.reader.join(0.05)
        job.wait(check=True)
    _say("No alarm.")


def _demonstrate(folder: Path) -> None:
    """The commands run in `folder`, so that the paths that they show are short."""
    _say("Booting a lab guest: stock QEMU, Debian's kernel, nothing of underwatch inside.")
    files = {"/usr/local/bin/scrambler": corpus.scrambler()}
    with boot(Spec(packages=("sqlite3",), files=files, qmp=folder / _SOCKET)) as guest:
        with _protected(folder) as monitor:
            _work(guest, monitor)
            _say("\nA harmless scrambler starts on them.\nguest$ scrambler documents")
            job = guest.start("scrambler /home/user/documents")
            alarm = monitor.await_line("ALARM", "the scrambler raised no alarm")
            monitor.await_line("in the vault", "no originals were kept")
            if not guest.paused:
                raise Error("the guest was not paused")
            _say("\nThe guest is paused, for a person to decide. `--on-alarm kill` does not wait.")
            _run(folder, "kill", alarm.split()[1].removesuffix(":"))
            if (status := job.wait(_TIMEOUT).status) != 128 + signal.SIGKILL:
                raise Error(f"the scrambler was not killed: it ended with status {status}")
        _run(folder, "recover", "--vault", "vault", "--to", "recovered")
        _judge(guest, folder / "recovered")


def _run(folder: Path, *arguments: str) -> None:
    """Runs a command, and shows its last line, which sums up what it did."""
    _say(f"\nhost$ underwatch {' '.join(arguments)} | tail -n 1")
    command = [sys.executable, "-m", "underwatch", *arguments]
    done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True)
    _say(done.stdout.rstrip().rpartition("\n")[2])
    # 4 says that something may be missing, which the hashes then tell.
    if done.returncode not in (0, 4):
        raise Error(f"`{arguments[0]}` failed")


def _judge(guest: LabGuest, out: Path) -> None:
    def is_back(path: str) -> bool:
        copy = out / path.lstrip("/")
        return copy.is_file() and sha256(copy.read_bytes()).hexdigest() == guest.documents[path]

    damaged = guest.damaged()
    recovered = sum(map(is_back, damaged))
    lost = len(damaged) - recovered
    _say(f"\nThe guest runs on. Of its {len(guest.documents)} documents:")
    _say(
        f"killed, {len(damaged)} files damaged, {recovered} recovered, {lost} lost, checked by hash"
    )
    if lost:
        raise Error("some files did not come back")


def main() -> None:
    """Runs the demo in a temporary folder."""
    progress.show()
    try:
        with tempfile.TemporaryDirectory(prefix="underwatch-") as scratch:
            _demonstrate(Path(scratch))
    except Error as error:
        sys.exit(f"underwatch: the demo failed: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
