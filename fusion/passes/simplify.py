"""Removes the work that a bound graph does not need."""

import math
from collections.abc import Hashable
from dataclasses import replace

import torch

from frontend.builder import Builder, identity_of
from frontend.dtypes import Number, arithmetic_dtype
from frontend.ir import (
    ArgExtreme,
    Arrange,
    Cat,
    Constant,
    Expand,
    Fold,
    Gather,
    Graph,
    Kth,
    Locate,
    Map,
    Median,
    Node,
    Overwrite,
    Pad,
    Reduce,
    Reshape,
    Scan,
    Top,
    Window,
    rewrite,
)


def simplify(graph: Graph, keeps_empty_folds: bool = False) -> Graph:
    """A fold over nothing is a constant, but autograd must see what it was taken of."""

    def simplified(node: Node) -> Node:
        is_kept = keeps_empty_folds and isinstance(node.op, Fold) and not node.fold_length
        return node if is_kept else _simplified(node)

    return share_equal_nodes(rewrite(graph, simplified))


def share_equal_nodes(graph: Graph) -> Graph:
    first_seen: dict[Hashable, Node] = {}

    def share(node: Node) -> Node:
        return first_seen.setdefault((node.op, node.operands, node.dtype, node.shape), node)

    return rewrite(graph, share)


def _simplified(node: Node) -> Node:
    if isinstance(node.op, Map):
        return _simplified_map(node)
    return _simplified_fold(node) if node.operands else node


def _simplified_map(node: Node) -> Node:
    match node.op, node.operands:
        case Map("set"), (operand,):
            return operand
        case Map("real" | "imag" as part), (Node(Map("complex"), (real, imag)),):
            chosen = real if part == "real" else imag
            return chosen if chosen.shape == node.shape else node
        case Map("cast"), (Node(Map("cast"), (source,), between),):
            is_round_trip = source.dtype == node.dtype and between == arithmetic_dtype(node.dtype)
            return source if is_round_trip else node
        case Map("neg"), (Node(Constant(float(value))),):
            return Builder(node.origin).constant(-value, node.dtype, node.shape)
    return node


def _simplified_fold(node: Node) -> Node:
    build = Builder(node.origin)
    match node.op, node.operands:
        case Locate() | ArgExtreme() | Top(), _ if node.numel and node.fold_length == 1:
            return build.constant(0, node.dtype, node.shape)
        case Reduce() | Median() | Kth(), (operand,) if node.fold_length == 1:
            return operand
        case Reduce(combine=combine), _ if node.fold_length == 0:
            return build.constant(identity_of(combine, node.dtype), node.dtype, node.shape)
        case Median(), _ if node.fold_length == 0:
            return build.constant(median_of_nothing(node.dtype), node.dtype, node.shape)
        case Scan(dim), (operand,) if node.shape[dim] == 1:
            return operand
        case Gather(dim), (operand, _) if operand.shape[dim] == 1:
            return build.expand(operand, node.shape)
        case Overwrite(), (base, values, _) if not values.numel:
            return base
    return _simplified_view(node)


def _simplified_view(node: Node) -> Node:
    match node.op, node.operands:
        case Arrange(), _:
            return node
        case Reshape(), (Node(Reshape(), (source,)),):
            return _simplified_view(replace(node, op=Reshape(), operands=(source,)))
        case Reshape(), (Node(Map("cast"), (Node(Reshape() as inner, (source,)),)) as cast,) if (
            source.shape == node.shape and not isinstance(inner, Arrange)
        ):
            return replace(cast, operands=(source,), shape=node.shape)  # reshapes invite cuts
        case Reshape() | Expand(), (operand,) if operand.shape == node.shape:
            return operand
        case Window(starts, steps), (operand,) if _is_in_place(node, starts) and {*steps} <= {1}:
            return operand
        case Pad(before), (operand, _) if _is_in_place(node, before):
            return operand
        case Pad(), (operand, value) if not operand.numel:
            return replace(node, op=Expand(), operands=(value,))
        case Cat(), operands if node.numel:
            filled = tuple(operand for operand in operands if operand.numel)
            return replace(node, operands=filled) if len(filled) > 1 else filled[0]
    return node


def _is_in_place(node: Node, moves: tuple[int, ...]) -> bool:
    return node.shape == node.operands[0].shape and not any(moves)


def median_of_nothing(dtype: torch.dtype) -> Number:
    """As in torch, which converts a NaN to the dtype."""
    if dtype.is_floating_point:
        return math.nan
    if dtype == torch.bool:
        return True
    return torch.iinfo(dtype).min if dtype.itemsize >= 4 else 0
