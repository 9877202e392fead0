"""Chooses the forward values that the backward pass reads. It computes all others again.

They are a minimum cut, by the bytes that both passes move, between what cannot be computed again
and what the gradients need.
"""

from collections.abc import Container, Sequence

from frontend.ir import (
    Fold,
    Graph,
    Input,
    LibraryCall,
    Node,
    Overwrite,
    Scan,
    Stored,
    View,
    walk,
)

_COSTLY = Fold | Scan | Overwrite | LibraryCall | Stored
_SOURCE, _SINK = "source", "sink"


def choose_saved(graph: Graph, forward: Container[Node], gradients: Sequence[Node]) -> list[Node]:
    """`forward` has the values of `graph`, and those that rules asked it for."""
    import networkx  # which takes longer than all of fusion

    def is_given(node: Node) -> bool:
        is_tensor = isinstance(node.op, Input) and node.op.form != "scalar"
        return node in forward and (is_tensor or isinstance(node.op, _COSTLY))

    nodes = walk(gradients, is_given)
    late: set[Node] = set()  # which only the backward pass computes
    fed: dict[Node, int] = {}  # the others that come from memory. Vertex n is before, ~n after it
    costs, flow = _Costs(graph), networkx.DiGraph()
    flow.add_nodes_from((_SOURCE, _SINK))
    for node in nodes:
        sources = [] if is_given(node) else [~fed[x] for x in node.operands if x in fed]
        is_new = node not in forward and isinstance(node.op, Input | _COSTLY)
        if not is_given(node) and (is_new or not late.isdisjoint(node.operands)):
            late.add(node)
            flow.add_edges_from((source, _SINK) for source in sources)
        elif sources or is_given(node):
            vertex = fed[node] = len(fed)
            flow.add_edges_from((source, vertex) for source in sources or (_SOURCE,))
            flow.add_edge(vertex, ~vertex, **costs.of(node))
    # Of equal cuts it finds the one nearest the sink, which leaves least to compute.
    _, (before, _) = networkx.minimum_cut(flow, _SOURCE, _SINK)
    return [node for node, vertex in fed.items() if vertex in before and ~vertex not in before]


class _Costs:
    def __init__(self, graph: Graph) -> None:
        written = {graph.inputs[x.destination] for x in graph.outputs if x.destination is not None}
        results = {x.value for x in graph.outputs if x.destination is None}
        self._in_memory = (set(graph.inputs) | results) - written

    def of(self, node: Node) -> dict[str, int]:
        """An edge without a capacity is never cut."""
        size = node.numel * node.dtype.itemsize
        if node in self._in_memory or isinstance(node.op, LibraryCall | Stored):
            return {"capacity": size}
        if isinstance(node.op, View) and node.numel >= node.operands[0].numel:
            return {}
        return {"capacity": 2 * size + 1}  # a write and a read; the 1 stands for the allocation
