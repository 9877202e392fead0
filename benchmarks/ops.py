"""Times every op alone, on large inputs, beside eager torch."""

from benchmarks.beside import sweep_beside
from benchmarks.workloads.single_ops import SINGLE_OPS as CASES

if __name__ == "__main__":
    sweep_beside("eager", "ops", __doc__, CASES)
