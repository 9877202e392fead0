"""Index maps: where in its operands each primitive looks for one element of its result."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from frontend.ir import Fold, Node, Reduce, Squeeze


@dataclass(frozen=True, order=True)
class Axis:
    """A variable that runs from 0 to `extent`. Equal extents do not make two axes the same."""

    id: int
    extent: int


@dataclass(frozen=True)
class Linear:
    """A sum of axes times coefficients: a coordinate along one dim, or an offset in memory."""

    terms: tuple[tuple[Axis, int], ...] = ()

    @classmethod
    def of(cls, axis: Axis) -> Self:
        return cls(((axis, 1),))

    @property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(axis for axis, _ in self.terms)

    def coefficients(self, axes: Iterable[Axis]) -> tuple[int, ...]:
        known = dict(self.terms)
        return tuple(known.get(axis, 0) for axis in axes)

    def renamed(self, rename: Callable[[Axis], Axis]) -> "Linear":
        return Linear(tuple(sorted((rename(axis), factor) for axis, factor in self.terms)))


Index = tuple[Linear, ...]  # one coordinate for each dim
ZERO = Linear()


def axes_of(index: Iterable[Linear]) -> tuple[Axis, ...]:
    return tuple(axis for coordinate in index for axis in coordinate.axes)


def count_points(axes: Iterable[Axis]) -> int:
    return math.prod(axis.extent for axis in axes)


def offset_of(index: Sequence[Linear], strides: Sequence[int]) -> Linear:
    total: Counter[Axis] = Counter()
    for coordinate, stride in zip(index, strides, strict=True):
        for axis, factor in coordinate.terms:
            total[axis] += factor * stride
    return Linear(tuple(sorted(term for term in total.items() if term[1])))


def operand_indices(node: Node, index: Index, new_axis: Callable[[int], Linear]) -> list[Index]:
    """A fold runs over new axes, which it takes from `new_axis`."""
    if isinstance(node.op, Squeeze):
        rest = iter(index)
        dims = range(len(node.operands[0].shape))
        return [tuple(ZERO if dim in node.op.dims else next(rest) for dim in dims)]
    if isinstance(node.op, Fold):
        sizes = enumerate(node.operands[0].shape)
        index = tuple(new_axis(size) if dim in node.op.dims else index[dim] for dim, size in sizes)
    return [_broadcast(index, operand) for operand in node.operands]


def part_axes(node: Node, index: Index) -> tuple[Axis, ...]:
    """The axis that counts a split reduction's partial results, if it is one."""
    return index[node.op.dims[0]].axes if isinstance(node.op, Reduce) else ()


def _broadcast(index: Index, operand: Node) -> Index:
    trailing = index[len(index) - len(operand.shape) :]
    return tuple(
        ZERO if size == 1 else at for size, at in zip(operand.shape, trailing, strict=True)
    )
