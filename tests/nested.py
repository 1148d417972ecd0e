"""A lab guest that can run guests of its own, on the emulator with corrected AMD-V."""

import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from underwatch._lab import Spec, boot, cache, disk
from underwatch._lab.qemu import option_value

_BUILD = Path(__file__).parents[1] / "qemu-patches" / "build.py"


@contextmanager
def nested_host(stage, owner=0, extra=(), **fields):
    """What `stage` puts into the folder that it is given is at /mnt, and belongs to `owner`."""
    emulator = subprocess.check_output([sys.executable, _BUILD, "svm"], text=True).strip()
    # In the cache, so that `stage` can link to its files.
    with tempfile.TemporaryDirectory(dir=cache.folder("nests")) as folder:
        tree, image = Path(folder, "tree"), Path(folder, "tools.img")
        stage(tree)
        disk.make(tree, image, owner=owner)
        spec = Spec(
            qemu=emulator,
            accel="tcg",
            # One for the inner guest, and one to poll it from.
            vcpus=2,
            memory_mib=2048,
            documents=0,
            extra=[
                *extra,
                *("-drive", f"if=none,id=tools,format=raw,file={option_value(image)}"),
                *("-device", "virtio-blk-pci,drive=tools"),
            ],
            **fields,
        )
        with boot(spec) as host:
            host.run("mkdir -p /mnt && mount -o noinit_itable /dev/vdc /mnt")
            yield host
