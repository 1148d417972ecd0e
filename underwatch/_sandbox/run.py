"""One sample, from its file to its report."""

import json
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

from underwatch import _core, _report
from underwatch._errors import Error
from underwatch._lab import recipe, scratch
from underwatch._report import content, output
from underwatch._report.evidence import Core, Evidence, Run
from underwatch._sandbox import network, sample, scene, survey, system
from underwatch._sandbox.layers import Disk
from underwatch._sandbox.machine import Hardware, Machine
from underwatch._sandbox.sample import Sample
from underwatch._sandbox.settings import Settings
from underwatch._sandbox.trial import Trial
from underwatch._text import shown

_BOOT_WRITES_MIB = 2048
_DEFAULT = Settings()


def run_sample(
    program: Path, folder: Path, settings: Settings = _DEFAULT, stop: threading.Event | None = None
) -> _report.Summary:
    """Writes the report into `folder`. Setting `stop` ends the run early, still with a report."""
    inspected, rules = sample.inspect(program), output.compiled(settings.rules)
    _core.Model(settings.model)
    output.prepare(folder, program)
    # The documents' folder is the one name that the home folder already has.
    path = f"{recipe.HOME}/{program.name}" + ".sample" * (program.name == "documents")
    command = [*inspected.launcher, path, *settings.arguments]
    run = Run(
        command=list(map(shown, command)),
        path=shown(path),
        interpreter=inspected.needs,
        user=settings.user,
        network=settings.network,
        image=shown(settings.image.name) if settings.image else None,
        timeout=settings.timeout,
        detail=inspected.refusal or "",
    )
    subject = {"name": shown(program.name), "type": inspected.kind, **content.hashes(program)}
    evidence = Evidence(kind="sandbox", subject=subject, sample=program, run=run)
    stop = stop or threading.Event()
    with scratch.folder() as private:
        try:
            if not inspected.refusal:
                guest = system.prepare(settings, private, stop)
                with scene.written(private / "scene", settings.user, command) as steps:
                    guest.furnish(steps)
                    _set_scene(steps, inspected, path, settings, evidence)
                _observe(guest, settings, private, evidence, stop)
        except Error:
            # A terminal's interrupt also ends the tools that build the guest.
            if not stop.is_set():
                raise
            run.ending, run.detail = "interrupted", "the run was interrupted before it began"
        return _report.write(evidence, folder, settings.model, rules)


def _set_scene(
    steps: scene.Scene, inspected: Sample, path: str, settings: Settings, evidence: Evidence
) -> None:
    if settings.network == "fake":
        steps.write("/etc/resolv.conf", f"nameserver {network.GATEWAY}\n".encode())
        steps.join_network(str(network.GUEST), str(network.GATEWAY))
    for target, source in settings.files.items():
        steps.copy(target.rstrip("/"), source)
    if inspected.mended:
        steps.write(path, inspected.mended, 0o755)
        evidence.caveats.append(
            "The script was saved with a byte order mark or Windows line ends. It ran without them."
        )
    else:
        steps.copy(path, inspected.path, 0o755)


def _observe(
    guest: system.System,
    settings: Settings,
    private: Path,
    evidence: Evidence,
    stop: threading.Event,
) -> None:
    run, trace, exhibits = evidence.run, private / "trace", private / "exhibits"
    assert run
    exhibits.mkdir()
    with ExitStack() as cleanup:
        is_networked = settings.network == "fake"
        wire = network.fake(private / "capture", evidence) if is_networked else None
        hardware = Hardware(
            disks=[*guest.disks, Disk("scene", ((private / "scene", "raw"),))],
            memory_mib=settings.memory_mib,
            # The run ends at its cap. This is for what the guest then flushes, and for a fault.
            largest_file_mib=settings.disk_mib + settings.memory_mib + _BOOT_WRITES_MIB,
            kernel=guest.kernel,
            firmware=guest.firmware,
            network=cleanup.enter_context(wire) if wire else None,
        )
        machine = Machine(hardware, private, cleanup)
        pid = machine.await_starter(stop)
        machine.operator("stop")
        disks = [(disk.as_it_is(), disk) for disk in guest.disks]
        machine.operator("cont")
        trial = Trial(machine, guest.disks, settings, trace, exhibits, evidence, stop)
        run.ending, run.detail = trial.run(pid)
        # A stop makes QEMU write the overlays' tables out.
        with suppress(Error):
            machine.operator("stop")
    evidence.trace, run.output = trace, machine.terminal.data()
    if machine.terminal.lost:
        evidence.caveats.append(f"Only the first {len(run.output) >> 10} KiB of output were kept.")
    _add_exhibits(exhibits, evidence)
    try:
        survey.compare(disks, guest.mounts, private, evidence)
    except Error as error:
        evidence.caveats.append(f"What is said of files rests on the trace alone: {error}.")


def _add_exhibits(folder: Path, evidence: Evidence) -> None:
    try:
        index = json.loads((folder / "index.json").read_bytes())
    except (OSError, ValueError):
        evidence.caveats.append("The processes' memory could not be saved.")
        return
    evidence.cores = [Core(it["pid"], it["name"], folder / it["file"]) for it in index["memory"]]
    evidence.contents = {it["path"]: folder / it["file"] for it in index["files"]}
