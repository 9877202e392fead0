"""The rule of each elementwise primitive, with torch's choices where there is no derivative.

A rule takes the gradient `g` of the result `y`, then `y` and the operands. There is one for each
operand that can be a float.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from frontend.ir import Node
from fusion.passes.differentiate.algebra import Gradient
from fusion.passes.differentiate.formula import Formula

Rule = Callable[..., Gradient]
ROOT_OF_PI = math.sqrt(math.pi)
# Of 1 / x**2, 1 / x**4 and so on in log(x) - 1 / 2x - digamma(x): Bernoulli's numbers B(2n) / 2n.
DIGAMMA_SERIES = (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12)
DIGAMMA_SHIFT = 10  # from which that series is exact in Double


def _same(g: Gradient, *values: Formula) -> Gradient:
    return g


def _zero(g: Gradient, *values: Formula) -> Gradient:
    return replace(g, terms=())


def _converted(g: Gradient, node: Node) -> Gradient:
    return Gradient.of(g.build, node, g.shape)


def _cast(g: Gradient, y: Formula, x: Formula) -> Gradient:
    """Gradients stay in Float between narrow values."""
    dtype = g.build.widen(x.node).dtype
    return g if dtype == g.dtype else _converted(g, g.build.cast(g.value(), dtype))


def _abs(g: Gradient, y: Formula, x: Formula) -> Gradient:
    if not x.node.dtype.is_complex:
        above, below = (g.build.cast(test.node, g.dtype) for test in (x > 0, x < 0))
        return g * g.build.map("sub", above, below)
    parts = (Formula(g.build, part) for part in g.build.parts(x.node))
    pulls = ((g * y.equals(0).choose(0, part / y)).value() for part in parts)
    return _converted(g, g.build.complex(*pulls))


def _of_part(is_real: bool) -> Rule:
    def rule(g: Gradient, y: Formula, z: Formula) -> Gradient:
        parts = g.build.parts(g.value())
        return _converted(g, g.build.complex(*parts[:: 1 if is_real else -1]))

    return rule


def _share(g: Gradient, a: Formula, b: Formula, loses: Formula) -> Gradient:
    half = Formula(g.build, g.build.constant(0.5, g.dtype))
    return (g * a.equals(b).choose(half, 1)).where(~loses)


def _of_exponent(g: Gradient, y: Formula, a: Formula, b: Formula) -> Gradient:
    real, imag = (Formula(g.build, part) for part in g.build.parts(b.node))
    is_flat = a.equals(0) & (real >= 0) & imag.equals(0)
    return g * is_flat.choose(0, y * a.map("log"))


def _of_angle(g: Gradient, a: Formula, b: Formula, other: Formula) -> Gradient:
    squares = a * a + b * b
    return g * squares.equals(0).choose(0, other / squares)


def _gauss(x: Formula) -> Formula:
    return (-(x * x)).map("exp")


def _digamma(x: Formula) -> Formula:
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


_UNARY: dict[str, Rule] = {
    "set": _same,
    "cast": _cast,
    "neg": lambda g, y, x: -g,
    "abs": _abs,
    "conj": lambda g, y, x: _converted(g, g.build.map("conj", g.value())),
    "real": _of_part(is_real=True),
    "imag": _of_part(is_real=False),
    **dict.fromkeys(("ceil", "floor", "round", "trunc"), _zero),
    "exp": lambda g, y, x: g * y,
    "exp2": lambda g, y, x: g * y * math.log(2),
    "expm1": lambda g, y, x: g * x.map("exp"),
    "log": lambda g, y, x: g / x,
    "log2": lambda g, y, x: g / x * (1 / math.log(2)),
    "log10": lambda g, y, x: g / x * (1 / math.log(10)),
    "log1p": lambda g, y, x: g / (1 + x),
    "sqrt": lambda g, y, x: g / y * 0.5,
    "rsqrt": lambda g, y, x: g * y * y * y * -0.5,
    "sigmoid": lambda g, y, x: g * y * (1 - y),
    "sin": lambda g, y, x: g * x.map("cos"),
    "cos": lambda g, y, x: -g * x.map("sin"),
    "tan": lambda g, y, x: g * (1 + y * y),
    "sinh": lambda g, y, x: g * x.map("cosh"),
    "cosh": lambda g, y, x: g * x.map("sinh"),
    "tanh": lambda g, y, x: g * (1 - y * y),
    "asin": lambda g, y, x: g * ((1 - x) * (1 + x)).map("rsqrt"),
    "acos": lambda g, y, x: -g * ((1 - x) * (1 + x)).map("rsqrt"),
    "atan": lambda g, y, x: g / (1 + x * x),
    "asinh": lambda g, y, x: g * (1 + x * x).map("rsqrt"),
    "acosh": lambda g, y, x: g * (x - 1).map("rsqrt") * (x + 1).map("rsqrt"),
    "atanh": lambda g, y, x: g / ((1 - x) * (1 + x)),
    "erf": lambda g, y, x: g * _gauss(x) * (2 / ROOT_OF_PI),
    "erfc": lambda g, y, x: g * _gauss(x) * (-2 / ROOT_OF_PI),
    "erfinv": lambda g, y, x: g * (y * y).map("exp") * (ROOT_OF_PI / 2),
    "erfcinv": lambda g, y, x: g * (y * y).map("exp") * (-ROOT_OF_PI / 2),
    "lgamma": lambda g, y, x: g * _digamma(x),
}

MAP_RULES: dict[str, tuple[Rule, ...]] = {
    **{name: (rule,) for name, rule in _UNARY.items()},
    "add": (_same, _same),
    "sub": (_same, lambda g, y, a, b: -g),
    "mul": (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    "fma": (lambda g, y, a, b, c: g * b, lambda g, y, a, b, c: g * a, _same),
    "div": (lambda g, y, a, b: g / b, lambda g, y, a, b: -g * y / b),
    "floor_divide": (_zero, _zero),
    "fmod": (_same, lambda g, y, a, b: -g * ((a - y) / b).map("round")),
    "remainder": (_same, lambda g, y, a, b: -g * (a // b)),
    "pow": (lambda g, y, a, b: (g * b * a ** (b - 1)).where(b.differs(0)), _of_exponent),
    "minimum": (
        lambda g, y, a, b: _share(g, a, b, a > b),
        lambda g, y, a, b: _share(g, a, b, b > a),
    ),
    "maximum": (
        lambda g, y, a, b: _share(g, a, b, a < b),
        lambda g, y, a, b: _share(g, a, b, b < a),
    ),
    "atan2": (lambda g, y, a, b: _of_angle(g, a, b, b), lambda g, y, a, b: -_of_angle(g, a, b, a)),
    "copysign": (lambda g, y, a, b: g * a.equals(0).choose(0, y / a), _zero),
    "nextafter": (lambda g, y, a, b: g.where(a.differs(b)), _zero),
    "where": (_zero, lambda g, y, c, a, b: g.where(c), lambda g, y, c, a, b: g.where(~c)),
    "complex": (
        lambda g, y, a, b: _converted(g, g.build.parts(g.value())[0]),
        lambda g, y, a, b: _converted(g, g.build.parts(g.value())[1]),
    ),
}
