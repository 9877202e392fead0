"""Turns a row of arity, promotion rule and accepted kinds into an elementwise op."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from inspect import Parameter, Signature

import torch

from frontend.dtypes import Kind, arithmetic_dtype, kind_of
from frontend.ir import Node
from frontend.ops.base import ANY, REAL, OpFamily, check_kind
from frontend.promotion import Promotion, Tier, promote
from frontend.values import Operand, Val

INTS = frozenset({Kind.INT})
BITS = INTS | {Kind.BOOL}
NUMBERS = ANY - {Kind.BOOL}
REAL_NUMBERS = NUMBERS & REAL
COMMON, TO_FLOAT = Promotion.COMMON, Promotion.TO_FLOAT
KEEP, TO_BOOL = Promotion.KEEP, Promotion.TO_BOOL
_OPERAND_NAMES = {1: ["arg"], 2: ["a", "b"], 3: ["start", "end", "weight"]}


def to_bool(dtype: torch.dtype) -> torch.dtype:
    return torch.bool


class ElementwiseFamily(OpFamily):
    def _like(self, operands: Sequence[Val], node: Node) -> Val:
        """A tensor if any operand is one, else a scalar."""
        is_tensor = any(operand.is_tensor() for operand in operands)
        return self._tensor(node) if is_tensor else self._scalar(node)


@dataclass
class Pointwise:
    """As a class attribute it becomes the method of its name."""

    arity: int
    promotion: Promotion
    accepts: frozenset[Kind]  # of the promoted operands
    doc: str
    result: Callable[[torch.dtype], torch.dtype] = lambda dtype: dtype
    primitive: str = ""  # where it is not the op's own name
    # Gives the result from other primitives, or None to leave it to `primitive`.
    composed: Callable[..., Node | None] = lambda build, *operands: None

    def __set_name__(self, owner: type, name: str) -> None:
        def method(ops: ElementwiseFamily, /, *operands: Operand, **keywords: object) -> Val:
            if keywords:
                raise TypeError(f"{name}: takes no keywords; got {', '.join(keywords)}")
            return self._record(ops, name, operands)

        only = Parameter.POSITIONAL_ONLY
        operands = [Parameter(x, only, annotation=Operand) for x in _OPERAND_NAMES[self.arity]]
        self._method = method
        method.__name__, method.__qualname__, method.__doc__ = name, name, self.doc
        vars(method)["__signature__"] = Signature(
            [Parameter("self", only), *operands], return_annotation=Val
        )

    def __get__(self, ops: object, owner: type) -> Callable[..., Val]:
        return self._method.__get__(ops, owner)

    def _record(self, ops: ElementwiseFamily, name: str, operands: Sequence[Operand]) -> Val:
        build = ops._builder(name)
        if len(operands) != self.arity:
            raise TypeError(f"{name}: takes {self.arity} operands; got {len(operands)}")
        values = [ops._value(name, operand) for operand in operands]
        dtype = promoted(self.promotion, values)
        check_kind(name, kind_of(dtype), self.accepts, *(value.node for value in values))
        wide = arithmetic_dtype(dtype)
        nodes = [build.cast(value.node, wide) for value in values]
        node = self.composed(build, *nodes)
        node = node or build.map(self.primitive or name, *nodes, dtype=self.result(wide))
        return ops._like(values, build.cast(node, self.result(dtype)))


def promoted(rule: Promotion, values: Sequence[Val]) -> torch.dtype:
    def tier(value: Val) -> Tier:
        if not value.is_tensor():
            return Tier.SCALAR
        return Tier.TENSOR if value.node.shape else Tier.ZERO_DIM

    return promote(rule, [(tier(value), value.node.dtype) for value in values])
