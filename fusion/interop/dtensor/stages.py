"""Cuts a local graph at its transfers, into stages that an executor can run."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch

from frontend.builder import Builder
from frontend.ir import Fold, Graph, Input, LibraryCall, Map, Node, Output, Overwrite, Scan, walk
from fusion.interop.dtensor.transfers import Transfer

# A later stage computes a cheap value again, unless it ends a chain of this many maps. So the work
# stays linear in the number of stages.
LONGEST_REPEATED = 32


class Stage(NamedTuple):
    """The nodes here are those of the uncut graph, and name the values that pass between stages."""

    graph: Graph
    reads: tuple[Node, ...]  # for the inputs of `graph`
    gives: tuple[Node, ...]  # from what it returns
    transfers: tuple[Node, ...]  # that follow it


def cut(graph: Graph) -> list[Stage]:
    """Each transfer runs as early as it can. All outputs wait for the last stage.

    So every stage before it reads inputs that are not yet overwritten.
    """
    rounds, costly = _rounds(graph), _costly(graph)
    sent = [[transfer.operands[0] for transfer in transfers] for transfers in rounds]
    first_in: dict[Node, int] = {}
    members, stored = [], [dict[Node, None]() for _ in sent]

    def is_given(node: Node, stage: int) -> bool:
        is_stored = node in costly and first_in.get(node, stage) < stage
        return is_stored or isinstance(node.op, Input | Transfer)

    for stage, roots in enumerate([*sent, [output.value for output in graph.outputs]]):
        members.append(walk(roots, lambda x, at=stage: not x.numel or is_given(x, at)))  # type: ignore[misc]
        for node in (node for node in members[-1] if node.numel):
            if first_in.setdefault(node, stage) < stage and node in costly:
                stored[first_in[node]][node] = None

    stages = []
    for stage, nodes in enumerate(members):
        is_last = stage == len(rounds)
        outputs = graph.outputs if is_last else [*map(Output, [*sent[stage], *stored[stage]])]
        given = [node for node in nodes if node.numel and is_given(node, stage)]
        # Two stages must agree on a value's bits, or it might not equal its own median.
        shared = [x for x in nodes if not is_last or first_in.get(x, stage) < stage]
        transfers = () if is_last else tuple(rounds[stage])
        stages.append(Stage(*_standalone(graph, nodes, given, outputs, shared), transfers))
    return stages


def _rounds(graph: Graph) -> list[list[Node]]:
    """The transfers, by how many others they wait for in a row."""
    depth: dict[Node, int] = {}
    found: list[tuple[int, Node]] = []
    for node in graph.nodes:
        depth[node] = max((depth[x] for x in node.operands), default=0)
        if isinstance(node.op, Transfer):
            depth[node] += 1
            found.append((node.op.serial, node))
    rounds: list[list[Node]] = [[] for _ in range(max(depth.values(), default=0))]
    for _, node in sorted(found):
        rounds[depth[node] - 1].append(node)
    return rounds


def _costly(graph: Graph) -> set[Node]:
    """What is computed once, and stored if a later stage needs it too."""
    chain: dict[Node, int] = {}
    costly = set()
    for node in graph.nodes:
        is_map = isinstance(node.op, Map) and bool(node.shape)
        chain[node] = is_map + max((chain[x] for x in node.operands), default=0)
        is_long = chain[node] > LONGEST_REPEATED
        if is_long or isinstance(node.op, Fold | Scan | Overwrite | LibraryCall):
            costly.add(node)
        if node in costly or isinstance(node.op, Transfer):
            chain[node] = 0
    return costly


def _standalone(
    graph: Graph,
    nodes: Sequence[Node],
    given: Sequence[Node],
    outputs: Sequence[Output],
    exact: Sequence[Node],
) -> tuple[Graph, tuple[Node, ...], tuple[Node, ...]]:
    """A graph of these nodes alone, what it reads and what it gives."""
    written = [graph.inputs[x.destination] for x in outputs if x.destination is not None]
    reads, new = tuple(dict.fromkeys([*written, *given])), dict[Node, Node]()
    for position, node in enumerate(reads):
        op = replace(node.op, position=position) if isinstance(node.op, Input) else Input(position)
        new[node] = Builder(node.origin).leaf(op, node.dtype, node.shape)
    inputs = tuple(new.values())
    for node in nodes:
        if node not in new and node.numel:
            new[node] = node.taking(tuple(new[x] for x in node.operands))
        elif node not in new:
            new[node] = Builder(node.origin).constant(0, node.dtype, node.shape)

    gives = tuple(x.value for x in outputs if x.destination is None)
    in_place = (x.value for x in outputs if x.destination is not None)
    results = [Output(new[x]) for x in gives]
    results += [Output(new[x], position) for position, x in enumerate(in_place)]
    results += [_keeping_exact(new[x]) for x in exact if _may_be_cheapened(new[x])]
    returns = tuple(range(len(inputs), len(inputs) + len(gives)))
    return Graph(inputs, tuple(results), returns), reads, gives


def _may_be_cheapened(node: Node) -> bool:
    return node.op == Map("cast") and node.dtype in (torch.float16, torch.bfloat16)


def _keeping_exact(node: Node) -> Output:
    """It has no elements and costs nothing, but fast maths stays out of what a Float sees."""
    build = Builder(node.origin)
    return Output(build.expand(build.widen(node), (0, *node.shape)))
