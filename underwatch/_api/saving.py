"""Writes a guest's RAM, or a process's program or memory, to a file."""

import os
from pathlib import Path
from typing import Literal

from underwatch import _core
from underwatch._api.records import Saved
from underwatch._errors import InputError
from underwatch._tracing import check_pid

Content = Literal["executable", "core", "ram"]


def save(guest: _core.Guest, content: Content, pid: int | None, path: Path) -> Saved:
    """Makes a new, sparse file that only its owner can read and nobody can run.

    It is evidence and holds secrets, so it replaces nothing, and is removed if it is not finished.
    """
    extraction = _core.Extraction(guest, content, 0 if pid is None else check_pid(pid))
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            with os.fdopen(descriptor, "wb") as file:
                for runs in extraction:
                    for offset, data in runs:
                        file.seek(offset)
                        file.write(data)
                size, missing, is_cut = extraction.totals()
                file.truncate(size)
        except BaseException:
            path.unlink()
            raise
    except FileExistsError:
        raise InputError(f"{str(path)!r} exists already: give another name") from None
    except OSError as error:
        raise InputError(f"cannot write {str(path)!r}: {error.strerror}") from error
    return Saved(size=size, missing=missing, complete=not (missing or is_cut))
