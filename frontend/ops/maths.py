"""Real-valued functions, and the elementwise ops that are composed of other primitives."""

import math
from functools import partial, reduce

import torch

from frontend.builder import Builder
from frontend.dtypes import WIDEST, Kind, arithmetic_dtype, extremes, kind_of
from frontend.ir import Node
from frontend.ops.base import ANY, FLOATS, REAL, check_real
from frontend.ops.pointwise import Pointwise, PointwiseOps, to_bool
from frontend.promotion import Promotion
from frontend.scalars import value_of
from frontend.values import Operand, Val


def _relu(build: Builder, x: Node) -> Node:
    zero = build.constant(0, x.dtype)
    return build.map("where", build.compare("lt", x, zero), zero, x)  # NaN and -0.0 pass


def _silu(build: Builder, x: Node) -> Node:
    return build.map("mul", x, build.map("sigmoid", x))


def _is_nan(build: Builder, x: Node) -> Node:
    return build.compare("ne", x, x)


def is_infinite(build: Builder, x: Node) -> Node:
    if kind_of(x.dtype) <= Kind.INT:
        return build.compare("ne", x, x)
    return _compare_with_infinity(build, x, "eq", "bitwise_or")


def _is_finite(build: Builder, x: Node) -> Node:
    if kind_of(x.dtype) <= Kind.INT:
        return build.compare("eq", x, x)
    return _compare_with_infinity(build, x, "lt", "bitwise_and")


def _compare_with_infinity(build: Builder, x: Node, comparison: str, join_parts: str) -> Node:
    infinity = build.constant(math.inf, x.dtype.to_real())
    answers = (build.compare(comparison, build.map("abs", p), infinity) for p in build.reals(x))
    return reduce(partial(build.map, join_parts), answers)


class MathOps(PointwiseOps):
    exp = Pointwise(1, Promotion.TO_FLOAT, REAL)
    exp2 = Pointwise(1, Promotion.TO_FLOAT, REAL)
    expm1 = Pointwise(1, Promotion.TO_FLOAT, REAL)
    log = Pointwise(1, Promotion.TO_FLOAT, REAL)
    log2 = Pointwise(1, Promotion.TO_FLOAT, REAL)
    log1p = Pointwise(1, Promotion.TO_FLOAT, REAL)
    sqrt = Pointwise(1, Promotion.TO_FLOAT, REAL)
    rsqrt = Pointwise(1, Promotion.TO_FLOAT, REAL)
    sin = Pointwise(1, Promotion.TO_FLOAT, REAL)
    cos = Pointwise(1, Promotion.TO_FLOAT, REAL)
    tanh = Pointwise(1, Promotion.TO_FLOAT, REAL)
    sigmoid = Pointwise(1, Promotion.TO_FLOAT, REAL)
    erf = Pointwise(1, Promotion.TO_FLOAT, REAL)
    erfc = Pointwise(1, Promotion.TO_FLOAT, REAL)

    relu = Pointwise(1, Promotion.KEEP, REAL, composed=_relu)
    silu = Pointwise(1, Promotion.KEEP, FLOATS, composed=_silu)
    isnan = Pointwise(1, Promotion.COMMON, ANY, result=to_bool, composed=_is_nan)
    isinf = Pointwise(1, Promotion.COMMON, ANY, result=to_bool, composed=is_infinite)
    isfinite = Pointwise(1, Promotion.COMMON, ANY, result=to_bool, composed=_is_finite)

    def clamp(self, arg: Operand, min: Operand | None = None, max: Operand | None = None) -> Val:
        """`minimum(maximum(arg, min), max)` in the dtype of `arg`. The bounds are scalars."""
        build, value = self._builder("clamp"), self._value("clamp", arg)
        check_real("clamp", value.node)
        node = build.cast(value.node, arithmetic_dtype(value.node.dtype))
        for name, bound, combine in (("min", min, "maximum"), ("max", max, "minimum")):
            if bound is not None:
                limit = self._scalar_node("clamp", name, bound)
                check_real("clamp", limit)
                node = build.map(combine, node, _saturated(build, limit, node.dtype))
        return self._like([value], build.cast(node, value.node.dtype))


def _saturated(build: Builder, bound: Node, dtype: torch.dtype) -> Node:
    """A bound beyond an int dtype's range must not wrap around into it."""
    result = build.cast(bound, dtype)
    if kind_of(dtype) is not Kind.INT or bound.dtype in (dtype, torch.bool):
        return result
    wide = build.cast(bound, WIDEST[kind_of(bound.dtype)])
    for comparison, end in zip(("le", "ge"), extremes(dtype), strict=True):
        edge = build.constant(end, dtype)
        is_beyond = build.compare(comparison, wide, build.cast(edge, wide.dtype))
        result = build.map("where", is_beyond, edge, result)
    known = value_of(result, {})
    return result if known is None else build.constant(known, dtype)
