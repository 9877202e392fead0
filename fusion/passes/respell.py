"""Picks faster spellings that give the very same bits."""

from dataclasses import replace

import torch

from frontend.ir import Constant, Graph, Map, Node, Pad, Primitive, View, rewrite_marked

FLOAT8_CAPABILITY = 89  # from which on one instruction rounds two floats to e4m3fn

_CAST, _DIV = Map("cast"), Map("div")
_FASTER: dict[Primitive, Map] = {_DIV: Map("div_sparse"), _CAST: Map("to_float8_natively")}
_CHOOSING = {Map("where"), Map("maximum"), Map("minimum")}
_KEEPING_ZEROS = {Map("mul"), Map("neg"), Map("abs"), _CAST}


def respell(graph: Graph, capability: int) -> Graph:
    marked = _sparse_divisions(graph)
    if capability >= FLOAT8_CAPABILITY:
        marked |= _stored_float8_casts(graph)
    return rewrite_marked(graph, marked, lambda node: replace(node, op=_FASTER[node.op]))


def _stored_float8_casts(graph: Graph) -> set[Node]:
    """Those that no op takes up. With Triton 3.6, a select on that instruction gave zeros."""
    if not any(output.value.dtype == torch.float8_e4m3fn for output in graph.outputs):
        return set()
    taken_up: set[Node] = set()
    for node in reversed(graph.nodes):
        if node in taken_up or not isinstance(node.op, View):
            taken_up.update(node.operands)
    return {x for x in graph.nodes if x.op == _CAST and x.dtype == torch.float8_e4m3fn} - taken_up


def _sparse_divisions(graph: Graph) -> set[Node]:
    sparse: set[Node] = set()
    for node in graph.nodes:
        if _is_often_zero(node, sparse):
            sparse.add(node)
    return {x for x in sparse if x.op == _DIV and x.dtype == torch.float32}


def _is_often_zero(node: Node, sparse: set[Node]) -> bool:
    """As what follows from a ReLU or a mask is."""
    if isinstance(node.op, Constant):
        return node.op.value == 0
    if node.op == _CAST and node.operands[0].dtype == torch.bool:
        return True
    if node.op == _DIV:
        return node.operands[0] in sparse
    return not sparse.isdisjoint(node.operands) and (
        node.op in _CHOOSING or node.op in _KEEPING_ZEROS or isinstance(node.op, View | Pad)
    )
