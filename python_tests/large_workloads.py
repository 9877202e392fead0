"""Norms and scans at sizes for which the default heuristics choose each schedule."""

from torch import bfloat16, float32

from benchmarks.workloads import norms, streams

# From short rows that share a program to a few long ones that are split; even widths, then odd.
MATRICES = [(20000, 64), (3000, 768), (300, 65536), (4, 2**20)]
MATRICES += [(20000, 67), (1000, 4099), (300, 50257), (3, 900001)]
OF_ROWS = [norms.softmax, norms.softmax_backward, norms.layer_norm, norms.layer_norm_backward]
IMAGES = [(32, 64, 56, 56), (64, 320, 7, 7), (2, 32, 255, 255)]
SCANS = [((3000, 1000), 1), ((600, 50257), 1), ((2**24 + 3,), 0), ((20000, 600), 0)]


def _workloads(dtype):
    yield from (make(shape, dtype) for make in OF_ROWS for shape in MATRICES)
    for make in (norms.batch_norm, norms.group_norm):
        yield from (make(shape, dtype, layout) for shape in IMAGES for layout in norms.LAYOUTS)
    yield from (streams.cumsum(shape, dtype, dim) for shape, dim in SCANS)


LARGE_WORKLOADS = [*_workloads(bfloat16), *_workloads(float32)]
