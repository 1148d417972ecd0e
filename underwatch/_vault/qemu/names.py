"""The names of our objects in QEMU. Each ends in the name of the layer that it serves."""

import enum

PREFIX = "underwatch-"


class Role(enum.StrEnum):
    """What an object is for. A node's name has 31 characters at most."""

    BITMAP = "dirty"
    """Records the writes since the layer."""
    WANTED = "wanted"
    """A bitmap of the clusters that the layer needs."""
    TARGET = "target"
    """The node that a backup job writes to, and the job."""
    JOB_FILTER = "backup"
    """The filter that a backup job puts on its disk."""
    FILTER = "filter"
    """The copy-before-write filter of a snapshot."""
    GUARD = "guard"
    """A node that keeps the operator's external snapshots from being based on that filter."""
    SNAPSHOT = "then"
    """The node and the export that show the disk as it was."""
    LIVE = "now"
    """The export of the disk as it is."""

    def of(self, layer: str) -> str:
        """The name of this object for a layer."""
        return f"{PREFIX}{self}-{layer}"


def layer_of(name: str) -> str | None:
    """The layer that an object serves, or None if the object is not ours."""
    return name.rpartition("-")[2] if name.startswith(PREFIX) else None
