"""Places a graph's nodes along given rows, so that edges are short and seldom cross."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import accumulate, combinations, pairwise
from statistics import fmean

import networkx as nx

GAP = 16
ROUNDS = 12
MAX_JOG = 28  # an edge that moves sideways by less is made vertical, where there is room

Rows = list[list[Hashable]]


def place(graph: nx.DiGraph, rows: Rows, widths: Mapping[Hashable, float]) -> dict[Hashable, float]:
    """The centre of each node, with the leftmost edge at 0. Edges join neighbouring rows."""
    rows = _untangled(graph, rows)
    centres: dict[Hashable, float] = {}
    for row in rows:
        centres |= _spread(row, [0.0] * len(row), widths)
    for turn in range(2 * ROUNDS):
        for row in rows[:: -1 if turn % 2 else 1]:
            near = ([centres[x] for x in nx.all_neighbors(graph, node)] for node in row)
            # A slight pull to the middle keeps a long chain from drifting sideways.
            centres |= _spread(row, [0.9 * fmean(each or [0]) for each in near], widths)
    for row in rows:
        _straighten(graph, row, centres, widths)
    left = min((centre - widths[node] / 2 for node, centre in centres.items()), default=0)
    return {node: centre - left for node, centre in centres.items()}


def _straighten(
    graph: nx.DiGraph,
    row: Sequence[Hashable],
    centres: dict[Hashable, float],
    widths: Mapping[Hashable, float],
) -> None:
    for at in [*range(len(row)), *reversed(range(len(row)))]:  # a move may make room for another
        node = row[at]
        above = [centres[x] for x in graph.predecessors(node)]
        wanted = min(above, key=lambda x: abs(x - centres[node]), default=centres[node])
        room = [
            side * (centres[row[at + side]] - wanted) - (widths[row[at + side]] + widths[node]) / 2
            for side in (-1, 1)
            if 0 <= at + side < len(row)
        ]
        if abs(wanted - centres[node]) <= MAX_JOG and all(each >= GAP / 2 for each in room):
            centres[node] = wanted


def _untangled(graph: nx.DiGraph, rows: Rows) -> Rows:
    """Sorts each row by its neighbours' mean place, down and up by turns, and keeps the best."""
    rows, tried = [[*row] for row in rows], []
    for turn in range(ROUNDS):
        neighbours = graph.succ if turn % 2 else graph.pred
        for settled, row in pairwise(rows[:: -1 if turn % 2 else 1]):
            at = _fractions(settled) | _fractions(row)
            means = {node: fmean(at[x] for x in neighbours[node] or [node]) for node in row}
            row.sort(key=means.__getitem__)
        tried.append([[*row] for row in rows])
    return min(tried, key=lambda rows: _crossings(graph, rows))


def _fractions(row: Sequence[Hashable]) -> dict[Hashable, float]:
    return {node: (at + 0.5) / len(row) for at, node in enumerate(row)}


def _crossings(graph: nx.DiGraph, rows: Rows) -> int:
    at = {node: at for row in rows for at, node in enumerate(row)}
    pairs = (pair for row in rows for pair in combinations(graph.out_edges(row), 2))
    return sum((at[a] - at[c]) * (at[b] - at[d]) < 0 for (a, b), (c, d) in pairs)


def _spread(
    row: Sequence[Hashable], wanted: Sequence[float], widths: Mapping[Hashable, float]
) -> dict[Hashable, float]:
    """As near to `wanted` as they fit in this order. Nodes that would overlap move as a block."""
    if not row:
        return {}
    offsets = [0, *accumulate((widths[a] + widths[b]) / 2 + GAP for a, b in pairwise(row))]
    blocks: list[list[float]] = []
    for centre, offset in zip(wanted, offsets, strict=True):
        blocks.append([centre - offset])
        while len(blocks) > 1 and fmean(blocks[-2]) > fmean(blocks[-1]):
            blocks[-2:] = [blocks[-2] + blocks[-1]]
    starts = (fmean(block) for block in blocks for _ in block)
    return {node: start + offset for node, start, offset in zip(row, starts, offsets, strict=True)}
