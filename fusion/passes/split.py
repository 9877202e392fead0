"""Splits reductions that have too few outputs to fill the card."""

from collections.abc import Mapping
from dataclasses import replace

from frontend.builder import Builder
from frontend.ir import Graph, Median, Node, Reduce, rewrite
from fusion.schedule.cards import Card
from fusion.schedule.layout import Layouts, Strides
from fusion.schedule.scheduler import choose_parts


def split_reductions(graph: Graph, strides: Mapping[int, Strides], card: Card) -> Graph:
    """One reduction becomes two: many partial results, then their reduction."""
    layouts = Layouts(strides)
    # A median holds whole rows anyway, and reductions of the same rows should join it.
    held = {(n.operands[0].shape, n.op.dims) for n in graph.nodes if isinstance(n.op, Median)}

    def split(node: Node) -> Node:
        if not isinstance(node.op, Reduce) or not node.numel:
            return node
        (operand,) = node.operands
        if (operand.shape, node.op.dims) in held:
            return node
        parts = choose_parts(operand.shape, layouts.order(operand), node.op.dims, card)
        if parts == 1:
            return node
        partial = Builder(node.origin).apply(replace(node.op, parts=parts), operand)
        return replace(node, operands=(partial,))

    return rewrite(graph, split)
