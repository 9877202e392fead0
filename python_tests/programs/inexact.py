"""The family of softmax and the norms, in float32 and float64, against float64 references.

Each op states how much it can magnify an error, so that every output has a tolerance of its own.
"""

import math

import numpy as np
import torch

from python_tests.programs import views
from python_tests.programs.graph import peak, require
from python_tests.programs.inputs import add_input

DTYPES = (torch.float32, torch.float32, torch.float64)
EPSILON = 0.25  # so large that a constant row does not magnify its rounding errors
MAX_RELATIVE_ERROR = 300  # in epsilons; a looser tolerance would let faults through


def _count(x, dims):
    count = math.prod(x.shape[dim] for dim in dims)
    require(count)
    return count


def _mean(array, dims):
    wide = np.longdouble if isinstance(array, np.ndarray) else None  # NumPy adds columns in a row
    return array.mean(tuple(dims), wide, keepdims=True).astype(array.dtype)


def _rstd(centred, dims):
    return (_mean(centred * centred, dims) + EPSILON) ** -0.5


def _log_sum_exp(xp, array, dims):
    top = array.max(tuple(dims), keepdims=True)
    return xp.log(xp.exp(array - top).sum(tuple(dims), keepdims=True)) + top


def combine(graph, a, b):
    a, b = graph.rng.sample([a, b], 2)
    name = graph.rng.choice(["add", "sub", "mul"])
    if name == "mul":
        return graph.emit(name, a, b, gives=a.array * b.array, gain=peak(a.array) + peak(b.array))
    return graph.emit(
        name, a, b, gives=a.array + (b.array if name == "add" else -b.array), gain=1.5
    )


def reduce(graph, x, dims, keepdim):
    def finish(array):
        return array if keepdim else array.squeeze(tuple(dims))

    name, count = graph.rng.choice(["logsumexp", "var_mean", "mean"]), _count(x, dims)
    mean = _mean(x.array, dims)
    if name == "var_mean":
        correction = graph.rng.randint(0, 1) if count > 1 else 0
        variance = _mean((x.array - mean) ** 2, dims) * (count / (count - correction))
        gives, gain = (finish(variance), finish(mean)), 1 + 2 * math.sqrt(peak(variance))
        results = graph.emit(name, x, dims, correction, keepdim, gives=gives, gain=gain)
        return graph.rng.choice(results)
    array = mean if name == "mean" else _log_sum_exp(graph.xp, x.array, dims)
    return graph.emit(name, x, dims, keepdim, gives=finish(array), gain=1)


def any_reduction(graph, x):
    return reduce(graph, x, graph.some_dims(x), graph.chance(0.5))


def spelled_softmax(ops, x, dims):
    powers = ops.exp(x - ops.max(x, dims, True))
    return powers * ops.reciprocal(ops.sum(powers, dims, True))


def softmax(graph, x):
    dims = graph.some_dims(x)
    _count(x, dims)
    # The exponential of a logarithm magnifies its rounding errors.
    wide = x.array.astype(np.longdouble) if isinstance(x.array, np.ndarray) else x.array
    logs = wide - _log_sum_exp(graph.xp, wide, dims)
    op = graph.rng.choice(["softmax", spelled_softmax, "log_softmax"])
    if op == "log_softmax":
        return graph.emit(op, x, dims, gives=logs.astype(x.array.dtype), gain=2)
    shares = graph.xp.exp(logs).astype(x.array.dtype)
    return graph.emit(op, x, dims, gives=shares, gain=2 * peak(shares))


def _parameter(graph, shape):
    return add_input(graph, shape, graph.inexact_dtype)


def norm(graph, x):
    """Over the last dims; the views around it make those any dims of the inputs."""
    dims = range(x.ndim - len(graph.some_dims(x)), x.ndim)
    _count(x, dims)
    name, shape = graph.rng.choice(["layer_norm", "rms_norm"]), x.shape[dims[0] :]
    centred = x.array - _mean(x.array, dims) if name == "layer_norm" else x.array
    rstd = _rstd(centred, dims)
    array, gain = centred * rstd, 2 * peak(rstd)
    parameters = [None] * (2 if name == "layer_norm" else 1)
    if graph.chance(0.6):
        parameters = [_parameter(graph, shape) for _ in parameters]
        weight, *bias = (value.array for value in parameters)
        array, gain = array * weight + sum(bias), gain * peak(weight)
    return graph.emit(name, x, list(shape), *parameters, EPSILON, gives=array, gain=gain)


def spelled_layer_norm_backward(ops, grad, x, weight, dims):
    variance, mean = ops.var_mean(x, dims, 0, True)
    rstd = ops.rsqrt(variance + EPSILON)
    normal, scaled = (x - mean) * rstd, grad * weight
    slope, offset = ops.mean(scaled * normal, dims, True), ops.mean(scaled, dims, True)
    others = [dim for dim in range(x.ndim) if dim not in dims]
    dx = (scaled - normal * slope - offset) * rstd
    return dx, ops.mean(grad * normal, others), ops.mean(grad, others)


def layer_norm_backward(graph, x):
    """The parameters' gradients are means and not sums, which keeps one bound for all three."""
    dims = graph.some_dims(x)
    others = tuple(dim for dim in range(x.ndim) if dim not in dims)
    require(others and x.size)
    if graph.chance(0.5):
        grad = _parameter(graph, x.shape)
    else:
        grad = views.fit(graph, graph.rng.choice(graph.values), x.shape, can_broadcast=False)
    weight = _parameter(graph, [size if dim in dims else 1 for dim, size in enumerate(x.shape)])
    centred = x.array - _mean(x.array, dims)
    rstd = _rstd(centred, dims)
    normal, scaled = centred * rstd, grad.array * weight.array
    dx = (scaled - normal * _mean(scaled * normal, dims) - _mean(scaled, dims)) * rstd
    gives = dx, (grad.array * normal).mean(others), grad.array.mean(others)
    gain = (1 + peak(rstd)) * max(peak(scaled), peak(grad.array), peak(weight.array), 1)
    arguments = grad, x, weight, dims
    return graph.emit(spelled_layer_norm_backward, *arguments, gives=gives, gain=gain)[0]


def is_telling(x):
    return x.error <= MAX_RELATIVE_ERROR * peak(x.array) or not x.size


MOVES = {softmax: 14, norm: 14, layer_norm_backward: 8, any_reduction: 3}
