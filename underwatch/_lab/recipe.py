"""What lab guests are made of, as written in guest-profiles/lab/."""

import tomllib
from pathlib import Path
from typing import Any

from underwatch import _profiles

FOLDER = Path(_profiles.__file__).with_name("lab")
_RECIPE = tomllib.loads((FOLDER / "recipe.toml").read_text(encoding="utf-8"))

KERNELS: dict[str, dict[str, str]] = _RECIPE["kernels"]
MODULES: list[str] = _RECIPE["boot"]["modules"]
ROOT: dict[str, Any] = _RECIPE["root"]
USER_ID: int = ROOT["users"]["user"]["id"]
HOME: str = ROOT["users"]["user"]["home"]
