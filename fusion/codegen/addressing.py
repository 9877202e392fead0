"""The text of loop indices and of offsets into memory."""

from collections.abc import Hashable, Iterator

import torch

from fusion.codegen.signature import Signature
from fusion.schedule.body import Body
from fusion.schedule.indexing import Axis, Linear, count_points
from fusion.schedule.nest import Loop, Nest, Role

# Divisors up to this are literals, which divide cheaply; larger ones are arguments, so that a new
# size compiles nothing.
MAX_LITERAL_DIVISOR = 16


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

    def lanes(self, loop: Loop) -> str:
        """The positions within a tile, along this loop's dim."""
        dims = [":" if other is loop else "None" for other in self._nest.tiled]
        subscript = f"[{', '.join(dims)}]" if len(dims) > 1 else ""
        return f"tl.arange(0, {loop.tile}){subscript}{self._widen}"

    def loops_of(self, axes: frozenset[Axis] | tuple[Axis, ...]) -> list[Loop]:
        return [loop for loop in self._nest.loops if not set(loop.axes).isdisjoint(axes)]

    def offset(self, offset: Linear) -> str:
        terms = (term for loop in self._nest.loops for term in self._terms(loop, offset))
        return " + ".join(terms) or "0"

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
                    term += f" * {self._number((offset, axes[start]), 'stride', stride)}"
                yield term
            start = end

    def _divisor(self, axes: tuple[Axis, ...]) -> str:
        extent = count_points(axes)
        return str(extent) if extent <= MAX_LITERAL_DIVISOR else self._number(axes, "size", extent)

    def _blocks(self, loop: Loop) -> str:
        return self._number((loop, "blocks"), f"{loop.name}_blocks", loop.blocks, False)

    def _number(self, key: Hashable, stem: str, value: int, divisibility: bool = True) -> str:
        vector = self._nest.vector if divisibility else 1
        return self._signature.number(key, stem, value, self._dtype, vector)
