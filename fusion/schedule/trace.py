"""Decides whether some values fit one kernel, by pushing indices back from them to the loads.

Each written value and each fold starts with axes of its own. Where two of them reach the same
node, their axes are joined, so that the node is computed (or read) once.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import torch

from frontend.ir import (
    ArgExtreme,
    Cat,
    Constant,
    Fold,
    Input,
    Iota,
    Map,
    Median,
    Node,
    Pad,
    Parameter,
    Reduce,
    Scan,
    Shape,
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
    Running,
    Step,
    Store,
    components,
    make_step,
)
from fusion.schedule.indexing import Axis, Index, axes_of, count_points, flattened, row_major
from fusion.schedule.layout import Buffer
from fusion.schedule.views import choice_guards, operand_indices, shifted

BufferOf = Callable[[Node], Buffer | None]  # where a node is loaded from; None to compute it

# Limits on one kernel, which keep its compile within seconds and its parameters within CUDA's.
MAX_STEPS = 1500
MAX_ACCESSES = 200
MAX_INDICES = 64  # at which one node is needed
MAX_DIVISIONS = 32  # in one coordinate
MAX_CAT_OPERANDS = 8  # each element of a cat that is not stored in slices computes them all
MAX_JOIN_ATTEMPTS = 4


@dataclass(frozen=True)
class Write:
    value: Node
    buffer: Buffer
    corner: Shape | None = None  # where it starts, if it fills only a slice of the buffer


@dataclass(frozen=True)
class Refusal:
    reason: str


@dataclass(frozen=True)
class _Visit:
    node: Node
    index: Index
    operand_indices: list[Index]  # none for a load
    aliases: list[Index] = field(default_factory=list)  # all that were joined into `index`


@dataclass(frozen=True)
class _Domain:
    """The axes of a fold or a scan, or of a kernel that has neither."""

    all: tuple[Axis, ...]  # kept and reduced, in the order of their dims
    reduced: tuple[Axis, ...] = ()
    name: str = ""
    is_ordered: bool = False

    @property
    def kept(self) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.all if axis not in self.reduced)


def trace(writes: Sequence[Write], buffer_of: BufferOf, limited: bool = True) -> Body | Refusal:
    axes = Axes()
    roots = [tuple(axes.new(size) for size in write.value.shape) for write in writes]
    visits = _visit_backward(writes, roots, axes, buffer_of, limited)
    if isinstance(visits, Refusal):
        return visits
    domain = _common_domain(writes, roots, visits, axes)
    if isinstance(domain, Refusal):
        return domain
    steps = _build_forward(visits, axes, buffer_of)
    stores = []
    for write, root in zip(writes, roots, strict=True):
        index = shifted(axes.canonical(root), write.corner or [0] * len(root))
        stores.append(Store(steps[write.value, root], Access(write.buffer, index)))
    body = Body(tuple(stores), axes.current(domain.kept), axes.current(domain.reduced))
    if limited and len(body.accesses) > MAX_ACCESSES:
        return Refusal(f"a kernel has at most {MAX_ACCESSES} loads and stores")
    return body


def _visit_backward(
    writes: Sequence[Write], roots: Sequence[Index], axes: Axes, buffer_of: BufferOf, limited: bool
) -> list[_Visit] | Refusal:
    """Every index at which each node is needed, operands first."""
    wanted: defaultdict[Node, dict[Index, None]] = defaultdict(dict)
    for write, root in zip(writes, roots, strict=True):
        axes.keep_apart(axes_of(root))
        wanted[write.value][root] = None
    visits: list[_Visit] = []
    for node in reversed(list(walk((write.value for write in writes), buffer_of))):
        is_loaded, distinct = bool(buffer_of(node)), _merged(list(wanted.pop(node)), axes)
        if limited and (reason := _excess(node, list(distinct), len(visits), is_loaded)):
            return Refusal(reason)
        for index, aliases in distinct.items():
            indices = [] if is_loaded else operand_indices(node, index, axes)
            if indices and isinstance(node.op, Fold):
                axes.keep_apart(axes_of(index + indices[0]))
            for operand, operand_index in zip(node.operands, indices, strict=False):
                wanted[operand][operand_index] = None
            visits.append(_Visit(node, index, indices, aliases))
    return visits[::-1]


def _merged(indices: Sequence[Index], axes: Axes) -> dict[Index, list[Index]]:
    """The indices that still differ after joining all that can be, each with those that it is."""
    for position, index in enumerate(indices):
        for other in indices[: min(position, MAX_JOIN_ATTEMPTS)]:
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


def _common_domain(
    writes: Sequence[Write], roots: Sequence[Index], visits: Sequence[_Visit], axes: Axes
) -> _Domain | Refusal:
    """Each write covers all its axes, or those that some fold keeps."""
    domains = []
    for visit in visits:
        if visit.operand_indices and isinstance(visit.node.op, Fold | Scan):
            if isinstance(found := _domain_of(visit, axes), Refusal):
                return found
            domains.append(found)
    widest = max(map(axes_of, roots), key=count_points)
    plain = _Domain(widest, name=f"shape {[axis.extent for axis in widest]}")
    domain = max(domains, key=lambda each: each.is_ordered, default=plain)
    extents = [domain.all, domain.kept]
    for other in domains:
        if axes.align(other.kept, domain.kept) and axes.align(other.reduced, domain.reduced):
            if not other.is_ordered or axes.current(other.reduced) == axes.current(domain.reduced):
                continue
        elif not domain.is_ordered and _cross(domain, other, axes):
            extents[2:] = [domain.reduced]
            continue
        return Refusal(f"{other.name} and {domain.name} run over different axes")
    for write, root in zip(writes, map(axes_of, roots), strict=True):
        own = set(axes.current(root))
        nearest_first = sorted(extents, key=lambda extent: own.isdisjoint(axes.current(extent)))
        if not any(axes.align(root, extent) for extent in nearest_first):
            shape = list(write.value.shape)
            return Refusal(f"a result of shape {shape} cannot share a grid with {domain.name}")
    return domain


def _cross(a: _Domain, b: _Domain, axes: Axes) -> bool:
    """Whether one folds the rows and the other the columns of the same elements."""
    pairs = (a.kept, b.reduced), (a.reduced, b.kept)
    return all(set(axes.current(ours)) == set(axes.current(theirs)) for ours, theirs in pairs)


def _domain_of(visit: _Visit, axes: Axes) -> _Domain | Refusal:
    node, index = visit.node, axes.canonical(visit.operand_indices[0])
    assert isinstance(node.op, Fold | Scan)
    dims = node.op.dims if isinstance(node.op, Fold) else (node.op.dim,)
    name = f"{node.origin} over dims {list(dims)} of {list(node.operands[0].shape)}"
    reduced = axes_of(index[dim] for dim in dims)
    if isinstance(node.op, Scan):
        along = index[node.op.dim]
        reduced = tuple(sorted(reduced, key=lambda axis: -along.stride(axis)))
        if along != flattened(reduced) or count_points(reduced) != node.shape[node.op.dim]:
            return Refusal(f"{name} is not read whole and in its own order")
    return _Domain(axes_of(index), reduced, name, isinstance(node.op, Scan))


def _build_forward(
    visits: Sequence[_Visit], axes: Axes, buffer_of: BufferOf
) -> dict[tuple[Node, Index], Step]:
    steps: dict[tuple[Node, Index], Step] = {}
    distinct: dict[tuple[Node, Index], Step] = {}  # later joins make some visits equal
    for visit in visits:
        node, index = visit.node, axes.canonical(visit.index)
        if (node, index) not in distinct:
            operands = [steps[at] for at in zip(node.operands, visit.operand_indices, strict=False)]
            if buffer := buffer_of(node):
                distinct[node, index] = make_step(Access(buffer, index), node.dtype)
            else:
                distinct[node, index] = _computed(replace(visit, index=index), operands, axes)
        steps |= {(node, alias): distinct[node, index] for alias in visit.aliases}
    return steps


def _computed(visit: _Visit, operands: Sequence[Step], axes: Axes) -> Step:
    node, index = visit.node, visit.index
    match node.op:
        case View():
            return operands[0]
        case Iota():
            return make_step(row_major(index, node.shape), node.dtype)
        case Pad() | Cat():
            chosen = operands[-1]
            for operand, guards in zip(operands, choice_guards(node, index), strict=False):
                if not guards:
                    return operand
                choice = make_step(Inside(guards), torch.bool), operand, chosen
                chosen = make_step(Map("where"), node.dtype, *choice, origin=node.origin)
            return chosen
        case Scan(dim, combine):
            scan = Running(combine, frozenset(index[dim].axes))
            return make_step(scan, node.dtype, *operands, origin=node.origin)
        case Fold(dims):
            over = frozenset(axes.current(axes_of(visit.operand_indices[0][dim] for dim in dims)))
            fold = Accumulate(_accumulator(node.op), over)
            return components(make_step(fold, operands[0].dtype, *operands, origin=node.origin))[-1]
        case Map() | Constant() | Parameter() | Input():
            return make_step(node.op, node.dtype, *operands, origin=node.origin)
    raise AssertionError(f"{node.op} should have been lowered")


def _accumulator(fold: Fold) -> Accumulator:
    if isinstance(fold, ArgExtreme):
        return "argmin" if fold.combine == "minimum" else "argmax"
    assert isinstance(fold, Reduce | Median)
    return fold.combine if isinstance(fold, Reduce) else "median"
