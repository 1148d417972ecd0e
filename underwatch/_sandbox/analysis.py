"""One sample, from its file to its report. An archive's programs each get a guest."""

import posixpath
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from underwatch import _core, _report
from underwatch._lab import scratch
from underwatch._report import content, output
from underwatch._report.evidence import Evidence, Fact
from underwatch._sandbox import archives, run, sample
from underwatch._sandbox.archives import Member
from underwatch._sandbox.settings import SandboxSettings
from underwatch._text import shown
from underwatch._vault import storage

MAX_PROGRAMS = 100
_DEFAULT = SandboxSettings()


def run_sample(
    file: Path,
    folder: Path,
    settings: SandboxSettings = _DEFAULT,
    stop: threading.Event | None = None,
) -> _report.ReportSummary:
    """Runs a sample and reports on it in `folder`. `stop` ends the run early, with a report."""
    sample.check(file)
    criteria = output.Criteria.load(settings.model, settings.rules, settings.behaviour_rules)
    output.prepare(folder, file)
    analysis = _Analysis(settings, criteria, stop or threading.Event())
    if archives.is_archive(file):
        return analysis.of_archive(file, folder)
    return analysis.of_program(run.Program(file, file.name), folder)


class _Analysis:
    def __init__(
        self, settings: SandboxSettings, criteria: output.Criteria, stop: threading.Event
    ) -> None:
        self._settings, self._criteria, self._stop = settings, criteria, stop

    def of_program(
        self,
        program: run.Program,
        folder: Path,
        archive: Fact | None = None,
        doubts: Sequence[str] = (),
    ) -> _report.ReportSummary:
        with scratch.folder() as private:
            evidence = run.observe(program, self._settings, private, self._stop)
            evidence.doubts += doubts
            return _report.write(replace(evidence, archive=archive), folder, self._criteria)

    def of_archive(self, file: Path, folder: Path) -> _report.ReportSummary:
        kind = _core.format_name(content.head(file))
        subject = {"name": shown(file.name), "type": kind, **content.hashes(file)}
        evidence = Evidence(kind="sandbox", subject=subject, sample=file)
        with scratch.folder() as private:
            try:
                members = archives.unpack(file, self._settings.password, private)
                programs = _programs(members)
            except archives.CannotUnpack as error:
                evidence.run = run.describe(self._settings, [], "")
                evidence.run.detail = f"the archive was not run, because {error}"
                return _report.write(evidence, folder, self._criteria)
            evidence.doubts += _passed_over([it for it in members if it not in programs])
            if len(programs) == 1:
                archive = {**subject, "member": shown(programs[0].name)}
                program = _with_its_files(programs[0], members)
                return self.of_program(program, folder, archive, evidence.doubts)
            for number, it in enumerate(programs, 1):
                if self._stop.is_set():
                    unrun = len(programs) - number + 1
                    evidence.doubts.append(f"The run was interrupted, with {unrun} not yet run.")
                    break
                place = private / f"{number}-{storage.safe_name(posixpath.basename(it.name))}"
                archive = {**subject, "member": shown(it.name)}
                self.of_program(_with_its_files(it, members), place, archive)
                evidence.members.append(place)
            return _report.write(evidence, folder, self._criteria)


def _programs(members: Sequence[Member]) -> Sequence[Member]:
    programs = members if len(members) == 1 else [it for it in members if it.is_program()]
    if not programs:
        raise archives.CannotUnpack("it holds neither a Linux program nor a script")
    if len(programs) > MAX_PROGRAMS:
        raise archives.CannotUnpack(
            f"it holds more than {MAX_PROGRAMS} programs: unpack it, and give the folder"
        )
    return programs


def _passed_over(others: Sequence[Member]) -> list[str]:
    """What is said of the members that are not run, if one of them may be the harmful one."""
    names = [shown(it.name) for it in others if it.may_hide_program()]
    if not names:
        return []
    listed = ", ".join(names[:5]) + f", and {len(names) - 5} more" * (len(names) > 5)
    return [f"The archive also holds what may be or hold a program, and was not run: {listed}."]


def _with_its_files(program: Member, members: Sequence[Member]) -> run.Program:
    """The members in and below its own folder come with it."""
    folder, slash, name = program.name.rpartition("/")
    below = [it for it in members if it.name.startswith(folder + slash) and it is not program]
    beside = {it.name.removeprefix(folder + slash): it.file for it in below}
    return run.Program(program.file, name, beside)
