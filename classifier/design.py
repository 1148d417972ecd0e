"""What a model is made of, apart from its forests: features, windows, stages and thresholds.

"The paper" is "Detecting Ransomware Despite I/O Overhead: A Practical Multi-Staged Approach".
The shipped design is extended/N5/files. `combined` did no better and costs more, and of the
architectures that did as well, N5 asks for the most separate decisions before an alarm.
"""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from underwatch._errors import InputError, TooNew

SHIPPED_PARAMETERS = Path(__file__).with_name("parameters.json")
_VERSION = 1

OFF, MONITORED, DETAILED, CONTENT = range(4)
KINDS = ("read", "write", "create", "delete", "rename", "listing")
Levels = tuple[int, ...]
"""For each of KINDS."""
EVERYTHING: Levels = (CONTENT, CONTENT, DETAILED, DETAILED, DETAILED, MONITORED)
_PATHS: Levels = (DETAILED, DETAILED, DETAILED, DETAILED, DETAILED, MONITORED)


@dataclass(frozen=True)
class StageSpec:
    """What a stage monitors, and how much evidence it is trained to ask for."""

    levels: Levels
    trapped: bool
    losses: int
    """An attack's window is a positive example once this many originals are gone."""
    screens: bool = False
    """Whether it passes up all that replaces files, since only content can clear that."""
    refers: bool = False
    """Whether it also passes up `losses` unchanged starts, since only traps see behind those."""


_PAPER_STAGES = (
    StageSpec((OFF, MONITORED, MONITORED, OFF, MONITORED, OFF), False, 1),
    StageSpec((OFF, DETAILED, MONITORED, OFF, MONITORED, OFF), False, 1),
    StageSpec((MONITORED, CONTENT, MONITORED, MONITORED, MONITORED, OFF), True, 1),
    StageSpec((DETAILED, CONTENT, MONITORED, MONITORED, MONITORED, OFF), True, 1),
    StageSpec((CONTENT, CONTENT, MONITORED, MONITORED, MONITORED, MONITORED), True, 1),
)
# Polling costs the guest nothing at any level, so content clears a process before any trap is set.
_FILE_STATE_STAGES = (
    StageSpec(_PATHS, False, 2, screens=True),
    StageSpec(_PATHS, False, 3, screens=True),
    StageSpec(EVERYTHING, False, 4, refers=True),
    StageSpec(EVERYTHING, True, 8),
    StageSpec(EVERYTHING, True, 12),
)

FEATURE_SETS = {"paper": ("paper",), "extended": ("extended",), "combined": ("paper", "extended")}
ARCHITECTURES = (
    *(f"{name}{stages}" for stages in (5, 3) for name in ("N", "RD", "IM", "SM")),
    "single",
    "single-no-entropy",
)
# The stride (0: at each lost original), then how many calls and milliseconds the call mix covers.
WINDOWS = {"files": (0, 64, 0), "calls": (10, 64, 0), "second": (20, 65_536, 1000)}


@dataclass(frozen=True)
class Design:
    """A model's choice of features, architecture and windows."""

    features: str = "extended"
    architecture: str = "N5"
    windows: str = "files"

    def __post_init__(self) -> None:
        for value, known in (
            (self.features, FEATURE_SETS),
            (self.architecture, ARCHITECTURES),
            (self.windows, WINDOWS),
        ):
            if value not in known:
                raise ValueError(f"{value!r} is not one of {', '.join(known)}")

    def __str__(self) -> str:
        return f"{self.features}/{self.architecture}/{self.windows}"

    @property
    def follows_paper(self) -> bool:
        """Whether it uses the paper's features."""
        return self.features == "paper"

    @property
    def stages(self) -> tuple[StageSpec, ...]:
        """The stages of its architecture."""
        specs = _PAPER_STAGES if self.follows_paper else _FILE_STATE_STAGES
        last = specs[-1]
        if self.architecture == "single":
            return (last,)
        if self.architecture == "single-no-entropy":
            levels = tuple(min(level, DETAILED) for level in last.levels)
            return (StageSpec(levels, False, last.losses),)
        return specs if self.architecture.endswith("5") else specs[::2]

    @property
    def start(self) -> int:
        """The stage in which a process begins."""
        stages = len(self.stages)
        return {"IM": stages // 2, "SM": stages - 1}.get(self.architecture[:2], 0)

    @property
    def step_up(self) -> int:
        """How many stages a process climbs at once."""
        return 2 if self.architecture.startswith("RD") else 1


COMPARED = tuple(
    Design(features, architecture, windows)
    for features, windows in (("extended", "files"), ("paper", "calls"))
    for architecture in ARCHITECTURES
)
"""Every architecture with each feature set, on the windows that suit the set."""


@dataclass(frozen=True)
class Thresholds:
    """When a stage passes a process up or down."""

    up: float = 0.5
    down: float = 0.2
    min_windows: int = 2


def _is_valid(it: Thresholds) -> bool:
    are_numbers = {type(it.up), type(it.down)} <= {int, float} and type(it.min_windows) is int
    return are_numbers and 0 <= it.down < it.up <= 1 and 1 <= it.min_windows < 2**32


@dataclass(frozen=True)
class ForestSize:
    """The number of trees in a forest, their depth, and the fewest windows in a leaf."""

    trees: int = 32
    depth: int = 6
    leaf: int = 10


@dataclass(frozen=True)
class Parameters:
    """All that training needs besides the runs, as parameters.json stores it."""

    design: Design
    thresholds: tuple[Thresholds, ...]
    growth: ForestSize = ForestSize()
    seed: int = 0

    @classmethod
    def untuned(cls, design: Design) -> "Parameters":
        """Default thresholds. The lower stages' are low: passing a process up costs little."""
        lower = [Thresholds(0.3, 0.1) for _ in design.stages[:-1]]
        return cls(design, (*lower, Thresholds(0.7, 0.2)))

    def redesigned(self, **changes: str) -> "Parameters":
        """These parameters for a changed design, for which tuned thresholds mean nothing."""
        design = replace(self.design, **changes)
        return self if design == self.design else replace(self.untuned(design), seed=self.seed)

    def dumps(self) -> str:
        """The parameters as versioned JSON."""
        return json.dumps({"version": _VERSION, **asdict(self)}, indent=2) + "\n"

    @classmethod
    def load(cls, path: Path) -> "Parameters":
        """Reads parameters that `dumps` wrote."""
        try:
            stored = json.loads(path.read_bytes())
            if stored["version"] > _VERSION:
                raise TooNew(path, stored["version"])
            if stored["version"] != _VERSION:
                raise ValueError(f"it is not of version {_VERSION}")
            design, growth = Design(**stored["design"]), ForestSize(**stored["growth"])
            thresholds = tuple(Thresholds(**stage) for stage in stored["thresholds"])
            if len(thresholds) != len(design.stages):
                raise ValueError(f"{design.architecture} has {len(design.stages)} stages")
            if not all(map(_is_valid, thresholds)):
                raise ValueError("a stage needs 0 <= down < up <= 1, and min_windows of 1 or more")
            if not all(type(n) is int and 1 <= n <= 1000 for n in asdict(growth).values()):
                raise ValueError("trees, depth and leaf must be from 1 to 1000")
            if not (type(stored["seed"]) is int and 0 <= stored["seed"] < 2**32):
                raise ValueError("the seed must be a whole number below 2**32")
            return cls(design, thresholds, growth, stored["seed"])
        except (KeyError, RecursionError, TypeError, ValueError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise InputError(
                f"cannot use the parameters in {path}: {cause}; "
                "give a file that `underwatch train --search` wrote"
            ) from None
