"""Elementwise functions and tests, and the ops that are composed of other primitives."""

import math
from collections.abc import Callable
from functools import partial, reduce

import torch

from frontend.builder import Builder
from frontend.dtypes import DATA_TYPES, WIDEST, Kind, arithmetic_dtype, extremes, kind_of
from frontend.errors import FusionError
from frontend.ir import Node
from frontend.ops.base import ANY, FLOATS, REAL, check_kind, check_real
from frontend.ops.table import (
    COMMON,
    KEEP,
    NUMBERS,
    REAL_NUMBERS,
    TO_FLOAT,
    ElementwiseFamily,
    Pointwise,
    promoted,
    to_bool,
)
from frontend.scalars import value_of
from frontend.values import Operand, TensorView, Val


def _relu(build: Builder, x: Node) -> Node:
    zero = build.constant(0, x.dtype)
    return build.map("where", build.compare("lt", x, zero), zero, x)  # NaN and -0.0 pass


def _silu(build: Builder, x: Node) -> Node:
    return build.map("mul", x, build.map("sigmoid", x))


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


def _is_real(build: Builder, x: Node) -> Node:
    if x.dtype.is_complex:
        return build.compare("eq", build.parts(x)[1], 0)
    return build.map("bitwise_or", build.is_nan(x), True)


def _equals(infinity: float, build: Builder, x: Node) -> Node:
    return build.compare("eq", x, infinity) if x.dtype.is_floating_point else build.is_nan(x)


def _signbit(build: Builder, x: Node) -> Node | None:
    return None if x.dtype.is_floating_point else build.compare("lt", build.widen(x), 0)


def _sign(build: Builder, x: Node) -> Node:
    if x.dtype == torch.bool:
        return build.map("set", x)
    above, below = (build.cast(build.compare(name, x, 0), x.dtype) for name in ("gt", "lt"))
    return build.map("sub", above, below)


def _frac(build: Builder, x: Node) -> Node:
    return build.map("sub", x, build.map("trunc", x))


def _copysign(build: Builder, a: Node, b: Node) -> Node | None:
    if a.dtype.is_floating_point:
        return None
    size = build.map("abs", a)
    return build.map("where", build.compare("lt", b, 0), build.map("neg", size), size)


def _lerp(build: Builder, start: Node, end: Node, weight: Node) -> Node:
    """From the nearer end, so that weights of 0 and 1 are exact."""
    size = build.map("abs", weight, dtype=weight.dtype.to_real())
    is_near = build.compare("lt", size, 1 if kind_of(size.dtype) is Kind.INT else 0.5)
    share = build.map("where", is_near, weight, build.map("sub", weight, 1))
    nearer = build.map("where", is_near, start, end)
    return build.map("add", nearer, build.map("mul", share, build.map("sub", end, start)))


def _test(accepts: frozenset[Kind], doc: str, composed: Callable[..., Node | None]) -> Pointwise:
    return Pointwise(1, COMMON, accepts, doc, result=to_bool, composed=composed)


