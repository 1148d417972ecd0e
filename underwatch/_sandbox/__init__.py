"""Runs an unknown program in a throwaway guest, and reports what it did."""

from underwatch._sandbox.analysis import run_sample
from underwatch._sandbox.batch import samples_in
from underwatch._sandbox.settings import SandboxSettings

__all__ = ["SandboxSettings", "run_sample", "samples_in"]
