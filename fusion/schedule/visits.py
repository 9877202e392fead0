"""Pushes indices back from written values to the loads, through views and folds.

Each written value and each fold starts with axes of its own. Where two of them reach the same
node, their axes are joined, so that the node is computed (or read) once.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from frontend.ir import Cat, Fold, LibraryCall, Node, Overwrite, Scatter, Stored, walk
from fusion.schedule.axes import Axes
from fusion.schedule.indexing import Index, axes_of
from fusion.schedule.layout import Buffer
from fusion.schedule.views import operand_indices

BufferOf = Callable[[Node], Buffer | None]  # where a node is loaded from; None to compute it

# Limits on one kernel, which keep its compile within seconds.
MAX_STEPS = 1500
MAX_INDICES = 64  # at which one node is needed
MAX_DIVISIONS = 32  # in one coordinate
MAX_CAT_OPERANDS = 8  # each element of a cat that is not stored in slices computes them all
MAX_JOIN_ATTEMPTS = 4


@dataclass(frozen=True)
class Refusal:
    reason: str
    is_full: bool = False  # so that no other value is likely to fit either


@dataclass(eq=False)
class Visit:
    node: Node
    index: Index
    operand_indices: dict[int, Index]  # by position; none for a load
    aliases: list[Index]  # all that were joined into `index`
    operands: tuple["Visit", ...] = ()  # once linked: those above, then those of its lookups


def visit_backward(
    roots: Sequence[tuple[Node, Index]], axes: Axes, buffer_of: BufferOf, limited: bool
) -> list[Visit] | Refusal:
    """Every index at which each node is needed, operands first."""
    wanted: defaultdict[Node, dict[Index, None]] = defaultdict(dict)
    for node, root in roots:
        axes.keep_apart(axes_of(root))
        wanted[node][root] = None
    visits: list[Visit] = []
    for node in reversed(walk((node for node, _ in roots), buffer_of)):
        if node not in wanted:  # under an operand of a cat that no index enters
            continue
        is_loaded, distinct = bool(buffer_of(node)), _merged(list(wanted.pop(node)), axes)
        if limited and (reason := _excess(node, list(distinct), len(visits), is_loaded)):
            return Refusal(reason, is_full=len(visits) > MAX_STEPS)
        if not is_loaded and (reason := _needs_memory(node, buffer_of)):
            return Refusal(reason)
        for index, aliases in distinct.items():
            indices = {} if is_loaded else operand_indices(node, index, axes)
            if indices and isinstance(node.op, Fold):
                axes.keep_apart(axes_of(index + indices[0]))
            for position, operand_index in indices.items():
                wanted[node.operands[position]][operand_index] = None
            visits.append(Visit(node, index, indices, aliases))
    return visits[::-1]


def must_be_stored(node: Node) -> bool:
    is_wide_cat = isinstance(node.op, Cat) and len(node.operands) > MAX_CAT_OPERANDS
    return is_wide_cat or isinstance(node.op, Scatter | Stored | Overwrite | LibraryCall)


def _needs_memory(node: Node, buffer_of: BufferOf) -> str:
    if isinstance(node.op, LibraryCall):
        return f"{node.origin} is left to torch"
    if isinstance(node.op, Overwrite):
        return f"{node.origin} writes over a finished copy"
    for operand in node.operands:
        if isinstance(operand.op, (Scatter, Stored)) and not buffer_of(operand):
            return f"{operand.origin} passes {list(operand.shape)} values on through memory"
    return ""


def _merged(indices: Sequence[Index], axes: Axes) -> dict[Index, list[Index]]:
    """The indices that still differ after joining all that can be, each with those that it is."""
    if len(indices) == 1:
        return {axes.canonical(indices[0]): list(indices)}
    for position, index in enumerate(indices):
        for other in indices[: min(position, MAX_JOIN_ATTEMPTS)]:
            if axes.canonical(index) == axes.canonical(other):
                continue
            for a, b in zip(index, other, strict=True):
                axes.unify(a, b)
    distinct = defaultdict(list)
    for index in indices:
        distinct[axes.canonical(index)].append(index)
    return distinct


def _excess(node: Node, indices: Sequence[Index], visits: int, is_loaded: bool) -> str:
    if visits > MAX_STEPS:
        return f"a kernel has at most {MAX_STEPS} steps"
    if len(indices) > MAX_INDICES and node.operands and not is_loaded:
        return f"{node.origin} would be computed at more than {MAX_INDICES} places for each element"
    if any(len(at.divisions) > MAX_DIVISIONS for index in indices for at in index):
        return f"the index of {node.origin} would take more than {MAX_DIVISIONS} divisions"
    if isinstance(node.op, Cat) and len(node.operands) > MAX_CAT_OPERANDS and not is_loaded:
        return f"a cat of more than {MAX_CAT_OPERANDS} tensors is stored"
    return ""
