"""Lets a reduction over many dims start in the kernel that has its operand's rows in hand."""

from dataclasses import replace

from frontend.builder import Builder
from frontend.ir import Dims, Expand, Fold, Graph, Map, Node, Reduce, Reshape, Shape, rewrite


def nest_folds(graph: Graph) -> Graph:
    """sum(softmax(x, 1)) becomes sum(sum(softmax(x, 1), 1)), which reads x once."""
    if not any(isinstance(x.op, Reduce) and len(x.op.dims) > 1 for x in graph.nodes):
        return graph
    rows: dict[Node, tuple[Shape, Dims]] = {}  # of the latest fold that a node follows from

    def nested(node: Node) -> Node:
        if isinstance(node.op, Fold):
            return _in_two_steps(node, rows)
        if isinstance(node.op, Map | Reshape | Expand):
            rows.update((node, rows[x]) for x in node.operands if x in rows)
        return node

    return rewrite(graph, nested)


def _in_two_steps(fold: Node, rows: dict[Node, tuple[Shape, Dims]]) -> Node:
    assert isinstance(fold.op, Fold)
    operand = fold.operands[0]
    dims = {dim for dim in fold.op.dims if operand.shape[dim] > 1}
    shape, inner = rows.get(operand, ((), ()))
    if isinstance(fold.op, Reduce) and shape == operand.shape and set(inner) < dims:
        partial = Builder(fold.origin).reduce(fold.op.combine, operand, inner)
        fold = replace(fold, operands=(partial,))
    rows[fold] = operand.shape, tuple(sorted(dims))
    return fold
