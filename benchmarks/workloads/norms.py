"""Softmax and the normalisations, spelled out in primitives as users write them."""

import math
from functools import partial

import torch
import torch.nn.functional as F
from torch import float32

from benchmarks.workloads.dialects import from_formula

EPSILON = 1e-5
GROUPS = 32
ROW, COLUMN = (-1,), (0,)
LAYOUTS = {"NCHW": torch.contiguous_format, "channels-last": torch.channels_last}

_norm = partial(from_formula, group="norm")


def _uneven(dims):
    """Gives each run over `dims` its own mean and spread, or a wrong statistic would pass."""

    def prepare(x):
        corner = x
        for dim in dims:
            corner = corner.narrow(dim, 0, 1)
        return x.mul_(torch.rand_like(corner) + 0.5).add_(torch.randn_like(corner))

    return prepare


def _standardise(lib, x, dims, count):
    centred = x - lib.sum(x, dims) / count
    return centred * lib.rsqrt(lib.sum(centred * centred, dims) / count + EPSILON)


def _over_rms(lib, x, width):
    return x * lib.rsqrt(lib.sum(x * x, ROW) / width + EPSILON)


def softmax(shape, dtype, target=None, liger=None):
    def formula(lib, x):
        powers = lib.exp(x - lib.max(x, ROW))
        return powers / lib.sum(powers, ROW)

    return _norm(
        "softmax", [(shape, dtype)], formula, target, lambda x: x.softmax(-1), listed=liger
    )


def softmax_backward(shape, dtype):
    def formula(lib, y, grad):
        return y * (grad - lib.sum(grad * y, ROW))

    inputs = [(shape, dtype)] * 2
    return _norm("softmax backward", inputs, formula, None, prepare=lambda x: x.softmax(-1))


def logsumexp(shape, dtype, target=None):
    def formula(lib, x):
        top = lib.max(x, ROW)
        return lib.reshape(lib.log(lib.sum(lib.exp(x - top), ROW)) + top, shape[:-1])

    return _norm("logsumexp", [(shape, dtype)], formula, target, prepare=_uneven(ROW))


def layer_norm(shape, dtype, target=None, liger=None):
    return _norm(
        "layernorm",
        [(shape, dtype), *[(shape[-1:], dtype)] * 2],
        lambda lib, x, weight, bias: _standardise(lib, x, ROW, shape[-1]) * weight + bias,
        target,
        lambda x, weight, bias: F.layer_norm(x, weight.shape, weight, bias, EPSILON),
        listed=liger,
        prepare=_uneven(ROW),
    )


def layer_norm_backward(shape, dtype, target=None, liger=None):
    rows, width = shape

    def formula(lib, grad, x, mean, rstd, weight):
        normal, scaled = (x - mean) * rstd, grad * weight
        slope, offset = lib.sum(scaled * normal, ROW) / width, lib.sum(scaled, ROW) / width
        dx = (scaled - normal * slope - offset) * rstd
        return dx, lib.sum(grad * normal, COLUMN, False), lib.sum(grad, COLUMN, False)

    inputs = [(shape, dtype)] * 2 + [((rows, 1), float32)] * 2 + [((width,), dtype)]
    return _norm("layernorm backward", inputs, formula, target, listed=liger)


def rms_norm(shape, dtype):
    return _norm(
        "rmsnorm",
        [(shape, dtype), (shape[-1:], dtype)],
        lambda lib, x, weight: _over_rms(lib, x, shape[-1]) * weight,
        None,
        lambda x, weight: F.rms_norm(x, weight.shape, weight, EPSILON),
        prepare=_uneven(ROW),
    )


def rms_norm_backward(shape, dtype):
    rows, width = shape

    def formula(lib, grad, x, rstd, weight):
        normal, scaled = x * rstd, grad * weight
        dx = (scaled - normal * (lib.sum(scaled * normal, ROW) / width)) * rstd
        return dx, lib.sum(grad * normal, COLUMN, False)

    inputs = [(shape, dtype), (shape, dtype), ((rows, 1), float32), ((width,), dtype)]
    return _norm("rmsnorm backward", inputs, formula, None)


def add_rms_norm(shape, dtype, target=None):
    def formula(lib, x, residual, weight):
        total = x + residual
        return total, _over_rms(lib, total, shape[-1]) * weight

    inputs = [(shape, dtype), (shape, dtype), (shape[-1:], dtype)]
    return _norm("add rmsnorm", inputs, formula, target, prepare=_uneven(ROW))


def _over_batch(lib, x, shape):
    return _standardise(lib, x, (0, 2, 3), math.prod(shape) // shape[1])


def batch_norm_silu(shape, dtype, target=None):
    def formula(lib, x, weight):
        return lib.silu(_over_batch(lib, x, shape) * lib.reshape(weight, (-1, 1, 1)))

    inputs = [(shape, dtype), (shape[1:2], dtype)]
    return _norm("batchnorm silu NCHW", inputs, formula, target, prepare=_uneven((2, 3)))


def group_norm_silu(shape, dtype, target=None):
    """`shape` is (images, pixels, groups, channels of a group)."""

    def formula(lib, x, weight):
        return lib.silu(_standardise(lib, x, (1, 3), shape[1] * shape[3]) * weight)

    inputs = [(shape, dtype), (shape[2:], dtype)]
    return _norm("groupnorm silu NHWC", inputs, formula, target, prepare=_uneven((1, 3)))


def _image_norm(name, shape, dtype, layout, standardise, native):
    def formula(lib, x, weight, bias):
        return standardise(lib, x) * lib.reshape(weight, (-1, 1, 1)) + lib.reshape(bias, (-1, 1, 1))

    inputs = [(shape, dtype), *[(shape[1:2], dtype)] * 2]
    fields = {"prepare": _uneven((2, 3)), "memory_format": LAYOUTS[layout]}
    return _norm(f"{name} {layout}", inputs, formula, None, native, **fields)


def batch_norm(shape, dtype, layout):
    def native(x, weight, bias):
        # Inductor decomposes `F.batch_norm` alike, but run eagerly that one loads cuDNN.
        return torch.native_batch_norm(x, weight, bias, None, None, True, 0.1, EPSILON)[0]

    return _image_norm("batchnorm", shape, dtype, layout, partial(_over_batch, shape=shape), native)


def group_norm(shape, dtype, layout):
    def standardise(lib, x):
        groups = lib.reshape(x, (shape[0], GROUPS, -1))
        return lib.reshape(_standardise(lib, groups, ROW, math.prod(shape[1:]) // GROUPS), shape)

    def native(x, weight, bias):
        return F.group_norm(x, GROUPS, weight, bias, EPSILON)

    return _image_norm("groupnorm", shape, dtype, layout, standardise, native)
