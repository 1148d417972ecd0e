"""Which files of a folder are samples."""

import os
import stat
from pathlib import Path

from underwatch._errors import InputError
from underwatch._text import shown
from underwatch._vault import storage

MAX_SAMPLES = 100_000


def samples_in(folder: Path, but: Path | None = None) -> list[tuple[Path, str]]:
    """Every file below `folder` that is not hidden, and a name for its report's folder.

    Links are passed over: one from an unpacked archive could point at any file of the host.
    """

    def refuse(error: OSError) -> None:
        raise InputError(f"cannot read the folder {shown(Path(error.filename))}: {error.strerror}")

    found, taken = list[tuple[Path, str]](), {"index.html", "index.json"}
    for parent, folders, names in os.walk(folder, onerror=refuse):
        wanted = (it for it in folders if not it.startswith(".") and it != "__MACOSX")
        folders[:] = sorted(
            it for it in wanted if not but or Path(parent, it).resolve() != but.resolve()
        )
        for path in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
            if stat.S_ISREG(path.lstat().st_mode):
                name = storage.safe_name(str(path.relative_to(folder)))
                while name.lower() in taken:
                    name += f"-{len(found) + 1}"
                taken.add(name.lower())
                found.append((path, name))
        if len(found) > MAX_SAMPLES:
            raise InputError(f"{shown(folder)} holds over {MAX_SAMPLES:,} files: split it")
    if not found:
        raise InputError(f"{shown(folder)} holds no sample: give a file, or a folder of files")
    return found
