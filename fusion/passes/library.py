"""Spares copies around torch's calls: it reads operands where they lie, and so do users."""

from collections import Counter
from dataclasses import replace

from frontend.builder import Builder
from frontend.ir import Dims, Graph, LibraryCall, Node, Stored, rewrite
from fusion.schedule.layout import Layouts, count_distinct, memory_order
from fusion.schedule.strided import Strided, as_strided, view_base
from fusion.schedule.visits import must_be_stored


def store_library_operands(graph: Graph, layouts: Layouts) -> Graph:
    """Each operand becomes a strided view of a value that will be in memory."""

    def prepared(node: Node) -> Node:
        if not isinstance(node.op, LibraryCall):
            return node
        build, name = Builder(node.origin), node.op.name
        return replace(
            node, operands=tuple(_readable(build, name, x, layouts) for x in node.operands)
        )

    return rewrite(graph, prepared)


def return_views_of_results(graph: Graph, layouts: Layouts) -> tuple[Graph, dict[Node, Strided]]:
    """An output that only rearranges a result of torch's is that result, and a view to take of it.

    No two outputs come to share memory.
    """
    bases = Counter(view_base(output.value) for output in graph.outputs)
    outputs, views = [], {}
    for output in graph.outputs:
        base = view_base(node := output.value)
        is_alone = bases[base] == 1 and output.destination is None and base is not node
        if isinstance(base.op, LibraryCall) and is_alone and node.numel:
            view = as_strided(node, layouts.new_buffer(base).strides)
            if view and count_distinct(view.shape, view.strides) == node.numel == base.numel:
                output, views[base] = replace(output, value=base), view
        outputs.append(output)
    return replace(graph, outputs=tuple(outputs)), views


def _readable(build: Builder, name: str, operand: Node, layouts: Layouts) -> Node:
    if not operand.numel:
        return build.constant(0, operand.dtype, operand.shape)
    base = view_base(operand)
    given = layouts.input_strides(base)
    view = as_strided(operand, layouts.new_buffer(base).strides if given is None else given)
    order = memory_order(operand.shape, [(view or layouts.new_buffer(operand)).strides])
    wanted = _without_a_copy(name, order)
    is_in_memory = given is not None or must_be_stored(base)
    if view and (is_in_memory or (order == wanted and base.numel <= operand.numel)):
        return operand
    return build.apply(Stored(wanted), operand)


def _without_a_copy(name: str, order: Dims) -> Dims:
    """The nearest memory order that torch takes as it is."""
    last = len(order) - 1
    if name.startswith("sdpfa"):
        return tuple(sorted(order, key=lambda dim: dim == last))
    return tuple(sorted(order, key=lambda dim: min(dim, last - 1)))
