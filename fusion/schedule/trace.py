"""Decides whether some values fit one kernel, and turns their nodes into the steps of its body."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import torch

from frontend.ir import (
    ArgExtreme,
    Cat,
    Constant,
    Fold,
    Gather,
    Input,
    InRange,
    Iota,
    Map,
    Node,
    Pad,
    Parameter,
    Rank,
    Reduce,
    Scan,
    Scatter,
    Shape,
    Skippable,
    Ticket,
    Top,
    View,
    walk,
)
from fusion.schedule.axes import Axes
from fusion.schedule.body import (
    Access,
    Accumulate,
    Accumulator,
    Body,
    Inside,
    Numbering,
    Op,
    Placed,
    Running,
    Step,
    Store,
    components,
    lookups_in,
    make_step,
)
from fusion.schedule.domains import common_domain
from fusion.schedule.indexing import ZERO, Index, axes_of, guards_of, lookups_of, row_major
from fusion.schedule.layout import Buffer
from fusion.schedule.packing import packed
from fusion.schedule.seams import Seam
from fusion.schedule.views import choice_guards, looked_up, shifted
from fusion.schedule.visits import BufferOf, Refusal, Visit, visit_backward

MAX_ACCESSES = 200  # of one kernel, which keeps its parameters within CUDA's limit


@dataclass(frozen=True)
class Write:
    value: Node
    buffer: Buffer
    corner: Shape | None = None  # where it starts, if it fills only a slice of the buffer
    piece: tuple[Seam, int] | None = None  # if it takes only one piece of its value: which


def trace(writes: Sequence[Write], buffer_of: BufferOf, limited: bool = True) -> Body | Refusal:
    axes = Axes()
    roots = [(write.value, _root(write, axes)) for write in writes]
    visits = visit_backward(roots, axes, buffer_of, limited)
    if isinstance(visits, Refusal):
        return visits
    domain = common_domain(roots, visits, axes)
    if isinstance(domain, Refusal):
        return domain
    steps = _Steps(visits, axes, buffer_of)
    stores = []
    for write, (node, root) in zip(writes, roots, strict=True):
        index = shifted(axes.canonical(root), write.corner or [0] * len(root))
        if isinstance(node.op, Scatter):
            size = max(x.shape[node.op.dim] for x in (node, node.operands[0]))
            index = looked_up(index, node.op.dim, node.operands[1], size, axes)
        stores.append(Store(steps.at(node, root), Access(write.buffer, index)))
    kept, reduced, ranked = map(axes.current, (domain.kept, domain.reduced, domain.ranked))
    body = packed(Body(tuple(stores), kept, reduced, ranked=ranked))
    if limited and len(body.accesses) > MAX_ACCESSES:
        return Refusal(f"a kernel has at most {MAX_ACCESSES} loads and stores", is_full=True)
    return body


def _root(write: Write, axes: Axes) -> Index:
    """Of the elements that it writes. A scatter runs over its source."""
    node = write.value
    shape = (node.operands[0] if isinstance(node.op, Scatter) else node).shape
    if not write.piece:
        return tuple(map(axes.new, shape))
    (dim, count, run), turn = write.piece
    sizes = shape[dim] // (count * run), count, run
    before = [*map(axes.new, shape[:dim])]
    along = row_major([axes.new(sizes[0]), ZERO + turn, axes.new(run)], sizes)
    return *before, along, *map(axes.new, shape[dim + 1 :])


class _Steps:
    """One for each node and index. Equal steps are one step."""

    def __init__(self, visits: Sequence[Visit], axes: Axes, buffer_of: BufferOf) -> None:
        self._axes = axes
        self._made: dict[Hashable, Step] = {}
        self._steps: dict[Visit, Step] = {}
        self._visits: dict[tuple[Node, Index], Visit] = {}
        for visit in visits:  # later joins have made some equal
            visit.index = axes.canonical(visit.index)
            first = self._visits.setdefault((visit.node, visit.index), visit)
            for alias in visit.aliases:
                self._visits[visit.node, alias] = first
        distinct = dict.fromkeys(self._visits.values())
        for visit in distinct:
            places = [(visit.node.operands[at], x) for at, x in visit.operand_indices.items()]
            if axes.looked_up:
                places += [(axes.looked_up[each.id], each.at) for each in lookups_of(visit.index)]
            visit.operands = tuple(map(self._visits.__getitem__, places))
        for visit in walk(distinct):
            if buffer := buffer_of(visit.node):
                self._steps[visit] = self._indexed(Access(buffer, visit.index), visit.node.dtype)
            else:
                self._steps[visit] = self._computed(visit)

    def at(self, node: Node, index: Index) -> Step:
        return self._steps[self._visits[node, index]]

    def _make(self, op: Op, dtype: torch.dtype, *operands: Step, origin: str = "") -> Step:
        if not (step := self._made.get(key := (op, dtype, operands))):
            step = self._made[key] = make_step(op, dtype, *operands, origin=origin)
        return step

    def _indexed(self, op: Op, dtype: torch.dtype) -> Step:
        values = (self.at(self._axes.looked_up[each.id], each.at) for each in lookups_in(op))
        return self._make(op, dtype, *values)

    def _computed(self, visit: Visit) -> Step:
        node, index, origin = visit.node, visit.index, visit.node.origin
        operands = [self._steps[x] for x in visit.operands[: len(visit.operand_indices)]]
        match node.op:
            case Map() | Constant() | Parameter() | Input():
                return self._make(node.op, node.dtype, *operands, origin=origin)
            case View() | Gather():
                return operands[0]
            case Iota():
                return self._indexed(row_major(index, node.shape), node.dtype)
            case Pad() | Cat():
                chosen, all_guards = operands[-1], choice_guards(node, index)
                for operand, at in zip(operands[:-1], visit.operand_indices, strict=False):
                    if not (guards := all_guards[at]):
                        return operand
                    choice = self._indexed(Inside(guards), torch.bool), operand, chosen
                    chosen = self._make(Map("where"), node.dtype, *choice, origin=origin)
                return chosen
            case Scan(dim, combine):
                scan = Running(combine, frozenset(index[dim].axes))
                return self._make(scan, node.dtype, *operands, origin=origin)
            case Ticket(dim):
                ticket = Numbering(frozenset(index[dim].axes))
                return self._make(ticket, node.dtype, *operands, origin=origin)
            case InRange():  # under a pad or a cat, what lies outside the index is no index
                if guards := guards_of(zip(index, node.shape, strict=True)):
                    operands.append(self._indexed(Inside(guards), torch.bool))
                return self._make(node.op, node.dtype, *operands, origin=origin)
            case Scatter(manner=manner):
                return self._make(Placed(manner), node.dtype, *operands, origin=origin)
            case Fold(dims):
                over = self._axes.current(axes_of(visit.operand_indices[0][dim] for dim in dims))
                fold = Accumulate(
                    _accumulator(node.op),
                    frozenset(over),
                    is_skippable=isinstance(node.op, Skippable),
                    onto=frozenset(index[dims[0]].axes if isinstance(node.op, Top) else ()),
                )
                dtype = node.dtype if isinstance(node.op, Top) else operands[0].dtype
                return components(self._make(fold, dtype, *operands, origin=origin))[-1]
        raise AssertionError(f"{node.op} should have been lowered")


def _accumulator(fold: Fold) -> Accumulator:
    match fold:
        case Reduce(combine=combine):
            return combine
        case ArgExtreme(combine="maximum"):
            return "argmax"
        case ArgExtreme():
            return "argmin"
    assert isinstance(fold, Rank | Top)
    return "rank" if isinstance(fold, Rank) else "top"
