"""Workloads that select by rank, or sort."""

import torch
from torch import float32

from benchmarks.workloads.checks import exact
from benchmarks.workloads.workload import Workload

# Each turns normal noise into other data.
DISTRIBUTIONS = {
    "normal": lambda z, dim: z,
    "log-normal": lambda z, dim: (2 * z).exp(),
    "Cauchy": lambda z, dim: torch.empty_like(z).cauchy_(),
    "ReLU": lambda z, dim: (z - 0.1).relu(),
    "256 levels": lambda z, dim: (30 * z + 128).round().clamp(0, 255),
    "sorted": lambda z, dim: z.sort(dim).values,
    "constant": lambda z, dim: torch.ones_like(z),
}


def median(shape, dtype, dim, target=None, flag_gems=None):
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
        listed=flag_gems,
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


def robust_z_score(shape, target=None):
    def formula(middle, x):
        centred = x - middle(x)
        return centred / (1.4826 * middle(abs(centred)))

    return Workload(
        "robust z-score",
        [(shape, float32)],
        lambda ops, x: formula(lambda y: ops.median(y, 1, keepdim=True).values, x),
        lambda x: formula(lambda y: y.median(1, keepdim=True).values, x),
        lambda jnp, x: formula(lambda y: jnp.median(y, 1, keepdims=True), x),
        target,
        group="order",
        compare=exact,
    )


def topk(shape, dtype, k, target=None, dim=-1):
    def in_jax(jnp, x):
        from jax import lax

        return lax.top_k(jnp.moveaxis(x, dim, -1), k)

    def stable(x):
        return tuple(
            part.narrow(dim, 0, k) for part in x.sort(stable=True, dim=dim, descending=True)
        )

    return Workload(
        f"topk {k}" + f" dim={dim}" * (dim != -1),
        [(shape, dtype)],
        lambda ops, x: ops.topk(x, k, dim),
        lambda x: x.topk(k, dim),
        in_jax,
        target,
        group="order",
        compare=lambda _, inputs, results: exact(stable, inputs, results),
    )


def sort(shape, dtype):
    return Workload(
        "sort",
        [(shape, dtype)],
        lambda ops, x: ops.sort(x),
        lambda x: x.sort(stable=True),
        lambda jnp, x: (jnp.sort(x), jnp.argsort(x)),
        group="order",
        compare=exact,
    )


def quartiles(shape):
    """Torch's quantile refuses over 2**24 elements in one row, and JAX's sorts."""
    q = [0.25, 0.5, 0.75]
    return Workload(
        "quartiles",
        [(shape, float32)],
        lambda ops, x: ops.quantile(x, q, 1),
        lambda x: x.quantile(torch.linspace(0.25, 0.75, 3, dtype=x.dtype, device=x.device), 1),
        lambda jnp, x: jnp.quantile(x, jnp.array(q), 1),
        group="order",
    )


def median_filter(shape):
    corners = [(top, left) for top in range(3) for left in range(3)]
    height, width = (size - 2 for size in shape)

    def ours(ops, x):
        windows = (ops.slice(x, [i, j], [i + height, j + width]) for i, j in corners)
        stack = ops.cat([ops.broadcast(window, [True, False, False]) for window in windows], 0)
        return ops.median(stack, 0).values

    def shifted(x):
        return [x[i : i + height, j : j + width] for i, j in corners]

    return Workload(
        "3x3 median filter",
        [(shape, float32)],
        ours,
        lambda x: torch.stack(shifted(x)).median(0).values,
        lambda jnp, x: jnp.median(jnp.stack(shifted(x)), 0),
        group="order",
        compare=exact,
    )


def routing(shape, k):
    """The weights alone: among probabilities that round alike, the experts may differ."""

    def ours(ops, x):
        best = ops.topk(ops.softmax(x, 1), k).values
        return best / ops.sum(best, 1, keepdim=True)

    def in_jax(jnp, x):
        from jax import lax, nn

        best, _ = lax.top_k(nn.softmax(x), k)
        return best / best.sum(1, keepdims=True)

    return Workload(
        f"routing to {k}",
        [(shape, float32)],
        ours,
        lambda x: (best := x.softmax(1).topk(k).values) / best.sum(1, keepdim=True),
        in_jax,
        group="order",
    )
