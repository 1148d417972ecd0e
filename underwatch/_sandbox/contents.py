"""What a sandbox adds to a lab guest, as written in guest-profiles/lab/sandbox.toml."""

import tomllib
from typing import Any

from underwatch._lab import recipe

_CONTENTS = tomllib.loads((recipe.FOLDER / "sandbox.toml").read_text(encoding="utf-8"))

DOCUMENTS: int = _CONTENTS["documents"]
PACKAGES: list[str] = _CONTENTS["packages"]
REMOVED: list[str] = _CONTENTS["remove"]
FOLDERS: list[str] = _CONTENTS["folders"]
HOSTNAMES: list[str] = _CONTENTS["hostnames"]
EMULATORS: dict[str, dict[str, Any]] = _CONTENTS["emulators"]
PRIVATE_FILES: dict[str, str] = _CONTENTS["private"]
PUBLIC_FILES: dict[str, str] = _CONTENTS["public"]
