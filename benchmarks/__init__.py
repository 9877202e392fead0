"""Benchmarks, for a GPU. `python -m benchmarks` runs the table; `benchmarks.sweep` tries tiles."""
