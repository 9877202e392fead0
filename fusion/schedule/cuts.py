"""The values that may pass between kernels. Any other is computed again where it is needed."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import torch

from frontend.ir import (
    Cat,
    Fold,
    Gather,
    Iota,
    LibraryCall,
    Node,
    Pad,
    Permute,
    Reshape,
    Scan,
    View,
    Window,
)
from fusion.schedule.code_size import MAX_INSTRUCTIONS
from fusion.schedule.cost import is_cheaper_to_store
from fusion.schedule.instructions import instructions
from fusion.schedule.strided import view_base
from fusion.schedule.visits import must_be_stored

# Between cut points. These keep any one value within a kernel's limits, and planning linear.
MAX_CONE = 96
MAX_JOINED = 5  # times that, where a cat or a median of a stack has many operands
MAX_RESHAPES = 3
MAX_CONE_CODE = MAX_INSTRUCTIONS // 50  # a thread may hold about so many elements of a row

# Nodes, each with a number for the views that it is read through. Each pair is a step of a kernel.
_Members = frozenset[tuple[Node, int]]


class _Cone(NamedTuple):
    """What a value needs, back to the last cut points."""

    members: _Members
    reshapes: int = 0  # the most on one path
    instructions: int = 0  # at most


def cut_points(nodes: Sequence[Node], values: Sequence[Node]) -> set[Node]:
    """Among the nodes that these values need, operands first."""
    chosen = _ends_of_folds(nodes)
    for_torch = (x for node in nodes if isinstance(node.op, LibraryCall) for x in node.operands)
    chosen.update(view_base(operand) for operand in for_torch if operand.numel)
    users = Counter(operand for node in nodes for operand in set(node.operands))
    users.update(values)
    cones: dict[Node, _Cone] = {}
    paths: dict[tuple[int, Node], int] = {}
    for node in nodes:
        members, reshapes, code = cone = _cone(node, [cones[x] for x in node.operands], paths)
        is_large = len(members) > MAX_CONE or reshapes >= MAX_RESHAPES or code > MAX_CONE_CODE
        is_shared = users[node] > 1 and not isinstance(node.op, View)
        if node.operands and (
            is_large or must_be_stored(node) or (is_shared and _is_costly(node, members))
        ):
            chosen.add(node)
        if max(len(members) / MAX_CONE, code / MAX_CONE_CODE) > MAX_JOINED:
            chosen.update(x for x in node.operands if x.operands and x.numel)
        cones[node] = _Cone(frozenset({(node, 0)})) if node in chosen else cone
    return chosen


def _ends_of_folds(nodes: Sequence[Node]) -> set[Node]:
    """Scans, folds, and what follows from a fold until it is broadcast or meets a later one's."""
    level: dict[Node, int] = {}
    small: set[Node] = set()
    chosen: set[Node] = set()
    for node in nodes:
        is_fold = isinstance(node.op, Fold)
        level[node] = max([0, *map(level.__getitem__, node.operands)]) + is_fold
        sources = [operand for operand in node.operands if operand in small]
        if is_fold or any(source.numel == node.numel for source in sources):
            small.add(node)
        chosen.update(s for s in sources if s.numel < node.numel or level[s] < level[node])
        if is_fold or type(node.op) is Scan or _picks_from_a_row(node, level):  # and no `Tally`
            chosen.add(node)
    return chosen


def _picks_from_a_row(node: Node, level: dict[Node, int]) -> bool:
    """A few of the values that follow from a fold, which that one's kernel has at hand."""
    if not isinstance(node.op, Gather):
        return False
    values, positions = node.operands
    return level[values] > level[positions] and node.numel < values.numel


def _cone(node: Node, below: Sequence[_Cone], paths: dict[tuple[int, Node], int]) -> _Cone:
    members: _Members = frozenset().union(*(cone.members for cone in below))
    regroups = _regroups(node)
    if regroups or isinstance(node.op, (Permute, Window, Pad, Cat, Gather)):
        members = frozenset((x, paths.setdefault((at, node), len(paths) + 1)) for x, at in members)
    members |= {(node, 0)}
    code = instructions(node) + sum(cone.instructions for cone in below)
    if code > MAX_CONE_CODE:  # but operands may share some
        code = sum(instructions(each) for each, _ in members)
    return _Cone(members, max([0, *(cone.reshapes for cone in below)]) + regroups, code)


def _regroups(node: Node) -> bool:
    if not isinstance(node.op, Reshape):
        return False
    before, after = ([size for size in x.shape if size > 1] for x in (node.operands[0], node))
    return before != after


def _is_costly(node: Node, cone: _Members) -> bool:
    if node.dtype == torch.bool:  # its users mostly read what it was compared from anyway
        return False
    members = {each for each, _ in cone}
    if sum(isinstance(each.op, LibraryCall) for each in members) > 1:
        return True  # or each layer of a small model would sum its residuals in a kernel of its own
    leaves = (each for each in members if members.isdisjoint(each.operands))
    bytes_read = sum(leaf.numel * leaf.dtype.itemsize for leaf in leaves if leaf.op != Iota())
    steps = sum(each.numel for each, _ in cone)
    return is_cheaper_to_store(node.numel * node.dtype.itemsize, steps, bytes_read)
