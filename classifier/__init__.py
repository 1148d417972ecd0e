"""Corpus recipes and recordings, training, and the shipped model."""

from pathlib import Path

SHIPPED_MODEL = Path(__file__).with_name("model.uwm")
