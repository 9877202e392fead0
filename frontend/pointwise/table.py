"""The elementwise ops. The method, its checks, its gradient and its docs all come from the row."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from frontend.builder import Builder
from frontend.dtypes import ANY, FLOATS, NUMBERS, REAL, Kind
from frontend.ir import Node
from frontend.pointwise import composed
from frontend.pointwise.derivatives import (
    Gradient,
    digamma,
    gauss,
    of_angle,
    of_exponent,
    same,
    share,
    zero,
)
from frontend.promotion import Promotion

Rule = Callable[..., Gradient]
Kinds = frozenset[Kind]

INTS = frozenset({Kind.INT})
BITS = INTS | {Kind.BOOL}
REAL_NUMBERS = NUMBERS & REAL
COMMON, TO_FLOAT = Promotion.COMMON, Promotion.TO_FLOAT
KEEP, TO_BOOL = Promotion.KEEP, Promotion.TO_BOOL
ROOT_OF_PI = math.sqrt(math.pi)


class Pointwise(NamedTuple):
    arity: int
    promotion: Promotion
    accepts: Kinds  # of the promoted operands
    doc: str
    # For each operand, its gradient: from that of the result, `g`, and from the result `y` and the
    # operands, as `Formula`s. `g` has `-`, `*` by a formula or a number, `/` and `where`.
    derivative: tuple[Rule, ...] = ()
    result: Callable[[torch.dtype], torch.dtype] = lambda dtype: dtype
    primitive: str = ""  # where it is not the op's own name
    # Gives the result from other primitives, or None to leave it to `primitive`.
    composed: Callable[..., Node | None] | None = None
    in_torch: Callable[..., Tensor] | None = None  # where torch has no function of the op's name


def to_bool(dtype: torch.dtype) -> torch.dtype:
    return torch.bool


def _function(
    accepts: Kinds, doc: str, *derivative: Rule, in_torch: Callable[..., Tensor] | None = None
) -> Pointwise:
    """Of floats, which ints and Bool become."""
    return Pointwise(len(derivative), TO_FLOAT, accepts, doc, derivative, in_torch=in_torch)


def _test(accepts: Kinds, doc: str, answer: Callable[..., Node | None]) -> Pointwise:
    return Pointwise(1, COMMON, accepts, doc, result=to_bool, composed=answer)


def _logical_right_shift(x: Tensor, count: Tensor) -> Tensor:
    if not x.dtype.is_signed:
        return x >> count
    without_sign = (x >> 1) & torch.iinfo(x.dtype).max
    return torch.where(count == 0, x, without_sign >> (count - 1))


def _erfcinv(x: Tensor) -> Tensor:
    """`erfinv(1 - x)` would lose a small x."""
    return (0 - torch.special.ndtri(x.double() / 2) * 0.5**0.5).to(x.dtype)


POINTWISE = {
    "neg": Pointwise(1, COMMON, NUMBERS, "`-arg`.", (lambda g, y, x: -g,)),
    "abs": Pointwise(1, KEEP, ANY, "The magnitude, which is real.", result=torch.dtype.to_real),
    "conj": Pointwise(1, KEEP, ANY, "The complex conjugate."),
    "ceil": Pointwise(1, KEEP, REAL, "Rounds up.", (zero,)),
    "floor": Pointwise(1, KEEP, REAL, "Rounds down.", (zero,)),
    "round": Pointwise(1, KEEP, REAL, "Rounds to the nearest, and a half to even.", (zero,)),
    "trunc": Pointwise(1, KEEP, REAL, "Rounds toward zero.", (zero,)),
    # Arithmetic.
    "mul": Pointwise(
        2, COMMON, ANY, "`a * b`.", (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a)
    ),
    "div": Pointwise(
        2,
        COMMON,
        NUMBERS,
        "`a / b`. Ints round toward zero and stay ints.",
        (lambda g, y, a, b: g / b, lambda g, y, a, b: -g * y / b),
    ),
    "truediv": Pointwise(2, TO_FLOAT, ANY, "`a / b`.", primitive="div"),
    "floor_divide": Pointwise(2, COMMON, REAL_NUMBERS, "`a / b`, rounded down.", (zero, zero)),
    "fmod": Pointwise(
        2,
        COMMON,
        REAL_NUMBERS,
        "The rest of `a / b`, with the sign of `a`.",
        (same, lambda g, y, a, b: -g * ((a - y) / b).map("round")),
    ),
    "mod": Pointwise(2, COMMON, REAL_NUMBERS, "As `fmod`, and as `%` in C.", primitive="fmod"),
    "remainder": Pointwise(
        2,
        COMMON,
        REAL_NUMBERS,
        "The rest of `a / b`, with the sign of `b`.",
        (same, lambda g, y, a, b: -g * (a // b)),
    ),
    "pow": Pointwise(
        2,
        COMMON,
        NUMBERS,
        "`a ** b`. Ints wrap.",
        (lambda g, y, a, b: (g * b * a ** (b - 1)).where(b.differs(0)), of_exponent),
        composed=composed.constant_power,
    ),
    "gcd": Pointwise(2, COMMON, INTS, "The greatest common divisor."),
    "minimum": Pointwise(
        2,
        COMMON,
        REAL,
        "The lesser. NaN propagates.",
        (lambda g, y, a, b: share(g, a, b, a > b), lambda g, y, a, b: share(g, a, b, b > a)),
    ),
    "maximum": Pointwise(
        2,
        COMMON,
        REAL,
        "The greater. NaN propagates.",
        (lambda g, y, a, b: share(g, a, b, a < b), lambda g, y, a, b: share(g, a, b, b < a)),
    ),
    "copysign": Pointwise(
        2,
        COMMON,
        REAL_NUMBERS,
        "`a` with the sign of `b`.",
        (lambda g, y, a, b: g * a.equals(0).choose(0, y / a), zero),
        composed=composed.copysign,
    ),
    # Comparisons and tests.
    "eq": Pointwise(2, COMMON, ANY, "`a == b`.", result=to_bool),
    "ne": Pointwise(2, COMMON, ANY, "`a != b`.", result=to_bool),
    "lt": Pointwise(2, COMMON, REAL, "`a < b`.", result=to_bool),
    "le": Pointwise(2, COMMON, REAL, "`a <= b`.", result=to_bool),
    "gt": Pointwise(2, COMMON, REAL, "`a > b`.", result=to_bool),
    "ge": Pointwise(2, COMMON, REAL, "`a >= b`.", result=to_bool),
    "isnan": _test(ANY, "Whether some part is NaN.", Builder.is_nan),
    "isinf": _test(ANY, "Whether some part is infinite.", composed.is_infinite),
    "isfinite": _test(ANY, "Whether no part is infinite or NaN.", composed.is_finite),
    "isreal": _test(ANY, "Whether the imaginary part is zero.", composed.is_real),
    "isposinf": _test(REAL, "Whether it is inf.", partial(composed.equals, math.inf)),
    "isneginf": _test(REAL, "Whether it is -inf.", partial(composed.equals, -math.inf)),
    "signbit": _test(REAL, "Whether the sign is negative, as it is in -0.0.", composed.signbit),
    # Bits.
    "logical_not": Pointwise(1, TO_BOOL, ANY, "Whether `arg` is zero.", primitive="bitwise_not"),
    "logical_and": Pointwise(2, TO_BOOL, ANY, "Whether neither is zero.", primitive="bitwise_and"),
    "logical_or": Pointwise(2, TO_BOOL, ANY, "Whether not both are zero.", primitive="bitwise_or"),
    "bitwise_not": Pointwise(1, COMMON, BITS, "`~arg`."),
    "bitwise_and": Pointwise(2, COMMON, BITS, "`a & b`."),
    "bitwise_or": Pointwise(2, COMMON, BITS, "`a | b`."),
    "bitwise_xor": Pointwise(2, COMMON, BITS, "`a ^ b`."),
    "bitwise_left_shift": Pointwise(2, COMMON, INTS, "`a << b`; 0 for a count out of range."),
    "bitwise_right_shift": Pointwise(2, COMMON, INTS, "`a >> b`, filling with the sign."),
    "logical_right_shift": Pointwise(
        2, COMMON, INTS, "`a >> b`, filling with zeros.", in_torch=_logical_right_shift
    ),
    # Functions.
    "exp": _function(ANY, "`e ** arg`.", lambda g, y, x: g * y),
    "exp2": _function(ANY, "`2 ** arg`.", lambda g, y, x: g * y * math.log(2)),
    "expm1": _function(ANY, "`exp(arg) - 1`, accurate near 0.", lambda g, y, x: g * x.map("exp")),
    "log": _function(ANY, "The natural logarithm.", lambda g, y, x: g / x),
    "log2": _function(ANY, "The logarithm to base 2.", lambda g, y, x: g / x * (1 / math.log(2))),
    "log10": _function(
        ANY, "The logarithm to base 10.", lambda g, y, x: g / x * (1 / math.log(10))
    ),
    "log1p": _function(ANY, "`log(1 + arg)`, accurate near 0.", lambda g, y, x: g / (1 + x)),
    "sqrt": _function(ANY, "The square root.", lambda g, y, x: g / y * 0.5),
    "rsqrt": _function(ANY, "`1 / sqrt(arg)`.", lambda g, y, x: g * y * y * y * -0.5),
    "sigmoid": _function(ANY, "`1 / (1 + exp(-arg))`.", lambda g, y, x: g * y * (1 - y)),
    "sin": _function(ANY, "The sine.", lambda g, y, x: g * x.map("cos")),
    "cos": _function(ANY, "The cosine.", lambda g, y, x: -g * x.map("sin")),
    "tan": _function(ANY, "The tangent.", lambda g, y, x: g * (1 + y * y)),
    "sinh": _function(ANY, "The hyperbolic sine.", lambda g, y, x: g * x.map("cosh")),
    "cosh": _function(ANY, "The hyperbolic cosine.", lambda g, y, x: g * x.map("sinh")),
    "tanh": _function(ANY, "The hyperbolic tangent.", lambda g, y, x: g * (1 - y * y)),
    "asin": _function(
        ANY, "The inverse of `sin`.", lambda g, y, x: g * ((1 - x) * (1 + x)).map("rsqrt")
    ),
    "acos": _function(
        ANY, "The inverse of `cos`.", lambda g, y, x: -g * ((1 - x) * (1 + x)).map("rsqrt")
    ),
    "atan": _function(ANY, "The inverse of `tan`.", lambda g, y, x: g / (1 + x * x)),
    "asinh": _function(ANY, "The inverse of `sinh`.", lambda g, y, x: g * (1 + x * x).map("rsqrt")),
    "acosh": _function(
        ANY,
        "The inverse of `cosh`.",
        lambda g, y, x: g * (x - 1).map("rsqrt") * (x + 1).map("rsqrt"),
    ),
    "atanh": _function(ANY, "The inverse of `tanh`.", lambda g, y, x: g / ((1 - x) * (1 + x))),
    "atan2": _function(
        REAL,
        "The angle of the point with x = `b` and y = `a`.",
        lambda g, y, a, b: of_angle(g, a, b, b),
        lambda g, y, a, b: -of_angle(g, a, b, a),
    ),
    "erf": _function(REAL, "The error function.", lambda g, y, x: g * gauss(x) * (2 / ROOT_OF_PI)),
    "erfc": _function(
        REAL,
        "`1 - erf(arg)`, accurate where that is small.",
        lambda g, y, x: g * gauss(x) * (-2 / ROOT_OF_PI),
    ),
    "erfinv": _function(
        REAL, "The inverse of `erf`.", lambda g, y, x: g * (y * y).map("exp") * (ROOT_OF_PI / 2)
    ),
    "erfcinv": _function(
        REAL,
        "The inverse of `erfc`.",
        lambda g, y, x: g * (y * y).map("exp") * (-ROOT_OF_PI / 2),
        in_torch=_erfcinv,
    ),
    "lgamma": _function(
        REAL, "The logarithm of the gamma function's magnitude.", lambda g, y, x: g * digamma(x)
    ),
    # These need no spelling and no derivative, as they are composed of others.
    "relu": Pointwise(
        1, KEEP, REAL, "0 where `arg` is negative, else `arg`.", composed=composed.relu
    ),
    "silu": Pointwise(1, KEEP, FLOATS, "`arg * sigmoid(arg)`.", composed=composed.silu),
    "sign": Pointwise(1, KEEP, REAL, "-1, 0 or 1. A NaN gives 0.", composed=composed.sign),
    "frac": Pointwise(1, KEEP, REAL_NUMBERS, "`arg - trunc(arg)`.", composed=composed.frac),
    "lerp": Pointwise(
        3, COMMON, NUMBERS, "`start + weight * (end - start)`.", composed=composed.lerp
    ),
}
