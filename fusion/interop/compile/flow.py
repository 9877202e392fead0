"""A graph as the grouping sees it: without views and the arithmetic of sizes."""

from collections import defaultdict
from collections.abc import Callable, Container

from torch import fx

from fusion.interop.compile.aten import TABLE
from fusion.interop.compile.nodes import (
    aliases,
    base_of,
    is_arithmetic,
    is_write,
    nbytes,
    written_by,
)

MAX_RECOMPUTED_DEPTH = 8

Nodes = dict[fx.Node, None]  # a set that keeps its order, so that equal layers record alike


class Flow:
    def __init__(
        self, graph: fx.Graph, in_torch: Container[fx.Node], is_inlined: Callable[[fx.Node], bool]
    ) -> None:
        self.position = {node: at for at, node in enumerate(graph.nodes)}
        self.views = {
            node
            for node in graph.nodes
            if node not in in_torch and (aliases(node) or is_inlined(node))
        }
        free = self.views | {*filter(is_arithmetic, graph.nodes)}  # done by whoever needs them
        self.nodes = [node for node in graph.nodes if node not in free]
        self.fused = {node for node in self.nodes if node not in in_torch}
        self.sources: dict[fx.Node, Nodes] = {}
        self.readers: defaultdict[fx.Node, Nodes] = defaultdict(dict)
        for node in graph.nodes:
            self.sources[node] = {
                source: None
                for operand in node.all_input_nodes
                for source in (self.sources[operand] if operand in free else [operand])
            }
            for source in self.sources[node] if node not in free else ():
                self.readers[source][node] = None
        # What torch or the caller needs.
        self.roots = {x for x in self.fused if is_write(x) or self.readers[x].keys() - self.fused}
        self.follows = self._around_writes()
        self.earliest = self._earliest()
        self.recomputed = self._cheaper_to_recompute()

    def _around_writes(self) -> defaultdict[fx.Node, list[fx.Node]]:
        """A write follows the earlier users of its memory, and later ones follow it."""
        follows: defaultdict[fx.Node, list[fx.Node]] = defaultdict(list)
        users: defaultdict[fx.Node, list[fx.Node]] = defaultdict(list)
        last_write: dict[fx.Node, fx.Node] = {}
        for node in self.nodes:
            used = [*map(base_of, self.sources[node])]
            follows[node] += [last_write[memory] for memory in used if memory in last_write]
            for memory in written_by(node):
                follows[node] += users.pop(memory, [])
                last_write[memory] = node
            for memory in used:
                users[memory].append(node)
        return follows

    def _earliest(self) -> dict[fx.Node, int]:
        """The position of the last node of torch's that each waits for."""
        earliest: dict[fx.Node, int] = {}
        for node in self.nodes:
            before = [earliest[x] for x in (*self.sources[node], *self.follows[node])]
            earliest[node] = max(before, default=-1) if node in self.fused else self.position[node]
        return earliest

    def _cheaper_to_recompute(self) -> set[fx.Node]:
        """Where a later region needs one of these, it reads no more than if it were stored."""
        overwritten = {node for readers in self.follows.values() for node in readers}
        reads: dict[fx.Node, set[fx.Node]] = {}
        depths: dict[fx.Node, int] = {}
        for node in self.nodes:
            entry = TABLE.get(node.target) if node in self.fused else None
            if entry and entry.is_cheap and node not in self.roots and node not in overwritten:
                read = {x for source in self.sources[node] for x in reads.get(source, [source])}
                depth = 1 + max((depths.get(x, 0) for x in self.sources[node]), default=0)
                # A quarter more leaves room for weights and statistics.
                if depth <= MAX_RECOMPUTED_DEPTH and 4 * sum(map(nbytes, read)) <= 5 * nbytes(node):
                    reads[node], depths[node] = read, depth
        return {*reads}
