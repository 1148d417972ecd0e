"""Checks all that a guest's folder holds against its checksums."""

from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from underwatch._disk.qcow2.layout import DamagedImage
from underwatch._errors import InputError, TooNew
from underwatch._proto.findings_pb2 import Findings
from underwatch._proto.history_pb2 import Index, Index1, Layer
from underwatch._proto.vault_pb2 import Incident
from underwatch._vault import history, storage
from underwatch._vault.incidents import IncidentStore

Progress = Callable[[int, int], None]
"""Is given how many MiB of the layers have been read, and of how many."""


@dataclass(frozen=True)
class CheckedFile:
    """One file that was checked. `problem` is empty if it is sound."""

    path: Path
    problem: str


def _checked(path: Path, check: Callable[[], object]) -> CheckedFile:
    try:
        check()
    except TooNew:
        raise
    except FileNotFoundError:
        return CheckedFile(path, "it is missing")
    except (InputError, OSError) as error:
        return CheckedFile(path, str(error).removeprefix(f"{path} is damaged: "))
    return CheckedFile(path, "")


def _compare(path: Path, sha256: bytes) -> None:
    if storage.digest(path) != sha256:
        raise InputError("its checksum is wrong")


def check(guest: Path, progress: Progress = lambda *_: None) -> Iterator[CheckedFile]:
    """Checks each index, layer, file of originals and artifact, and yields the result of each."""
    yield from _points(guest, progress)
    for index in guest.glob("findings/index"):
        yield _checked(index, partial(storage.load, index, Findings))
    for folder in sorted(guest.glob("incidents/*/")):
        yield (
            found := _checked(folder / "index", partial(storage.load, folder / "index", Incident))
        )
        if not found.problem:
            yield from _incident(IncidentStore(folder, storage.load(folder / "index", Incident)))


def _incident(store: IncidentStore) -> Iterator[CheckedFile]:
    def read_originals() -> None:
        for original in store.incident.originals:
            for _ in store.read(original):
                pass

    if any(it.size for it in store.incident.originals):
        yield _checked(store.folder / "originals", read_originals)
    for artifact in store.incident.artifacts:
        path = store.folder / storage.safe_name(artifact.name)
        yield _checked(path, partial(_compare, path, artifact.sha256))


def _load_index(folder: Path) -> None:
    with suppress(storage.Older):
        storage.load(folder / "index", Index, oldest=2)


def _points(guest: Path, progress: Progress) -> Iterator[CheckedFile]:
    folder = history.points_folder(guest)
    if not any(folder.glob("index")) and not any(folder.glob(f"*{history.SUFFIX}")):
        return
    yield (found := _checked(folder / "index", partial(_load_index, folder)))
    if found.problem:
        return
    try:
        yield from _layers(guest, progress)
    except storage.Older:
        for disk in storage.load(folder / "index", Index1).disks:
            for delta in (it for it in disk.deltas if it.sha256):
                path = folder / (storage.safe_name(delta.name) + history.SUFFIX)
                yield _checked(path, partial(_compare, path, delta.sha256))


def _layers(guest: Path, progress: Progress) -> Iterator[CheckedFile]:
    def stored() -> dict[Path, str]:
        names = (it.name for it in history.load(guest).layers if it.state == Layer.STATE_STORED)
        return {history.points_folder(guest) / (it + history.SUFFIX): it for it in names}

    layers = stored()
    done, total = 0, storage.used(layers)

    def read(name: str) -> None:
        nonlocal done
        with closing(history.LayerFiles(guest)) as files:
            layer = files.open(name)
            parent = layer.backing.removesuffix(history.SUFFIX)
            is_known = parent in {"", *(it.name for it in history.load(guest).layers)}
            # A merge may have replaced the file since it was opened.
            if not is_known and parent == files.chain(name)[1]:
                raise DamagedImage(f"it lies on the layer {parent}, which is missing")
            for count in layer.verify():
                done += count
                progress(min(done, total) >> 20, total >> 20)

    for path, name in layers.items():
        found = _checked(path, partial(read, name))
        # A layer that was merged away meanwhile is no loss.
        if not found.problem or path in stored():
            yield found
