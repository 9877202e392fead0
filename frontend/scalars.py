"""Works out scalars on the host, for the sizes that depend on them."""

import math
from collections.abc import Iterable, Mapping

import torch

from frontend.dtypes import Number
from frontend.ir import UNKNOWN, Constant, Graph, Input, Node, Parameter, Size, Sized, walk
from frontend.torch_maps import apply_map, filled

CPU = torch.device("cpu")


def value_of(scalar: Node, numbers: Mapping[int, Number]) -> Number | None:
    """None if it depends on an unknown size, or on an input that `numbers` lacks."""
    if isinstance(scalar.op, Constant | Parameter | Size) or (
        isinstance(scalar.op, Input) and scalar.dtype == torch.int64
    ):
        return _leaf_value(scalar, numbers)
    values: dict[Node, torch.Tensor] = {}
    for node in _arithmetic([scalar]):
        if not isinstance(node.op, Constant | Parameter | Size | Input):
            values[node] = apply_map(node, [values[operand] for operand in node.operands])
        elif (value := _leaf_value(node, numbers)) is not None:
            values[node] = filled(node, value, CPU)
        else:
            return None
    return values[scalar].item()


def inputs_behind_sizes(graph: Graph) -> tuple[int, ...]:
    """The positions of the scalar inputs on whose values a shape depends."""
    sizes = [
        operand
        for node in graph.nodes
        if isinstance(node.op, Sized)
        for operand in node.op.split(node.operands)[1]
    ]
    return tuple(node.op.position for node in _arithmetic(sizes) if isinstance(node.op, Input))


def _arithmetic(scalars: Iterable[Node]) -> list[Node]:
    return walk(scalars, is_leaf=lambda node: isinstance(node.op, Size))


def _leaf_value(node: Node, numbers: Mapping[int, Number]) -> Number | None:
    match node.op:
        case Constant(value) | Parameter(value):
            return value
        case Input(position):
            return numbers.get(position)
        case Size(dims):
            sizes = [node.operands[0].shape[dim] for dim in dims]
            return None if UNKNOWN in sizes else math.prod(sizes)
    raise AssertionError(f"{node.op} is not a scalar")
