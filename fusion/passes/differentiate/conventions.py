"""Marks the places where torch's gradient is not that of the primitives which spell the op.

It reads the recorded calls, which still have the options that only concern gradients. The graph
may be that of an equal definition, so the two meet only in positions of inputs and statements.
"""

from collections.abc import Sequence
from dataclasses import replace
from inspect import signature
from typing import Any

import torch

from frontend.builder import Builder
from frontend.ir import Gather, Graph, Input, Map, Node, Overwrite, Size, walk
from frontend.sized import ExpandTo, ReshapeTo, SizedBuilder
from frontend.transcript import Statement
from frontend.values import Val

# The value of operand 0, whose gradient goes to operand 1 instead.
REDIRECT = Map("redirect")


def mark_conventions(graph: Graph, statements: Sequence[Statement]) -> Graph:
    lookups = _lookups(graph, statements)
    gathers: dict[int | None, Node] = {}  # by statement
    new: dict[Node, Node] = {}
    tensors = {x for x in graph.inputs if isinstance(x.op, Input) and x.op.form != "scalar"}
    for old in graph.nodes:
        node = old.taking(tuple(new[x] for x in old.operands))
        build = SizedBuilder(node.origin, node.statement)
        if isinstance(node.op, Gather):
            gathers[node.statement] = node
        if not (isinstance(old.op, Size) or tensors.isdisjoint(old.operands)):
            tensors.add(old)
        # The host works out scalars, and knows no mark.
        stand_in = _with_other_edges(build, node) if old in tensors else None
        if old in lookups:
            stand_in = _looked_up(build, gathers[node.statement], lookups[old])
        new[old] = build.apply(REDIRECT, node, stand_in) if stand_in else node
    return replace(graph, outputs=tuple(replace(x, value=new[x.value]) for x in graph.outputs))


def side_effects(graph: Graph, statements: Sequence[Statement]) -> frozenset[int]:
    """The inputs that an op updates of itself, such as running statistics. They get no history."""
    aliases = (x.keywords.get("alias_input") for x in statements if x.method == "add_output")
    asked_for = {alias.node.op for alias in aliases if alias is not None}
    written = (x.destination for x in graph.outputs if x.destination is not None)
    return frozenset(at for at in written if graph.inputs[at].op not in asked_for)


def _lookups(graph: Graph, statements: Sequence[Statement]) -> dict[Node, dict[str, Any]]:
    """The result of each embedding, with its options."""
    found = {}
    for at, statement in enumerate(statements):
        if _name_of(statement) == "embedding_fwd":
            own = statement.result.node
            key = at, own.op, own.dtype
            if alike := [x for x in graph.nodes if (x.statement, x.op, x.dtype) == key]:
                found[alike[-1]] = _options_of(statement, graph)  # the others lead to that one
    return found


def _with_other_edges(build: Builder, node: Node) -> Node | None:
    match node.origin, node.op, node.operands:
        case "relu", Map("where"), (_, zero, x):  # 0 at 0
            return build.map("where", build.compare("le", x, zero), zero, x)
        case "clamp", Map("maximum" | "minimum" as name), (x, bound):  # 1 at a bound, not a half
            is_inside = build.compare("ge" if name == "maximum" else "le", x, bound)
            return build.map("where", is_inside, x, bound)
        case "sign", Map("sub"), (Node(operands=(Node(operands=(x, _)),)), _):  # 0, and not none
            return build.map("floor", x) if x.dtype == node.dtype else None
    return None


def _looked_up(build: Builder, gather: Node, options: dict[str, Any]) -> Node:
    """An embedding's rows as its gradient sees them: without `max_norm`."""
    assert isinstance(gather.op, Gather)
    (table, at), rows = gather.operands, build.widen(gather)
    size = build.size(table, (gather.op.dim,))
    if by_frequency := _scalar(build, options.get("scale_grad_by_freq"), torch.bool):
        counts = build.map("where", by_frequency, _occurrences(build, at, size), 1)
        rows = build.map("div", rows, build.cast(counts, rows.dtype))
    if padding := _scalar(build, options.get("padding_idx"), torch.int64):
        wrapped = build.map("add", padding, size)
        padding = build.map("where", build.compare("lt", padding, 0), wrapped, padding)
        rows = build.map("where", build.compare("ne", at, padding), rows, 0)
    return build.cast(rows, gather.dtype)


def _occurrences(build: Builder, at: Node, size: Node) -> Node:
    """How often each position appears among all of them."""
    count = build.size(at, tuple(range(len(at.shape))))
    flat = build.apply(ReshapeTo(), at, count)
    zeros = build.apply(ExpandTo(), build.constant(0, torch.int32), size)
    ones = build.apply(ExpandTo(), build.constant(1, torch.int32), count)
    totals = build.apply(Overwrite(0, accumulates=True), zeros, ones, flat, dtype=torch.int32)
    found = build.gather(totals, flat, 0)
    return build.apply(ReshapeTo(), found, *build.sizes(at))


def _scalar(build: Builder, option: Any, dtype: torch.dtype) -> Node | None:
    if option is None or option is False:
        return None
    if isinstance(option, Node):
        return build.cast(option, dtype)
    return build.constant(bool(option) if dtype == torch.bool else int(option), dtype)


def _name_of(statement: Statement) -> str:
    return statement.method if isinstance(statement.method, str) else statement.method.__name__


def _options_of(statement: Statement, graph: Graph) -> dict[str, Any]:
    assert callable(statement.method)
    call = signature(statement.method).bind(None, *statement.arguments, **statement.keywords)
    options = {name: call.arguments.get(name) for name in ("padding_idx", "scale_grad_by_freq")}
    return {
        name: _within(graph, x.node) if isinstance(x, Val) else x for name, x in options.items()
    }


def _within(graph: Graph, value: Node) -> Node:
    """Computed from the inputs of this graph."""
    new: dict[Node, Node] = {}
    for node in walk([value]):
        if isinstance(node.op, Input):
            new[node] = graph.inputs[node.op.position]
        else:
            new[node] = node.taking(tuple(new[x] for x in node.operands))
    return new[value]
