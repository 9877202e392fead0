"""Sweeps medians, top-k and sorts over the lengths of their rows, beside eager torch."""

from torch import float32

from benchmarks.beside import sweep_beside
from benchmarks.workloads import order

# With both sides of each change of method.
LENGTHS = [3, 9, 17, 32, 48, 63, 64, 65, 128, 300, 1000, 2048, 4096, 5001, 8192, 9000, 16384]
LENGTHS += [24000, 32768, 33000, 70001, 2**18, 2**20, 2**22, 2**24]
SORTED_LENGTHS = [9, 64, 300, 1024, 4096, 5001, 32768, 2**18, 2**22]
FEW_ROWS = 4


def _row_counts(length):
    """Many rows are 2**25 elements, or up to 2**28 of the longest."""
    return FEW_ROWS, max(2**25 // length, 16)


CASES = [
    order.median((rows, length) if dim else (length, rows), float32, dim)
    for dim in (1, 0)
    for length in LENGTHS
    for rows in _row_counts(length)
] + [
    workload
    for length in SORTED_LENGTHS
    for rows in _row_counts(length)
    for workload in [
        *(order.topk((rows, length), float32, k) for k in (8, 100, 3000) if k < length),
        *[order.sort((rows, length), float32)] * (rows * length <= 2**25),
    ]
]

if __name__ == "__main__":
    sweep_beside("eager", "order", __doc__, CASES)
