"""The text of loop indices and of offsets into memory."""

from collections.abc import Hashable, Iterator

import torch

from fusion.codegen.signature import Signature
from fusion.schedule.body import Body
from fusion.schedule.indexing import Axis, Linear, count_points
from fusion.schedule.nest import Loop, Nest, Role

# Divisors and strides up to this are literals, which saves instructions for each element. Larger
# ones are arguments, so that a new size compiles nothing.
MAX_LITERAL = 16


class Addressing:
    def __init__(self, body: Body, nest: Nest, signature: Signature) -> None:
        self._nest, self._signature = nest, signature
        # A loop's counter runs up to one step past its extent; complex128 doubles an offset.
        reaches = [loop.extent + loop.tile * count_points(body.part) for loop in nest.loops]
        reaches += [a.buffer.span * max(a.buffer.dtype.itemsize // 8, 1) for a in body.accesses]
        self._dtype = torch.int64 if max(reaches) >= 2**31 else torch.int32
        self._widen = ".to(tl.int64)" if self._dtype == torch.int64 else ""

    def size(self, loop: Loop) -> str:
        if loop.role is Role.RESIDENT and loop.is_exact:
            return str(loop.tile)
        # Only the innermost size decides how wide an access can be, unless two orders are read.
        matters = loop is self._nest.loops[-1] or len(self._nest.grid) == len(self._nest.loops)
        return self._number(loop, f"{loop.name}_size", loop.extent, matters)

    def block(self, loop: Loop) -> str:
        """Which of a grid loop's tiles is this program's. Neighbours differ in the inner loop."""
        grid = self._nest.grid
        position = grid.index(loop)
        text = f"tl.program_id(0){self._widen}"
        for inner in grid[position + 1 :]:
            text += f" // {self._blocks(inner)}"
        return f"{text} % {self._blocks(loop)}" if position else text

    def index(self, loop: Loop) -> str:
        """The positions of the current tile, along this loop's dim."""
        nest, text = self._nest, f"tl.arange(0, {loop.tile}){self._widen}"
        if loop.role is not Role.RESIDENT:
            text = f"{loop.name}_start + {text}"
        if nest.run and loop is nest.loops[-1]:
            run = min(nest.run, loop.tile)  # Triton takes a divisibility to hold for every run
            text = f"tl.max_contiguous(tl.multiple_of({text}, {run}), {run})"
        if len(nest.tiled) == 1:
            return text
        return f"({text})[{', '.join(':' if other is loop else 'None' for other in nest.tiled)}]"

    def sweep_range(self, loop: Loop, part: tuple[Axis, ...]) -> str:
        """The starts of a sweep's tiles. Parts take turns; a peeled row starts before 0."""
        first, step = "0", str(loop.tile)
        for parts in self.loops_of(part):
            first, step = f"{parts.name} * {loop.tile}", f"{self.size(parts)} * {loop.tile}"
        if peeled := self._nest.peeled:
            row = " + ".join(term for grid in self._nest.grid for term in self._terms(grid, peeled))
            first = f"0 - ({row or 0}) % {self._nest.vector}"
        return f"range({first}, {self.size(loop)}, {step})"

    def mask(self, loop: Loop) -> str:
        return self._bounded(loop, loop.name, f"{loop.name} < {self.size(loop)}")

    def is_whole_tile(self, loop: Loop) -> str:
        start = f"{loop.name}_start"
        return self._bounded(loop, start, f"{start} + {loop.tile} <= {self.size(loop)}")

    def _bounded(self, loop: Loop, first: str, bound: str) -> str:
        is_peeled = self._nest.peeled and loop.role is Role.LOOPED
        return f"({first} >= 0) & ({bound})" if is_peeled else bound

    def loops_of(self, axes: frozenset[Axis] | tuple[Axis, ...]) -> list[Loop]:
        return [loop for loop in self._nest.loops if not set(loop.axes).isdisjoint(axes)]

    def offset(self, offset: Linear) -> str:
        terms = (term for loop in self._nest.loops for term in self._terms(loop, offset))
        text = " + ".join(terms) or "0"
        return (
            f"tl.multiple_of({text}, {self._nest.run or self._nest.vector})"
            if offset == self._nest.peeled
            else text
        )

    def _terms(self, loop: Loop, offset: Linear) -> Iterator[str]:
        """Axes that are dense with one another share a term, so a flat tensor needs no division."""
        axes, strides = loop.axes, offset.coefficients(loop.axes)
        start = 0
        for end, stride in enumerate(strides, start=1):
            if end < len(axes) and stride == strides[end] * axes[end].extent:
                continue
            if stride:
                term = loop.name
                if end < len(axes):
                    term += f" // {self._divisor(axes[end:])}"
                if start:
                    term += f" % {self._divisor(axes[start:end])}"
                if stride != 1:
                    term += f" * {self._factor((offset, axes[start]), 'stride', stride)}"
                yield term
            start = end

    def _divisor(self, axes: tuple[Axis, ...]) -> str:
        return self._factor(axes, "size", count_points(axes))

    def _factor(self, key: Hashable, stem: str, value: int) -> str:
        return str(value) if value <= MAX_LITERAL else self._number(key, stem, value)

    def _blocks(self, loop: Loop) -> str:
        return self._number((loop, "blocks"), f"{loop.name}_blocks", loop.blocks, False)

    def _number(self, key: Hashable, stem: str, value: int, divisibility: bool = True) -> str:
        vector = self._nest.vector if divisibility else 1
        return self._signature.number(key, stem, value, self._dtype, vector)
