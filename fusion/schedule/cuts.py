"""The values that may pass between kernels. Any other is computed again where it is needed."""

from collections import Counter
from collections.abc import Sequence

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
    walk,
)
from fusion.schedule.cost import is_cheaper_to_store
from fusion.schedule.strided import view_base
from fusion.schedule.visits import must_be_stored

# Between cut points. These keep any one value within a kernel's limits, and planning linear.
MAX_CONE = 96
MAX_RESHAPES = 3

# A node, and the views through which a later one reads it. Each is a step of that one's kernel.
_Cone = frozenset[tuple[Node, tuple[Node, ...]]]


def cut_points(values: Sequence[Node]) -> list[Node]:
    """Operands first."""
    nodes = list(walk(values))
    chosen = _ends_of_folds(nodes)
    for_torch = (x for node in nodes if isinstance(node.op, LibraryCall) for x in node.operands)
    chosen.update(view_base(operand) for operand in for_torch if operand.numel)
    users = Counter(operand for node in nodes for operand in set(node.operands))
    users.update(values)
    cones: dict[Node, _Cone] = {}
    for node in nodes:
        cone = _cone(node, cones)
        is_deep = any(_count_reshapes(path) >= MAX_RESHAPES for _, path in cone)
        is_costly = users[node] > 1 and not isinstance(node.op, View) and _is_costly(node, cone)
        if node.operands and (len(cone) > MAX_CONE or is_deep or is_costly or must_be_stored(node)):
            chosen.add(node)
        cones[node] = frozenset({(node, ())}) if node in chosen else cone
    return [node for node in nodes if node in chosen]


def _ends_of_folds(nodes: Sequence[Node]) -> set[Node]:
    """Scans, folds, and what follows from a fold until it is broadcast or meets a later one's."""
    level: dict[Node, int] = {}
    small: set[Node] = set()
    chosen: set[Node] = set()
    for node in nodes:
        is_fold = isinstance(node.op, Fold)
        level[node] = max((level[operand] for operand in node.operands), default=0) + is_fold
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


def _cone(node: Node, cones: dict[Node, _Cone]) -> _Cone:
    moves = isinstance(node.op, Permute | Window | Pad | Cat | Gather) or _regroups(node)
    via = (node,) * moves
    below = {(each, path + via) for operand in node.operands for each, path in cones[operand]}
    return frozenset({(node, ()), *below})


def _regroups(node: Node) -> bool:
    if not isinstance(node.op, Reshape):
        return False
    before, after = ([size for size in x.shape if size > 1] for x in (node.operands[0], node))
    return before != after


def _count_reshapes(path: Sequence[Node]) -> int:
    return sum(isinstance(view.op, Reshape) for view in path)


def _is_costly(node: Node, cone: _Cone) -> bool:
    if node.dtype == torch.bool:  # its users mostly read what it was compared from anyway
        return False
    members = {each for each, _ in cone}
    if sum(isinstance(each.op, LibraryCall) for each in members) > 1:
        return True  # or each layer of a small model would sum its residuals in a kernel of its own
    leaves = (each for each in members if members.isdisjoint(each.operands))
    bytes_read = sum(leaf.numel * leaf.dtype.itemsize for leaf in leaves if leaf.op != Iota())
    steps = sum(each.numel for each, _ in cone)
    return is_cheaper_to_store(node.numel * node.dtype.itemsize, steps, bytes_read)
