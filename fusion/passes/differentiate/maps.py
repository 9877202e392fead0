"""The rule of each elementwise primitive, in the form of `Pointwise.derivative`.

Most stand in the table. Those here have no row, or give no multiple of the result's gradient.
"""

from collections.abc import Callable

from frontend.formula import Formula
from frontend.ir import Node
from frontend.pointwise.derivatives import same, zero
from frontend.pointwise.table import POINTWISE
from fusion.passes.differentiate.algebra import Gradient

Rule = Callable[..., Gradient]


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
    pulls = ((g * y.equals(0).choose(0, part / y)).value() for part in x.parts())
    return _converted(g, g.build.complex(*pulls))


def _of_part(is_real: bool) -> Rule:
    def rule(g: Gradient, y: Formula, z: Formula) -> Gradient:
        parts = g.build.parts(g.value())
        return _converted(g, g.build.complex(*parts[:: 1 if is_real else -1]))

    return rule


MAP_RULES: dict[str, tuple[Rule, ...]] = {
    **{name: row.derivative for name, row in POINTWISE.items() if row.derivative},
    "set": (same,),
    "cast": (_cast,),
    "abs": (_abs,),
    "conj": (lambda g, y, x: _converted(g, g.build.map("conj", g.value())),),
    "real": (_of_part(is_real=True),),
    "imag": (_of_part(is_real=False),),
    "add": (same, same),
    "sub": (same, lambda g, y, a, b: -g),
    "fma": (lambda g, y, a, b, c: g * b, lambda g, y, a, b, c: g * a, same),
    "nextafter": (lambda g, y, a, b: g.where(a.differs(b)), zero),
    "where": (zero, lambda g, y, c, a, b: g.where(c), lambda g, y, c, a, b: g.where(~c)),
    "complex": (
        lambda g, y, a, b: _converted(g, g.build.parts(g.value())[0]),
        lambda g, y, a, b: _converted(g, g.build.parts(g.value())[1]),
    ),
}
