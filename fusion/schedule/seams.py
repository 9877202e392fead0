"""Finds the values that are better written piece by piece, as the gradient of a `chunk` is.

An element of a cat computes all its operands and takes one. Once a write is confined to one piece,
tracing knows which, and the pieces share their work in a kernel of their own size.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from frontend.ir import Cat, Fold, Map, Node, Pad, Permute, Reduce, Reshape, Scan, Shape
from fusion.schedule.instructions import instructions
from fusion.schedule.packing import LANE_COUNTS
from fusion.schedule.visits import MAX_CAT_OPERANDS, must_be_stored


class Seam(NamedTuple):
    """Along `dim`, `count` pieces take turns, each for `run` elements."""

    dim: int
    count: int  # type: ignore[assignment]
    run: int


def find_seams(nodes: Sequence[Node]) -> dict[Node, Seam]:
    """`nodes` has operands first."""
    seams: dict[Node, Seam] = {}
    if not any(isinstance(node.op, Cat | Pad) for node in nodes):
        return seams
    costly: set[Node] = set()
    folded: set[Node] = set()  # what needs a fold that may run across pieces
    for node in nodes:
        computed = [x for x in node.operands if not must_be_stored(x)]
        if instructions(node) > 1 or any(x in costly and x.numel > 1 for x in computed):
            costly.add(node)
        seam = _carried(node, [(x, seams[x]) for x in computed if x in seams])
        if not folded.isdisjoint(computed) or (isinstance(node.op, Fold | Scan) and not seam):
            folded.add(node)
        elif seam := seam or _worthwhile(node, node in costly):
            seams[node] = seam
    return seams


def _made(node: Node) -> Seam | None:
    """By a cat of equal operands, or by a pad that puts its operand in the place of one."""
    if not isinstance(node.op, Cat | Pad) or not node.numel or not node.operands[0].numel:
        return None
    piece = node.operands[0].shape
    if isinstance(node.op, Cat):
        dims, is_even = [node.op.dim], all(x.shape == piece for x in node.operands)
    else:
        dims = [dim for dim, at in enumerate(node.op.before) if at or piece[dim] != node.shape[dim]]
        is_even = not any(node.op.before[d] % piece[d] or node.shape[d] % piece[d] for d in dims)
    if len(dims) != 1 or not is_even:
        return None
    seam = Seam(dims[0], node.shape[dims[0]] // piece[dims[0]], piece[dims[0]])
    return seam if 1 < seam.count <= MAX_CAT_OPERANDS else None


def _worthwhile(node: Node, is_costly: bool) -> Seam | None:
    """A cheap cat moves at the speed of memory, unless it alternates as `packing.py` would like."""
    seam = _made(node)
    alternates = seam and _flat_run(node.shape, seam) == 1 and seam.count in LANE_COUNTS
    return seam if is_costly or alternates else None


def _carried(node: Node, given: Sequence[tuple[Node, Seam]]) -> Seam | None:
    match node.op, given:
        case Map(), _:
            found = {seam for x, seam in given if x.shape == node.shape}
            return found.pop() if len(found) == 1 else None
        case Reduce(dims), [(_, seam)] if seam.dim not in dims:
            return seam
        case Permute(dims), [(_, seam)]:
            return seam._replace(dim=dims.index(seam.dim))
        case Reshape(), [(x, seam)]:
            return _within_one_dim(node.shape, seam.count, _flat_run(x.shape, seam))
    return None


def _flat_run(shape: Shape, seam: Seam) -> int:
    return seam.run * math.prod(shape[seam.dim + 1 :])


def _within_one_dim(shape: Shape, count: int, flat_run: int) -> Seam | None:
    for dim, size in enumerate(shape):
        run, rest = divmod(flat_run, math.prod(shape[dim + 1 :]))
        if not rest and not size % (count * run):
            return Seam(dim, count, run)
    return None
