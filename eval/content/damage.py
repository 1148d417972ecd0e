"""The kinds of damage. Each is done to a copy in memory, with a fixed key."""

import base64
import gzip
import hashlib
import random
from collections.abc import Callable

import numpy as np

from underwatch._eval.content.files import Programs

Damage = Callable[[bytes, Programs], bytes]
_OPENSSL = "usr/bin/openssl enc -in IN"
_GPG = (
    "usr/bin/gpg --batch --no-autostart --no-symkey-cache --s2k-mode 1 --passphrase test -o OUT -c"
)


def _stream(data: bytes, length: int) -> bytes:
    return hashlib.shake_128(data[:4096]).digest(length)


def _xor(data: bytes, key: bytes) -> bytes:
    mask = np.resize(np.frombuffer(key, np.uint8), len(data))
    return bytes((np.frombuffer(data, np.uint8) ^ mask).tobytes())


def _cipher(data: bytes) -> bytes:
    return _xor(data, _stream(data, len(data)))


def _part(data: bytes, start: int, end: int) -> bytes:
    return data[:start] + _cipher(data[start:end]) + data[end:]


def _stripes(data: bytes, width: int, step: int, start: int = 0) -> bytes:
    at = np.arange(len(data)) - start
    key = np.frombuffer(_stream(data, len(data)), np.uint8) * ((at >= 0) & (at % step < width))
    return _xor(data, key.tobytes())


def _scattered(data: bytes) -> bytes:
    """A third of the blocks of 128 bytes, drawn at random."""
    blocks = range(0, len(data), 128)
    chosen = set(random.Random(len(data)).sample(blocks, len(blocks) // 3 + 1))
    ciphertext = _cipher(data)
    return b"".join((ciphertext if at in chosen else data)[at : at + 128] for at in blocks)


def _added(data: bytes) -> bytes:
    key = np.resize(np.frombuffer(_stream(data, 11), np.uint8), len(data))
    return bytes((np.frombuffer(data, np.uint8) + key).tobytes())


def _chained(data: bytes) -> bytes:
    """Each byte is combined with a short key, and with the byte of ciphertext before it."""
    keyed = np.frombuffer(_xor(data, _stream(data, 16)), np.uint8)
    return bytes(np.bitwise_xor.accumulate(keyed).tobytes())


def _sealed(data: bytes) -> bytes:
    """Chunks of 4 KiB, each between a nonce and a tag."""
    chunks = (data[at : at + 4096] for at in range(0, len(data), 4096))
    return b"".join(_stream(it[::-1], 28) + _cipher(it) for it in chunks)


def _own(change: Callable[[bytes], bytes]) -> Damage:
    return lambda data, _: change(data)


def _program(command: str) -> Damage:
    def run(data: bytes, programs: Programs) -> bytes:
        if (made := programs.run(command, data, "bin")) is None:
            raise OSError(f"{command} failed")
        return made

    return run


_NOTE = b"This file is locked. Its key has the number 4711.\n"
_TABLE = bytes(random.Random(0).sample(range(256), 256))

KINDS: dict[str, Damage] = {
    "stream cipher": _own(_cipher),
    "openssl, CBC": _program(f"{_OPENSSL} -aes-256-cbc -pbkdf2 -iter 1 -k test"),
    "openssl, ECB": _program(f"{_OPENSSL} -aes-128-ecb -K {'5a' * 16}"),
    "gpg": _program(f"{_GPG} IN"),
    "key in a footer": _own(lambda it: _cipher(it) + _stream(it[::-1], 512)),
    "start left alone": _own(lambda it: _part(it, min(4096, len(it) // 4), len(it))),
    "own signature": _own(lambda it: it[:16] + _cipher(it)),
    "false signature": _own(lambda it: b"%PDF-1.7\n" + _cipher(it)),
    "plain header": _own(lambda it: _NOTE + _cipher(it)),
    "first 4 KiB": _own(lambda it: _part(it, 0, 4096)),
    "last quarter": _own(lambda it: _part(it, len(it) * 3 // 4, len(it))),
    "64 bytes of 192": _own(lambda it: _stripes(it, 64, 192)),
    "16 bytes of 64": _own(lambda it: _stripes(it, 16, 64, start=40)),
    "XOR, one byte": _own(lambda it: _xor(it, b"\xa7")),
    "XOR, 32 bytes": _own(lambda it: _xor(it, _stream(it, 32))),
    "XOR, 16 KiB": _own(lambda it: _xor(it, _stream(it, 16384))),
    "substitution": _own(lambda it: it.translate(_TABLE)),
    "added key": _own(_added),
    "base64": _own(lambda it: base64.encodebytes(_cipher(it))),
    "hexadecimal": _own(lambda it: _cipher(it).hex().encode()),
    "zeros": _own(lambda it: bytes(len(it))),
    "cut to a stub": _own(lambda it: it[:48]),
    "shred": _program("usr/bin/shred -n 1 IN"),
}
HELD_OUT_KINDS: dict[str, Damage] = {
    "gpg, armoured": _program(f"{_GPG} --armor IN"),
    "zip with a password": _program("usr/bin/zip -q -P test OUT.zip IN"),
    "compressed, then encrypted": _own(lambda it: _cipher(gzip.compress(it, 1, mtime=0))),
    "sealed chunks": _own(_sealed),
    "middle third": _own(lambda it: _part(it, len(it) // 3, len(it) * 2 // 3)),
    "scattered blocks": _own(_scattered),
    "chained XOR": _own(_chained),
    "every other page, and a footer": _own(lambda it: _stripes(it, 4096, 8192) + _NOTE),
    "base85": _own(lambda it: base64.b85encode(_cipher(it))),
    "first half filled": _own(lambda it: b"\xff" * (len(it) // 2) + it[len(it) // 2 :]),
}
"""Fixed before any result was seen, and never tuned on."""
PACKAGES = ("coreutils", "gpg", "openssl", "zip")
