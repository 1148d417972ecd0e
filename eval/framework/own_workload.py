"""The program that a user gives with --workload."""

import shlex
from dataclasses import dataclass
from os.path import normpath
from pathlib import Path, PurePosixPath
from typing import Self

from underwatch._errors import InputError
from underwatch._eval.workloads import TimedWorkload
from underwatch._lab import CommandError, LabGuest, recipe
from underwatch._lab.monitor import monitoring

_SCRIPT = "/usr/local/bin/workload"
# A program there is the guest's own, since the host's would want the host's libraries.
_DEBIANS = ("/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/")
_MAX_BYTES, _MAX_PATH = 16384, 255


@dataclass(frozen=True)
class OwnWorkload(TimedWorkload):
    """The command of --workload, as a script in the guest."""

    command: str = ""

    @classmethod
    def of(cls, command: str) -> Self:
        """Checks the user's command and makes a workload of it."""
        command = command.replace("\r\n", "\n").strip()
        if not 0 < len(command.encode(errors="replace")) <= _MAX_BYTES or not _is_text(command):
            raise InputError(
                f"--workload takes a command for bash, of 1 to {_MAX_BYTES} bytes of UTF-8"
            )
        script = shlex.quote(f"#!/bin/bash\ncd {recipe.HOME}\n{command}\n")
        prepare = f"printf %s {script} > {_SCRIPT}; chmod +x {_SCRIPT}"
        return cls("workload", f"{_SCRIPT} > /dev/null", prepare, command=command)

    def program(self) -> dict[str, Path]:
        """If the command begins with a path of this host: that file, by its place in the guest."""
        words = shlex.shlex(self.command, posix=True, punctuation_chars=True)
        words.whitespace_split = True
        try:
            first = words.get_token() or ""
        except ValueError as error:
            raise InputError(f"--workload: {str(error).lower()}: mend its quotes") from None
        if "/" not in first or first.startswith(_DEBIANS) or len(first) > _MAX_PATH:
            return {}
        name = first.removeprefix("~/")
        source = Path(name) if name == first else Path.home() / name
        return {normpath(PurePosixPath(recipe.HOME, name)): source} if source.is_file() else {}

    def install(self, guest: LabGuest) -> None:
        """Installs it in the guest, and reports a failure as the user's input error."""
        try:
            super().install(guest)
        except CommandError as error:
            raise InputError(
                f"the workload fails in the guest, where {error}\n"
                "Add Debian packages with --package, and files of this host with --file"
            ) from error

    def record(self, guest: LabGuest, trace: Path) -> None:
        """One run, with every call of it and of its descendants."""
        with monitoring(
            "trace", "--qmp", guest.qmp, "--mode=trap", "--comm=workload", "-fo", trace
        ):
            self.seconds(guest)


def _is_text(command: str) -> bool:
    return command.encode(errors="replace").decode() == command
