"""Traced functions: their graphs, the passes over them, and their lowering to one executable."""
