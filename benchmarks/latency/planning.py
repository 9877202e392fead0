"""How many kernels many shapes take, and how long large graphs take to plan."""

import math
import time
from functools import partial
from random import Random

import torch
from torch import bfloat16, float32

from benchmarks.measure import print_header, print_row
from benchmarks.workloads import Workload, norms, order, small, streams
from fusion import FusionDefinition

COUNT = 1000


def _drawn(draw) -> list[tuple[int, int]]:
    rng, shapes = Random(0), {}
    while len(shapes) < COUNT:
        shapes[draw(rng)] = None
    return [*shapes]


def _spread(rng: Random, most: int) -> int:
    """Evenly over the octaves."""
    return int(math.exp(rng.uniform(0, math.log(most))))


SHAPES = {
    "1 to 1,000 rows of 1,024": [(rows, 1024) for rows in range(1, COUNT + 1)],
    "1 to 1,000 rows of 50,257": [(rows, 50257) for rows in range(1, COUNT + 1)],
    "Up to 100,000 rows of 768": _drawn(lambda rng: (_spread(rng, 100_000), 768)),
    "Both up to 4,096": _drawn(lambda rng: (rng.randint(1, 4096), rng.randint(1, 4096))),
    "Both up to 32,768": _drawn(lambda rng: (_spread(rng, 32768), _spread(rng, 32768))),
    "Widths in steps of 64": _drawn(lambda rng: (_spread(rng, 4096), 64 * rng.randint(1, 256))),
}


def _column_sums(shape):
    return Workload("column sums", [(shape, float32)], lambda ops, x: ops.sum(x, 0), sum, None)


def _backward(shape):
    def record(ops, grad, y):
        scaled = grad - ops.mean(grad, 1, True) - y * ops.mean(grad * y, 1, True)
        return scaled, ops.sum(grad * y, 0), ops.sum(grad, 0)

    return Workload("layernorm backward", [(shape, float32)] * 2, record, sum, None)


FUSIONS = {
    "30 ops": small.thirty_ops,
    "bias gelu": partial(streams.bias_gelu, dtype=bfloat16),
    "softmax": partial(norms.softmax, dtype=bfloat16),
    "column sums": _column_sums,
    "median of rows": partial(order.median, dtype=float32, dim=1),
    "layernorm backward": _backward,
}


def count_kernels(make, shapes) -> int:
    """The distinct ones that one definition needs for them all."""
    example, codes = make((2, 2)), set()
    fd = example.define(example.make_inputs("meta"))
    for shape in shapes:
        plan = fd.explain(make(shape).make_inputs("meta"), target="h200")
        codes.update(kernel.code for kernel in plan.kernels)
    return len(codes)


def print_kernel_counts() -> None:
    print(f"Kernels to compile for {COUNT:,} different shapes.\n")
    print_header("Fusion", *SHAPES)
    for name, make in FUSIONS.items():
        print_row(name, *(count_kernels(make, shapes) for shapes in SHAPES.values()))


def _chain(ops, count, x, y):
    for at in range(count):
        x = (ops.add, ops.mul, ops.sub)[at % 3](x, y) if at % 4 else ops.tanh(x)
    return [x]


def _diamonds(ops, count, x, y):
    for _ in range(count // 3):
        x = ops.tanh(x) + x * y
    return [x]


def _tree(ops, count, x, y):
    values = [x * float(at) for at in range(count // 2)]
    for at in range(0, 2 * len(values) - 2, 2):
        values.append(values[at] + values[at + 1])
    return values[-1:]


def _outputs(ops, count, x, y):
    return [x + float(at) for at in range(count)]


def _norms(ops, count, x, y):
    for _ in range(count // 4):
        x = x - 0.1 * ops.sum(x * y, 1, True)
    return [x]


def _rows_then_columns(ops, count, x, y):
    for at in range(count // 3):
        x = x * y - ops.amax(x, at % 2, True)
    return [x]


GRAPHS = {
    "A chain": _chain,
    "Diamonds": _diamonds,
    "A wide tree": _tree,
    "An output for each op": _outputs,
    "A chain of row sums": _norms,
    "Row and column maxima by turns": _rows_then_columns,
}


def plan_graph(record, count):
    inputs = [torch.empty(1024, 1024, device="meta")] * 2
    with FusionDefinition() as fd:
        for output in record(fd.ops, count, *map(fd.from_pytorch, inputs)):
            fd.add_output(output)
    return fd.explain(inputs, target="h200")


def print_large_graphs() -> None:
    print("Seconds to record and plan.\n")
    print_header("Graph", "500 ops", "5,000 ops", "Ratio", "Launches")
    plan_graph(_norms, 8)
    for name, record in GRAPHS.items():
        times = []
        for count in (500, 5000):
            start = time.perf_counter()
            launches = len(plan_graph(record, count).kernels)
            times.append(time.perf_counter() - start)
        print_row(name, *(f"{each:.2f}" for each in times), f"{times[1] / times[0]:.1f}", launches)
