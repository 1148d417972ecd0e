"""ClamAV scanning on access inside a guest, with signatures that match only a marker file."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from underwatch._errors import GuestError
from underwatch._lab import Job, LabGuest

PACKAGES = ("clamav-daemon",)

_MARKER = b"A harmless marker, which underwatch's own signatures tell ClamAV to block.\n"
# Any file, ELF and PDF: without a signature for a type, ClamAV may skip the work on it.
_TARGETS = (0, 6, 10)
_TIMEOUT = 120
# By default it passes over a file above 5 MB, and lets one through whose scan takes over 5 s.
_CONFIGURATION = """\
Foreground yes
DatabaseDirectory /run/clamav
LocalSocket /run/clamav/socket
OnAccessIncludePath {folder}
OnAccessPrevention yes
OnAccessExcludeRootUID yes
OnAccessMaxFileSize 25M
OnAccessCurlTimeout 600000
"""


class Scanner:
    """ClamAV on what `user` opens under `folder`. Its daemon waits idly until the guest ends."""

    def __init__(self, guest: LabGuest, folder: str) -> None:
        self._guest, self._marker = guest, f"{folder}/marker.txt"
        signatures = (f"Marker.{target}:{target}:*:{_MARKER.hex()}\n" for target in _TARGETS)
        guest.put("/run/clamav/marker.ndb", "".join(signatures))
        guest.put("/etc/clamav/clamd.conf", _CONFIGURATION.format(folder=folder))
        guest.put(self._marker, _MARKER)
        daemon = guest.start("exec clamd")
        self._wait(
            daemon, lambda: not guest.run("test -S /run/clamav/socket", check=False).status, "start"
        )
        self.version = guest.run("dpkg-query -Wf '${Version}' clamav-daemon").output

    def blocks_marker(self) -> bool:
        """Whether reading the marker file is refused."""
        result = self._guest.run(f"cat {self._marker}", _TIMEOUT, check=False, user="user")
        if result.stdout != _MARKER and "Operation not permitted" not in result.errors:
            raise GuestError(f"the marker file cannot be read: {result.errors.strip()}")
        return result.stdout != _MARKER

    @contextmanager
    def on_access(self) -> Iterator[None]:
        """Scans on access for the block, and must refuse the marker before and after it."""
        client = self._guest.start("exec clamonacc --foreground")
        self._wait(client, self.blocks_marker, "block its marker file")
        yield
        if not self.blocks_marker():
            raise GuestError("ClamAV stopped scanning, so its time means nothing: measure again")
        client.kill()
        client.wait(_TIMEOUT)

    def _wait(self, job: Job, is_ready: Callable[[], bool], what: str) -> None:
        deadline = time.monotonic() + _TIMEOUT
        while not is_ready():
            if (ended := job.poll()) or time.monotonic() > deadline:
                printed = (ended.output + ended.errors if ended else job.output).strip()[-500:]
                raise GuestError(f"ClamAV did not {what}: {printed or 'it gave no reason'}")
            time.sleep(0.2)
