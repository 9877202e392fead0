"""Lets a reduction over many dims start in the kernel that has its operand's rows in hand."""

from dataclasses import replace

from frontend.builder import Builder
from frontend.ir import Dims, Expand, Fold, Graph, Map, Node, Reduce, Reshape, Shape, rewrite

LEAST_SHARED = 32  # elements in each result; not swept

_KeepsRows = Map | Reshape | Expand


def nest_folds(graph: Graph) -> Graph:
    """sum(softmax(x, 1)) becomes sum(sum(softmax(x, 1), 1)), which reads x once.

    So does a sum beside another over fewer dims, as in the backward pass of an instance norm.
    """
    if not any(isinstance(x.op, Reduce) and len(x.op.dims) > 1 for x in graph.nodes):
        return graph
    rows: dict[Node, tuple[Shape, Dims]] = {}  # of the latest fold that a node follows from
    beside = _shortest_rows(graph)

    def nested(node: Node) -> Node:
        if isinstance(node.op, Fold):
            return _in_two_steps(node, rows, beside)
        if isinstance(node.op, _KeepsRows):
            rows.update((node, rows[x]) for x in node.operands if x in rows)
        return node

    return rewrite(graph, nested)


def _in_two_steps(
    fold: Node, rows: dict[Node, tuple[Shape, Dims]], beside: dict[Shape, Dims]
) -> Node:
    assert isinstance(fold.op, Fold)
    operand = fold.operands[0]
    dims = _long_dims(fold)
    shape, inner = rows.get(operand) or (operand.shape, beside.get(operand.shape, dims))
    if isinstance(fold.op, Reduce) and shape == operand.shape and {*inner} < {*dims}:
        partial = Builder(fold.origin).reduce(fold.op.combine, operand, inner)
        fold = replace(fold, operands=(partial,))
    rows[fold] = operand.shape, dims
    return fold


def _shortest_rows(graph: Graph) -> dict[Shape, Dims]:
    """Of the reductions that wait for no fold, and leave few enough results to store in passing."""
    folded: set[Node] = set()
    first = []
    for node in graph.nodes:
        waits = not folded.isdisjoint(node.operands)
        if isinstance(node.op, Fold) or (waits and isinstance(node.op, _KeepsRows)):
            folded.add(node)
        if isinstance(node.op, Reduce) and not waits and node.fold_length >= LEAST_SHARED:
            first.append(node)
    first.sort(key=lambda fold: -fold.fold_length)
    return {fold.operands[0].shape: _long_dims(fold) for fold in first}


def _long_dims(fold: Node) -> Dims:
    assert isinstance(fold.op, Fold)
    return tuple(sorted(dim for dim in fold.op.dims if fold.operands[0].shape[dim] > 1))
