"""Ties a recorded graph to the sizes and the `out=` tensors of one call."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from frontend.builder import Builder
from frontend.ir import Graph, Input, Node, Output, Parameter, Shape, Size, rewrite
from frontend.recorder import check_destination
from frontend.shapes import infer_shape


def bind_sizes(graph: Graph, shapes: Sequence[Shape]) -> Graph:
    """Give every node its real shape. Sizes that conflict raise here."""

    def with_shape(node: Node) -> Node:
        if isinstance(node.op, Size):
            size = Parameter(node.operands[0].shape[node.op.dim])
            return Builder(node.origin).leaf(size, node.dtype)
        if not node.operands:
            return node
        shape = infer_shape(node.origin, node.op, [operand.shape for operand in node.operands])
        return replace(node, shape=shape)

    inputs = (replace(node, shape=shape) for node, shape in zip(graph.inputs, shapes, strict=True))
    return rewrite(graph, with_shape, tuple(inputs))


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
    return Graph(tuple(inputs), tuple(outputs), tuple(range(first, len(inputs))))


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
