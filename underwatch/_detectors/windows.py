"""The files that Windows rewrites by itself, whose changes say nothing about an attack.

A page file fills with compressed memory, the registry's logs are emptied, and an update replaces
programs with compressed differences. By content alone each of those is damage.
"""

import re

from underwatch._disk.tree import FileTree

# Each is anchored at the root of a volume, so no new name can take a document out of sight.
_OWN = re.compile(
    rb"""/(
        (pagefile|swapfile|hiberfil)\.sys | DumpStack\.log(\.tmp)?
      | (System\ Volume\ Information | \$Windows\.~(BT|WS) | \$WinREAgent | Config\.Msi) (/.*)?
      | Windows/ (?!(SYSVOL|NTDS)(/|$)) .*
      | ProgramData/ (Microsoft|USOPrivate|USOShared) /.*
      | Users/[^/]+/ (
            ntuser\.dat[^/]*
          | AppData/Local/ (Temp | Microsoft/Windows | Packages/[^/]+/(AC|Settings|TempState)) /.*
          | AppData/ ([^/]+/)+ (Cache|cache2|Code\ Cache|GPUCache|CacheStorage) /.*
        )
    )""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)


def is_own_file(tree: FileTree, path: bytes) -> bool:
    """Whether a path lies on NTFS, in a place that Windows keeps for itself."""
    if not (_OWN.search(path) and (mount := tree.mount(path))):
        return False
    inner = mount.root.rstrip(b"/") + path[len(mount.path) :]
    return mount.kind in (b"ntfs", b"ntfs3", b"fuseblk") and bool(_OWN.fullmatch(inner))
