"""The description of a lab guest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from underwatch._errors import InputError
from underwatch._lab.data_disk import FORMATS
from underwatch._lab.recipe import KERNELS

MAX_DOCUMENTS = 20_000
MAX_VCPUS = 64
MIN_MEMORY_MIB = 128


@dataclass(frozen=True, kw_only=True)
class Spec:
    """The hardware, kernel and contents of a lab guest."""

    kernel: str = "6.1"
    vcpus: int = 1
    memory_mib: int = 512
    machine: str = "pc"
    cpu: str | None = None
    shared_ram: bool = True
    append: str = ""
    modules: Sequence[str] = ()
    """Kernel modules to load at boot, with their dependencies."""
    packages: Sequence[str] = ()
    files: Mapping[str, Path] = field(default_factory=dict)
    """The host's file or folder for each absolute path in the guest."""
    documents: int = 400
    seed: int = 1
    file_system: str | None = None
    """A key of `data_disk.FORMATS`. The user's home then lies on a third disk, named `data`."""
    qmp: Path | None = None
    qemu: str | Path | None = None
    accel: str | None = None
    extra: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.kernel not in KERNELS:
            raise InputError(f"there is no lab kernel {self.kernel!r}: use {', '.join(KERNELS)}")
        if self.file_system is not None:
            if self.file_system not in FORMATS:
                known = ", ".join(FORMATS)
                raise InputError(f"the lab has no file system {self.file_system!r}: use {known}")
            if (needed := FORMATS[self.file_system].kernel) not in (None, self.kernel):
                raise InputError(f"{self.file_system} needs the lab kernel {needed}")
        if not 1 <= self.vcpus <= MAX_VCPUS:
            raise InputError(f"a lab guest has 1 to {MAX_VCPUS} vCPUs, not {self.vcpus}")
        if self.memory_mib < MIN_MEMORY_MIB:
            raise InputError(f"a lab guest needs at least {MIN_MEMORY_MIB} MiB of RAM")
        if not 0 <= self.documents <= MAX_DOCUMENTS:
            raise InputError(f"a lab guest holds 0 to {MAX_DOCUMENTS} documents")
        for target in self.files:
            if not target.startswith("/") or not target.strip("/") or ".." in target.split("/"):
                raise InputError(f"{target!r} is no place for a file: give an absolute guest path")
