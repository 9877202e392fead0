"""Elementwise arithmetic, comparisons, bit operations and casts."""

import torch

from frontend.builder import Builder
from frontend.dtypes import DATA_TYPES, DataType, Kind, as_dtype, kind_of
from frontend.errors import FusionError
from frontend.ir import Constant, Map, Node, Stored
from frontend.ops.base import ANY, REAL, check_kind
from frontend.ops.table import (
    BITS,
    COMMON,
    INTS,
    KEEP,
    NUMBERS,
    REAL_NUMBERS,
    TO_BOOL,
    TO_FLOAT,
    ElementwiseFamily,
    Pointwise,
    promoted,
    to_bool,
)
from frontend.values import Operand, Val


def _constant_power(build: Builder, base: Node, exponent: Node) -> Node | None:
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


class PointwiseOps(ElementwiseFamily):
    neg = Pointwise(1, COMMON, NUMBERS, "`-arg`.")
    abs = Pointwise(1, KEEP, ANY, "The magnitude, which is real.", result=torch.dtype.to_real)
    conj = Pointwise(1, KEEP, ANY, "The complex conjugate.")
    ceil = Pointwise(1, KEEP, REAL, "Rounds up.")
    floor = Pointwise(1, KEEP, REAL, "Rounds down.")
    round = Pointwise(1, KEEP, REAL, "Rounds to the nearest, and a half to even.")
    trunc = Pointwise(1, KEEP, REAL, "Rounds toward zero.")

    mul = Pointwise(2, COMMON, ANY, "`a * b`.")
    div = Pointwise(2, COMMON, NUMBERS, "`a / b`. Ints round toward zero and stay ints.")
    truediv = Pointwise(2, TO_FLOAT, ANY, "`a / b`.", primitive="div")
    floor_divide = Pointwise(2, COMMON, REAL_NUMBERS, "`a / b`, rounded down.")
    fmod = Pointwise(2, COMMON, REAL_NUMBERS, "The rest of `a / b`, with the sign of `a`.")
    mod = Pointwise(2, COMMON, REAL_NUMBERS, "As `fmod`, and as `%` in C.", primitive="fmod")
    remainder = Pointwise(2, COMMON, REAL_NUMBERS, "The rest of `a / b`, with the sign of `b`.")
    pow = Pointwise(2, COMMON, NUMBERS, "`a ** b`. Ints wrap.", composed=_constant_power)
    gcd = Pointwise(2, COMMON, INTS, "The greatest common divisor.")
    minimum = Pointwise(2, COMMON, REAL, "The lesser. NaN propagates.")
    maximum = Pointwise(2, COMMON, REAL, "The greater. NaN propagates.")

    eq = Pointwise(2, COMMON, ANY, "`a == b`.", result=to_bool)
    ne = Pointwise(2, COMMON, ANY, "`a != b`.", result=to_bool)
    lt = Pointwise(2, COMMON, REAL, "`a < b`.", result=to_bool)
    le = Pointwise(2, COMMON, REAL, "`a <= b`.", result=to_bool)
    gt = Pointwise(2, COMMON, REAL, "`a > b`.", result=to_bool)
    ge = Pointwise(2, COMMON, REAL, "`a >= b`.", result=to_bool)

    logical_not = Pointwise(1, TO_BOOL, ANY, "Whether `arg` is zero.", primitive="bitwise_not")
    logical_and = Pointwise(2, TO_BOOL, ANY, "Whether neither is zero.", primitive="bitwise_and")
    logical_or = Pointwise(2, TO_BOOL, ANY, "Whether not both are zero.", primitive="bitwise_or")
    bitwise_not = Pointwise(1, COMMON, BITS, "`~arg`.")
    bitwise_and = Pointwise(2, COMMON, BITS, "`a & b`.")
    bitwise_or = Pointwise(2, COMMON, BITS, "`a | b`.")
    bitwise_xor = Pointwise(2, COMMON, BITS, "`a ^ b`.")
    bitwise_left_shift = Pointwise(2, COMMON, INTS, "`a << b`; 0 for a count out of range.")
    bitwise_right_shift = Pointwise(2, COMMON, INTS, "`a >> b`, filling with the sign.")
    logical_right_shift = Pointwise(2, COMMON, INTS, "`a >> b`, filling with zeros.")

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
        return self.truediv(*values)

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
