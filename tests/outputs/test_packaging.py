"""The systemd unit, the shipped configuration, shell completion and the version."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import Annotated, get_origin

from outputs.hosts import UNIT
from underwatch._config import tables
from underwatch._config.schema import ConfigFile, LibvirtTable, Settings

ROOT = Path(__file__).parents[2]
CONFIG = ROOT / "packaging/config.toml"
BIN = Path(sys.executable).parent


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    return done.stdout


def test_systemd_finds_no_fault_in_the_unit_and_rates_it_as_confined(tmp_path):
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("=underwatch protect", f"={BIN}/underwatch protect"))
    assert run("systemd-analyze", "verify", "--recursive-errors=no", unit) == ""
    run("systemd-analyze", "security", "--offline=true", "--threshold=40", unit)


def test_bash_completes_commands_options_and_choices():
    script = """
    eval "$(_UNDERWATCH_COMPLETE=bash_source underwatch)"
    for line in "fle" "fleet --fol" "protect --on-alarm k"; do
        COMP_WORDS=(underwatch $line) COMPREPLY=()
        COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        _underwatch_completion underwatch
        echo "${COMPREPLY[*]}"
    done
    """
    said = run("bash", "-c", script, env={**os.environ, "PATH": f"{BIN}:{os.environ['PATH']}"})
    assert said.splitlines() == ["fleet", "--follow", "kill"]


def test_the_version_is_the_packages(underwatch):
    command = underwatch("--version")
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert (command.wait(), command.stdout) == (0, f"underwatch, version {version}\n")


def _tables(kind, key=()):
    """Each table of the schema: its path, and its settings by name."""
    settings = {}
    for name, field in tables._fields(kind):
        if get_origin(field.annotation) is Annotated:
            settings[name] = field
        else:
            yield from _tables(tables._table_class(field.annotation), (*key, name))
    yield key, settings


def _shown_settings():
    """The table, name and value of each setting in the file, and whether it is an example."""
    table = ()
    for line in CONFIG.read_text().splitlines():
        if header := re.fullmatch(r"#?\[+([a-z.]+)\]+", line):
            table = tuple(header[1].split("."))
        elif setting := re.fullmatch(r"#(\w+ = .*?)(  # example)?", line):
            [(name, value)] = tomllib.loads(setting[1]).items()
            yield table, name, value, bool(setting[2])


def test_the_shipped_configuration_shows_every_key_once():
    keys = {(table, name) for table, names in _tables(ConfigFile) for name in names}
    # The file says that [[guest]] takes the keys of [defaults], and does not repeat them.
    repeated = {(("guest", *table[1:]), name) for table, name in keys if table[:1] == ("defaults",)}
    assert sorted(it[:2] for it in _shown_settings()) == sorted(keys - repeated)


def test_the_shipped_configuration_shows_the_true_defaults_and_valid_examples(tmp_path):
    schema = dict(_tables(ConfigFile))
    for table, name, value, is_example in _shown_settings():
        field = schema[table][name]
        if name.endswith("_file"):
            (tmp_path / value).write_text("0123456789abcdef")
        read = tables._value(field.annotation, value, (name,), tmp_path)
        if table == ("defaults",) and field.default is None and not is_example:
            # The vault's limits have their defaults in the vault.
            changed = Settings(**{name: read})
            assert (changed.limits, changed.vault) == (Settings().limits, None), name
        else:
            is_default = (tuple(read) if isinstance(read, list) else read) == field.default
            assert is_default != is_example, name


def test_the_shipped_configuration_watches_every_domain_and_only_logs():
    file = tables.decode(ConfigFile, tomllib.loads(CONFIG.read_text()), (), CONFIG.parent)
    assert file == ConfigFile(libvirt=LibvirtTable())
