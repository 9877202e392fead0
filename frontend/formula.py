"""Python's operators on nodes, so that a rule reads as its formula."""

from collections.abc import Callable

from frontend.builder import Builder
from frontend.ir import Node

Operator = Callable[["Formula", "Formula | float"], "Formula"]


def _operator(name: str, is_reflected: bool = False) -> Operator:
    def apply(self: "Formula", other: "Formula | float") -> "Formula":
        operands = [self.node, _operand(other)]
        return Formula(self.build, self.build.map(name, *operands[:: -1 if is_reflected else 1]))

    return apply


def _comparison(name: str) -> Operator:
    return lambda a, b: Formula(a.build, a.build.compare(name, a.node, _operand(b)))


def _operand(value: "Formula | float") -> Node | float:
    return value.node if isinstance(value, Formula) else value


class Formula:
    def __init__(self, build: Builder, node: Node) -> None:
        self.build, self.node = build, node

    __add__, __radd__ = _operator("add"), _operator("add", is_reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", is_reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", is_reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", is_reflected=True)
    __floordiv__, __pow__ = _operator("floor_divide"), _operator("pow")
    __and__ = _operator("bitwise_and")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("lt", "le", "gt", "ge"))
    equals, differs = _comparison("eq"), _comparison("ne")

    def __neg__(self) -> "Formula":
        return self.map("neg")

    def __invert__(self) -> "Formula":
        return self.map("bitwise_not")

    def map(self, name: str, *others: "Formula | float") -> "Formula":
        return Formula(self.build, self.build.map(name, self.node, *map(_operand, others)))

    def parts(self) -> list["Formula"]:
        return [Formula(self.build, part) for part in self.build.parts(self.node)]

    def choose(self, if_true: "Formula | float", if_false: "Formula | float") -> "Formula":
        """One of the two must be a formula, which gives the dtype."""
        return self.map("where", if_true, if_false)

    def matches(self, other: "Formula") -> "Formula":
        return Formula(self.build, self.build.is_same(self.node, other.node))
