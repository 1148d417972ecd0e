"""The files that Windows rewrites by itself, whose changes say nothing about an attack.

A page file fills with compressed memory, the registry's logs are emptied, and an update replaces
programs with compressed differences. By content alone each of those is damage.
"""

import re
from contextlib import suppress

from underwatch._disk.reader.client import Unreadable
from underwatch._disk.tree import FileTree

# Each is anchored at the root of a volume, so no new name can take a document out of sight.
_FLAGS = re.VERBOSE | re.IGNORECASE | re.DOTALL
_ON_ANY_VOLUME = re.compile(
    rb"""/(
        (pagefile|swapfile|hiberfil)\.sys | DumpStack\.log(\.tmp)?
      | (System\ Volume\ Information | \$Windows\.~(BT|WS) | \$WinREAgent | Config\.Msi) (/.*)?
    )""",
    _FLAGS,
)
_BESIDE_WINDOWS = re.compile(
    rb"""/(
        Windows/ (?!(SYSVOL|NTDS)(/|$)) .*
      | ProgramData/ (?!Microsoft/Windows/(Hyper-V|Virtual\ )) (Microsoft|USOPrivate|USOShared) /.*
      | Users/[^/]+/ (
            ntuser\.dat[^/]*
          | AppData/Local/ (Temp | Microsoft/Windows | Packages/[^/]+/(AC|Settings|TempState)) /.*
          | AppData/ ([^/]+/)+ (Cache|cache2|Code\ Cache|GPUCache|CacheStorage) /.*
        )
    )""",
    _FLAGS,
)


def is_installed(tree: FileTree, top: bytes) -> bool:
    """Whether the volume whose root is at a path holds Windows itself."""
    with suppress(Unreadable):
        return bool(tree.find(top + b"/Windows/System32/config"))
    return False


def is_own_file(tree: FileTree, path: bytes) -> bool:
    """Whether a path lies on NTFS, in a place that Windows keeps for itself.

    Give the tree from before the change, so that an attack cannot make a volume pass for Windows.
    """
    if not (_ON_ANY_VOLUME.search(path) or _BESIDE_WINDOWS.search(path)):
        return False
    mount = tree.mount(path)
    if not mount or mount.root or mount.kind not in (b"ntfs", b"ntfs3", b"fuseblk"):
        return False
    inner = path[len(mount.path) :]
    is_beside = _BESIDE_WINDOWS.fullmatch(inner) and is_installed(tree, mount.path)
    return bool(is_beside or _ON_ANY_VOLUME.fullmatch(inner))
