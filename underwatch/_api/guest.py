"""A guest, running or dumped."""

import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, Self, TypeVar

from underwatch import _core, _tracing
from underwatch._api import listings, saving
from underwatch._api.calls import Calls
from underwatch._api.records import Hidden, Mapping, Module, OpenFile, Process, Saved, Socket
from underwatch._errors import InputError
from underwatch._hypervisor.machine import open_guest
from underwatch._hypervisor.target import Target
from underwatch._proto.guest_pb2 import Facts

_Path = str | os.PathLike[str]
_T = TypeVar("_T")
_log = logging.getLogger("underwatch")


def _known(value: _T | None, kind: str, name: str) -> _T:
    # An empty name would match whichever anonymous structure or member comes first.
    if value is None or not name.rpartition(".")[2]:
        raise InputError(f"the guest's kernel has no {kind} {name!r}")
    return value


class Guest:
    """A guest or a dump, which `attach` makes. It holds the QMP socket only while `calls` runs."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._boot = open_guest(target)
        self._stream: Calls | None = None
        self._typed: tuple[_core.Guest, _core.Types] | None = None

    def _current(self) -> _core.Guest:
        if not self._boot.is_current():
            watched = self._stream and self._stream._trace.watch.guest()
            self._boot = watched if watched and watched.is_current() else open_guest(self._target)
        return self._boot

    @property
    def kernel(self) -> str:
        """What `uname -r` prints in the guest."""
        return Facts.FromString(self._current().facts()).kernel

    def _rows(self, subject: listings.Subject, pid: int | None) -> Iterator[listings.Row]:
        rows, gaps = listings.read(self._current(), subject, [] if pid is None else [pid])
        for gap in gaps:
            _log.warning("gap: %s", gap["reason"])
        return rows

    def processes(self) -> list[Process]:
        """Every process and kernel thread, by PID."""
        return [Process(**it) for it in self._rows("processes", None)]

    def environment(self, pid: int) -> list[str]:
        """The variables that a process was started with, each as `NAME=VALUE`."""
        rows, gaps = listings.read(self._current(), "environments", [pid])
        if gaps:
            raise InputError(gaps[-1]["reason"])
        return [variable for it in rows for variable in it["variables"]]

    def files(self, *, pid: int | None = None) -> list[OpenFile]:
        """The descriptors of a process, or of all."""
        return [OpenFile(**it) for it in self._rows("open_files", pid)]

    def sockets(self, *, pid: int | None = None) -> list[Socket]:
        """The sockets of a process. Or those of all, and the TCP connections of none."""
        return [Socket(**it) for it in self._rows("sockets", pid)]

    def maps(self, *, pid: int | None = None) -> list[Mapping]:
        """The memory mappings of a process, or of all."""
        return [Mapping(**it) for it in self._rows("mappings", pid)]

    def modules(self) -> list[Module]:
        """The kernel's modules, newest first."""
        return [Module(**it) for it in self._rows("modules", None)]

    def hidden(self) -> list[Hidden]:
        """What hides from the guest's own tools, as far as the kernel's structures show it."""
        return [Hidden(**it) for it in self._rows("hidden", None)]

    def save_executable(self, pid: int, path: _Path) -> Saved:
        """Writes the program that a process runs to a new file."""
        return saving.save(self._current(), "executable", pid, Path(path))

    def save_core(self, pid: int, path: _Path) -> Saved:
        """Writes a process's memory and registers to a new core file."""
        return saving.save(self._current(), "core", pid, Path(path))

    def save_ram(self, path: _Path) -> Saved:
        """Writes all of the guest's RAM to a new file, in LiME's format."""
        return saving.save(self._current(), "ram", None, Path(path))

    def _types(self) -> _core.Types:
        boot = self._current()
        if not self._typed or self._typed[0] is not boot:
            self._typed = boot, _core.Types(boot, self._target.profile)
        return self._typed[1]

    def offset(self, member: str) -> int:
        """Where a member lies in a kernel structure, as in `"file.f_path.dentry"`.

        For a bit field, this is the byte that it begins in.
        """
        return _known(self._types().offset(member), "member", member)

    def size(self, name: str) -> int:
        """The size of a kernel structure or union."""
        return _known(self._types().size(name), "structure", name)

    def members(self, name: str) -> dict[str, int]:
        """The offset of each member of a kernel structure or union, in their order."""
        return dict(_known(self._types().members(name), "structure", name))

    def constant(self, name: str) -> int:
        """The low 32 bits of a constant in one of the kernel's enumerations."""
        return _known(self._types().constant(name), "constant", name)

    def symbol(self, name: str) -> int:
        """The address of a kernel symbol."""
        return _known(self._current().symbol(name), "symbol", name)

    def read(self, address: int, length: int, *, pid: int | None = None) -> bytes:
        """Virtual memory of a process, or of the kernel. Raises if any of it is not in RAM.

        A negative address, as in `Call.args`, counts from the top. `length` is at most 1 GiB.
        """
        if length < 0 or not 0 <= (pid or 0) <= _tracing.MAX_PID:
            raise InputError(f"cannot read {length} bytes of process {pid}")
        return self._current().read(pid, address % 2**64, length)

    def calls(
        self,
        *,
        pid: int | None = None,
        comm: str | None = None,
        mode: Literal["poll", "trap", "hybrid"] = "poll",
        follow: bool = False,
        only: str | Sequence[str] = (),
        origin: bool = False,
    ) -> Calls:
        """Starts tracing, and ends the stream before. The arguments are those of `trace`.

        `only` takes what `-e` does, such as `"%file,read"`.
        """
        how = _tracing.TraceOptions(
            pids=[] if pid is None else [pid],
            comms=[] if comm is None else [os.fsencode(comm)],
            mode=mode,
            follow=follow,
            origin="caller" if origin else None,
            expressions=[only] if isinstance(only, str) else only,
        )
        self.close()
        trace = _tracing.Trace(
            self._target, how, _tracing.PrintOptions(format="json"), is_shared=True
        )
        self._stream = Calls(trace)
        return self._stream

    def close(self) -> None:
        """Stops tracing. The guest runs on."""
        if self._stream:
            self._stream.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()


def attach(
    *,
    qmp: _Path | None = None,
    domain: str | None = None,
    xen: str | None = None,
    libvmi: str | None = None,
    dump: _Path | None = None,
    profile: _Path | None = None,
) -> Guest:
    """Finds a guest's kernel, given its QMP socket, its name in libvirt, Xen or LibVMI, or a dump.

    `profile` is a Volatility 3 ISF file, for a kernel that has no BTF.
    """
    socket, dump_file, profile_file = (Path(it) if it else None for it in (qmp, dump, profile))
    return Guest(
        Target(
            qmp=socket, domain=domain, xen=xen, libvmi=libvmi, dump=dump_file, profile=profile_file
        )
    )
