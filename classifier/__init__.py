"""Corpus recipes and recordings, training, and the shipped model."""
