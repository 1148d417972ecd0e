"""One program, from its file to the evidence of its run."""

import json
import threading
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from underwatch._errors import Error
from underwatch._report import content
from underwatch._report.evidence import CoreDump, Evidence, SandboxRun
from underwatch._report.formatting import duration
from underwatch._sandbox import changes, sample, setup_disk, system
from underwatch._sandbox.execution import Execution
from underwatch._sandbox.home import HomeLayout
from underwatch._sandbox.overlays import OverlayDisk
from underwatch._sandbox.sample import SampleFile
from underwatch._sandbox.settings import SandboxSettings
from underwatch._sandbox.vm import Hardware, SandboxVm
from underwatch._text import shown

if TYPE_CHECKING:
    from underwatch._sandbox.network import FakeNetwork

_BOOT_WRITES_MIB = 2048


@dataclass(frozen=True)
class Program:
    """A file to run."""

    file: Path
    name: str
    beside: Mapping[str, Path] = field(default_factory=dict)
    """The files that came with it, by their paths from its folder."""


def observe(
    program: Program, settings: SandboxSettings, private: Path, stop: threading.Event
) -> Evidence:
    """Runs a program in a new guest. The evidence names files in the folder `private`."""
    home = HomeLayout()
    inspected, path = sample.inspect(program.file, program.name), home.place(program.name)
    command = [*inspected.launcher, path, *settings.arguments]
    run = describe(settings, command, path)
    run.interpreter, run.is_emulated = inspected.needs, inspected.is_emulated
    run.detail = inspected.refusal or ""
    subject = {"name": shown(program.name), "type": inspected.kind, **content.hashes(program.file)}
    evidence = Evidence(
        kind="sandbox", subject=subject, sample=program.file, run=run, static=inspected.static
    )
    if inspected.refusal:
        return evidence
    responder = None
    if settings.network == "fake":
        # Imported late, since it takes a while and `sandbox --help` must need no extra.
        from underwatch._sandbox import network

        responder = network.FakeNetwork(network.Stages(settings.serve))
    try:
        guest = system.prepare(settings, private, stop)
        with setup_disk.create(private / "setup", settings.user, command) as steps:
            evidence.secrets = guest.add_steps(steps, inspected.needs)
            if responder:
                network.join(steps, responder)
            home.reserve(system.home_documents().manifest)
            _add_members(steps, program, home, evidence)
            for target, source in settings.files.items():
                steps.copy(target.rstrip("/"), source)
            _add_sample(steps, inspected, path, evidence)
        _execute(guest, settings, responder, private, evidence, stop)
    except Error:
        # A terminal's interrupt also ends the tools that build the guest.
        if not stop.is_set():
            raise
        run.ending, run.detail = "interrupted", "the run was interrupted before it began"
    return evidence


def describe(settings: SandboxSettings, command: list[str], path: str) -> SandboxRun:
    """A run that has not begun."""
    return SandboxRun(
        command=list(map(shown, command)),
        path=shown(path),
        user=settings.user,
        network=settings.network,
        image=shown(settings.image.name) if settings.image else None,
        timeout=settings.timeout,
    )


def _add_members(
    steps: setup_disk.SetupDisk, program: Program, home: HomeLayout, evidence: Evidence
) -> None:
    for name, source in program.beside.items():
        steps.copy(home.place(name), source, 0o755)
    if home.renamed:
        name, path = next(iter(home.renamed.items()))
        more = f", and {len(home.renamed) - 1} more got new names" * (len(home.renamed) > 1)
        evidence.caveats.append(
            f"A file and a folder had the same name, so {shown(name)} was put at "
            f"{shown(path)}{more}."
        )


def _add_sample(
    steps: setup_disk.SetupDisk, inspected: SampleFile, path: str, evidence: Evidence
) -> None:
    if inspected.normalised:
        steps.write(path, inspected.normalised, 0o755)
        evidence.caveats.append(
            "The script was saved with a byte order mark or Windows line ends. It ran without them."
        )
    else:
        steps.copy(path, inspected.path, 0o755)


def _execute(
    guest: system.System,
    settings: SandboxSettings,
    responder: "FakeNetwork | None",
    private: Path,
    evidence: Evidence,
    stop: threading.Event,
) -> None:
    run, trace, artifacts = evidence.run, private / "trace", private / "artifacts"
    assert run
    artifacts.mkdir()
    with ExitStack() as cleanup:
        connection = None
        if responder:
            from underwatch._sandbox import network

            serving = network.serving(responder, private / "capture", evidence)
            connection = cleanup.enter_context(serving)
        hardware = Hardware(
            disks=[*guest.disks, OverlayDisk("setup", ((private / "setup", "raw"),))],
            memory_mib=settings.memory_mib,
            # The run ends at its cap. This is for what the guest then flushes, and for a fault.
            largest_file_mib=settings.disk_mib + settings.memory_mib + _BOOT_WRITES_MIB,
            kernel=guest.kernel,
            firmware=guest.firmware,
            clock_behind=guest.uptime,
            network=connection,
        )
        vm = SandboxVm(hardware, private, cleanup)
        pid = vm.await_starter(stop)
        vm.operator("stop")
        disks = [(disk.snapshot(), disk) for disk in guest.disks]
        vm.operator("cont")
        awaits_network = responder.is_awaited if responder else lambda: False
        execution = Execution(
            vm,
            guest.disks,
            settings,
            trace,
            artifacts,
            evidence,
            stop,
            guest.uptime,
            awaits_network,
        )
        run.ending, run.detail = execution.run(pid)
        # A stop makes QEMU write the overlays' tables out.
        with suppress(Error):
            vm.operator("stop")
    evidence.trace, run.output = trace, vm.terminal.data()
    if vm.terminal.lost:
        evidence.caveats.append(f"Only the first {len(run.output) >> 10} KiB of output were kept.")
    if run.skipped:
        evidence.caveats.append(
            "Long sleeps were cut short: while the sample only waited, the guest's clock was moved "
            f"on by {duration(run.skipped)}."
        )
    _add_artifacts(artifacts, evidence)
    try:
        changes.compare(disks, guest.mounts, private, evidence)
    except Error as error:
        evidence.doubts.append(f"What is said of files rests on the trace alone: {error}.")


def _add_artifacts(folder: Path, evidence: Evidence) -> None:
    try:
        index = json.loads((folder / "index.json").read_bytes())
    except (OSError, ValueError):
        evidence.caveats.append("The processes' memory could not be saved.")
        return
    evidence.cores = [
        CoreDump(it["pid"], it["name"], folder / it["file"]) for it in index["memory"]
    ]
    evidence.contents = {it["path"]: folder / it["file"] for it in index["files"]}
