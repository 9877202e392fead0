"""Workloads that select by rank."""

import torch
from torch import float32

from benchmarks.workloads.checks import exact
from benchmarks.workloads.workload import Workload


def median(shape, dtype, dim, target=None):
    """JAX's median is a sort, and gives no indices."""

    def compare(function, inputs, results):
        def with_first_index(x):
            """Among equal values torch picks any index, and we the first."""
            values = function(x).values
            return values, (x == values.unsqueeze(dim)).byte().argmax(dim)

        exact(function if dim is None else with_first_index, inputs, results)

    return Workload(
        "median all" if dim is None else f"median dim={dim}",
        [(shape, dtype)],
        lambda ops, x: ops.median(x, dim),
        lambda x: x.median() if dim is None else x.median(dim),
        lambda jnp, x: jnp.median(x, dim),
        target,
        group="order",
        compare=compare,
    )


def centre(shape):
    def ours(ops, x, y):
        d = ops.sub(x, y, alpha=2)
        return d - ops.median(d, 1, keepdim=True).values

    return Workload(
        "sub, minus median",
        [(shape, float32)] * 2,
        ours,
        lambda x, y: (d := torch.sub(x, y, alpha=2)) - d.median(1, keepdim=True).values,
        lambda jnp, x, y: (d := x - 2 * y) - jnp.median(d, 1, keepdims=True),
        group="order",
    )
