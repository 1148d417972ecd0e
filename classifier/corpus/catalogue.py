"""The workloads, read from recipes/, and the frozen test split."""

import functools
import random
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from underwatch._errors import InputError

# Chosen before any of them was recorded. Moving a group would spoil every figure on them. A frozen
# set serves for one model: once its results have guided a change it joins the training set, and
# new groups are frozen before that change is made.
FROZEN_PATTERNS = frozenset({"backwards", "compress-encrypt", "new-names", "shrink", "two-pass"})
FROZEN_PROGRAMS = frozenset(
    {"base32", "compress", "cpio", "dos2unix", "ed", "lzip", "lzop", "xdelta3"}
)

_RECIPES = Path(__file__).with_name("recipes")
_ATTACK_CHOICES: Mapping[str, Sequence[str | int]] = {
    "BUILD": ["scrambler", "scrambler-musl"],
    "CHUNK": [4096, 8192, 16384, 32768, 65536, 1048576],
    "SUFFIX": [".locked", ".enc", ".x7k2q", ".crypt", ".0", ".dat", ".encrypted", ".bak"],
}


@dataclass(frozen=True)
class Workload:
    """One recipe. Those in attacks.toml are attacks.

    Its scripts start in the documents' folder, and stop at the first command that fails. They get
    `$SEED`, a scratch folder `$WORK`, and `$ORDER` (0 or the seed). Attacks also get `$CHUNK`,
    `$SUFFIX` and `$BUILD`. `prepare` and `check` can call the functions of fixtures/recipe.sh.
    """

    name: str
    attack: bool
    about: str
    group: str
    """The I/O pattern of an attack, or the program of a benign run. No split parts a group."""
    run: str
    """The one script that is recorded."""
    tool: str = ""
    """What does an attack's scrambling. No tool may be on both sides of the split."""
    hard: bool = False
    """Whether it is benign work that resembles an attack."""
    packages: str = "tools"
    """Which of the guests in guests.py it runs in."""
    documents: Sequence[int] = (100, 150)
    """The least and the most to draw, of the extensions in `formats`."""
    formats: Sequence[str] = ()
    vary: Mapping[str, Sequence[str | int]] = field(default_factory=dict)
    """The values of each variable, which seeds take in turn."""
    key: str = "underwatch-lab"
    delay: int = 0
    """The seconds for which an attack stays benign."""
    slices: bool = False
    """Whether damage is counted in slices of one file."""
    prepare: str = ""
    check: str = ""
    """It must succeed after a benign run."""
    undo: str = 'unscramble "$KEY" <"$1" >original'
    """Restores an attack's output `$1` into the working folder, with `$KEY`."""

    @property
    def frozen(self) -> bool:
        """Whether it belongs to the frozen test split."""
        return self.group in (FROZEN_PATTERNS if self.attack else FROZEN_PROGRAMS)

    def variables(self, seed: int) -> dict[str, str]:
        """What the recipe's scripts find in their environment. Neighbouring seeds differ."""
        choices = {**(_ATTACK_CHOICES if self.attack else {}), **self.vary}
        drawn = {"SEED": str(seed), "KEY": self.key, "DELAY": str(self.delay)}
        for name, values in {**choices, "ORDER": [0, seed]}.items():
            shuffled = random.Random(f"{self.name} {name}").sample(values, len(values))
            drawn[name] = str(shuffled[seed % len(values)])
        return drawn


@functools.cache
def workloads() -> tuple[Workload, ...]:
    """Every workload, the attacks first."""
    found = [
        Workload(name, path.stem == "attacks", **fields)
        for path in sorted(_RECIPES.glob("*.toml"))
        for name, fields in tomllib.loads(path.read_text()).items()
    ]
    return tuple(sorted(found, key=lambda workload: not workload.attack))


def select(names: Iterable[str]) -> list[Workload]:
    """The workloads with these names, or all of them for no names."""
    known = {workload.name: workload for workload in workloads()}
    try:
        return [known[name] for name in dict.fromkeys(names) or known]
    except KeyError as error:
        raise InputError(
            f"there is no workload named {error}; `underwatch corpus list` shows them all"
        ) from None
