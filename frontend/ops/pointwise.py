"""Elementwise sums, choices, copies and casts, whose dtypes or options no row can express."""

import torch

from frontend.builder import Builder
from frontend.dtypes import ANY, DATA_TYPES, REAL, DataType, Kind, as_dtype, kind_of
from frontend.errors import FusionError
from frontend.ir import Map, Node, Stored
from frontend.ops.base import check_kind
from frontend.ops.table import ElementwiseFamily, promoted
from frontend.pointwise.table import COMMON, KEEP, TO_FLOAT
from frontend.values import Operand, Val


class PointwiseOps(ElementwiseFamily):
    def add(self, a: Operand, b: Operand, /, *, alpha: Operand = 1) -> Val:
        """`a + alpha*b`, rounded once."""
        return self._scaled_sum("add", a, b, alpha)

    def sub(self, a: Operand, b: Operand, /, *, alpha: Operand = 1) -> Val:
        """`a - alpha*b`, rounded once."""
        return self._scaled_sum("sub", a, b, alpha)

    def reciprocal(self, arg: Operand, /) -> Val:
        """`1 / arg`."""
        build, value = self._builder("reciprocal"), self._value("reciprocal", arg)
        node = build.cast(value.node, promoted(TO_FLOAT, [value]))
        return self._like([value], build.map("div", build.constant(1, node.dtype), node))

    def where(self, condition: Operand, a: Operand, b: Operand, /) -> Val:
        """`a` where the Bool `condition` holds, else `b`."""
        build = self._builder("where")
        mask, *choices = (self._value("where", operand) for operand in (condition, a, b))
        if mask.node.dtype != torch.bool:
            raise FusionError(f"where: the condition must be Bool; got {mask.dtype().name}")
        dtype = promoted(KEEP, choices)
        nodes = [build.cast(choice.node, dtype) for choice in choices]
        return self._like([mask, *choices], build.map("where", mask.node, *nodes))

    def cast(self, arg: Operand, dtype: DataType | torch.dtype) -> Val:
        """Floats round, ints wrap, float to int truncates, and to Bool is `!= 0`."""
        build, value = self._builder("cast"), self._value("cast", arg)
        return self._like([value], build.cast(value.node, as_dtype("cast", dtype)))

    def set(self, arg: Operand, /) -> Val:
        """A copy."""
        build, value = self._builder("set"), self._value("set", arg)
        return self._like([value], build.map("set", value.node))

    def segment_set(self, arg: Operand, /) -> Val:
        """A copy, which later ops read from memory: a kernel ends here."""
        build, value = self._builder("segment_set"), self._value("segment_set", arg)
        node = build.apply(Stored(()) if value.node.shape else Map("set"), value.node)
        return self._like([value], node)

    def real(self, arg: Operand, /) -> Val:
        """The real part; of a real value, the value."""
        build, value = self._builder("real"), self._value("real", arg)
        return self._like([value], build.parts(value.node)[0])

    def imag(self, arg: Operand, /) -> Val:
        """The imaginary part of a complex value."""
        build, value = self._builder("imag"), self._value("imag", arg)
        check_kind("imag", kind_of(value.node.dtype), ANY - REAL, value.node)
        return self._like([value], build.parts(value.node)[1])

    def complex(self, real: Operand, imag: Operand, /) -> Val:
        """A complex value from two tensors or two scalars, both Float or both Double."""
        build = self._builder("complex")
        re, im = self._value("complex", real), self._value("complex", imag)
        if re.is_tensor() != im.is_tensor():
            raise TypeError(f"complex: takes two tensors or two scalars; got {re!r} and {im!r}")
        if re.node.dtype != im.node.dtype or re.dtype() not in (DataType.Float, DataType.Double):
            raise FusionError(
                "complex: the parts must both be Float or both be Double; "
                f"got {re.dtype().name} and {im.dtype().name}"
            )
        return self._like([re, im], build.complex(re.node, im.node))

    def _slash(self, a: Operand, b: Operand) -> Val:
        """`a / b`. On two ints nvFuser truncates and torch does not, so neither is assumed."""
        values = [self._value("/", a), self._value("/", b)]
        if all(kind_of(value.node.dtype) <= Kind.INT for value in values):
            raise FusionError(
                f"/: is ambiguous on two integers ({values[0]!r} and {values[1]!r}); use "
                "ops.truediv for a float, // to round down, or ops.div to round toward zero"
            )
        return values[0].ops.truediv(*values)

    def _scaled_sum(self, op: str, a: Operand, b: Operand, alpha: Operand) -> Val:
        build = self._builder(op)
        values = [self._value(op, a), self._value(op, b)]
        scale = self._scalar_node(op, "alpha", alpha)
        if op == "sub" and any(value.node.dtype == torch.bool for value in values):
            raise FusionError(
                f"sub: does not take Bool values; got {values[0].dtype().name} and "
                f"{values[1].dtype().name}. Cast them, or use bitwise_xor or bitwise_not"
            )
        dtype = promoted(COMMON, values)
        left, right = (build.cast(value.node, dtype) for value in values)
        if type(alpha) is int and alpha == 1:
            return self._like(values, build.map(op, left, right))
        if kind_of(scale.dtype) > kind_of(dtype):
            raise FusionError(
                f"{op}: alpha must not be of a higher kind than the result; "
                f"got a {kind_of(scale.dtype)} alpha for {DATA_TYPES[dtype].name}"
            )
        return self._like(values, _add_scaled(build, left, right, scale, op == "sub"))


def _add_scaled(build: Builder, a: Node, b: Node, alpha: Node, subtract: bool) -> Node:
    # A real alpha scales each part alone: as a complex number, its zero would turn inf into NaN.
    by_parts = a.dtype.is_complex and not alpha.dtype.is_complex
    alpha = build.cast(alpha, a.dtype.to_real() if by_parts else a.dtype)
    if subtract:
        alpha = build.map("neg", alpha)
    if by_parts:
        pairs = zip(build.parts(b), build.parts(a), strict=True)
        return build.complex(*(build.map("fma", alpha, *pair) for pair in pairs))
    return build.map("fma", alpha, b, a)
