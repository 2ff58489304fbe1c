"""Grids of runs: resolving, executing, storing and comparing them."""
