"""Spells out the steps between what a kernel is handed and the values that users mean."""

from collections.abc import Collection
from dataclasses import replace

from frontend.builder import Builder
from frontend.dtypes import WIDEST, arithmetic_dtype, kind_of
from frontend.ir import Graph, Input, Node, rewrite


def decode_inputs(
    graph: Graph, by_value: Collection[int], conjugated: Collection[int], negated: Collection[int]
) -> Graph:
    """Numbers arrive at Python's width, and torch's lazy conjugates and negatives unresolved."""

    if not (by_value or conjugated or negated):
        return graph

    def as_passed(position: int, node: Node) -> Node:
        if position not in by_value:
            return node
        return replace(node, op=Input(position, "scalar"), dtype=WIDEST[kind_of(node.dtype)])

    def flip_signs(node: Node, position: int | None) -> Node:
        """Its own inverse, so it serves reads and writes."""
        if position in conjugated:
            node = Builder("conj").map("conj", node)
        if position in negated:
            build = Builder("neg")
            wide = build.cast(node, arithmetic_dtype(node.dtype))
            node = build.cast(build.map("neg", wide), node.dtype)
        return node

    def decode(node: Node) -> Node:
        if not isinstance(node.op, Input):
            return node
        if node.op.position in by_value:
            return Builder("").cast(node, graph.inputs[node.op.position].dtype)
        return flip_signs(node, node.op.position)

    inputs = tuple(as_passed(position, node) for position, node in enumerate(graph.inputs))
    decoded = rewrite(graph, decode, inputs)
    outputs = (
        replace(output, value=flip_signs(output.value, output.destination))
        for output in decoded.outputs
    )
    return replace(decoded, outputs=tuple(outputs))
