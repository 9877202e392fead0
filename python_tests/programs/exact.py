"""The family of ops whose results must match bit for bit, in every dtype."""

import math

import numpy as np
import torch

from python_tests import references
from python_tests.helpers import (
    ALL,
    BOOL,
    COMPLEX,
    FLOATS,
    INTS,
    JAX_TYPE,
    PYTHON_TYPE,
    widened,
)
from python_tests.op_table import POINTWISE
from python_tests.programs import views
from python_tests.programs.graph import require
from python_tests.programs.stand_in import accumulate, version_for

DTYPES = ALL + (torch.float32, torch.int32) * 5 + (torch.bfloat16,) * 2
MAPS = {op.name: op for op in POINTWISE if not (op.ulps or op.divides or op.reads_bits)}
# These keep all of both operands, so that a wrong element still shows many ops later.
FAITHFUL = ("add", "sub", "bitwise_xor")
REDUCTIONS = ("sum",) * 5 + ("max", "min", "aminmax", "argmin", "argmax", "median") * 2
REDUCTIONS += ("prod", "any", "all", "amin", "amax")
SCANS = {"cumsum": "add", "cumprod": "multiply", "cummin": "minimum", "cummax": "maximum"}
EXACT_UP_TO = 2**24  # whole numbers, in float32


def _as(x, dtype):
    return x.array.astype(JAX_TYPE[dtype])


def _common_dtype(operands):
    stand_ins = [torch.empty((1,) * min(x.ndim, 1), dtype=x.dtype) for x in operands]
    dtype = torch.result_type(stand_ins[0], stand_ins[-1])
    return torch.complex64 if dtype.is_complex and dtype.itemsize == 4 else dtype


def _accepts(op, operands):
    is_inexact = op.complex_ulps and _common_dtype(operands) in COMPLEX
    return (
        op.arity == len(operands) and not is_inexact and {x.dtype for x in operands} <= {*op.dtypes}
    )


def apply(graph, name, *operands):
    """The last operand may be a Python number of no higher kind than the first."""
    op, tensors = MAPS[name], [x for x in operands if not isinstance(x, int | float)]
    graph.require_room(np.broadcast_shapes(*(x.shape for x in tensors)))
    dtype = op.computes_in(_common_dtype(tensors))
    arrays = [_as(x, dtype) for x in tensors]
    arrays += [graph.xp.asarray(number, JAX_TYPE[dtype]) for number in operands[len(tensors) :]]
    return graph.emit(name, *operands, gives=version_for(graph.xp, op.reference)(*arrays))


def _any_map(graph, *operands, faithful_share=0.0):
    names = [name for name, op in MAPS.items() if _accepts(op, operands)]
    faithful = [name for name in names if name in FAITHFUL]
    require(names)
    return graph.rng.choice(faithful if faithful and graph.chance(faithful_share) else names)


def combine(graph, a, b):
    if graph.chance(0.1) and a.dtype == b.dtype and a.dtype not in COMPLEX:
        return choose(graph, apply(graph, "gt", a, b), b, a)
    name = _any_map(graph, a, b, faithful_share=0.7)
    return apply(graph, name, *graph.rng.sample([a, b], 2))


def choose(graph, condition, a, b):
    other = b if isinstance(b, int) else b.array
    return graph.emit(
        "where", condition, a, b, gives=graph.xp.where(condition.array, a.array, other)
    )


def unary(graph, x):
    return apply(graph, _any_map(graph, x), x)


def with_number(graph, x):
    require(x.dtype not in BOOL)
    return apply(graph, _any_map(graph, x, x, faithful_share=0.3), x, graph.rng.randint(1, 5))


def cast(graph, x, dtype):
    if x.dtype in FLOATS + COMPLEX and dtype in INTS:
        x = small_and_whole(graph, cast(graph, x, torch.float32))  # out of range is unspecified
        x = x if dtype.is_signed else apply(graph, "abs", x)
    array = x.array if dtype in BOOL + COMPLEX else x.array.real
    if dtype != widened(dtype):
        array = array.astype("float32")
    return graph.emit("cast", x, dtype, gives=array.astype(JAX_TYPE[dtype]))


def any_cast(graph, x):
    return cast(graph, x, graph.rng.choice(DTYPES))


def with_factory(graph, x):
    dtype = graph.rng.choice([x.dtype, torch.int32])
    number = PYTHON_TYPE[dtype]
    if x.ndim and dtype in (torch.int32, torch.int64, torch.float32) and graph.chance(0.7):
        length = graph.rng.choice([x.size, *x.shape])
        start, step = graph.rng.randint(-5, 5), graph.rng.choice([1, 1, 2, -1])
        require(2 * length + 5 < EXACT_UP_TO)
        array = (start + step * np.arange(length)).astype(JAX_TYPE[dtype])
        made = graph.emit("iota", length, number(start), number(step), dtype, gives=array)
    else:
        fill = number(graph.rng.randint(0, 5))
        shape = [graph.rng.choice([size, 1]) for size in x.shape]
        made = graph.emit("full", shape, fill, dtype, gives=np.full(shape, fill, JAX_TYPE[dtype]))
    return combine(graph, x, views.fit(graph, made, x.shape))


def small_and_whole(graph, x):
    require(x.dtype in FLOATS)
    is_small = apply(graph, "lt", apply(graph, "abs", x), 100)
    return choose(graph, is_small, apply(graph, "floor", x), 3)


def _is_exact_in_any_order(x, combine_name, dims):
    array = np.asarray(x.array).astype(np.complex128)
    parts = np.abs(np.stack([array.real, array.imag]))
    parts = np.where(np.isfinite(parts), parts, 0)
    if combine_name == "multiply":
        bound = np.maximum(parts[0], 1).prod(tuple(dims))
    else:
        bound = parts.sum(0).sum(tuple(dims))
    return (parts % 1 == 0).all() and (bound < EXACT_UP_TO).all()


