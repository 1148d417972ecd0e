"""Restore points, incidents and the originals of damaged files."""
