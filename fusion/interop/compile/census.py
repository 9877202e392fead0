"""Counts a graph's nodes for the report."""

import re
from collections.abc import Mapping

from torch import fx

from fusion.interop.compile.assembly import FusedRegion
from fusion.interop.compile.nodes import is_library_call, moves_data
from fusion.interop.compile.report import GraphReport, LeftOp


def report_on(
    kind: str, graph: fx.Graph, obstacles: Mapping[fx.Node, str], regions: list[FusedRegion]
) -> GraphReport:
    nodes = [*filter(moves_data, graph.nodes)]
    library = {x: str(x.target) for x in nodes if is_library_call(x)}
    left = [
        LeftOp(str(node.target), obstacles[node], _line_of(node))
        for node in nodes
        if node in obstacles and node not in library
    ]
    return GraphReport(
        kind, regions, len(nodes) - len(library) - len(left), [*library.values()], left
    )


def _line_of(node: fx.Node) -> str:
    frames = re.findall(r'(File ".*", line \d+).*\n\s*(.*)', node.meta.get("stack_trace") or "")
    return ": ".join(frames[-1]) if frames else ""
