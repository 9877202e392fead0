"""Removes from an ATen graph what would keep neighbours from fusing."""

from collections.abc import Hashable
from typing import Any

import torch
from torch import fx
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from fusion.interop.compile.aten import TABLE
from fusion.interop.compile.nodes import aten, base_of, example, is_part, written_by

_SIZE_QUERIES = (aten.sym_size.int, aten.sym_stride.int, aten.sym_numel.default)


def share_equal_nodes(graph: fx.Graph) -> None:
    """Of the ops in our table. Torch's own pass also merges equal calls of some random ops."""
    visible = {base_of(node) for node in graph.output_node().all_input_nodes}
    first: dict[Hashable, fx.Node] = {}
    for node in graph.nodes:
        if written_by(node):
            first.clear()
        tags = getattr(node.target, "tags", ())
        is_pure = is_part(node) or (
            node.target in TABLE and torch.Tag.nondeterministic_seeded not in tags
        )
        if is_pure and base_of(node) not in visible:  # two results must not share memory
            key = node.target, repr((node.args, node.kwargs)), node.meta.get("recompute")
            earlier = (
                node.args[0] if node.target is aten.alias.default else first.setdefault(key, node)
            )
            if earlier is not node:
                node.replace_all_uses_with(earlier)
    graph.eliminate_dead_code()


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
