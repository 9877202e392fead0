"""Ties a recorded graph to the sizes and the `out=` tensors of one call."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import torch

from frontend.arguments import check_index
from frontend.builder import Builder
from frontend.dtypes import Number
from frontend.errors import DimensionError, FusionError, blaming
from frontend.ir import (
    UNKNOWN,
    Arrange,
    Dims,
    Expand,
    Fold,
    Generator,
    Graph,
    Input,
    InRange,
    Iota,
    LibraryCall,
    Map,
    Node,
    Output,
    Pad,
    Parameter,
    Permute,
    Reshape,
    Shape,
    Size,
    Sized,
    Squeeze,
    Unsqueeze,
    Window,
    rewrite,
    walk,
)
from frontend.recorder import check_destination
from frontend.scalars import value_of
from frontend.shapes import infer_shape
from frontend.sized import Unexpand, resolve

NOTHING: Mapping[int, Any] = MappingProxyType({})
_BOUND = {Reshape, Expand, Window, Pad, LibraryCall}  # only binding makes these, with their shapes


def bind_sizes(
    graph: Graph,
    shapes: Sequence[Shape],
    numbers: Mapping[int, Number] = NOTHING,
    strides: Mapping[int, Sequence[int]] = NOTHING,
) -> Graph:
    """Give every node its real shape, and leave no `Size` or `Sized`. Conflicts raise here.

    `numbers` has the scalar inputs that shapes depend on; `strides` tells which dims are expanded.
    A graph that is bound already passes unchanged.
    """

    def bound(node: Node) -> Node:
        try:
            return with_shape(node)
        except FusionError:
            with blaming(node.statement):  # which is too slow to enter for each node
                raise

    def with_shape(node: Node) -> Node:
        if isinstance(node.op, InRange):
            check_known_index(node, {})
        if isinstance(node.op, Size):
            size = Parameter(math.prod(node.operands[0].shape[dim] for dim in node.op.dims))
            return Builder(node.origin).leaf(size, node.dtype)
        if isinstance(node.op, Unexpand):
            _check_expanded(node, node.op.dims, strides)
        if isinstance(node.op, Sized):
            return _bind_sized(node, node.op, numbers)
        if not node.operands or type(node.op) in _BOUND:
            return node
        shape = infer_shape(node.origin, node.op, [operand.shape for operand in node.operands])
        return Node(node.op, node.operands, node.dtype, shape, node.origin, node.statement)

    inputs = (replace(node, shape=shape) for node, shape in zip(graph.inputs, shapes, strict=True))
    return rewrite(graph, bound, tuple(inputs))


def _bind_sized(node: Node, op: Sized, numbers: Mapping[int, Number]) -> Node:
    primitive, shape = resolve(node.origin, op, node.operands, numbers)
    assert UNKNOWN not in shape, f"{node.origin} depends on a scalar input that was not given"
    if primitive is None:
        return node.operands[0]
    if isinstance(primitive, Iota):
        build, counts_in = (
            Builder(node.origin),
            torch.int32 if math.prod(shape) < 2**31 else torch.int64,
        )
        return build.cast(build.leaf(primitive, counts_in, shape), node.dtype)
    return replace(node, op=primitive, operands=op.split(node.operands)[0], shape=shape)


def check_known_index(check: Node, numbers: Mapping[int, Number]) -> None:
    """What the host can tell it refuses, since a GPU's assertion ends the use of that GPU."""
    assert isinstance(check.op, InRange)
    index, size = check.operands
    limit = int((value_of(size, {}) or 0).real)
    if check.op.is_scalar and (value := value_of(index, numbers)) is not None:
        check_index(check.origin, int(value.real), limit)
    if index.numel and not limit:
        raise DimensionError(f"{check.origin}: no index is in range for a dimension of size 0")


def _check_expanded(node: Node, dims: Dims, strides: Mapping[int, Sequence[int]]) -> None:
    operand = node.operands[0]
    varying: dict[Node, set[int]] = {}
    for source in walk([operand]):
        found = _varying_dims(source, [varying[each] for each in source.operands], strides)
        varying[source] = {dim for dim in found if source.shape[dim] != 1}
    if wrong := varying[operand].intersection(dims):
        raise FusionError(
            f"{node.origin}: a dropped dimension must have size 1 or be expanded; "
            f"got dimension {min(wrong)} of shape {list(operand.shape)}"
        )


def _varying_dims(
    node: Node, of_operands: Sequence[set[int]], strides: Mapping[int, Sequence[int]]
) -> Iterable[int]:
    """The dims along which elements may differ, given those of the operands."""
    dims = range(len(node.shape))
    match node.op:
        case Input(position) if position in strides:
            return (dim for dim in dims if strides[position][dim])
        case Map() | Expand() | Window() | Arrange() | Fold():
            pairs = zip(node.operands, of_operands, strict=True)
            return (dim + len(dims) - len(operand.shape) for operand, own in pairs for dim in own)
        case Permute(order):
            return map(order.index, of_operands[0])
        case Squeeze(dropped):
            return (dim - sum(other < dim for other in dropped) for dim in of_operands[0])
        case Unsqueeze(new):
            old = [dim for dim in dims if dim not in new]
            return (old[dim] for dim in of_operands[0])
    return dims


def results_of(graph: Graph) -> list[Node]:
    """The value at each position of the list that `execute` returns."""
    values = [*graph.inputs, *(output.value for output in graph.outputs)]
    for output in graph.outputs:
        if output.destination is not None:
            values[output.destination] = output.value
    return [values[position] for position in graph.returns]


def bind_out(graph: Graph, out: Sequence[tuple[torch.dtype, Shape]]) -> Graph:
    """Make the `out=` tensors further inputs, and write the results into them."""
    first = len(graph.inputs)
    inputs = list(graph.inputs)
    outputs = [output for output in graph.outputs if output.destination is not None]
    for value, (dtype, shape) in zip(results_of(graph), out, strict=True):
        target = Builder("out").leaf(Input(len(inputs)), dtype, shape)
        check_destination(f"execute: out[{len(inputs) - first}]", value, target)
        outputs.append(Output(value, len(inputs)))
        inputs.append(target)
    return Graph(tuple(inputs), tuple(outputs), tuple(range(first, len(inputs))), graph.draws)


def bind_generator(graph: Graph, is_captured: bool = False) -> Graph:
    """Make the seed and the offset the last two inputs. In a CUDA graph the seed is a tensor."""
    first, build = len(graph.inputs), Builder("")
    parts = {
        "seed": Input(first, "tensor" if is_captured else "scalar"),
        "offset": Input(first + 1, "scalar"),
    }
    inputs = {part: build.leaf(op, torch.int64) for part, op in parts.items()}
    graph = rewrite(graph, lambda x: inputs[x.op.part] if isinstance(x.op, Generator) else x)
    returns = tuple(at if at < first else at + len(inputs) for at in graph.returns)
    return replace(graph, inputs=(*graph.inputs, *inputs.values()), returns=returns)


def convert_to_destinations(graph: Graph) -> Graph:
    """Cast what is written in place to the dtype of the tensor that takes it."""
    outputs = []
    for output in graph.outputs:
        if output.destination is not None:
            target = graph.inputs[output.destination]
            name = f"execute: alias_input (input {output.destination})"
            check_destination(name, output.value, target)
            output = replace(output, value=Builder("cast").cast(output.value, target.dtype))
        outputs.append(output)
    return replace(graph, outputs=tuple(outputs))
