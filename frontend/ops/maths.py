"""Elementwise functions that are no rows, as they take scalar options or only some floats."""

import torch

from frontend.builder import Builder
from frontend.dtypes import DATA_TYPES, NUMBERS, WIDEST, Kind, arithmetic_dtype, extremes, kind_of
from frontend.errors import FusionError
from frontend.ir import Node
from frontend.ops.base import check_kind, check_real
from frontend.ops.table import ElementwiseFamily, promoted
from frontend.pointwise.table import COMMON, KEEP
from frontend.scalars import value_of
from frontend.values import Operand, TensorView, Val


class MathOps(ElementwiseFamily):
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
