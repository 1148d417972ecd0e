"""Programs for ARM, AArch64 and MIPS."""

import pytest

from underwatch._lab import apt, recipe

from . import foreign
from .runs import sandbox, script


def options(scratch):
    (scratch / "guard").touch()
    return "--network", "fake", "--file", f"{scratch}/guard:{foreign.GUARD}"


def test_the_report_of_a_mips_program_has_its_calls_and_not_the_emulators(tmp_path):
    (tmp_path / "bot").write_bytes(foreign.program("mips"))
    done = sandbox(tmp_path, tmp_path / "bot", *options(tmp_path))
    assert done.outcome == (5, "suspicious")
    assert done.report["subject"]["type"].startswith("ELF program for MIPS (32-bit, big-endian)")
    assert done.findings.keys() == {"cron", "contact"}
    assert done.indicators >= {("address", "192.0.2.7"), ("path", "/etc/cron.d/mips")}
    names = [it.partition("(")[0] for it in done.calls]
    assert names[:7] == ["execve", "faccessat2", "openat", "write", "socket", "connect", "execve"]
    (process,) = done.report["processes"]
    assert [it["path"] for it in process["programs"]] == ["/home/user/bot", "/bin/echo"]
    assert process["calls"] == done.report["calls"]["count"] == len(names)
    assert "qemu" not in str(done.report | {"trace": None})


@pytest.mark.thorough
def test_what_a_script_downloads_runs_on_every_processor(tmp_path):
    (tmp_path / "stages").mkdir()
    for name in foreign.PROCESSORS:
        (tmp_path / "stages" / name).write_bytes(foreign.program(name))
    urls = " ".join(f"http://stage.example/bins/{it}" for it in foreign.PROCESSORS)
    steps = f"mkdir /tmp/b; cd /tmp/b; wget -q {urls}; chmod +x *; for it in *; do ./$it; done"
    served = "--serve", tmp_path / "stages"
    done = sandbox(tmp_path, script(tmp_path, steps), *served, *options(tmp_path))
    assert sorted(done.output.splitlines()) == sorted(f"{it} ran" for it in foreign.PROCESSORS)
    assert done.files.keys() >= {f"/etc/cron.d/{it}" for it in foreign.PROCESSORS}
    assert done.findings.keys() == {"cron", "contact", "runs-download"}
    assert done.dropped["/tmp/b/arm"]["downloaded_from"] == "http://stage.example/bins/arm"
    assert ("sha256", done.dropped["/tmp/b/arm"]["sha256"]) in done.indicators


@pytest.mark.thorough
def test_a_foreign_stand_in_does_nothing_without_its_guard(tmp_path):
    steps = 'for it in /opt/*; do chmod +x "$it"; "$it"; echo $?; done'
    (tmp_path / "opt").mkdir()
    for name in foreign.PROCESSORS:
        (tmp_path / "opt" / name).write_bytes(foreign.program(name))
    done = sandbox(tmp_path, script(tmp_path, steps), "--file", f"{tmp_path}/opt:/opt")
    assert done.output.split() == ["2"] * len(foreign.PROCESSORS) and not done.findings


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("port", "kernel"),
    [("armel", "5.10"), ("armhf", "6.12"), ("arm64", "6.1"), ("mips", "6.1"), ("mipsel", "6.1")],
)
def test_a_dynamic_program_finds_its_loader(tmp_path, port, kernel):
    """Debian's C library is also a program, which prints its version."""
    archive = apt.Archive(recipe.ROOT["suite"])
    (package,) = archive.unpack([f"libc6-{port}-cross"], dependencies=False)
    done = sandbox(tmp_path, next(package.rglob("libc.so.6")), "--kernel", kernel)
    assert done.outcome == (0, "clean") and done.output.startswith("GNU C Library")
