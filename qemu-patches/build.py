# SPDX-License-Identifier: GPL-2.0-or-later
"""Builds Debian's QEMU with one series of patches, once, and prints the path of the binary."""

import argparse
import logging
import os
import shutil
import sys
from pathlib import Path

from underwatch._errors import Error, InputError
from underwatch._lab import cache, tools
from underwatch._lab.apt import Archive

_HERE = Path(__file__).absolute().parent
_BINARY = "qemu-system-x86_64"
_NEEDS = "dpkg-dev gcc libfdt-dev libglib2.0-dev libpixman-1-dev meson pkg-config zlib1g-dev"
_OPTIONS = (
    "--target-list=x86_64-softmmu",
    "--without-default-features",
    "--enable-tcg",
    "--enable-kvm",
    "--enable-fdt=system",
    "--disable-debug-info",
    "--disable-docs",
    "--disable-install-blobs",
    "--firmwarepath=/usr/share/qemu:/usr/share/seabios:/usr/lib/ipxe/qemu",
)


def build(series: str, jobs: int) -> Path:
    patches = sorted((_HERE / series).glob("*.patch"))

    def compile_into(into: Path) -> None:
        work = into / "work"
        work.mkdir()
        if not shutil.which("meson") or not shutil.which("dpkg-source"):
            raise InputError(f"building QEMU needs tools: run `sudo apt-get install {_NEEDS}`")
        source = Archive("bookworm", sources=True).source("qemu", work)
        for patch in patches:
            tools.run("patch", "-p1", "--input", patch, cwd=source)
        logging.info("Building QEMU, which takes some minutes and is kept for next time")
        try:
            tools.run(source / "configure", *_OPTIONS, cwd=source)
        except tools.ToolError as error:
            raise InputError(f"{error}\nRun `sudo apt-get install {_NEEDS}`") from error
        tools.run("ninja", f"-j{jobs}", _BINARY, cwd=source / "build")
        (source / "build" / _BINARY).rename(into / _BINARY)
        shutil.rmtree(work)

    return cache.entry("qemu", f"{series}-{cache.key(_OPTIONS, *patches)}", compile_into) / _BINARY


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("series", choices={path.parent.name for path in _HERE.glob("*/*.patch")})
    parser.add_argument("-j", "--jobs", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        print(build(arguments.series, arguments.jobs))
    except Error as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
