"""The experiments, in the order in which they run and are reported.

Each is a module or a package with `measure` and `report`, and its docstring is its method.
channel.py is a short example.
"""

import importlib
from typing import cast

from underwatch._eval.framework.experiment import Experiment

NAMES = (
    "latency",
    "accuracy",
    "levels",
    "stages",
    "fileops",
    "recovery",
    "content",
    "stopping",
    "origin",
    "channel",
    "slowdown",
    "cpu",
    "waking",
    "memory",
    "replay",
    "libvmi",
    "listings",
    "sandbox",
    "outputs",
)
TAKING_A_WORKLOAD = ("latency", "slowdown", "cpu", "replay")


def load(name: str) -> Experiment:
    """Imports an experiment."""
    return cast(Experiment, importlib.import_module(f"underwatch._eval.{name}"))
