"""A guest's disks: an overlay of ours on top of files that are only ever read."""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from underwatch._errors import InputError
from underwatch._lab import tools
from underwatch._report import content
from underwatch._vault.images import Image

_Layer = tuple[Path, str]
"""A file and its format."""


@dataclass(frozen=True)
class Disk:
    name: str
    below: tuple[_Layer, ...]
    """From the top down."""
    overlay: Path | None = None

    def node(self, name_of: Callable[[Path, bool], str] = lambda path, _: str(path)) -> Image:
        """Every layer is spelled out, so that no header can name another file of the host."""
        node: Image | None = None
        top = [(self.overlay, "qcow2")] if self.overlay else []
        for path, kind in reversed([*top, *self.below]):
            writes = path == self.overlay
            access = {} if writes else {"read-only": True}
            file = {"driver": "file", "filename": name_of(path, writes), "locking": "off"}
            backing = {"backing": node} if kind == "qcow2" else {}
            node = {"driver": kind, "file": file | access, **backing, **access}
        assert node
        return node

    def used(self) -> int:
        return self.overlay.stat().st_blocks * 512 if self.overlay else 0

    def as_it_is(self) -> "Disk":
        """A copy that later writes do not reach. The guest must be stopped."""
        assert self.overlay
        return replace(
            self, overlay=shutil.copyfile(self.overlay, self.overlay.with_suffix(".old"))
        )


def over_raw(name: str, image: Path, folder: Path) -> Disk:
    return _covered(name, ((image, "raw"),), image.stat().st_size, folder)


def over_image(name: str, image: Path, folder: Path) -> Disk:
    """For qcow2, with its backing files, and for raw."""
    try:
        content.head(image)
        told = tools.run("qemu-img", "info", "--backing-chain", "--output=json", image.absolute())
    except OSError as error:
        raise InputError(f"cannot read the image {image}: {error.strerror}") from error
    except tools.ToolError as error:
        raise InputError(
            f"cannot use the image {image} (is a VM running on it?): {error}"
        ) from error
    chain = json.loads(told)
    for layer in chain:
        is_split = "data-file" in layer.get("format-specific", {}).get("data", {})
        if layer["format"] not in ("qcow2", "raw") or layer.get("encrypted") or is_split:
            raise InputError(
                f"{layer['filename']} is not a plain qcow2 or raw image: "
                "make one with `qemu-img convert -O qcow2`"
            )
    below = tuple((Path(layer["filename"]), layer["format"]) for layer in chain)
    return _covered(name, below, chain[0]["virtual-size"], folder)


def _covered(name: str, below: tuple[_Layer, ...], size: int, folder: Path) -> Disk:
    overlay = folder / f"{name}.qcow2"
    tools.run("qemu-img", "create", "-q", "-f", "qcow2", overlay, str(size))
    return Disk(name, below, overlay)
