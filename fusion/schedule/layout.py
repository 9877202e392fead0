"""Memory: the buffers that kernels touch, and the order in which new ones are laid out."""

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from frontend.ir import (
    Arrange,
    Dims,
    Input,
    LibraryCall,
    Node,
    Permute,
    Reshape,
    Scatter,
    Shape,
    walk,
)
from frontend.shapes import innermost

Strides = tuple[int, ...]
VECTOR_BYTES = 16  # the widest load


@dataclass(frozen=True, eq=False)
class Buffer:
    dtype: torch.dtype
    shape: Shape
    strides: Strides
    alignment: int = VECTOR_BYTES
    argument: int | None = None  # its position in the call; None where we allocate it

    @property
    def span(self) -> int:
        return span(self.shape, self.strides)

    @cached_property
    def nbytes(self) -> int:
        """Of its distinct elements."""
        return count_distinct(self.shape, self.strides) * self.dtype.itemsize


def span(shape: Shape, strides: Strides) -> int:
    """Elements from the first to the last, gaps included."""
    if 0 in shape:
        return 0
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def count_distinct(shape: Shape, strides: Strides) -> int:
    return math.prod(
        size if stride else min(size, 1) for size, stride in zip(shape, strides, strict=True)
    )


def memory_order(shape: Shape, candidates: Iterable[Strides]) -> Dims:
    """Dims from outermost to innermost, after the first candidate with the most elements.

    The dims that it does not move along keep their row-major places.
    """
    best = max(candidates, key=lambda strides: count_distinct(shape, strides))
    moving = [dim for dim, size in enumerate(shape) if size > 1 and best[dim]]
    by_stride = iter(sorted(moving, key=lambda dim: -best[dim]))
    return tuple(next(by_stride) if dim in moving else dim for dim in range(len(shape)))


def dense_strides(shape: Shape, order: Dims) -> Strides:
    strides, step = [0] * len(shape), 1
    for dim in reversed(order):
        strides[dim] = step
        step *= max(shape[dim], 1)
    return tuple(strides)


class Layouts:
    """Carries the inputs' memory order forward, so that channels-last stays channels-last.

    A node's preference is a shape and strides that put its elements, taken in row-major order, in
    an input's order. A reshape that merges dims keeps it, so that a later one can restore them.
    """

    def __init__(self, input_strides: Mapping[int, Strides]) -> None:
        self._input_strides = input_strides
        self._preferred: dict[Node, tuple[Shape, Strides]] = {}  # 0 where no input has a say

    def new_buffer(self, node: Node) -> Buffer:
        for new in walk([node], self._preferred.__contains__):
            if new not in self._preferred:
                self._preferred[new] = self._infer(new)
        order = memory_order(node.shape, [self._reaches(node)])
        if isinstance(node.op, Arrange) and node.op.order:
            order = node.op.order
        elif isinstance(node.op, Scatter):
            order = innermost(node.op.dim, len(node.shape))
        return Buffer(node.dtype, node.shape, dense_strides(node.shape, order))

    def input_strides(self, node: Node) -> Strides | None:
        """None unless it is an input that is passed by address."""
        return self._input_strides.get(node.op.position) if isinstance(node.op, Input) else None

    def _strides(self, node: Node) -> Strides:
        """How far the first step along each of its own dims goes."""
        return self._offsets(node, [min(size - 1, 1) for size in node.shape])

    def _reaches(self, node: Node) -> Strides:
        """Numbers in the order of its strides. A merged dim ranks as the outermost of its parts."""
        if self._preferred[node][0] == node.shape:
            return self._strides(node)
        return self._offsets(node, [size - 1 for size in node.shape])

    def _offsets(self, node: Node, counts: Sequence[int]) -> Strides:
        """After so many steps along each dim alone."""
        shape, strides = self._preferred[node]
        if shape == node.shape:
            return tuple(max(count, 0) * step for count, step in zip(counts, strides, strict=True))

        def offset(flat: int) -> int:
            return sum(map(operator.mul, map(int, np.unravel_index(flat, shape)), strides))

        steps = zip(counts, dense_strides(node.shape, tuple(range(len(counts)))), strict=True)
        return tuple(offset(count * step) if node.numel else 0 for count, step in steps)

    def _infer(self, node: Node) -> tuple[Shape, Strides]:
        shape, rank = node.shape, len(node.shape)
        match node.op:
            case Input(position):
                return shape, self._input_strides.get(position, ())
            case Arrange(order) if order:
                return shape, dense_strides(shape, order)
            case LibraryCall(like=like):
                given = [(0,) * rank if like is None else self._reaches(node.operands[like])]
                return shape, dense_strides(shape, memory_order(shape, given))
            case Reshape():
                return self._preferred[node.operands[0]]
            case Permute(dims):
                return shape, tuple(self._strides(node.operands[0])[dim] for dim in dims)
        if not shape:
            return (), ()
        for operand in (x for x in node.operands if x.shape == shape):
            preferred = self._preferred[operand]
            is_whole = preferred[0] == shape and all(preferred[1])
            if is_whole or count_distinct(shape, self._reaches(operand)) == node.numel:
                return preferred
        given = [(0,) * (rank - len(x.shape)) + self._reaches(x) for x in node.operands]
        dense = dense_strides(shape, memory_order(shape, given or [(0,) * rank]))
        return shape, tuple(step * any(steps) for step, *steps in zip(dense, *given, strict=True))
