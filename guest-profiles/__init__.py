"""What is known per kernel, and the recipes of the lab guests."""