class MathOps(ElementwiseFamily):
    exp = Pointwise(1, TO_FLOAT, ANY, "`e ** arg`.")
    exp2 = Pointwise(1, TO_FLOAT, ANY, "`2 ** arg`.")
    expm1 = Pointwise(1, TO_FLOAT, ANY, "`exp(arg) - 1`, accurate near 0.")
    log = Pointwise(1, TO_FLOAT, ANY, "The natural logarithm.")
    log2 = Pointwise(1, TO_FLOAT, ANY, "The logarithm to base 2.")
    log10 = Pointwise(1, TO_FLOAT, ANY, "The logarithm to base 10.")
    log1p = Pointwise(1, TO_FLOAT, ANY, "`log(1 + arg)`, accurate near 0.")
    sqrt = Pointwise(1, TO_FLOAT, ANY, "The square root.")
    rsqrt = Pointwise(1, TO_FLOAT, ANY, "`1 / sqrt(arg)`.")
    sigmoid = Pointwise(1, TO_FLOAT, ANY, "`1 / (1 + exp(-arg))`.")
    sin = Pointwise(1, TO_FLOAT, ANY, "The sine.")
    cos = Pointwise(1, TO_FLOAT, ANY, "The cosine.")
    tan = Pointwise(1, TO_FLOAT, ANY, "The tangent.")
    sinh = Pointwise(1, TO_FLOAT, ANY, "The hyperbolic sine.")
    cosh = Pointwise(1, TO_FLOAT, ANY, "The hyperbolic cosine.")
    tanh = Pointwise(1, TO_FLOAT, ANY, "The hyperbolic tangent.")
    asin = Pointwise(1, TO_FLOAT, ANY, "The inverse of `sin`.")
    acos = Pointwise(1, TO_FLOAT, ANY, "The inverse of `cos`.")
    atan = Pointwise(1, TO_FLOAT, ANY, "The inverse of `tan`.")
    asinh = Pointwise(1, TO_FLOAT, ANY, "The inverse of `sinh`.")
    acosh = Pointwise(1, TO_FLOAT, ANY, "The inverse of `cosh`.")
    atanh = Pointwise(1, TO_FLOAT, ANY, "The inverse of `tanh`.")
    atan2 = Pointwise(2, TO_FLOAT, REAL, "The angle of the point with x = `b` and y = `a`.")
    erf = Pointwise(1, TO_FLOAT, REAL, "The error function.")
    erfc = Pointwise(1, TO_FLOAT, REAL, "`1 - erf(arg)`, accurate where that is small.")
    erfinv = Pointwise(1, TO_FLOAT, REAL, "The inverse of `erf`.")
    erfcinv = Pointwise(1, TO_FLOAT, REAL, "The inverse of `erfc`.")
    lgamma = Pointwise(1, TO_FLOAT, REAL, "The logarithm of the gamma function's magnitude.")

    relu = Pointwise(1, KEEP, REAL, "0 where `arg` is negative, else `arg`.", composed=_relu)
    silu = Pointwise(1, KEEP, FLOATS, "`arg * sigmoid(arg)`.", composed=_silu)
    sign = Pointwise(1, KEEP, REAL, "-1, 0 or 1. A NaN gives 0.", composed=_sign)
    frac = Pointwise(1, KEEP, REAL_NUMBERS, "`arg - trunc(arg)`.", composed=_frac)
    copysign = Pointwise(2, COMMON, REAL_NUMBERS, "`a` with the sign of `b`.", composed=_copysign)
    lerp = Pointwise(3, COMMON, NUMBERS, "`start + weight * (end - start)`.", composed=_lerp)

    isnan = _test(ANY, "Whether some part is NaN.", Builder.is_nan)
    isinf = _test(ANY, "Whether some part is infinite.", is_infinite)
    isfinite = _test(ANY, "Whether no part is infinite or NaN.", _is_finite)
    isreal = _test(ANY, "Whether the imaginary part is zero.", _is_real)
    isposinf = _test(REAL, "Whether it is inf.", partial(_equals, math.inf))
    isneginf = _test(REAL, "Whether it is -inf.", partial(_equals, -math.inf))
    signbit = _test(REAL, "Whether the sign is negative, as it is in -0.0.", _signbit)

    def nextafter(self, a: Operand, b: Operand, /) -> Val:
        """The Float or Double next to `a` in the direction of `b`."""
        build, values = self._builder("nextafter"), [self._value("nextafter", x) for x in (a, b)]
        dtype = promoted(KEEP, values)
        if dtype not in (torch.float32, torch.float64):
            raise FusionError(f"nextafter: takes Float or Double; got {DATA_TYPES[dtype].name}")
        nodes = (build.cast(value.node, dtype) for value in values)
        return self._like(values, build.map("nextafter", *nodes))

    def addcmul(self, a: Operand, b: Operand, c: Operand, /, value: Operand = 1) -> Val:
        """`a + value*b*c`. The scalar `value` is converted to the dtype of the others."""
        build, values = self._builder("addcmul"), [self._value("addcmul", x) for x in (a, b, c)]
        dtype = promoted(COMMON, values)
        check_kind("addcmul", kind_of(dtype), NUMBERS, *(each.node for each in values))
        first, second, third = (build.cast(each.node, dtype) for each in values)
        scale = build.cast(self._scalar_node("addcmul", "value", value), dtype)
        product = build.map("mul", build.map("mul", scale, second), third)
        return self._like(values, build.map("add", first, product))

    def clamp(self, arg: Operand, min: Operand | None = None, max: Operand | None = None) -> Val:
        """`minimum(maximum(arg, min), max)` in the dtype of `arg`. The bounds are scalars."""
        build, value, node = self._widened_real("clamp", arg)
        for name, bound, combine in (("min", min, "maximum"), ("max", max, "minimum")):
            if bound is not None:
                if isinstance(bound, TensorView):
                    raise TypeError(f"clamp: {name} must be a scalar; for {bound!r} use {combine}")
                limit = self._real_scalar("clamp", name, bound)
                node = build.map(combine, node, _saturated(build, limit, node.dtype))
        return self._like([value], build.cast(node, value.node.dtype))

    def threshold(self, arg: Operand, thresh: Operand, value: Operand) -> Val:
        """`value` where `arg <= thresh`, else `arg`. Both are scalars, of the kind of `arg`."""
        build, given, node = self._widened_real("threshold", arg)
        limit = self._real_scalar("threshold", "thresh", thresh)
        if kind_of(node.dtype) is Kind.INT:  # at full width, since a bound must not wrap
            is_low = build.compare(
                "le", build.cast(node, torch.int64), _saturated(build, limit, torch.int64)
            )
        else:
            is_low = build.compare(
                "le", build.widen(node), build.widen(build.cast(limit, node.dtype))
            )
        other = build.cast(self._real_scalar("threshold", "value", value), given.node.dtype)
        return self._like([given], build.map("where", is_low, other, given.node))

    def _widened_real(self, op: str, arg: Operand) -> tuple[Builder, Val, Node]:
        build, value = self._builder(op), self._value(op, arg)
        check_real(op, value.node)
        return build, value, build.cast(value.node, arithmetic_dtype(value.node.dtype))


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
