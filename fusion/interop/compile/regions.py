"""Groups the fused nodes into regions, between the nodes of torch, which keep their order.

A value is computed as late as torch allows, since that fuses it with most and holds memory least.
Once a region is due, it takes on whatever else is ready and reads the same tensors.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import batched
from types import MappingProxyType
from typing import NamedTuple

import torch
from torch import fx

from fusion.interop.compile.flow import Flow
from fusion.interop.compile.nodes import is_part, is_write, numel, tensors_of

MAX_NODES = 2000  # each records a few ops, and a definition holds 50,000
MAX_GROWTH = 4  # from a shared tensor to a value that is worth taking on, as by a cat of q, k and v


class Region(NamedTuple):
    nodes: list[fx.Node]  # operands first, with the views between them
    outputs: list[fx.Node]
    device: torch.device
    donors: Mapping[fx.Node, fx.Node] = MappingProxyType({})  # whose memory some outputs take


def in_regions(flow: Flow) -> list[fx.Node | Region]:
    """The steps of a run. A view is left for whoever needs it."""
    grouping = _Grouping(flow)
    due: list[fx.Node] = []  # results for the caller, which must not keep their operands alive
    for node in flow.nodes:
        if node in flow.fused:
            readers = flow.readers[node].keys() - flow.fused
            due += [node] * (node in flow.roots and all(x.op == "output" for x in readers))
            continue
        wanted = [*flow.sources[node], *flow.follows[node]]
        if node.op == "output" or (node.op == "call_function" and tensors_of(node)):
            wanted, due = wanted + due, []
        grouping.compute(wanted, flow.position[node])
        grouping.steps.append(node)
    return grouping.steps


class _Grouping:
    def __init__(self, flow: Flow) -> None:
        self.steps: list[fx.Node | Region] = []
        self._flow = flow
        self._waiting = {*flow.fused}
        self._stored: set[fx.Node] = set()
        self._lingering: set[fx.Node] = set()  # computed, and to be computed again

    def compute(self, wanted: Iterable[fx.Node], position: int) -> None:
        flow = self._flow
        members = self._with_neighbours(wanted, position)
        # What reads an input after a write into it must come in a later region.
        stages: dict[fx.Node, int] = {}
        groups: defaultdict[tuple[int, torch.device], list[fx.Node]] = defaultdict(list)
        for node in sorted(members, key=flow.position.__getitem__):
            before = (x for x in (*flow.sources[node], *flow.follows[node]) if x in members)
            stages[node] = max((stages[x] + is_write(x) for x in before), default=0)
            groups[stages[node], tensors_of(node)[0].device].append(node)
        for (_, device), nodes in sorted(groups.items(), key=lambda group: group[0][0]):
            for batch in batched(nodes, MAX_NODES):
                self._add_region([*batch], device)

    def _with_neighbours(self, wanted: Iterable[fx.Node], position: int) -> set[fx.Node]:
        flow, members = self._flow, set[fx.Node]()
        reached: dict[fx.Node, int] = {}  # with the largest shared tensor that leads to each
        shared: list[tuple[fx.Node, int]] = []

        def take(nodes: list[fx.Node]) -> None:
            while nodes:
                if (node := nodes.pop()) in self._waiting and node not in members:
                    members.add(node)
                    nodes += [*flow.sources[node], *flow.follows[node]]
                    shared.extend((x, numel(x)) for x in (node, *flow.sources[node]))

        take([*wanted])
        while shared:
            node, size = shared.pop()
            if reached.get(node, 0) >= size:
                continue
            reached[node] = size
            for reader in flow.readers[node]:
                is_ready = reader in self._waiting and flow.earliest[reader] < position
                if is_ready and numel(reader) <= MAX_GROWTH * size:
                    shared.append((reader, size))
                    take([reader] * (reader in flow.roots))
        return members

    def _add_region(self, new: list[fx.Node], device: torch.device) -> None:
        flow, members = self._flow, set[fx.Node]()
        new = [node for node in new if node in self._waiting]
        while new:
            if (node := new.pop()) not in members:
                members.add(node)
                new += [x for x in _values_for(node) if x in flow.views or self._is_missing(x)]
                new += [user for user in node.users if is_part(user)]
        self._waiting -= members
        nodes, outputs = sorted(members, key=flow.position.__getitem__), []
        for node in (node for node in reversed(nodes) if node not in flow.views):
            is_needed = any(x in self._waiting or x in self._lingering for x in flow.readers[node])
            self._lingering.discard(node)
            if is_needed and node in flow.recomputed:
                self._lingering.add(node)
            elif is_needed or node in flow.roots:
                self._stored.add(node)
                outputs += [node] * (not is_write(node))
        if outputs or any(map(is_write, nodes)):
            self.steps.append(Region(nodes, outputs[::-1], device))

    def _is_missing(self, node: fx.Node) -> bool:
        return node in self._flow.fused and node not in self._stored


def _values_for(node: fx.Node) -> list[fx.Node]:
    """A write takes its destination as a tensor, and does not look through it."""
    return [node.args[1]] if is_write(node) else node.all_input_nodes  # type: ignore[list-item]
