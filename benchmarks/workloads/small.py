"""Fusions whose time is the host's."""

from torch import bfloat16, float32

from benchmarks.workloads.dialects import from_formula
from benchmarks.workloads.norms import COLUMN, EPSILON, ROW


def three_kernels():
    """Of ten inputs. Its results have different sizes, so no compiler can share their launches."""

    def formula(lib, a, b, c, d, e, f, g, h, i, j):
        return a * b + c, lib.sum((d + e) * f, ROW), lib.tanh(g * h + i * j)

    inputs = [((64, 256), float32)] * 3 + [((48, 512), float32)] * 3 + [((1000,), float32)] * 4
    return from_formula("ten inputs, three kernels", inputs, formula, None)


def both_ways(shape):
    """Softmax along rows, then along columns, twice over. No one kernel can do that."""

    def formula(lib, x):
        for dims in (ROW, COLUMN) * 2:
            powers = lib.exp(x - lib.max(x, dims))
            x = powers / lib.sum(powers, dims)
        return x

    return from_formula("four softmaxes", [(shape, bfloat16)], formula, None)


def thirty_ops(shape):
    """A bias, gelu, a residual and layer norm: 30 ops with their casts."""

    def formula(lib, x, residual, bias, weight, shift):
        u = x + bias
        h = 0.5 * u * (1 + lib.tanh(0.7978845608 * (u + 0.044715 * u * u * u))) + residual
        centred = h - lib.sum(h, ROW) / lib.width(h)
        scale = lib.rsqrt(lib.sum(centred * centred, ROW) / lib.width(h) + EPSILON)
        return centred * scale * weight + shift, h

    inputs = [(shape, bfloat16)] * 2 + [(shape[-1:], bfloat16)] * 3
    return from_formula("30 ops", inputs, formula, None)
