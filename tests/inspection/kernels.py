"""The kernels that the listings are checked on: the lab's, and the newest in Debian's backports."""

import re
from contextlib import contextmanager
from unittest import mock

from qemus import _Backports

from underwatch._lab import cache, recipe, tools

NEWEST = "7.3"


def _unpack_newest(into):
    archive = _Backports("trixie")
    release = re.sub("^linux-base-", "", archive.dependency("linux-base-cloud-amd64"))
    assert release.startswith(f"{NEWEST}."), f"Debian's backports have moved on to {release}"
    names = [f"linux-{part}-{release}" for part in ("base", "binary-unsigned", "modules")]
    (into / "files/boot").mkdir(parents=True)
    for package in archive.unpack(names, dependencies=False):
        tools.run("cp", "--archive", "--link", "--force", f"{package}/files/.", into / "files")
    (into / f"files/boot/vmlinuz-{release}").hardlink_to(next(into.rglob("vmlinuz.unsigned")))


@contextmanager
def known(kernel):
    """Lets the lab boot this kernel."""
    if kernel != NEWEST:
        yield
        return
    cache.entry("kernels", NEWEST, _unpack_newest)
    # Its CRC32c is a library, and no module of its own.
    modules = [name for name in recipe.MODULES if name != "crc32c_generic"]
    with (
        mock.patch.dict(recipe.KERNELS, {NEWEST: {}}),
        mock.patch.object(recipe, "MODULES", modules),
    ):
        yield
