"""Has the guest's kernel run programs for other processors, through qemu-user.

A report leaves out the emulator's start and its own calls, which stay in the trace. Saved memory
includes the emulator's.
"""

from underwatch._sandbox import contents
from underwatch._sandbox.setup_disk import SetupDisk

MODULE = "binfmt_misc"
_FORMATS = "/proc/sys/fs/binfmt_misc"
# Of an ELF header: the signature, word size and byte order, and then the machine.
_MASK = b"\xff" * 6 + bytes(12) + b"\xff" * 2


def can_run(machine: int, bits: int, order: str) -> bool:
    """Whether there is an emulator for such ELF files."""
    kinds = ((it["machine"], it["bits"], it["order"]) for it in contents.EMULATORS.values())
    return (machine, bits, order) in kinds


def register(steps: SetupDisk, loader: str | None) -> None:
    """Registers every emulator, so that what a sample drops runs too. `loader` is the sample's."""
    steps.mount(_FORMATS, MODULE)
    for name, it in contents.EMULATORS.items():
        start = b"\x7fELF" + bytes([it["bits"] // 32, 1 if it["order"] == "little" else 2])
        magic = start + bytes(12) + it["machine"].to_bytes(2, it["order"])
        # Under this name it keeps argv[0], even on Linux 5.10. Debian lacks some of the links.
        program = f"/usr/libexec/qemu-binfmt/{name}-binfmt-P"
        steps.link(program, f"/usr/bin/qemu-{name}-static")
        line = f":{name}:M::{_spelt(magic)}:{_spelt(_MASK)}:{program}:OPF"
        steps.append(f"{_FORMATS}/register", line.encode())
        if libraries := it.get("libraries"):
            folder = libraries.get(loader) or next(iter(libraries.values()))
            steps.link(f"/etc/qemu-binfmt/{name}", folder)


def _spelt(data: bytes) -> str:
    return "".join(f"\\x{byte:02x}" for byte in data)
