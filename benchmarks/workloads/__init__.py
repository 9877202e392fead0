"""The workloads: each as we, torch and JAX write it, with its inputs and its target."""

from benchmarks.workloads.tables import NEIGHBOURS, TABLES, TARGETS, UNTUNED
from benchmarks.workloads.workload import Workload

__all__ = ["NEIGHBOURS", "TABLES", "TARGETS", "UNTUNED", "Workload"]
