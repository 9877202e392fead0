"""Uses fast functions and divisions where only a 16-bit output can see the difference.

Their relative error is far below its last bit, and stays so through products and through sums of
values of one sign. A value that reaches anything else is computed exactly.
"""

from dataclasses import replace

import torch

from frontend.builder import Builder
from frontend.ir import (
    Cat,
    Constant,
    Graph,
    Map,
    Node,
    Pad,
    Primitive,
    Reduce,
    View,
    rewrite_marked,
)

_SCALING = {Map(name) for name in ("mul", "div", "neg", "abs", "sqrt", "rsqrt", "where")}
_NEVER_NEGATIVE = {Map(name) for name in ("exp", "sigmoid", "abs", "sqrt", "rsqrt")}
_KEEPING_SIGN = {Map("mul"), Map("div")}
_ADD, _CAST = Map("add"), Map("cast")
_FAST: dict[Primitive, Primitive] = {
    Map(name): Map(f"{name}_fast") for name in ("exp", "div", "sigmoid", "erfc", "asinh")
}


def cheapen(graph: Graph) -> Graph:
    if not any(_is_16_bit(output.value) for output in graph.outputs):
        return graph
    tolerant = {x for x in _tolerant(graph) if x.dtype == torch.float32 and x.operands}
    return rewrite_marked(graph, tolerant, _cheap)


def _cheap(node: Node) -> Node:
    if tanh := _tanh_beside_one(node):
        build = Builder(tanh.origin)
        two = build.constant(2.0, node.dtype)
        sigmoid = build.map("sigmoid_fast", build.map("mul", two, tanh.operands[0]))
        return Builder(node.origin).map("mul", two, sigmoid)
    return replace(node, op=_FAST[node.op]) if node.op in _FAST else node


def _tanh_beside_one(node: Node) -> Node | None:
    """1 + tanh(u) is 2 * sigmoid(2u), which does not cancel."""
    for one, other in (node.operands, node.operands[::-1]) if node.op == _ADD else ():
        is_one = isinstance(one.op, Constant) and one.op.value == 1
        if is_one and other.op == Map("tanh") and other.shape == node.shape:
            return other
    return None


def _tolerant(graph: Graph) -> set[Node]:
    """The nodes whose every use keeps a small relative error small."""
    positive = _never_negative(graph)
    exact = {out.value for out in graph.outputs if not _is_16_bit(out.value)}
    for node in reversed(graph.nodes):
        if node.op == _CAST:
            passes_on = _is_16_bit(node)
        else:
            is_safe_sum = _adds(node) and node in positive
            passes_on = _moves(node) or node.op in _SCALING or is_safe_sum
        if node in exact or not passes_on:
            exact.update(node.operands)
    return set(graph.nodes) - exact


def _never_negative(graph: Graph) -> set[Node]:
    found: set[Node] = set()
    for node in graph.nodes:
        keeps_sign = _adds(node) or _moves(node) or node.op in _KEEPING_SIGN
        if (
            node.op in _NEVER_NEGATIVE
            or (isinstance(node.op, Constant) and node.op.value.real >= 0)
            or (keeps_sign and found.issuperset(node.operands))
        ):
            found.add(node)
    return found


def _adds(node: Node) -> bool:
    return node.op == _ADD or (isinstance(node.op, Reduce) and node.op.combine == "add")


def _moves(node: Node) -> bool:
    return isinstance(node.op, (View, Pad, Cat))


def _is_16_bit(node: Node) -> bool:
    return node.dtype.is_floating_point and node.dtype.itemsize == 2