def _fit_to_accumulate(graph, x, combine_name, dims):
    """`x`, or a value made from it whose sums or products depend on no order, and do not vanish."""
    if x.dtype in BOOL + INTS:
        needs_odd = combine_name == "multiply" and x.dtype in INTS
        return apply(graph, "bitwise_or", x, 1) if needs_odd else x
    require(combine_name == "add" or x.dtype in FLOATS)
    if _is_exact_in_any_order(x, combine_name, dims):
        return x
    if combine_name == "multiply":
        is_positive = cast(graph, apply(graph, "gt", x, 0), x.dtype)
        return apply(graph, "sub", apply(graph, "mul", is_positive, 2), 1)
    x = small_and_whole(graph, x)
    require(_is_exact_in_any_order(x, combine_name, dims))
    return x


def _reference(xp, name, array, dims, keepdim):
    """A tuple of arrays."""
    if name == "median":
        return references.median(array, dims, keepdim)
    if name in ("argmin", "argmax"):
        return (getattr(xp, name)(array, dims[0], keepdims=keepdim),)
    if name in ("sum", "prod") and array.dtype.kind in "biu":
        array = array.astype("int64")
    names = {"aminmax": ["min", "max"], "amin": ["min"], "amax": ["max"]}.get(name, [name])
    results = tuple(getattr(xp, each)(array, tuple(dims), keepdims=keepdim) for each in names)
    # A sum starts from +0, which XLA leaves out where there is one term.
    return (results[0] + 0,) if name == "sum" else results


def reduce(graph, x, dims, keepdim):
    name = "sum" if x.dtype in COMPLEX else graph.rng.choice(REDUCTIONS)
    if name in ("argmin", "argmax") and len(dims) > 1:
        name = name.removeprefix("arg")
    if name in ("sum", "prod"):
        x = _fit_to_accumulate(graph, x, "add" if name == "sum" else "multiply", dims)
    elif name in ("any", "all") and x.dtype not in BOOL:
        x = apply(graph, "eq" if name == "any" else "ne", x, graph.rng.randint(0, 9))
    require(name in ("sum", "prod", "any", "all") or math.prod(x.shape[dim] for dim in dims))
    arrays = _reference(graph.xp, name, _as(x, widened(x.dtype)), dims, keepdim)
    arrays = tuple(_narrowed(array, x) for array in arrays)
    written = dims[0] if len(dims) == 1 else dims
    return graph.rng.choice(graph.emit(name, x, written, keepdim, gives=arrays))


def _narrowed(array, x):
    """Reduced floats accumulate in float32, and round once."""
    return array.astype(x.array.dtype) if array.dtype == np.float32 else array


def any_reduction(graph, x):
    return reduce(graph, x, graph.some_dims(x), graph.chance(0.5))


def any_scan(graph, x):
    name, dim = graph.rng.choice(["cumsum", "cumsum", *SCANS]), graph.some_dims(x)[0]
    require(x.size and x.dtype in INTS + FLOATS)
    if name in ("cumsum", "cumprod"):
        x = _fit_to_accumulate(graph, x, SCANS[name], [dim])
    wide = np.asarray(_as(x, widened(x.dtype)))
    if name != "cumprod" and (np.signbit(wide) & (wide == 0)).any():
        x = apply(graph, "add", x, 0)  # which zero these scans keep is not specified
    array = accumulate(graph.xp, SCANS[name], _as(x, widened(x.dtype)), dim)
    return graph.emit(name, x, dim, gives=_narrowed(array, x))


def any_order_statistic(graph, x):
    name = graph.rng.choice(["topk", "topk", "sort", "kthvalue", "quantile"])
    dim, flag, array = graph.some_dims(x)[0], graph.chance(0.5), np.asarray(x.array)
    require(x.size and x.dtype not in COMPLEX)
    wide = np.asarray(_as(x, widened(x.dtype)))
    keys = np.unique(wide, return_inverse=True)[1].reshape(x.shape)  # NaNs are equal, and greatest
    k = graph.rng.randint(1, min(x.shape[dim], graph.rng.choice([3, 40, 5000])))
    if name in ("topk", "sort"):
        order = np.argsort(-keys if flag else keys, dim, stable=True)
        order = order.take(range(k), dim) if name == "topk" else order
        arrays = np.take_along_axis(array, order, dim), order
        return graph.rng.choice(
            graph.emit(name, x, *[k][: name == "topk"], dim, flag, gives=arrays)
        )
    first = (keys == np.sort(keys, dim).take([k - 1], dim)).argmax(dim, keepdims=True)
    arrays = np.take_along_axis(array, first, dim), first
    if name == "quantile":
        require(x.dtype == torch.float32)
        value = np.where(np.isnan(array).any(dim, keepdims=True), np.nan, arrays[0] + 0)
        q = (k - 1) / max(x.shape[dim] - 1, 1)
        return graph.emit(name, x, q, dim, True, "nearest", gives=value)
    arrays = arrays if flag else tuple(each.squeeze(dim) for each in arrays)
    return graph.rng.choice(graph.emit(name, x, k, dim, flag, gives=arrays))


def is_telling(x):
    """A value that is mostly NaN, or one number, would hide the faults that led to it."""
    array = np.asarray(x.array).ravel()
    return x.size < 4 or ((array != array[0]).any() and (array != array).mean() < 0.5)


MOVES = {unary: 4, with_number: 2, any_cast: 3, with_factory: 3, any_reduction: 4, any_scan: 4}
MOVES[any_order_statistic] = 3
