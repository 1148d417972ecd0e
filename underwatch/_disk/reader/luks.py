"""What a LUKS header shows without a key: which volume it is, and whether any key opens it."""

import json
import struct

from underwatch._disk.reader.blocks import Blocks

_UUID, _UUID_LENGTH = 168, 40
_FIRST_SLOT, _SLOT_SIZE, _SLOTS, _SLOT_IN_USE = 208, 48, 8, b"\x00\xac\x71\xf3"
_BINARY_HEADER, _LONGEST_HEADER = 4096, 4 << 20


def uuid(blocks: Blocks) -> bytes:
    """The UUID as text, which no file system's can be equal to."""
    return blocks.at(_UUID, _UUID_LENGTH)


def has_no_key(blocks: Blocks) -> bool:
    """Whether every key slot is empty. It raises if the header cannot be parsed."""
    version, size = struct.unpack(">6xHQ", blocks.at(0, 16))
    if version == 1:
        slots = (blocks.at(_FIRST_SLOT + at * _SLOT_SIZE, 4) for at in range(_SLOTS))
        return _SLOT_IN_USE not in slots
    text = blocks.at(_BINARY_HEADER, max(0, min(size, _LONGEST_HEADER) - _BINARY_HEADER))
    return not json.loads(text.partition(b"\0")[0].decode())["keyslots"]
