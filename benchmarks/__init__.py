"""Benchmarks, for a GPU.

`python -m benchmarks` runs a table of workloads, `benchmarks.norms` sweeps the normalisations over
sizes, `benchmarks.plot` draws that sweep, and `benchmarks.sweep` tries tiles.
"""
