"""Finds the service's vaults in its configuration file, whatever is wrong with the rest of it."""

from pathlib import Path

from underwatch._config.load import Config, Override
from underwatch._config.schema import ConfigFile
from underwatch._config.source import ConfigSource
from underwatch._config.tables import SettingError, decode


def _only(table: object, *keys: str) -> object:
    return {key: table[key] for key in keys if key in table} if isinstance(table, dict) else table


def load(path: Path) -> Config:
    """A configuration that has the file's `vault` settings and no others."""
    source = ConfigSource(path)
    defaults, guests = source.values.get("defaults", {}), source.values.get("guest", [])
    if isinstance(guests, list):
        # The others stay as placeholders, so that an error names the right table's line.
        guests = [it if isinstance(it, dict) and "vault" in it else {"name": "*"} for it in guests]
        guests = [_only(it, "name", "vault") for it in guests]
    values = {"defaults": _only(defaults, "vault"), "guest": guests}
    try:
        file = decode(ConfigFile, values, (), path.absolute().parent)
    except SettingError as error:
        raise source.error_at(error.key, error.problem) from None
    overrides = [Override(["*"], {"vault": file.defaults.vault}, ())]
    for table, given in zip(file.guest, guests, strict=True):
        if "vault" in given:
            overrides.append(Override(table.name, {"vault": table.vault}, ()))
    return Config(overrides=overrides)
