"""The lab guests that workloads run in."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from underwatch._classifier.corpus.catalogue import Workload
from underwatch._lab import LabGuest, Spec, boot, documents, program

FIXTURES = Path(__file__).resolve().with_name("fixtures")
GUEST_FIXTURES = "/usr/local/lib/corpus"
DOCUMENTS = documents.FOLDER
ORIGINALS = "/home/originals"
DOCUMENT_COUNT = 400

# Few sets, since each is a root file system to build and a guest to boot.
_PACKAGES = {
    "bare": "",
    "tools": "7zip aespipe age borgbackup brotli bzip2 ccrypt cpio dos2unix ed gnupg lz4 lzip lzop "
    "ncompress openssl p7zip-full pass perl python3 restic rsync sqlite3 unzip vim xdelta3 "
    "xz-utils zip zstd",
    "server": "curl gcc git libc6-dev logrotate make nginx postgresql procmail python3-pip "
    "python3-setuptools-whl redis-server",
    "desktop": "flac graphicsmagick jpegoptim keepassxc lame libreoffice-writer-nogui optipng "
    "qpdf sox webp",
}


def scrambler() -> Path:
    """The demo's scrambler, a static program that runs only in a lab guest.

    `scrambler FOLDER` overwrites each file in place and adds `.scrambled` to its name. The folder
    is /home/user/documents or lies in it.
    """
    return program(FIXTURES / "scrambler.c")


def _spec(packages: str, seed: int, shared_ram: bool, file_system: str | None) -> Spec:
    programs = {"scrambler": scrambler(), "unscramble": program(FIXTURES / "unscramble.c")}
    if packages == "tools":
        for name in ("pool", "sweeper"):
            programs[name] = program(FIXTURES / f"{name}.c")
        for name in ("pool", "scrambler"):
            programs[f"{name}-musl"] = program(FIXTURES / f"{name}.c", musl=True)
    return Spec(
        kernel="6.1" if seed % 2 else "6.12",
        memory_mib=1024,
        shared_ram=shared_ram,
        # The emulator translates a library anew for each address that it is loaded at.
        append="norandmaps",
        packages=_PACKAGES[packages].split(),
        files={GUEST_FIXTURES: FIXTURES} | {f"/usr/local/bin/{n}": p for n, p in programs.items()},
        documents=DOCUMENT_COUNT,
        seed=seed,
        file_system=file_system,
    )


@contextmanager
def guest_for(
    packages: str, seed: int, shared_ram: bool = True, file_system: str | None = None
) -> Iterator[LabGuest]:
    """Boots a guest whose documents have been set aside, for each run to take a copy."""
    with boot(_spec(packages, seed, shared_ram, file_system)) as guest:
        guest.run(f"mv {DOCUMENTS} {ORIGINALS}")
        if packages == "desktop":
            # LibreOffice leaves this to a maintainer script, and lab guests run none.
            guest.run("cp -rT /usr/lib/libreoffice/share/.registry /etc/libreoffice/registry")
        yield guest


def batches(workloads: Iterable[Workload]) -> Iterator[tuple[str, list[Workload]]]:
    """The workloads that can share a boot, with the name of their package set."""
    ordered = sorted(workloads, key=lambda workload: list(_PACKAGES).index(workload.packages))
    for packages, batch in itertools.groupby(ordered, lambda workload: workload.packages):
        yield packages, list(batch)
