"""Workloads that touch each element once: maps, views, plain reductions and scans."""

import math

import torch
from torch import complex64, float32, int32

from benchmarks.workloads.checks import exact
from benchmarks.workloads.dialects import from_formula
from benchmarks.workloads.workload import Workload


def _bitwise(name, inputs, function, target):
    """A workload that is all operators, which read alike in the three."""

    def with_module(module, *tensors):
        return function(*tensors)

    return Workload(name, inputs, with_module, function, with_module, target, compare=exact)


def sub_alpha(shape, dtype, target=None):
    return Workload(
        "sub alpha",
        [(shape, dtype)] * 2,
        lambda ops, a, b: ops.cast(ops.sub(a, b, alpha=2.5), dtype),
        lambda a, b: torch.sub(a, b, alpha=2.5),
        lambda jnp, a, b: a - 2.5 * b,
        target,
    )


def bitwise_bool(shape, target=None):
    return _bitwise("bitwise bool", [(shape, torch.bool)] * 3, lambda a, b, c: (a & b) ^ ~c, target)


def bitwise_broadcast(shape, target=None):
    inputs = [(shape, int32), ((1, shape[1]), int32)]
    return _bitwise("bitwise broadcast", inputs, lambda a, b: (a ^ b) | (~a & 255), target)


def complex_sub_mul(shape, dtype, target=None):
    return Workload(
        "complex sub-mul",
        [(shape, dtype), (shape, dtype.to_real()), (shape, dtype)],
        lambda ops, a, r, b: ops.sub(a, r, alpha=2) * b - a,
        lambda a, r, b: torch.sub(a, r, alpha=2) * b - a,
        lambda jnp, a, r, b: (a - 2 * r) * b - a,
        target,
        group="complex",
    )


def power_spectrum(shape, target=None):
    return Workload(
        "complex power spectrum",
        [(shape, complex64)] * 2,
        lambda ops, a, b: ops.sum(abs(a * b - a), -1),
        lambda a, b: abs(a * b - a).sum(-1),
        lambda jnp, a, b: abs(a * b - a).sum(-1),
        target,
        group="complex",
    )


def aminmax(shape, dtype, dim, target=None):
    return Workload(
        "aminmax all" if dim is None else f"aminmax dim={dim}",
        [(shape, dtype)],
        lambda ops, x: ops.aminmax(x, dim),
        lambda x: torch.aminmax(x, dim=dim),
        lambda jnp, x: (x.min(dim), x.max(dim)),
        target,
        compare=exact,
    )


def quantise(shape, target=None):
    def ours(ops, x):
        low, high = ops.aminmax(x, -1, keepdim=True)
        return ops.cast(ops.cast((x - low) * (255 / (high - low)), int32) & 0xF0, torch.uint8)

    def in_torch(x):
        low, high = torch.aminmax(x, dim=-1, keepdim=True)
        return (((x - low) * (255 / (high - low))).int() & 0xF0).byte()

    def in_jax(jnp, x):
        low, high = x.min(-1, keepdims=True), x.max(-1, keepdims=True)
        return (((x - low) * (255 / (high - low))).astype("int32") & 0xF0).astype("uint8")

    def compare(function, inputs, results):
        # Torch divides a number by a tensor through a reciprocal, which moves a few levels.
        share = (results[0] != function(*inputs)).float().mean().item()
        assert share < 1e-5, f"{share:.2g} of the levels differ"

    inputs = [(shape, float32)]
    return Workload("min-max quantise", inputs, ours, in_torch, in_jax, target, compare=compare)


def bias_gelu(shape, dtype, target=None):
    def formula(lib, x, bias):
        y = x + bias
        return 0.5 * y * (1.0 + lib.tanh(math.sqrt(2 / math.pi) * (y + 0.044715 * y * y * y)))

    def native(x, bias):
        return torch.nn.functional.gelu(x + bias, approximate="tanh")

    return from_formula("bias gelu", [(shape, dtype), (shape[-1:], dtype)], formula, target, native)


def _halves(lib, x, width):
    return lib.columns(x, 0, width // 2), lib.columns(x, width // 2, width)


def swiglu(shape, dtype, target=None):
    def formula(lib, x):
        gate, value = _halves(lib, x, shape[-1])
        return lib.silu(gate) * value

    return from_formula("swiglu", [(shape, dtype)], formula, target)


def rope(shape, dtype, target=None):
    def formula(lib, q, cos, sin):
        left, right = _halves(lib, q, shape[-1])
        return q * cos + lib.cat([-right, left], -1) * sin

    return from_formula("rope", [(shape, dtype), *[(shape[-2:], dtype)] * 2], formula, target)


def transpose_add(shape, dtype, target=None):
    inputs = [(shape, dtype), (shape[::-1], dtype)]
    return from_formula(
        "transpose add", inputs, lambda lib, a, b: a + lib.permute(b, (1, 0)), target
    )


def cumsum(shape, dtype, dim, target=None):
    name = f"cumsum dim={dim}"
    return from_formula(name, [(shape, dtype)], lambda lib, x: lib.cumsum(x, dim), target)
