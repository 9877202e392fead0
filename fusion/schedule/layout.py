"""Memory: the buffers that kernels touch, and the order in which new ones are laid out."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import torch

from frontend.ir import Dims, Input, Node, Shape, Squeeze, walk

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

    @property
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
    """Carries the inputs' memory order forward, so that channels-last stays channels-last."""

    def __init__(self, input_strides: Mapping[int, Strides]) -> None:
        self._input_strides = input_strides
        self._preferred: dict[Node, Strides] = {}  # 0 where no input has a say

    def order(self, node: Node) -> Dims:
        for new in walk([node], self._preferred.__contains__):
            if new not in self._preferred:
                self._preferred[new] = self._infer(new)
        return memory_order(node.shape, [self._preferred[node]])

    def new_buffer(self, node: Node) -> Buffer:
        return Buffer(node.dtype, node.shape, dense_strides(node.shape, self.order(node)))

    def _infer(self, node: Node) -> Strides:
        rank = len(node.shape)
        given = [self._preferred[operand] for operand in node.operands]
        if isinstance(node.op, Input):
            strides = self._input_strides.get(node.op.position, ())
        elif isinstance(node.op, Squeeze):
            strides = tuple(step for dim, step in enumerate(given[0]) if dim not in node.op.dims)
        elif given:
            aligned = [(0,) * (rank - len(steps)) + steps for steps in given]
            dense = dense_strides(node.shape, memory_order(node.shape, aligned))
            strides = tuple(step * any(steps) for step, *steps in zip(dense, *aligned, strict=True))
        else:
            strides = (0,) * rank
        return tuple(step * (size > 1) for step, size in zip(strides, node.shape, strict=True))
