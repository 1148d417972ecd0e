"""What an experiment is written with. `experiment.Experiment` says how."""

from underwatch._eval.frame.bench import Bench, NotRun
from underwatch._eval.frame.charts import bars
from underwatch._eval.frame.results import DIM, INK, SERIES, Cell, Chart, Figure, Result, Table
from underwatch._eval.frame.samples import Samples
from underwatch._eval.frame.store import Sample

__all__ = [
    "DIM",
    "INK",
    "SERIES",
    "Bench",
    "Cell",
    "Chart",
    "Figure",
    "NotRun",
    "Result",
    "Sample",
    "Samples",
    "Table",
    "bars",
]
