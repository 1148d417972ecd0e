"""Where a sample and the files that came with it go in the guest's home folder."""

import itertools
from collections.abc import Iterable
from pathlib import PurePosixPath

from underwatch._lab import documents, recipe
from underwatch._sandbox import contents

_SUFFIX = ".sample"


class HomeLayout:
    """Gives out paths so that no name has to be both a file and a folder."""

    def __init__(self) -> None:
        self._files: set[str] = set()
        self._folders = {documents.FOLDER}
        self.renamed: dict[str, str] = {}
        """The path that each file got, by its name, if that could not be kept."""
        decoys = (*contents.PRIVATE_FILES, *contents.PUBLIC_FILES)
        self.reserve(it.replace("~", recipe.HOME) for it in decoys)

    def reserve(self, files: Iterable[str]) -> None:
        """Notes the absolute paths of files that the guest has."""
        for path in files:
            self._files.add(path)
            self._folders.update(map(str, PurePosixPath(path).parents))

    def place(self, name: str) -> str:
        """The absolute path for a file. It may replace a file, as unpacking would."""
        *folders, last = name.split("/")
        path = recipe.HOME
        for folder in folders:
            path = _first_free(f"{path}/{folder}", self._files)
        path = _first_free(f"{path}/{last}", self._folders)
        self.reserve([path])
        if path != f"{recipe.HOME}/{name}":
            self.renamed[name] = path
        return path


def _first_free(path: str, taken: set[str]) -> str:
    numbered = (f"{path}{_SUFFIX}{it}" for it in itertools.count(2))
    return next(it for it in itertools.chain((path, path + _SUFFIX), numbered) if it not in taken)
