"""Experiments on lab guests. Each runs alone, as `python -m underwatch._eval.slowdown` does."""
