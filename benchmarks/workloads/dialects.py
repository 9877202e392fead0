"""One vocabulary of primitives over us, torch and JAX, so that a formula is written once."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import torch

from benchmarks.workloads.workload import Spec, Workload
from fusion import DataType

_NAMED_ALIKE = ("exp", "log", "tanh", "cumsum", "reshape")


def _dialect(module: Any, **spellings: Callable[..., Any]) -> SimpleNamespace:
    return SimpleNamespace(**{name: getattr(module, name) for name in _NAMED_ALIKE}, **spellings)


def _in_fusion(ops: Any) -> SimpleNamespace:
    def columns(x, start, end):
        return ops.slice(x, [0] * (x.ndim - 1) + [start], [*x.shape()[:-1], end])

    return _dialect(
        ops,
        widen=lambda x: x if x.dtype() == DataType.Double else ops.cast(x, DataType.Float),
        cast_like=lambda x, other: ops.cast(x, other.dtype()),
        sum=lambda x, dims, keepdim=True: ops.sum(x, dims, keepdim),
        max=lambda x, dims, keepdim=True: ops.max(x, dims, keepdim),
        width=lambda x: x.size(-1),
        rsqrt=ops.rsqrt,
        silu=ops.silu,
        permute=ops.permute,
        cat=ops.cat,
        columns=columns,
    )


def widened(x: torch.Tensor) -> torch.Tensor:
    return x if x.dtype == torch.float64 else x.float()


_IN_TORCH = _dialect(
    torch,
    widen=widened,
    cast_like=lambda x, other: x.to(other.dtype),
    sum=lambda x, dims, keepdim=True: x.sum(dims, keepdim),
    max=lambda x, dims, keepdim=True: x.amax(dims, keepdim),
    width=lambda x: x.shape[-1],
    rsqrt=torch.rsqrt,
    silu=torch.nn.functional.silu,
    permute=torch.permute,
    cat=torch.cat,
    columns=lambda x, start, end: x[..., start:end],
)


def _in_jax(jnp: Any) -> SimpleNamespace:
    import jax

    return _dialect(
        jnp,
        widen=lambda x: x if x.dtype == jnp.float64 else x.astype(jnp.float32),
        cast_like=lambda x, other: x.astype(other.dtype),
        sum=lambda x, dims, keepdim=True: x.sum(dims, keepdims=keepdim),
        max=lambda x, dims, keepdim=True: x.max(dims, keepdims=keepdim),
        width=lambda x: x.shape[-1],
        rsqrt=jax.lax.rsqrt,
        silu=jax.nn.silu,
        permute=jnp.transpose,
        cat=jnp.concatenate,
        columns=lambda x, start, end: x[..., start:end],
    )


def from_formula(
    name: str,
    inputs: Sequence[Spec],
    formula: Callable[..., Any],
    target: float | None,
    native: Callable[..., Any] | None = None,
    **fields: Any,
) -> Workload:
    """`formula(dialect, *inputs)` computes in float32 or wider; results take the first's dtype.

    The torch peers get `native` in its place, if there is one.
    """

    def with_casts(dialect, *tensors):
        results = formula(dialect, *[dialect.widen(x) for x in tensors])
        results = results if isinstance(results, tuple) else (results,)
        return tuple([dialect.cast_like(result, tensors[0]) for result in results])

    return Workload(
        name,
        inputs,
        lambda ops, *tensors: with_casts(_in_fusion(ops), *tensors),
        native or (lambda *tensors: with_casts(_IN_TORCH, *tensors)),
        lambda jnp, *arrays: with_casts(_in_jax(jnp), *arrays),
        target,
        **fields,
    )
