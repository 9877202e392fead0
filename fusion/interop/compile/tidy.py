"""Removes needless nodes from an ATen graph."""

from collections.abc import Hashable
from typing import Any

import torch
from torch import fx
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from fusion.interop.compile.aten import TABLE
from fusion.interop.compile.nodes import (
    RESHAPES,
    aliases,
    arguments_of,
    aten,
    example,
    is_part,
    returned_memory,
    tensors_of,
    written_by,
)

_MAY_CHANGE_NOTHING = (*RESHAPES, aten.permute.default, aten.expand.default, aten.alias.default)
_SIZE_QUERIES = (aten.sym_size.int, aten.sym_stride.int, aten.sym_numel.default)


def share_equal_nodes(graph: fx.Graph) -> None:
    """Of the ops in our table. Torch's own pass also merges equal calls of some random ops."""
    visible = returned_memory(graph)
    visible |= {node.all_input_nodes[0] for node in visible if is_part(node)}
    first: dict[Hashable, fx.Node] = {}
    for node in graph.nodes:
        if written_by(node):
            first.clear()
        is_pure = node.target in TABLE and torch.Tag.nondeterministic_seeded not in node.target.tags
        # Two results must not come to share memory.
        if (is_pure or is_part(node)) and (aliases(node) or node not in visible):
            same = _without_views(node)
            call = repr((node.args, node.kwargs, [x.stride() for x in tensors_of(node)]))
            key = node.target, call, node.meta.get("recompute")
            same = first.setdefault(key, node) if same is node else same
            if same is not node:
                node.replace_all_uses_with(same, lambda user: user.op != "output")
    graph.eliminate_dead_code()


def _without_views(node: fx.Node) -> fx.Node:
    """Its operand, if it is a view that changes nothing. Each costs a call, and makes the
    partitioner less willing to recompute what lies behind it.
    """
    if node.target not in _MAY_CHANGE_NOTHING:
        return node
    source = node.all_input_nodes[0]
    if node.target in RESHAPES and source.target in RESHAPES:
        node.update_arg(0, source := source.all_input_nodes[0])
    if node.target is source.target is aten.permute.default:
        inner, outer = arguments_of(source)["dims"], arguments_of(node)["dims"]
        node.args = (source := source.all_input_nodes[0], [inner[dim] for dim in outer])
    if node.target is aten.permute.default:
        dims = arguments_of(node)["dims"]
        return source if [*dims] == [*range(len(dims))] else node
    return source if str(example(source).shape) == str(example(node).shape) else node


def sizes_from_symbols(graph: fx.Graph) -> None:
    """So that no tensor is stored only to be asked its shape."""
    symbols: dict[Any, fx.Proxy] = {}
    tracer = fx.proxy.GraphAppendingTracer(graph)
    for node in [*graph.nodes]:
        if not isinstance(size := example(node), torch.SymInt):
            continue
        expression = size.node.expr
        if node.target in _SIZE_QUERIES and expression.free_symbols <= symbols.keys():
            with graph.inserting_before(node):
                found = sympy_interp(PythonReferenceAnalysis, symbols, expression)
            if isinstance(found, fx.Proxy):
                found.node.meta["val"] = size
                node.replace_all_uses_with(found.node)
                graph.erase_node(node)
        elif expression.is_Symbol:
            symbols.setdefault(expression, fx.Proxy(node, tracer))
