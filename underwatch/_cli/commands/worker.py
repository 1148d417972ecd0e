"""`underwatch worker`, and `underwatch fleet sandbox`, which gives workers their samples."""

import dataclasses
import os
import sys
import threading
from pathlib import Path
from typing import Any

import click

from underwatch import _extras
from underwatch._cli import broker
from underwatch._cli.commands import sandbox
from underwatch._cli.console import warn
from underwatch._cli.render import reports
from underwatch._errors import InputError
from underwatch._fleet.batch import Batch
from underwatch._fleet.worker import Worker
from underwatch._lab import qemu
from underwatch._proto.fleet_pb2 import Job
from underwatch._report import ReportSummary, exit_status, output
from underwatch._sandbox import SandboxSettings, run_sample, samples_in
from underwatch._text import defused, shown

# The sandbox's other options name files of the worker's machine, or say how much it can spare.
_OF_A_BATCH = ("program", "arguments", "folder", "as_json", "timeout", "user", "network")


@click.command(
    params=[it for it in sandbox.command.params if it.name not in _OF_A_BATCH],
    context_settings={"show_default": True},
)
@broker.options
def command(**fields: Any) -> None:
    """Run samples from the fleet's work queue in the sandbox, one at a time.

    On SIGINT or SIGTERM it hands its sample back at once.
    """
    # A worker that cannot run anything would fail every sample of a batch in turn.
    _extras.require("sandbox", "`worker`")
    own = SandboxSettings(**fields)
    qemu.binary()
    output.Criteria.load(own.model, own.rules, own.behaviour_rules)
    for path in filter(None, (own.image, *own.files.values())):
        path.stat()

    def run(job: Job, sample: Path, folder: Path, stop: threading.Event) -> None:
        arguments = list(map(os.fsdecode, job.arguments))
        settings = dataclasses.replace(
            own, arguments=arguments, timeout=job.timeout, user=job.user, network=job.network
        )
        run_sample(sample, folder, settings, stop)

    broker.run(lambda it: Worker(it, run, warn).serve(), "worker")


@click.command(
    "sandbox",
    params=[it for it in sandbox.command.params if it.name in _OF_A_BATCH],
    context_settings={"show_default": True},
)
@broker.options
def batch(program: Path, folder: Path | None, as_json: bool, **fields: Any) -> None:
    """Spread a folder of samples over the workers.

    The folder of --report must be new or empty. If the batch is interrupted, its index has the
    samples that had finished.
    """
    settings = SandboxSettings(**fields)
    top = folder or reports.default_folder(program.resolve().name)
    if program.is_dir():
        samples = [(path, top / report) for path, report in samples_in(program, but=top)]
    elif program.is_file():
        samples = [(program, top / reports.default_folder(program.name))]
    else:
        raise InputError(f"{defused(str(program))} is no file or folder: name the samples")
    if top.exists() and any(top.iterdir()):
        raise InputError(f"{defused(str(top))} is not empty: give --report a new folder")
    top.mkdir(parents=True, exist_ok=True)
    summaries: dict[Path, ReportSummary] = {}

    def done(sample: Path, report: Path, problem: str | None) -> None:
        name = shown(sample.relative_to(program) if sample != program else sample)
        summaries[report] = (
            ReportSummary.of_error(name, problem) if problem else _load(name, report)
        )
        reports.show(summaries[report], as_json)

    job = Job(
        arguments=list(map(os.fsencode, settings.arguments)),
        timeout=settings.timeout,
        user=settings.user,
        network=settings.network,
    )
    broker.run(lambda it: Batch(it, done, warn).run(samples, job), "batch")
    reports.write_index(
        top, [summaries[report] for _, report in samples if report in summaries], as_json
    )
    status = exit_status(summaries.values())
    sys.exit(status or 4 * (len(summaries) < len(samples)))


def _load(name: str, report: Path) -> ReportSummary:
    try:
        return dataclasses.replace(ReportSummary.load(report), name=name)
    except InputError as error:
        return ReportSummary.of_error(name, defused(str(error)))
