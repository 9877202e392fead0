"""Lets a reduction over many dims start in the kernel that has its operand's rows in hand."""

from dataclasses import replace

from frontend.builder import Builder
from frontend.ir import Dims, Expand, Fold, Graph, Map, Node, Reduce, Reshape, Shape, rewrite

LEAST_SHARED = 32  # elements in each partial result that is stored in passing; not swept

_KeepsRows = Map | Reshape | Expand


def nest_folds(graph: Graph) -> Graph:
    """sum(softmax(x, 1)) becomes sum(sum(softmax(x, 1), 1)), which reads x once.

    So does a sum beside another over fewer dims, as in the backward pass of an instance norm.
    """
    if not any(isinstance(x.op, Reduce) and len(x.op.dims) > 1 for x in graph.nodes):
        return graph
    reads: dict[Node, frozenset[Node]] = {}
    rows: dict[Node, tuple[Shape, Dims]] = {}  # of the latest fold that a node follows from
    beside = _shortest_rows(graph, reads)

    def nested(node: Node) -> Node:
        _note_reads(node, reads)
        if isinstance(node.op, Fold):
            x = node.operands[0]
            others = [beside[key] for read in reads[x] if (key := (x.shape, read)) in beside]
            shape, inner = rows.get(x) or (x.shape, min(others, default=node.op.dims))
            if isinstance(node.op, Reduce) and shape == x.shape:
                node = _in_two_steps(node, node.op, inner)
            reads[node], rows[node] = frozenset(), (x.shape, _long_dims(node, x))
        elif isinstance(node.op, _KeepsRows):
            rows.update((node, rows[x]) for x in node.operands if x in rows)
        return node

    return rewrite(graph, nested)


def _in_two_steps(fold: Node, op: Reduce, inner: Dims) -> Node:
    (operand,) = fold.operands
    if not {*inner} < {*_long_dims(fold, operand)}:
        return fold
    return replace(fold, operands=(Builder(fold.origin).reduce(op.combine, operand, inner),))


def _shortest_rows(
    graph: Graph, reads: dict[Node, frozenset[Node]]
) -> dict[tuple[Shape, Node], Dims]:
    """Of the reductions that wait for no fold, by their operand's shape and each input it reads."""
    folded: set[Node] = set()
    first = []
    for node in graph.nodes:
        _note_reads(node, reads)
        waits = not folded.isdisjoint(node.operands)
        if isinstance(node.op, Fold) or (waits and isinstance(node.op, _KeepsRows)):
            folded.add(node)
        if isinstance(node.op, Reduce) and not waits and node.fold_length >= LEAST_SHARED:
            first.append((node, node.operands[0]))
    first.sort(key=lambda pair: -pair[0].fold_length)
    return {(x.shape, read): _long_dims(fold, x) for fold, x in first for read in reads[x]}


def _note_reads(node: Node, reads: dict[Node, frozenset[Node]]) -> None:
    """The inputs of its own size that it is computed from."""
    as_large = (reads.get(x, ()) for x in node.operands if x.numel >= node.numel)
    reads[node] = frozenset().union(*as_large) if node.operands else frozenset([node])


def _long_dims(fold: Node, operand: Node) -> Dims:
    assert isinstance(fold.op, Fold)
    return tuple(sorted(dim for dim in fold.op.dims if operand.shape[dim] > 1))
