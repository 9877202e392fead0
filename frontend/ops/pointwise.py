"""Elementwise ops. Most are one row: arity, promotion rule and the kinds that they take."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import torch

from frontend.builder import Builder
from frontend.dtypes import DATA_TYPES, DataType, Kind, arithmetic_dtype, as_dtype, kind_of
from frontend.errors import FusionError
from frontend.ir import Constant, Node
from frontend.ops.base import ANY, REAL, OpFamily, check_kind
from frontend.promotion import Promotion, Tier, promote
from frontend.values import Operand, Val

INTS = frozenset({Kind.INT})
BITS = INTS | {Kind.BOOL}
NUMBERS = ANY - {Kind.BOOL}
REAL_NUMBERS = NUMBERS & REAL


def to_bool(dtype: torch.dtype) -> torch.dtype:
    return torch.bool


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


@dataclass
class Pointwise:
    """A row of the table. As a class attribute it becomes the method of its name."""

    arity: int
    promotion: Promotion
    accepts: frozenset[Kind]  # of the promoted operands
    result: Callable[[torch.dtype], torch.dtype] = lambda dtype: dtype
    primitive: str = ""  # where it is not the op's own name
    # Gives the result from other primitives, or None to leave it to `primitive`.
    composed: Callable[..., Node | None] = lambda build, *operands: None
    name: str = field(init=False)

    def __set_name__(self, owner: type, name: str) -> None:
        self.name, self.primitive = name, self.primitive or name

    def __get__(self, ops: "PointwiseOps", owner: type) -> Callable[..., Val]:
        return partial(self.record, ops)

    def record(self, ops: "PointwiseOps", /, *operands: Operand, **keywords: object) -> Val:
        build = ops._builder(self.name)
        if keywords:
            raise TypeError(f"{self.name}: takes no keywords; got {', '.join(keywords)}")
        if len(operands) != self.arity:
            raise TypeError(f"{self.name}: takes {self.arity} operands; got {len(operands)}")
        values = [ops._value(self.name, operand) for operand in operands]
        dtype = _promoted(self.promotion, values)
        check_kind(self.name, kind_of(dtype), self.accepts, *(value.node for value in values))
        wide = arithmetic_dtype(dtype)
        nodes = [build.cast(value.node, wide) for value in values]
        node = self.composed(build, *nodes)
        node = node or build.map(self.primitive, *nodes, dtype=self.result(wide))
        return ops._like(values, build.cast(node, self.result(dtype)))


class PointwiseOps(OpFamily):
    neg = Pointwise(1, Promotion.COMMON, NUMBERS)
    abs = Pointwise(1, Promotion.KEEP, ANY, result=torch.dtype.to_real)
    conj = Pointwise(1, Promotion.KEEP, ANY)
    ceil = Pointwise(1, Promotion.KEEP, REAL)
    floor = Pointwise(1, Promotion.KEEP, REAL)
    round = Pointwise(1, Promotion.KEEP, REAL)
    trunc = Pointwise(1, Promotion.KEEP, REAL)

    mul = Pointwise(2, Promotion.COMMON, ANY)
    div = Pointwise(2, Promotion.COMMON, NUMBERS)
    truediv = Pointwise(2, Promotion.TO_FLOAT, ANY, primitive="div")
    floor_divide = Pointwise(2, Promotion.COMMON, REAL_NUMBERS)
    fmod = Pointwise(2, Promotion.COMMON, REAL_NUMBERS)
    mod = Pointwise(2, Promotion.COMMON, REAL_NUMBERS, primitive="fmod")
    remainder = Pointwise(2, Promotion.COMMON, REAL_NUMBERS)
    pow = Pointwise(2, Promotion.COMMON, NUMBERS, composed=_constant_power)
    minimum = Pointwise(2, Promotion.COMMON, REAL)
    maximum = Pointwise(2, Promotion.COMMON, REAL)

    eq = Pointwise(2, Promotion.COMMON, ANY, result=to_bool)
    ne = Pointwise(2, Promotion.COMMON, ANY, result=to_bool)
    lt = Pointwise(2, Promotion.COMMON, REAL, result=to_bool)
    le = Pointwise(2, Promotion.COMMON, REAL, result=to_bool)
    gt = Pointwise(2, Promotion.COMMON, REAL, result=to_bool)
    ge = Pointwise(2, Promotion.COMMON, REAL, result=to_bool)

    logical_not = Pointwise(1, Promotion.TO_BOOL, ANY, primitive="bitwise_not")
    logical_and = Pointwise(2, Promotion.TO_BOOL, ANY, primitive="bitwise_and")
    logical_or = Pointwise(2, Promotion.TO_BOOL, ANY, primitive="bitwise_or")
    bitwise_not = Pointwise(1, Promotion.COMMON, BITS)
    bitwise_and = Pointwise(2, Promotion.COMMON, BITS)
    bitwise_or = Pointwise(2, Promotion.COMMON, BITS)
    bitwise_xor = Pointwise(2, Promotion.COMMON, BITS)
    bitwise_left_shift = Pointwise(2, Promotion.COMMON, INTS)
    bitwise_right_shift = Pointwise(2, Promotion.COMMON, INTS)
    logical_right_shift = Pointwise(2, Promotion.COMMON, INTS)

    def add(self, a: Operand, b: Operand, /, *, alpha: Operand = 1) -> Val:
        """`a + alpha*b`, rounded once."""
        return self._scaled_sum("add", a, b, alpha)

    def sub(self, a: Operand, b: Operand, /, *, alpha: Operand = 1) -> Val:
        """`a - alpha*b`, rounded once."""
        return self._scaled_sum("sub", a, b, alpha)

    def reciprocal(self, arg: Operand, /) -> Val:
        """`1 / arg`."""
        build, value = self._builder("reciprocal"), self._value("reciprocal", arg)
        node = build.cast(value.node, _promoted(Promotion.TO_FLOAT, [value]))
        return self._like([value], build.map("div", build.constant(1, node.dtype), node))

    def where(self, condition: Operand, a: Operand, b: Operand, /) -> Val:
        """`a` where the Bool `condition` holds, else `b`."""
        build = self._builder("where")
        mask, *choices = (self._value("where", operand) for operand in (condition, a, b))
        if mask.node.dtype != torch.bool:
            raise FusionError(f"where: the condition must be Bool; got {mask.dtype().name}")
        dtype = _promoted(Promotion.KEEP, choices)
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
        dtype = _promoted(Promotion.COMMON, values)
        left, right = (build.cast(value.node, dtype) for value in values)
        if type(alpha) is int and alpha == 1:
            return self._like(values, build.map(op, left, right))
        if kind_of(scale.dtype) > kind_of(dtype):
            raise FusionError(
                f"{op}: alpha must not be of a higher kind than the result; "
                f"got a {kind_of(scale.dtype)} alpha for {DATA_TYPES[dtype].name}"
            )
        return self._like(values, _add_scaled(build, left, right, scale, op == "sub"))

    def _like(self, operands: Sequence[Val], node: Node) -> Val:
        """A tensor if any operand is one, else a scalar."""
        is_tensor = any(operand.is_tensor() for operand in operands)
        return self._tensor(node) if is_tensor else self._scalar(node)


def _promoted(rule: Promotion, values: Sequence[Val]) -> torch.dtype:
    def tier(value: Val) -> Tier:
        if not value.is_tensor():
            return Tier.SCALAR
        return Tier.TENSOR if value.node.shape else Tier.ZERO_DIM

    return promote(rule, [(tier(value), value.node.dtype) for value in values])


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
