"""Decides whether some values fit one kernel, by pushing indices back from them to the loads.

Each written value and each fold starts with axes of its own. Where two of them reach the same
node, their axes are joined, so that the node is computed (or read) once.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from frontend.ir import Fold, Iota, Node, Reduce, Squeeze, walk
from fusion.schedule.body import Access, Body, Step, Store
from fusion.schedule.indexing import (
    ZERO,
    Axis,
    Index,
    Linear,
    axes_of,
    count_points,
    offset_of,
    operand_indices,
    part_axes,
)
from fusion.schedule.layout import Buffer, dense_strides

BufferOf = Callable[[Node], Buffer | None]  # where a node is loaded from; None to compute it


@dataclass(frozen=True)
class Write:
    value: Node
    buffer: Buffer


@dataclass(frozen=True)
class Refusal:
    reason: str


@dataclass(frozen=True)
class _Visit:
    node: Node
    index: Index
    operand_indices: list[Index]


@dataclass(frozen=True)
class _Domain:
    """The axes of a fold, or of a kernel that has none."""

    all: tuple[Axis, ...]  # kept and reduced, in the order of their dims
    kept: tuple[Axis, ...]
    reduced: tuple[Axis, ...] = ()
    part: tuple[Axis, ...] = ()

    @property
    def roles(self) -> tuple[tuple[Axis, ...], ...]:
        return self.kept, self.reduced, self.part


class _Axes:
    """Sets of joined axes. Two axes that index one value together are never joined."""

    def __init__(self) -> None:
        self._parent: dict[Axis, Axis] = {}
        self._scopes: dict[Axis, set[object]] = {}

    def new(self, extent: int) -> Linear:
        if extent == 1:
            return ZERO
        axis = Axis(len(self._parent), extent)
        self._parent[axis], self._scopes[axis] = axis, set()
        return Linear.of(axis)

    def find(self, axis: Axis) -> Axis:
        while self._parent[axis] != axis:
            self._parent[axis] = self._parent[self._parent[axis]]
            axis = self._parent[axis]
        return axis

    def found(self, axes: Iterable[Axis]) -> frozenset[Axis]:
        return frozenset(map(self.find, axes))

    def canonical(self, index: Index) -> Index:
        return tuple(coordinate.renamed(self.find) for coordinate in index)

    def keep_apart(self, axes: Iterable[Axis]) -> None:
        scope = object()
        for axis in axes:
            self._scopes[self.find(axis)].add(scope)

    def join(self, a: Axis, b: Axis) -> None:
        a, b = sorted((self.find(a), self.find(b)))
        if a != b and a.extent == b.extent and self._scopes[a].isdisjoint(self._scopes[b]):
            self._parent[b] = a
            self._scopes[a] |= self._scopes.pop(b)

    def merge(self, indices: Iterable[Index]) -> list[Index]:
        """The indices that still differ after joining all that can be joined."""
        distinct: list[Index] = []
        for index in dict.fromkeys(indices):
            for other in distinct:
                for a, b in zip(axes_of(index), axes_of(other), strict=True):
                    self.join(a, b)
            distinct = list(dict.fromkeys(map(self.canonical, [*distinct, index])))
        return distinct

    def align(self, axes: Iterable[Axis], targets: Sequence[Axis]) -> None:
        """Let unrelated axes ride on a target of their extent. Any such renaming is valid."""
        for axis in axes:
            for target in targets:
                self.join(axis, target)


def trace(writes: Sequence[Write], buffer_of: BufferOf) -> Body | Refusal:
    axes = _Axes()
    roots = [tuple(axes.new(size) for size in write.value.shape) for write in writes]
    visits = _visit_backward(writes, roots, axes, buffer_of)
    folds = [
        (visit.node, _domain_of(visit))
        for visit in visits
        if isinstance(visit.node.op, Fold) and visit.operand_indices
    ]
    widest = max(map(axes_of, roots), key=count_points)
    domain = folds[0][1] if folds else _Domain(widest, widest)
    for node, other in folds[1:]:
        if domain.part and not other.part and _follows_split(node):
            return Refusal(f"{node.origin} is split across programs, whose results this combines")
        for own, target in zip(other.roles, domain.roles, strict=True):
            axes.align(own, target)
        if list(map(axes.found, other.roles)) != list(map(axes.found, domain.roles)):
            return Refusal(
                f"{_describe(node)} and {_describe(folds[0][0])} run over different axes"
            )
    for write, root in zip(writes, map(axes_of, roots), strict=True):
        is_split = domain.part and axes.found(root) >= axes.found(domain.part)
        per_fold = is_split or (not domain.part and count_points(root) == count_points(domain.kept))
        target = domain.kept + domain.part if per_fold else domain.all
        axes.align(root, target)
        if axes.found(root) != axes.found(target):
            host = _describe(folds[0][0]) if folds else f"shape {[a.extent for a in widest]}"
            return Refusal(f"a value of shape {list(write.value.shape)} does not tile with {host}")
    return _build_forward(writes, roots, visits, domain, axes, buffer_of)


def _visit_backward(
    writes: Sequence[Write], roots: Sequence[Index], axes: _Axes, buffer_of: BufferOf
) -> list[_Visit]:
    """Every index at which each node is needed, operands first."""
    wanted: defaultdict[Node, list[Index]] = defaultdict(list)
    for write, root in zip(writes, roots, strict=True):
        axes.keep_apart(axes_of(root))
        wanted[write.value].append(root)
    visits = []
    for node in reversed(list(walk((write.value for write in writes), buffer_of))):
        for index in axes.merge(wanted.pop(node)):
            indices = [] if buffer_of(node) else operand_indices(node, index, axes.new)
            if indices and isinstance(node.op, Fold):
                axes.keep_apart(axes_of(index + indices[0]))
            for operand, operand_index in zip(node.operands, indices, strict=False):
                wanted[operand].append(operand_index)
            visits.append(_Visit(node, index, indices))
    return visits[::-1]


def _domain_of(fold: _Visit) -> _Domain:
    assert isinstance(fold.node.op, Fold)
    index = fold.operand_indices[0]
    reduced = axes_of(index[dim] for dim in fold.node.op.dims)
    kept = tuple(axis for axis in axes_of(index) if axis not in reduced)
    return _Domain(axes_of(index), kept, reduced, part_axes(fold.node, fold.index))


def _build_forward(
    writes: Sequence[Write],
    roots: Sequence[Index],
    visits: Sequence[_Visit],
    domain: _Domain,
    axes: _Axes,
    buffer_of: BufferOf,
) -> Body:
    steps: dict[tuple[Node, Index], Step] = {}
    for visit in visits:
        node, index = visit.node, axes.canonical(visit.index)
        if (node, index) not in steps:
            indices = map(axes.canonical, visit.operand_indices)
            operands = tuple(steps[key] for key in zip(node.operands, indices, strict=False))
            steps[node, index] = _step(node, index, operands, buffer_of(node))
    stores = (
        Store(steps[write.value, root], Access(write.buffer, root))
        for write, root in zip(writes, map(axes.canonical, roots), strict=True)
    )
    kept, reduced, part = (tuple(map(axes.find, role)) for role in domain.roles)
    return Body(tuple(dict.fromkeys(steps.values())), tuple(stores), kept, reduced, part)


def _step(node: Node, index: Index, operands: tuple[Step, ...], buffer: Buffer | None) -> Step:
    level = max((operand.level for operand in operands), default=0)
    if buffer:
        load = Access(buffer, index)
        return Step(node, (), frozenset(load.offset.axes), 0, load=load)
    match node.op:
        case Squeeze():
            return operands[0]
        case Iota():
            position = offset_of(index, dense_strides(node.shape, tuple(range(len(index)))))
            return Step(node, (), frozenset(position.axes), 0, position=position)
        case Fold():
            return Step(node, operands, frozenset(axes_of(index)), level + 1)
    return Step(node, operands, frozenset().union(*(step.axes for step in operands)), level)


def _follows_split(fold: Node) -> bool:
    return isinstance(op := fold.operands[0].op, Reduce) and op.parts > 1


def _describe(fold: Node) -> str:
    assert isinstance(fold.op, Fold)
    return f"{fold.origin} over dims {list(fold.op.dims)} of {list(fold.operands[0].shape)}"
