"""Ops in terms of other primitives. None leaves an op to its own."""

import math
from functools import partial, reduce

import torch

from frontend.builder import Builder
from frontend.dtypes import Kind, kind_of
from frontend.ir import Constant, Node


def constant_power(build: Builder, base: Node, exponent: Node) -> Node | None:
    """The exponents that torch too takes the short way, which is faster and more exact."""
    power = exponent.op.value if isinstance(exponent.op, Constant) and not exponent.shape else None
    is_inverse = power in (-0.5, -1, -2) and kind_of(base.dtype) >= Kind.FLOAT
    power = -power if power and is_inverse else power
    if power == 0.5 and not base.dtype.is_complex:
        result = build.map("sqrt", base)
    elif power in (1, 2, 3):
        result = build.map("set", base) if power == 1 else build.map("mul", base, base)
        result = build.map("mul", result, base) if power == 3 else result
    else:
        return None
    return build.map("div", build.constant(1, base.dtype), result) if is_inverse else result


def relu(build: Builder, x: Node) -> Node:
    zero = build.constant(0, x.dtype)
    return build.map("where", build.compare("lt", x, zero), zero, x)  # NaN and -0.0 pass


def silu(build: Builder, x: Node) -> Node:
    return build.map("mul", x, build.map("sigmoid", x))


def is_infinite(build: Builder, x: Node) -> Node:
    if kind_of(x.dtype) <= Kind.INT:
        return build.compare("ne", x, x)
    return _compare_with_infinity(build, x, "eq", "bitwise_or")


def is_finite(build: Builder, x: Node) -> Node:
    if kind_of(x.dtype) <= Kind.INT:
        return build.compare("eq", x, x)
    return _compare_with_infinity(build, x, "lt", "bitwise_and")


def _compare_with_infinity(build: Builder, x: Node, comparison: str, join_parts: str) -> Node:
    infinity = build.constant(math.inf, x.dtype.to_real())
    answers = (build.compare(comparison, build.map("abs", p), infinity) for p in build.reals(x))
    return reduce(partial(build.map, join_parts), answers)


def is_real(build: Builder, x: Node) -> Node:
    if x.dtype.is_complex:
        return build.compare("eq", build.parts(x)[1], 0)
    return build.map("bitwise_or", build.is_nan(x), True)


def equals(infinity: float, build: Builder, x: Node) -> Node:
    return build.compare("eq", x, infinity) if x.dtype.is_floating_point else build.is_nan(x)


def signbit(build: Builder, x: Node) -> Node | None:
    return None if x.dtype.is_floating_point else build.compare("lt", build.widen(x), 0)


def sign(build: Builder, x: Node) -> Node:
    if x.dtype == torch.bool:
        return build.map("set", x)
    above, below = (build.cast(build.compare(name, x, 0), x.dtype) for name in ("gt", "lt"))
    return build.map("sub", above, below)


def frac(build: Builder, x: Node) -> Node:
    return build.map("sub", x, build.map("trunc", x))


def copysign(build: Builder, a: Node, b: Node) -> Node | None:
    if a.dtype.is_floating_point:
        return None
    size = build.map("abs", a)
    return build.map("where", build.compare("lt", b, 0), build.map("neg", size), size)


def lerp(build: Builder, start: Node, end: Node, weight: Node) -> Node:
    """From the nearer end, so that weights of 0 and 1 are exact."""
    size = build.map("abs", weight, dtype=weight.dtype.to_real())
    is_near = build.compare("lt", size, 1 if kind_of(size.dtype) is Kind.INT else 0.5)
    share = build.map("where", is_near, weight, build.map("sub", weight, 1))
    nearer = build.map("where", is_near, start, end)
    return build.map("add", nearer, build.map("mul", share, build.map("sub", end, start)))
