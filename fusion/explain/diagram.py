"""What the picture holds: a band of ops for each step, with a row of tensors above and below.

A tensor that a later step reads is drawn again there, so that no edge crosses a band.
"""

import textwrap
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, product

import networkx as nx

from fusion.explain.op_graph import Read, Written, op_graph
from fusion.explain.outline import Entry, Operand, Place, abridged

MAX_BANDS = 16
MAX_TENSORS = 7  # in a row
MAX_WRITTEN = 5  # of those, so that there is room for what the next band reads
MAX_OPS = 36  # of a band; more are summed up in one box
MAX_OPS_ABREAST = 9
MAX_EDGES = 96
_LABEL_WIDTH = 32  # characters
_SUMMARY_LINES = 6


@dataclass(frozen=True, eq=False)
class Box:
    """Of the kind "op", "input", "output", "temporary" or "more", or a "bend" of a long edge."""

    kind: str
    lines: Sequence[str] = ()
    is_repeated: bool = False


@dataclass(frozen=True)
class Band:
    rows: range
    entry: Entry | None  # None stands for the steps that are left out
    hidden: int = 0


@dataclass
class Diagram:
    graph: nx.DiGraph = field(default_factory=nx.DiGraph)  # of boxes in neighbouring rows
    rows: list[list[Box]] = field(default_factory=lambda: [[]])
    bands: list[Band] = field(default_factory=list)


def diagram_of(entries: Sequence[Entry]) -> Diagram:
    first, hidden, last = abridged(entries, MAX_BANDS)
    builder = _Builder()
    for entry in first:
        builder.add(entry)
    if hidden:
        builder.skip(hidden)
    for entry in last:
        builder.add(entry)
    return builder.diagram


class _Builder:
    def __init__(self) -> None:
        self.diagram = Diagram()
        self._just_written: dict[Place, Box] = {}
        self._drawn: set[Place] = set()

    def add(self, entry: Entry) -> None:
        rows, ops = self.diagram.rows, _ops_of(entry)
        top = len(rows) - 1
        reads = self._tensors(entry.reads, self._just_written, MAX_TENSORS - len(rows[-1]))
        boxes: dict[Hashable, Box] = {Read(place): box for place, box in reads.items()}
        for layer in _layers(ops):
            rows.append([Box("op", ops.nodes[op]["name"].splitlines()) for op in layer])
            boxes |= zip(layer, rows[-1], strict=True)
        self.diagram.bands.append(Band(range(top + 1, len(rows)), entry))
        rows.append([])
        self._just_written = self._tensors(entry.writes, {}, MAX_WRITTEN)
        boxes |= {Written(place): box for place, box in self._just_written.items()}
        self.diagram.graph.add_nodes_from(boxes.values())
        self._connect([(boxes[a], boxes[b]) for a, b in ops.edges], top)

    def skip(self, count: int) -> None:
        rows = self.diagram.rows
        self.diagram.bands.append(Band(range(len(rows), len(rows) + 1), None, count))
        rows += [[], []]
        self._just_written = {}

    def _tensors(
        self, operands: Sequence[Operand], present: dict[Place, Box], room: int
    ) -> dict[Place, Box]:
        """Adds those to the last row that are not present in it."""
        boxes = {x.place: present[x.place] for x in operands if x.place in present}
        new = [*{x.place: x for x in operands if x.place not in present}.values()]
        shown = new if len(new) <= room else new[: room - 1]
        for x in shown:
            lines = [x.name, textwrap.shorten(x.type, _LABEL_WIDTH, placeholder=" …]")]
            boxes[x.place] = Box(x.kind, lines, x.place in self._drawn)
            self._drawn.add(x.place)
        rest = [x.place for x in new[len(shown) :]]
        boxes |= dict.fromkeys(rest, Box("more", [f"{len(rest)} more", "tensors"]))
        self.diagram.rows[-1] += dict.fromkeys(boxes[x.place] for x in new)
        return boxes

    def _connect(self, edges: Sequence[tuple[Box, Box]], top: int) -> None:
        """The long edges from one box share their bends, and so run as one line that branches."""
        rows, bends = self.diagram.rows, dict[tuple[Box, int], Box]()
        row_of = {box: at for at in range(top, len(rows)) for box in rows[at]}
        for start, end in edges:
            passed = range(row_of[start] + 1, row_of[end])
            for at in passed:
                if (start, at) not in bends:
                    bends[start, at] = Box("bend")
                    rows[at].append(bends[start, at])
            path = [start, *(bends[start, at] for at in passed), end]
            self.diagram.graph.add_edges_from(pairwise(path))


def _ops_of(entry: Entry) -> nx.DiGraph:
    if not entry.body:
        return _as_one_op(entry, entry.name)
    ops = op_graph(entry.body)
    names = Counter(name for _, name in ops.nodes(data="name") if name)
    is_small = names.total() <= MAX_OPS and len(ops.edges) <= MAX_EDGES
    if is_small and max(map(len, _layers(ops))) <= MAX_OPS_ABREAST:
        return ops
    # No-break spaces keep a name with its count.
    counts = ", ".join(f"{count}\N{NO-BREAK SPACE}{name}" for name, count in names.most_common())
    lines = textwrap.wrap(counts, _LABEL_WIDTH, max_lines=_SUMMARY_LINES, placeholder=" …")
    return _as_one_op(entry, "\n".join([f"{names.total():,} ops:", *lines]))


def _as_one_op(entry: Entry, name: str) -> nx.DiGraph:
    graph = nx.DiGraph()
    graph.add_node(name, name=name)
    graph.add_edges_from(product((Read(x.place) for x in entry.reads), [name]))
    graph.add_edges_from(product([name], (Written(x.place) for x in entry.writes)))
    return graph


def _layers(ops: nx.DiGraph) -> list[list[Hashable]]:
    """Each op as late as its users allow, next to them."""
    inner = ops.copy()  # a subgraph's order would change from run to run
    inner.remove_nodes_from(node for node, name in ops.nodes(data="name") if not name)
    return [*nx.topological_generations(inner.reverse(copy=False))][::-1]
