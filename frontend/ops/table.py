"""Turns each row of the elementwise table into a method."""

from collections.abc import Callable, Sequence
from inspect import Parameter, Signature

import torch

from frontend.dtypes import arithmetic_dtype, kind_of
from frontend.ir import Node
from frontend.ops.base import OpFamily, check_kind
from frontend.pointwise.table import POINTWISE, Pointwise
from frontend.promotion import Promotion, Tier, promote
from frontend.values import Operand, Val

_OPERAND_NAMES = {1: ["arg"], 2: ["a", "b"], 3: ["start", "end", "weight"]}


class ElementwiseFamily(OpFamily):
    def _like(self, operands: Sequence[Val], node: Node) -> Val:
        """A tensor if any operand is one, else a scalar."""
        is_tensor = any(operand.is_tensor() for operand in operands)
        return self._tensor(node) if is_tensor else self._scalar(node)


def promoted(rule: Promotion, values: Sequence[Val]) -> torch.dtype:
    def tier(value: Val) -> Tier:
        if not value.is_tensor():
            return Tier.SCALAR
        return Tier.TENSOR if value.node.shape else Tier.ZERO_DIM

    return promote(rule, [(tier(value), value.node.dtype) for value in values])


def _method(name: str, row: Pointwise) -> Callable[..., Val]:
    def method(ops: ElementwiseFamily, /, *operands: Operand, **keywords: object) -> Val:
        if keywords:
            raise TypeError(f"{name}: takes no keywords; got {', '.join(keywords)}")
        build = ops._builder(name)
        if len(operands) != row.arity:
            raise TypeError(f"{name}: takes {row.arity} operands; got {len(operands)}")
        values = [ops._value(name, operand) for operand in operands]
        dtype = promoted(row.promotion, values)
        check_kind(name, kind_of(dtype), row.accepts, *(value.node for value in values))
        wide = arithmetic_dtype(dtype)
        nodes = [build.cast(value.node, wide) for value in values]
        node = row.composed(build, *nodes) if row.composed else None
        node = node or build.map(row.primitive or name, *nodes, dtype=row.result(wide))
        return ops._like(values, build.cast(node, row.result(dtype)))

    only = Parameter.POSITIONAL_ONLY
    operands = [Parameter(x, only, annotation=Operand) for x in _OPERAND_NAMES[row.arity]]
    method.__name__, method.__qualname__, method.__doc__ = name, name, row.doc
    vars(method)["__signature__"] = Signature(
        [Parameter("self", only), *operands], return_annotation=Val
    )
    return method


for _name, _row in POINTWISE.items():
    setattr(ElementwiseFamily, _name, _method(_name, _row))
