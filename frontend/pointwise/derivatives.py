"""The derivatives that are too long for their rows, with torch's choices where there is none."""

import math
from typing import Any

from frontend.formula import Formula

Gradient = Any  # the compiler's: see `Pointwise.derivative`

# Of 1 / x**2, 1 / x**4 and so on in log(x) - 1 / 2x - digamma(x): Bernoulli's numbers B(2n) / 2n.
DIGAMMA_SERIES = (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12)
DIGAMMA_SHIFT = 10  # from which that series is exact in Double


def same(g: Gradient, *values: Formula) -> Gradient:
    return g


def zero(g: Gradient, *values: Formula) -> Gradient:
    return g * 0


def share(g: Gradient, a: Formula, b: Formula, loses: Formula) -> Gradient:
    """Of a minimum or a maximum. Equal operands get half each."""
    half = Formula(a.build, a.build.constant(0.5, a.node.dtype))
    return (g * a.equals(b).choose(half, 1)).where(~loses)


def of_exponent(g: Gradient, y: Formula, a: Formula, b: Formula) -> Gradient:
    real, imag = b.parts()
    is_flat = a.equals(0) & (real >= 0) & imag.equals(0)
    return g * is_flat.choose(0, y * a.map("log"))


def of_angle(g: Gradient, a: Formula, b: Formula, other: Formula) -> Gradient:
    squares = a * a + b * b
    return g * squares.equals(0).choose(0, other / squares)


def gauss(x: Formula) -> Formula:
    return (-(x * x)).map("exp")


def digamma(x: Formula) -> Formula:
    """By the asymptotic series, after a reflection and a shift."""
    z = (x < 0).choose(1 - x, x)
    steps = sum((1 / (z + step) for step in range(1, DIGAMMA_SHIFT)), start=1 / z)
    far = z + DIGAMMA_SHIFT
    inverse_square = 1 / (far * far)
    series = inverse_square * DIGAMMA_SERIES[-1]
    for coefficient in DIGAMMA_SERIES[-2::-1]:
        series = inverse_square * (series + coefficient)
    value = far.map("log") - 0.5 / far - series - steps
    turn = x - x.map("round")  # exact, where pi * x would round
    reflected = turn.equals(0).choose(math.nan, value - math.pi / (math.pi * turn).map("tan"))
    return (x < 0).choose(reflected, value)
