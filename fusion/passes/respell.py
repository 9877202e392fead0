"""Picks faster spellings that give the very same bits."""

from dataclasses import replace

import torch

from frontend.ir import Constant, Graph, Map, Node, Pad, View, rewrite

FLOAT8_CAPABILITY = 89  # from which on one instruction rounds two floats to e4m3fn

_CAST, _DIV = Map("cast"), Map("div")
_CHOOSING = {Map("where"), Map("maximum"), Map("minimum")}
_KEEPING_ZEROS = {Map("mul"), Map("neg"), Map("abs"), _CAST}


def respell(graph: Graph, capability: int) -> Graph:
    if not any(x.op == _DIV or x.dtype == torch.float8_e4m3fn for x in graph.nodes):
        return graph
    sparse: set[Node] = set()

    def respelled(node: Node) -> Node:
        if node.op == _DIV and node.dtype == torch.float32 and node.operands[0] in sparse:
            node = replace(node, op=Map("div_sparse"))
            sparse.add(node)
        elif node.op == _CAST and node.dtype == torch.float8_e4m3fn:
            if capability >= FLOAT8_CAPABILITY:
                node = replace(node, op=Map("to_float8_natively"))
        elif _is_often_zero(node, sparse):
            sparse.add(node)
        return node

    return rewrite(graph, respelled)


def _is_often_zero(node: Node, sparse: set[Node]) -> bool:
    """As what follows from a ReLU or a mask is."""
    if isinstance(node.op, Constant):
        return node.op.value == 0
    if node.op == _CAST and node.operands[0].dtype == torch.bool:
        return True
    return not sparse.isdisjoint(node.operands) and (
        node.op in _CHOOSING or node.op in _KEEPING_ZEROS or isinstance(node.op, View | Pad)
    )
