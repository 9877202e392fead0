"""Lowers order statistics and sorts to what kernels do. `docs/architecture.md` has the methods."""

from dataclasses import replace

import torch

from frontend.builder import Builder
from frontend.ir import (
    ArgExtreme,
    Expand,
    Graph,
    Kth,
    Locate,
    Map,
    Median,
    Node,
    Quantile,
    Top,
    rewrite,
)
from fusion.passes.order.rows import RowMaker, positions
from fusion.passes.order.statistics import value_of_statistic, with_own_bits
from fusion.passes.order.top import top_positions
from fusion.passes.order.transposing import quantiles
from fusion.schedule.layout import Layouts


def lower_order_statistics(graph: Graph, layouts: Layouts) -> Graph:
    rows_of = RowMaker(layouts)
    position_of: dict[Node, Node] = {}  # of each statistic. It is dead code unless located.

    def lowered(node: Node) -> Node:
        if not node.numel:
            return node
        match node.op:
            case Median() | Kth():
                rows = rows_of(node)
                element, position = with_own_bits(rows, value_of_statistic(rows, node.op))
                position_of[element] = position
                return element
            case Locate():
                return Builder(node.origin).cast(position_of[node.operands[1]], node.dtype)
            case Quantile(interpolation=how):
                return quantiles(rows_of(node), node, how, layouts)
            case Top():
                return top_positions(node, rows_of)
            case ArgExtreme(dims):
                build, x = Builder(node.origin), node.operands[0]
                position = positions(build, x.shape, dims)
                counted = replace(node, operands=(x, position), dtype=position.dtype)
                return build.cast(counted, node.dtype)
        return node

    return rewrite(_expecting_zeros(graph), lowered)


def _expecting_zeros(graph: Graph) -> Graph:
    """Ties make a median's deviations and a spread exactly zero, which slows a plain division."""
    spreads: set[Node] = set()

    def marked(node: Node) -> Node:
        is_derived = any(
            x in spreads and (x.numel >= node.numel or node.op == Expand()) for x in node.operands
        )
        if node.op == Map("div") and node.dtype == torch.float32 and node.operands[1] in spreads:
            node = replace(node, op=Map("div_zeros"))
        if is_derived or isinstance(node.op, Median | Kth | Quantile):
            spreads.add(node)
        return node

    return rewrite(graph, marked)
