"""Tiny static programs for ARM, AArch64 and MIPS, assembled here so that no compiler is needed.

One ends at the first call that fails, and its first call needs the file GUARD. It then writes a
cron entry that does nothing, connects to an address for examples, and executes `echo`.
"""

import struct

GUARD = "/etc/underwatch-lab"
_BASE, _DATA, _CODE = 0x10000, 0x100, 0x400
_AT_FDCWD = -100


def _arm(number, arguments, to_exit):
    def load(register, value):
        halves = (0xE3000000, value & 0xFFFF), (0xE3400000, value >> 16 & 0xFFFF)
        return [op | half >> 12 << 16 | register << 12 | half & 0xFFF for op, half in halves]

    words = [it for pair in (*enumerate(arguments), (7, number)) for it in load(*pair)]
    return [*words, 0xEF000000, 0xE3500000, 0xBA000000 | to_exit - 1 & 0xFFFFFF]


def _aarch64(number, arguments, to_exit):
    def load(register, value):
        halves = (0x52800000, value & 0xFFFF), (0x72A00000, value >> 16 & 0xFFFF)
        return [op | half << 5 | register for op, half in halves]

    words = [it for pair in (*enumerate(arguments), (8, number)) for it in load(*pair)]
    return [*words, 0xD4000001, 0xD503201F, 0xB7F80000 | to_exit + 1 << 5]


def _mips(number, arguments, to_exit):
    def load(register, value):
        upper = 0x3C000000 | register << 16 | value >> 16 & 0xFFFF
        return [upper, 0x34000000 | register << 21 | register << 16 | value & 0xFFFF]

    words = [it for pair in (*enumerate(arguments, 4), (2, number)) for it in load(*pair)]
    return [*words, 0x0000000C, 0x14E00000 | to_exit + 1, 0]


# The numbers of faccessat, openat, write, socket, connect, execve and exit.
_ARM = _arm, (334, 322, 4, 281, 283, 11, 1), 40, 0x05000000
_MIPS = _mips, (4300, 4288, 4004, 4183, 4170, 4011, 4001), 8, 0x50001000
_AARCH64 = _aarch64, (48, 56, 64, 198, 203, 221, 93), 183, 0
PROCESSORS = {
    "arm": (*_ARM, 32, "<"),
    "armeb": (*_ARM, 32, ">"),
    "aarch64": (*_AARCH64, 64, "<"),
    "aarch64_be": (*_AARCH64, 64, ">"),
    "mips": (*_MIPS, 32, ">"),
    "mipsel": (*_MIPS, 32, "<"),
}


def program(name):
    """The ELF file for one of PROCESSORS. Each call takes 13 instructions."""
    assemble, numbers, machine, flags, bits, order = PROCESSORS[name]
    data, word = bytearray(), "I" if bits == 32 else "Q"

    def put(value):
        data.extend(bytes(-len(data) % 8) + value + b"\0")
        return _BASE + _DATA + len(data) - len(value) - 1

    is_mips, entry = machine == 8, b"* * * * * root true\n"
    peer = put(struct.pack(f"{order}H", 2) + bytes([0, 23, 192, 0, 2, 7]) + bytes(8))
    echo = put(b"/bin/echo")
    argv = put(struct.pack(f"{order}3{word}", echo, put(f"{name} ran".encode()), 0))
    steps = [
        (_AT_FDCWD, put(GUARD.encode()), 0, 0),
        (_AT_FDCWD, put(f"/etc/cron.d/{name}".encode()), 0x101 if is_mips else 0x41, 0o644),
        (3, put(entry), len(entry), 0),
        (2, 2 if is_mips else 1, 0, 0),
        (4, peer, 16, 0),
        (echo, argv, 0, 0),
        (2, 0, 0, 0),
    ]
    words = []
    for at, (number, arguments) in enumerate(zip(numbers, steps, strict=True)):
        words += assemble(number, arguments, max(0, 13 * (len(steps) - 2 - at)))
    code = struct.pack(f"{'<' if machine == 183 else order}{len(words)}I", *words)
    size, start = _CODE + len(code), 52 if bits == 32 else 64
    segment = (
        struct.pack(f"{order}8I", 1, 0, _BASE, _BASE, size, size, 5, 0x10000)
        if bits == 32
        else struct.pack(f"{order}2I6Q", 1, 5, 0, _BASE, _BASE, size, size, 0x10000)
    )
    fields = 2, machine, 1, _BASE + _CODE, start, 0, flags, start, len(segment), 1, 0, 0, 0
    header = (b"\x7fELF" + bytes([bits // 32, 1 + (order == ">"), 1])).ljust(16, b"\0")
    header += struct.pack(f"{order}2HI3{word}I6H", *fields) + segment
    return (header.ljust(_DATA, b"\0") + data).ljust(_CODE, b"\0") + code
